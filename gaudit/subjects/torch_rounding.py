"""Runs plain PyTorch code wholly in float64, and imitates there the rounding of a narrower type.

Rounding is imitated in two passes. A rehearsal records each discrete choice, such as a comparison or an argmax.
The second pass disturbs each arithmetic result and makes the same choices, so that no tie is broken by the noise.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any, Self

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode

from gaudit.engine.noise import DISTURBANCE
from gaudit.subjects import torch_operators as operators
from gaudit.subjects.frameworks import map_leaves
from gaudit.subjects.protocol import Disturbance
from gaudit.subjects.torch_operators import is_float, results_of


class Widened(TorchDispatchMode):
    """Makes every floating-point type float64, so that a reference's `x.float()` loses no digits."""

    def __init__(self, stated: torch.dtype) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.stated = stated
        self.exits: list[ExitStack] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """PyTorch would spend seconds on importing its compiler, only to switch it off. `__enter__` sees to that."""
        return False

    def __enter__(self) -> Self:
        self.exits.append(stack := ExitStack())
        if len(self.exits) == 1:
            stack.callback(torch.set_default_dtype, torch.get_default_dtype())
            torch.set_default_dtype(torch.float64)
            stack.enter_context(sdpa_kernel(SDPBackend.MATH))  # The fused kernels' backward has no decomposition.
            if "torch._dynamo" in sys.modules:
                stack.enter_context(torch.compiler.set_stance("force_eager"))
        super().__enter__()  # type: ignore[no-untyped-call]
        return self

    def __exit__(self, *exception: Any) -> None:
        super().__exit__(*exception)  # type: ignore[no-untyped-call]
        self.exits.pop().close()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if (name := operators.name_of(func)) in ("rand", "randn", "rand_like", "randn_like"):
            # The same seed gives other numbers in another type, and these must be the subject's.
            drawn_as = kwargs.get("dtype") or (self.stated if name.endswith("_like") else torch.float32)
            return func(*args, **{**kwargs, "dtype": drawn_as}).double()
        if func.is_view:
            return func(*args, **kwargs)
        written = int(func._schema.is_mutable)
        wide_args = (*args[:written], *map(_widen, args[written:]))
        return self.compute(func, wide_args, {key: _widen(value) for key, value in kwargs.items()})

    def compute(self, func: Any, args: Any, kwargs: Any) -> Any:
        return func(*args, **kwargs)


class _Stepwise(Widened):
    """Takes fused and in-place operators apart, down to single steps that either choose or round."""

    def compute(self, func: Any, args: Any, kwargs: Any) -> Any:
        if pure := operators.out_of_place(func):
            return args[0].copy_(self.compute(pure, args, kwargs))
        if step := getattr(func, "impl_aten", None):  # A `prims` operator, which decompositions use.
            with self:
                return step(*args, **kwargs)
        result = func(*args, **kwargs)
        if not operators.reads_floats(args) or operators.is_random(func):
            return result
        if decomposition := operators.decomposition_of(func):
            with self:
                return self.fused(result, decomposition(*args, **kwargs))
        if func._schema.is_mutable:
            return result
        return self.rounded(func, args, kwargs, _map_choices(self.chosen, func, kwargs, result))

    def fused(self, result: Any, stepwise: Any) -> Any:
        return result

    def chosen(self, choice: Any) -> Any:
        raise NotImplementedError

    def rounded(self, func: Any, args: Any, kwargs: Any, result: Any) -> Any:
        return result


class Rehearsal(_Stepwise):
    """Gives exactly what an undisturbed run does."""

    def __init__(self, stated: torch.dtype) -> None:
        super().__init__(stated)
        self.choices: list[Any] = []

    def chosen(self, choice: Any) -> Any:
        self.choices.append(choice.clone() if isinstance(choice, torch.Tensor) else choice)
        return choice


class Disturbed(_Stepwise):
    def __init__(self, rehearsal: Rehearsal, disturbance: Disturbance) -> None:
        super().__init__(rehearsal.stated)
        self.choices: Iterator[Any] = iter(rehearsal.choices)
        self.precision = disturbance.precision
        self.generator = torch.Generator().manual_seed(disturbance.seed % 2**63)

    def compute(self, func: Any, args: Any, kwargs: Any) -> Any:
        if operators.name_of(func) in operators.FACTORS and args[0].numel():
            matrix = args[0]
            size = matrix.shape[-1] * matrix.abs().amax((-2, -1), keepdim=True)
            args = (matrix + self._noise(size.expand_as(matrix)), *args[1:])
        return super().compute(func, args, kwargs)

    def fused(self, result: Any, stepwise: Any) -> Any:
        # The operator's own results carry the values, as the code that follows counts on their strides.
        for own, part in zip(results_of(result), results_of(stepwise), strict=False):
            if is_float(own) and is_float(part) and own.numel() == part.numel():
                own.copy_(part.reshape(own.shape))
        return result

    def chosen(self, choice: Any) -> Any:
        recorded = next(self.choices, None)
        if isinstance(choice, torch.Tensor) and isinstance(recorded, torch.Tensor):
            if recorded.dtype == choice.dtype and recorded.ndim == choice.ndim:
                return choice.copy_(recorded) if recorded.shape == choice.shape else recorded
        elif type(recorded) is type(choice):
            return recorded
        self.choices = iter(())  # The code branched on a float that it took out of a tensor.
        return choice

    def rounded(self, func: Any, args: Any, kwargs: Any, result: Any) -> Any:
        for part, size in operators.rounding_sizes(func, args, kwargs, result, self.precision):
            underflow = part.abs().clamp(max=self.precision.underflow) / self.precision.roundoff
            part.add_(self._noise(size + underflow))
        return result

    def _noise(self, size: torch.Tensor) -> torch.Tensor:
        normal = torch.randn(size.shape, generator=self.generator, dtype=torch.float32).to(size.device)
        return DISTURBANCE * size.nan_to_num(0.0, 0.0, 0.0) * normal


def _widen(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.double() if value.dtype is not torch.float64 and value.is_floating_point() else value
    if isinstance(value, torch.dtype) and value.is_floating_point:
        return torch.float64
    return list(map(_widen, value)) if isinstance(value, list) else value


def _map_choices(visit: Callable[[Any], Any], func: Any, kwargs: Any, result: Any) -> Any:
    if operators.name_of(func) in operators.FACTORS:  # Pivots make sense only beside their own factors.
        return result
    steps = operators.is_step(func, kwargs)

    def leaf(value: Any) -> Any:
        discrete = isinstance(value, torch.Tensor) and not (value.is_floating_point() or value.is_complex())
        return visit(value) if steps or discrete or isinstance(value, bool) else value

    return map_leaves(leaf, result)
