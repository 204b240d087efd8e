"""Walking a parsed graph, and recording it on the engine."""

import ast
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from gaudit.engine import Graph, Origin, Tensor
from gaudit.expressions import arguments, constants, idioms
from gaudit.expressions.listing import Listing
from gaudit.expressions.names import name_among, normal_form
from gaudit.expressions.parser import locate, parse
from gaudit.functions.complex_tensor import Complex, held, parts_of
from gaudit.functions.registry import all_functions, find, working_dtype
from gaudit.records.calls import CallList
from gaudit.records.case import Source
from gaudit.records.dtypes import DTYPES, dtype_named
from gaudit.records.errors import GauditError, Refusal, did_you_mean

_OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "div",
    ast.Pow: "pow",
    ast.MatMult: "matmul",
    ast.FloorDiv: "floor_divide",
    ast.Mod: "remainder",
    ast.USub: "neg",
    ast.BitAnd: "bitwise_and",
    ast.BitOr: "bitwise_or",
    ast.Invert: "bitwise_not",
    ast.Eq: "equal",
    ast.NotEq: "not_equal",
    ast.Lt: "less",
    ast.LtE: "less_equal",
    ast.Gt: "greater",
    ast.GtE: "greater_equal",
}
_CONSTANTS = {"pi": math.pi, "inf": math.inf, "nan": math.nan, "newaxis": None, "true": True, "false": False}
_PYTHON_DTYPES = {"float": "float64", "int": "int64", "complex": "complex128"}
_LIBRARY_CONSTANTS = _CONSTANTS | {"e": math.e}
_LIBRARIES = ("np", "numpy", "torch", "F", "nn", "jnp", "jax", "math", "linalg", "fft")
_ATTRIBUTES = ("T", "mT", "H", "mH", "real", "imag", "shape", "ndim", "size", "dtype")
_VALUES_ONLY = "max, min, median, sort, topk, cummax and cummin give the values alone, with no indices"


class Evaluation(NamedTuple):
    outputs: dict[str, Tensor]  # By name where the last line gives names, else "output", or "0", "1" and so on.
    calls: CallList


def evaluate(
    source: Source, scope: Mapping[str, Any], graph: Graph | None = None, dtype: str = "float64"
) -> Evaluation:
    """Run `source` over tensors and plain values. `graph` is the one that the tensors belong to, if any.

    Complex tensors come and go as marked pairs.
    """
    return Interpreter(source, scope, graph, dtype).run()


class Interpreter:
    def __init__(self, source: Source, scope: Mapping[str, Any], graph: Graph | None, dtype: str) -> None:
        self.source = source
        self.graph = graph
        self.dtype = dtype
        self.listing = Listing()
        self.given = {name: self.listing.given(value, name) for name, value in scope.items()}
        self.scope = dict(self.given)
        self.behind: dict[Tensor, Tensor] = {}  # The value of each output, which for pairs is a complex one.

    def run(self) -> Evaluation:
        token = working_dtype.set(self.dtype)
        try:
            for statement in (statements := parse(self.source)):
                result, spelt = self._statement(statement)
        finally:
            working_dtype.reset(token)
        several = isinstance(result, tuple) and arguments.holds_tensor(result)
        values = list(result) if several else [result]
        tensors = [self._output(value, statements[-1]) for value in values]
        names = _output_names(spelt, len(tensors), several)
        outputs = list(map(held, tensors))
        self.behind = dict(zip(outputs, tensors, strict=True))
        return Evaluation(dict(zip(names, outputs, strict=True)), self.listing.ending_in(tensors))

    def run_next(self, source: Source, results: Mapping[str, Any]) -> Evaluation:
        """Run another source over the first one's inputs and `results`, continuing its list of calls."""
        self.source, self.scope = source, self.given | {name: self._behind(each) for name, each in results.items()}
        return self.run()

    def _behind(self, result: Any) -> Any:
        return tuple(map(self._behind, result)) if isinstance(result, tuple) else self.behind[result]

    def _output(self, value: Any, statement: ast.stmt) -> Tensor:
        if isinstance(value, Tensor):
            return value
        if arguments.literal_tensor(value) is None:
            message = f"the result must be a tensor or a tuple of tensors, not {arguments.describe_value(value)}"
            raise GauditError(message, locate(self.source, statement))
        tensor: Tensor = self._call("add", [value, 0], {}, statement, keep_tensor=True)
        return tensor

    def _statement(self, statement: ast.stmt) -> tuple[Any, ast.expr]:
        """Return the line's value, and the expression that names it."""
        match statement:
            case ast.Assign(targets=targets, value=expression):
                value = self._value(expression)
                assigned = [self._assign(target, value) for target in targets]
                return assigned[0], targets[0]
            case ast.AugAssign(target=target, op=op, value=expression):
                value = self._operate(op, [self._value(target), self._value(expression)], statement)
                return self._assign(target, value), target
        assert isinstance(statement, ast.Expr)
        return self._value(statement.value), statement.value

    def _assign(self, target: ast.expr, value: Any) -> Any:
        match target:
            case ast.Name(id=name):
                self.scope[name] = value
                return value
            case ast.Subscript(value=whole, slice=key):
                changed = self._call("setitem", [self._value(whole), self._value(key), value], {}, target)
                return self._assign(whole, changed)
            case ast.Tuple(elts=parts) | ast.List(elts=parts):
                if isinstance(value, list | tuple) and len(value) == len(parts):
                    return tuple(self._assign(part, item) for part, item in zip(parts, value, strict=True))
                found = len(value) if isinstance(value, list | tuple) else 1
                hint = _VALUES_ONLY if isinstance(value, Tensor) and len(parts) == 2 else None
                raise GauditError(f"{len(parts)} names cannot take {found} values", locate(self.source, target), hint)
        raise GauditError("only a name or an indexed name can be assigned to", locate(self.source, target))

    def _value(self, node: ast.expr | None) -> Any:
        try:
            match node:
                case None:
                    return None
                case ast.Constant(value=value):
                    return constants.checked(value)
                case ast.Name(id=name):
                    return self._look_up(name)
                case ast.BinOp(left=left, op=op, right=right):
                    return self._operate(op, [self._value(left), self._value(right)], node)
                case ast.UnaryOp(op=op, operand=operand):
                    value = self._value(operand)
                    return value if isinstance(op, ast.UAdd) else self._operate(op, [value], node)
                case ast.Compare(left=left, ops=[op], comparators=[right]):
                    return self._operate(op, [self._value(left), self._value(right)], node)
                case ast.Compare():
                    raise GauditError("comparisons cannot be chained", hint="write (a < b) & (b < c)")
                case ast.Call():
                    return self._call_expression(node)
                case ast.Attribute():
                    return self._attribute(node)
                case ast.Subscript(value=whole, slice=key):
                    return self._subscript(self._value(whole), self._value(key), node)
                case ast.Slice(lower=lower, upper=upper, step=step):
                    return slice(*(_slice_bound(self._value(part)) for part in (lower, upper, step)))
                case ast.Tuple(elts=items):
                    return constants.checked(tuple(self._values(items)))
                case ast.List(elts=items):
                    return constants.checked(self._values(items))
                case ast.IfExp(test=test, body=body, orelse=otherwise):
                    if isinstance(condition := self._value(test), Tensor):
                        raise GauditError("'if' cannot test a tensor", hint="use where(condition, a, b)")
                    return self._value(body if condition else otherwise)
            raise GauditError("this syntax is not allowed here")
        except GauditError as error:
            error.location = error.location or (locate(self.source, node) if node else None)
            raise

    def _values(self, nodes: Sequence[ast.expr]) -> list[Any]:
        values: list[Any] = []
        for node in nodes:
            if not isinstance(node, ast.Starred):
                values.append(self._value(node))
            elif isinstance(items := self._value(node.value), list | tuple):
                values = constants.checked([*values, *items])
            else:
                raise GauditError("only a list can be unpacked with *", locate(self.source, node))
        return values

    def _look_up(self, typed: str) -> Any:
        if (name := name_among(typed, self.scope)) in self.scope:
            return self.scope[name]
        if name in _CONSTANTS:
            return _CONSTANTS[name]
        if name in DTYPES or name in _PYTHON_DTYPES:
            return _PYTHON_DTYPES.get(name, name)
        raise GauditError(f"unknown name '{typed}'", hint=did_you_mean(typed, self.scope) or "add it under 'inputs'")

    def _is_library(self, node: ast.expr) -> bool:
        while isinstance(node, ast.Attribute):
            node = node.value
        return isinstance(node, ast.Name) and normal_form(node.id) in _LIBRARIES and node.id not in self.scope

    def _attribute(self, node: ast.Attribute) -> Any:
        if self._is_library(node.value):
            return _LIBRARY_CONSTANTS[node.attr] if node.attr in _LIBRARY_CONSTANTS else dtype_named(ast.unparse(node))
        value = self._value(node.value)
        if (tensor := arguments.literal_tensor(value)) is None:
            hint = "take one of several results by its place, as in svd(x)[1]" if isinstance(value, tuple) else None
            raise GauditError(f"{arguments.describe_value(value)} has no attribute '{node.attr}'", hint=hint)
        match node.attr:
            case "T" | "H" | "mT" | "mH":
                order = [*range(tensor.ndim - 2), -1, -2] if node.attr.startswith("m") else None
                swapped = self._call("transpose", [value, order], {}, node)
                return self._call("conj", [swapped], {}, node) if node.attr.endswith("H") else swapped
            case "real" | "imag":
                return self._call(node.attr, [value], {}, node)
            case "shape" | "ndim" | "size":
                return getattr(tensor, node.attr)
            case "dtype" if isinstance(tensor, Complex):
                return "complex128" if self.dtype == "float64" else "complex64"
            case "dtype":
                return self.dtype if tensor.is_float else tensor.value.dtype.name
            case "device":
                return None
            case "values" | "indices":
                raise GauditError(f"unknown attribute '{node.attr}'", hint=_VALUES_ONLY)
        hint = f"call it: .{node.attr}()" if find(node.attr) else did_you_mean(node.attr, _ATTRIBUTES)
        raise GauditError(f"unknown attribute '{node.attr}'", hint=hint)

    def _subscript(self, whole: Any, key: Any, node: ast.expr) -> Any:
        if not (isinstance(whole, list | tuple) and isinstance(key, int | slice)):
            return self._call("getitem", [whole, key], {}, node)
        try:
            return whole[key]
        except (IndexError, ValueError):
            raise Refusal(f"index {key} is out of range for a list of {len(whole)}") from None

    def _operate(self, op: ast.AST, operands: list[Any], node: ast.AST) -> Any:
        if (name := _OPERATORS.get(type(op))) is None:
            hint = {ast.BitXor: "write ** for a power", ast.Not: "write ~ for 'not'"}.get(type(op))
            raise GauditError("this operator is not supported", locate(self.source, node), hint)
        if not any(isinstance(operand, Tensor) for operand in operands):
            folded = constants.fold(name, *operands)
            if folded is not NotImplemented:
                return folded
        return self._call(name, operands, {}, node)

    def _call_expression(self, node: ast.Call) -> Any:
        receiver: list[Any]
        match node.func:
            case ast.Name(id=name):
                owner, receiver, name = "", [], name_among(name, self.scope)
                name = swept if isinstance(swept := self.scope.get(name), str) else name  # sweep: {f: [sin, cos]}
            case ast.Attribute(value=library, attr=name) if self._is_library(library):
                owner, receiver = normal_form(ast.unparse(library)), []
            case ast.Attribute(value=tensor, attr=name):
                owner, receiver = idioms.METHOD, [self._value(tensor)]
            case _:
                raise GauditError("only the library's functions can be called")
        keywords = {str(keyword.arg): self._value(keyword.value) for keyword in node.keywords}
        if len(keywords) < len(node.keywords):
            raise Refusal(f"{name}: an argument is given twice")
        meant = idioms.expand(name, [*receiver, *self._values(node.args)], keywords, owner)
        return self._call(meant.name, meant.args, meant.keywords, node) if isinstance(meant, idioms.Instead) else meant

    def _call(
        self, name: str, args: list[Any], keywords: dict[str, Any], node: ast.AST, keep_tensor: bool = False
    ) -> Any:
        place = locate(self.source, node)
        if (function := find(name)) is None:
            raise GauditError(f"unknown function '{name}'", place, did_you_mean(name, all_functions()))
        try:
            bound = arguments.bind(function, args, keywords)
            given = arguments.regroup(function, bound, lambda helper, *more: self._call(helper, [*more], {}, node))
            if self.graph:
                self.graph.origin = Origin(function.name, location=place)
            converted = arguments.convert(function, given)
            result = arguments.invoke(function, converted)
        except GauditError as error:
            error.message, error.location = f"{name}: {error.message}", place
            raise
        except (ValueError, IndexError, TypeError, ArithmeticError) as error:  # NumPy's own refusals.
            raise Refusal(f"{name}: {error}", place) from error
        if isinstance(result, Tensor) and not (result.ndim or keep_tensor or arguments.holds_tensor([*given.values()])):
            return result.value.item()  # `sqrt(64)` is a plain number, which may stand for a setting.

        spelt = {key: given[key] if arguments.holds_tensor(value) else value for key, value in converted.items()}
        results = (result,) if isinstance(result, Tensor) else result
        if function.convention:  # The engine keeps it already, so its calls are listed, on constants, and not recorded.
            theirs = self.listing.add(function.name, spelt, [Tensor(each.batched) for each in results], place)
            ours = function.convention(lambda helper, *more: self._call(helper, [*more], {}, node), *theirs)
            results = tuple(map(self.listing.in_place_of, ours, results))
        else:
            results = self.listing.add(function.name, spelt, results, place)
        for tensor in (part for each in results for part in parts_of(each)):
            if tensor.graph:
                tensor.graph.store(tensor, self.dtype)
        return results[0] if isinstance(result, Tensor) else results


def _slice_bound(value: Any) -> int | None:
    if isinstance(value, Tensor) and not value.ndim and not value.is_float:
        return int(value.settle())
    if not isinstance(value, int | None):
        raise Refusal(f"a slice takes integers, not {arguments.describe_value(value)}")
    return value


def _output_names(spelt: ast.expr, count: int, several: bool) -> list[str]:
    while isinstance(spelt, ast.Subscript) and isinstance(spelt.ctx, ast.Store):
        spelt = spelt.value
    if not several:
        return [spelt.id if isinstance(spelt, ast.Name) else "output"]
    parts: Sequence[ast.expr | None] = spelt.elts if isinstance(spelt, ast.Tuple) else []
    names: list[str] = []
    for position, part in enumerate(parts if len(parts) == count else [None] * count):
        names.append(part.id if isinstance(part, ast.Name) and part.id not in names else str(position))
    return names
