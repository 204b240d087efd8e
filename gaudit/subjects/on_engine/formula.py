"""A backward rule written by hand, as one expression for each input."""

from collections.abc import Mapping, Sequence
from typing import Any

from gaudit.engine import Tensor
from gaudit.engine.movement import broadcast_to
from gaudit.expressions import evaluate, names_read
from gaudit.functions.complex_tensor import Complex, held
from gaudit.records.case import Case, SubjectSpec
from gaudit.records.errors import GauditError, did_you_mean
from gaudit.records.pairs import is_complex, natural_shape
from gaudit.subjects import Forward
from gaudit.subjects.on_engine.backward_only import BackwardOnly, Operands
from gaudit.subjects.wrappers.natural_form import check_kind


class FormulaSubject(BackwardOnly):
    def __init__(self, spec: SubjectSpec, case: Case, forward: Forward | None) -> None:
        super().__init__("formula", forward, uses_output="output" in names_read(*spec.formulas.values()))
        self.formulas = spec.formulas
        self.case = case

    def state(self, operands: Operands, wrt: Sequence[str]) -> dict[str, Tensor | None]:
        inputs, upstreams, outputs = operands
        for name, source in self.formulas.items():
            if name not in inputs:
                message = f"there is a formula for '{name}', which is not an input"
                raise GauditError(message, source.locate(1, 0), did_you_mean(name, inputs))
        scope = {
            **self.case.constants,
            **inputs,
            "upstream": _one_or_tuple(upstreams),
            "output": _one_or_tuple(outputs),
        }
        return {name: self._gradient(name, scope, inputs[name]) for name in wrt if name in self.formulas}

    def _gradient(self, name: str, scope: Mapping[str, Any], of: Tensor | None) -> Tensor | None:
        source = self.formulas[name]
        if of is None or source.text.strip() in ("none", "None"):
            return None
        gradient, *others = evaluate(source, scope, of.graph, self.case.real_dtype).outputs.values()
        if others:
            raise GauditError(f"the formula for {name} gives {1 + len(others)} tensors, not one", source.locate(1, 0))
        # A number stands for a tensor full of it. Any other wrong shape is for the audit to report.
        if not gradient.ndim and gradient.graph is None and is_complex(of.shape):
            gradient = held(Complex(gradient))
        check_kind(is_complex(gradient.shape), is_complex(of.shape), name)
        return gradient if natural_shape(gradient.shape) else broadcast_to(gradient, of.shape)


def _one_or_tuple(tensors: Sequence[Tensor]) -> Tensor | tuple[Tensor, ...]:
    return tensors[0] if len(tensors) == 1 else tuple(tensors)
