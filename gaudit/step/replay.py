"""Running a graph again, in float64 or in the program's own dtypes, and letting autograd differentiate that."""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from functools import partial, reduce
from itertools import count
from typing import Any, TypeAlias

import torch
from torch import Tensor

from gaudit.records.errors import Location
from gaudit.step.graph import Graph, nodes_of
from gaudit.step.lowerings import LOWERINGS, Call
from gaudit.step.tape import (
    Leaf,
    Mark,
    Node,
    Ref,
    Root,
    Value,
    View,
    as_real,
    is_inexact,
    operands,
    sample_of,
    with_operands,
)

Move: TypeAlias = Callable[[Leaf, Tensor], Tensor]
_REDUCTIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "sum": lambda parts: parts.sum(0),
    "avg": lambda parts: parts.mean(0),
    "product": lambda parts: parts.prod(0),
    "max": lambda parts: parts.amax(0),
    "min": lambda parts: parts.amin(0),
}


def unmoved(leaf: Leaf, value: Tensor) -> Tensor:
    return value


class CannotFollow(Exception):
    """Says why there is no truth."""

    def __init__(self, reason: str, place: Location | None = None) -> None:
        super().__init__(reason)
        self.place = place


class Replay:
    """One run, one micro-batch at a time. With `beside`, it is the forward half of a difference from that run."""

    def __init__(
        self,
        graph: Graph,
        *,
        is_wide: bool = True,
        is_whole: bool = False,  # Whether to differentiate all leaves, whichever the program asked for.
        move: Move = unmoved,
        beside: "Replay | None" = None,
        batches: Sequence[Sequence[Root]] | None = None,
        marks: Collection[Mark] = (),
        tipping: float = 0.0,
    ) -> None:
        self._graph, self._is_wide, self._move, self._is_central = graph, is_wide, move, beside is None
        self._is_whole, self._tipping = is_whole, tipping
        self._stills: dict[Hashable, Tensor] = beside._stills if beside else {}
        self._leaves: dict[Node, Tensor] = {}
        self._marks: dict[Value, list[Mark]] = {}
        for mark in marks:
            self._marks.setdefault(mark.ref.value, []).append(mark)
        self.loss = self.terms = 0.0  # `terms` is the sum of the sizes of what adds up to the loss.
        self.values: dict[Mark, Tensor] = {}
        self.mark_gradients: dict[Mark, Tensor] = {}
        self.upstreams: dict[tuple[Node, int], Tensor] = {}  # Of the outputs of opaque nodes.
        with torch.set_grad_enabled(self._is_central):
            for batch in graph.batches if batches is None else batches:
                self._run(batch)
        self.gradients: dict[Leaf, Tensor] = {}
        for node, tensor in self._leaves.items():
            if tensor.grad is not None:
                _add(self.gradients, node.arguments["leaf"], tensor.grad)
        self._leaves.clear()

    def _run(self, roots: Sequence[Root]) -> None:
        nodes = nodes_of(roots)
        readers = Counter(each for node in nodes for each in node.inputs)
        readers.update(root.ref.value.node for root in roots if root.ref)
        self._spans: dict[Node, list[Tensor]] = {}
        self._constants: dict[int, Tensor] = {}
        for node in nodes:
            self._evaluate(node)
            for each in node.inputs:
                readers[each] -= 1
                if not readers[each]:
                    del self._spans[each]
        outputs = [as_real(self._span(each.ref.value, each.ref.view) if each.ref else each.value) for each in roots]
        seeds = [as_real(each.upstream).to(output.dtype) for each, output in zip(roots, outputs, strict=True)]
        self._spans, self._constants = {}, {}
        for output, seed in zip(outputs, seeds, strict=True):
            terms = self._graph.weight * output.detach().double() * seed
            self.loss, self.terms = self.loss + float(terms.sum()), self.terms + float(terms.abs().sum())
        moving = [
            (each, self._graph.weight * seed) for each, seed in zip(outputs, seeds, strict=True) if each.requires_grad
        ]
        inputs = None
        if not self._is_whole and all(each.inputs is not None for each in roots):
            wanted = {leaf for each in roots for leaf in each.inputs or ()}
            inputs = [tensor for node, tensor in self._leaves.items() if node.arguments["leaf"] in wanted]
        if moving and inputs != []:
            try:
                torch.autograd.backward([each for each, _ in moving], [each for _, each in moving], inputs=inputs)
            except RuntimeError as error:
                raise CannotFollow(f"autograd cannot differentiate its replay: {_first_line(error)}") from error

    def _evaluate(self, node: Node) -> None:
        if node.op == "unknown":
            raise CannotFollow(node.arguments["reason"], node.arguments.get("caller"))
        uses = count()

        def still(tensor: Tensor) -> Tensor:
            key = node, next(uses)
            return self._stills.setdefault(key, tensor.detach()) if self._is_central else self._stills[key]

        def read(operand: Ref | Tensor) -> Tensor:
            if isinstance(operand, Tensor):
                return self._constant(operand)
            tensor = self._span(operand.value, operand.view)
            return tensor if self._graph.meant.isdisjoint(operand.cuts) else still(tensor)

        spans = self._spans[node] = []
        try:
            results = self._results(node, read, still)
            for output in (each for each in node.outputs if each.result < len(results)):
                dtype, result = torch.float64 if self._is_wide else output.dtype, results[output.result]
                base = output.base
                base = self._span(base) if isinstance(base, Value) else None if base is None else self._constant(base)
                result = result.to(dtype.to_complex() if result.is_complex() else dtype)
                spans.append(output.view.write(result, output.size, base))
        except (RuntimeError, TypeError, ValueError, LookupError) as error:
            how = "in float64" if self._is_wide else "on the CPU"
            raise CannotFollow(f"it cannot replay {_name(node)} {how}: {_first_line(error)}") from error
        for at, span in enumerate(spans):
            for mark in self._marks.get(Value(node, at), ()):
                self.values[mark] = sample_of(mark.ref.view.read(span.detach()))
                if not spans[at].requires_grad:  # Behind a rounding there is still a gradient to compare.
                    spans[at] = span.detach().requires_grad_()
                spans[at].register_hook(partial(self._note_gradient, mark))

    def _results(self, node: Node, read: Callable[[Any], Tensor], still: Callable[[Tensor], Tensor]) -> list[Tensor]:
        if node.op == "leaf":
            if node not in self._leaves:
                value = self._move(node.arguments["leaf"], self._widened(node.arguments["value"]))
                self._leaves[node] = value.detach().requires_grad_()
            return [self._leaves[node]]
        given = {name: with_operands(read, value) for name, value in node.arguments.items()}
        match node.op:
            case "same":
                return [given["x"].clone()]
            case "reset":
                return [given["value"] + (given["x"] - still(given["x"])).nan_to_num(0.0)]
            case "receive":
                return _received(given)
            case "opaque":
                return self._opaque(node, given, still)
        return self._operator(node, given, still)

    def _operator(self, node: Node, given: dict[str, Any], still: Callable[[Tensor], Tensor]) -> list[Tensor]:
        _, name, overload = node.op.split(".")
        for key, value in given.items():
            if isinstance(value, torch.device):
                given[key] = torch.device("cpu")
            elif isinstance(value, torch.dtype) and self._is_wide and (value.is_floating_point or value.is_complex):
                given[key] = torch.complex128 if value.is_complex else torch.float64
        if given.get("half_to_float"):  # Only CUDA has this.
            given |= {
                "self": given["self"].to(torch.float64 if self._is_wide else torch.float32),
                "half_to_float": False,
            }
        given.pop("pin_memory", None)
        lowering, packet = LOWERINGS.get(name.removesuffix("_")), getattr(torch.ops.aten, name)
        result = lowering(Call(given, node.kept, still, self._tipping)) if lowering else None
        if result is not None or node.outs:  # Autograd has no rule for `out=`.
            return _tensors(packet(**given) if result is None else result)
        given |= {key: with_operands(torch.clone, given[key]) for key in node.written if key in given}
        written = _tensors([given.get(key) for key in node.written])
        returned = _tensors(getattr(packet, overload)(**given))
        return [*written, *(each for each in returned if not any(each is other for other in written))]

    def _opaque(self, node: Node, given: dict[str, Any], still: Callable[[Tensor], Tensor]) -> list[Tensor]:
        """Return a linear function that has the recorded outputs, and turns the recorded upstream into the recorded
        gradients. It is true to the real one for any multiple of that upstream, which the audit then checks.
        """
        pairs = [(x, slope) for x, slope in zip(given["inputs"], given["gradients"], strict=True) if x is not None]
        products = [
            (as_real(x).double() * as_real(g).double()).nan_to_num(0.0).sum() for x, g in pairs if g is not None
        ]
        along = reduce(torch.add, products, torch.zeros((), dtype=torch.float64, requires_grad=self._is_central))
        size = sum(float(as_real(each).double().square().sum()) for each in given["upstreams"] if each is not None)
        step, outputs = (along - still(along)) / (size or 1.0), []
        for at, (value, upstream) in enumerate(zip(given["values"], given["upstreams"], strict=True)):
            outputs.append(as_real(value).double() + step * (0.0 if upstream is None else as_real(upstream).double()))
            if self._is_central:
                outputs[-1].register_hook(partial(_add, self.upstreams, (node, at)))
        return outputs

    def _span(self, value: Value, view: View | None = None) -> Tensor:
        if value.at >= len(self._spans[value.node]):  # A lowering leaves out what only a backward pass should need.
            raise CannotFollow(f"it cannot replay output {value.at} of {_name(value.node)}")
        span = self._spans[value.node][value.at]
        return span if view is None else view.read(span)

    def _constant(self, tensor: Tensor) -> Tensor:
        if id(tensor) not in self._constants:
            self._constants[id(tensor)] = self._widened(tensor)
        return self._constants[id(tensor)]

    def _widened(self, tensor: Tensor) -> Tensor:
        if not (self._is_wide and is_inexact(tensor)):
            return tensor
        return tensor.to(torch.complex128 if tensor.is_complex() else torch.float64)

    def _note_gradient(self, mark: Mark, gradient: Tensor | None) -> None:
        if gradient is not None:
            _add(self.mark_gradients, mark, sample_of(mark.ref.view.read(gradient.contiguous())))


def _received(given: Mapping[str, Any]) -> list[Tensor]:
    parts = [torch.cat([each.reshape(-1) for each in tensors])[start:stop] for tensors, start, stop in given["parts"]]
    if not parts:
        return [torch.zeros(0)] * len(given["sizes"])
    whole = _REDUCTIONS[given["reduction"]](torch.stack(parts)) if given["reduction"] else torch.cat(parts)
    return list(whole.split(given["sizes"]))


def _add(sums: dict[Any, Tensor], key: Hashable, term: Tensor | None) -> None:
    if term is not None:
        sums[key] = sums[key] + term if key in sums else term


def _tensors(value: Any) -> list[Tensor]:
    return [each for each in operands([value]) if isinstance(each, Tensor)]


def _name(node: Node) -> str:
    return str(node.arguments.get("name", "::".join(node.op.split(".")[:2])))


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:200]
