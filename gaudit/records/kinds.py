"""What each kind of subject can do. Code asks a kind's record, and does not test its name."""

from typing import Literal, NamedTuple, TypeAlias

SubjectKind: TypeAlias = Literal["torch", "jax", "framework", "numpy", "formula", "onnx", "command"]


class Abilities(NamedTuple):
    library: str | None = None  # The title of the package that it needs, which is imported by the kind's name.
    has_forward: bool = True  # Else it states only a backward pass, which gaudit itself evaluates.
    is_users_code: bool = False  # Whether it runs the user's code even when it names no function.
    runs_graph: bool = False  # Whether it runs the case's graph when it names no function...
    needs_graph: bool = False  # ...and then has nothing else to run. It is given the loss as part of the graph.
    names_a_model: bool = False  # Whether its `target` is an ONNX file.
    has_parameters: bool = False  # Whether it may be a module, whose parameters are inputs.
    takes_device: bool = False
    has_modes: bool = False


_BUILT_IN = Abilities(runs_graph=True, needs_graph=True, takes_device=True, has_modes=True)
KINDS: dict[SubjectKind, Abilities] = {
    "torch": _BUILT_IN._replace(library="PyTorch", has_parameters=True),
    "jax": _BUILT_IN._replace(library="JAX"),
    "framework": Abilities(is_users_code=True, runs_graph=True, needs_graph=True),
    "numpy": Abilities(is_users_code=True),
    "formula": Abilities(has_forward=False),
    "onnx": Abilities(has_forward=False, names_a_model=True),
    "command": Abilities(is_users_code=True, runs_graph=True, takes_device=True),
}
