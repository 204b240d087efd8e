"""Slips that leave a valid graph, but not the one that was meant. They show as values that serve no purpose."""

import ast
import re
from collections.abc import Collection, Iterator
from itertools import pairwise

from gaudit.expressions.names import name_among
from gaudit.expressions.parser import locate, parse, typed
from gaudit.records.case import Case, Source, TensorSpec
from gaudit.records.findings import Finding

_NAMED_NUMBERS = ("pi", "inf", "nan")
_ARITHMETIC = (ast.Constant, ast.BinOp, ast.UnaryOp, ast.operator, ast.unaryop, ast.expr_context)
_DECIMAL_COMMA = re.compile(r"(?<![\w.])(\d+),(\d+)")


def unused_findings(case: Case) -> list[Finding]:
    """Return an `unused` warning for each such slip in the case's expressions. Nothing is computed."""
    graphs = [source for source in (case.graph, case.loss, case.second_graph) if source]
    stated = (*case.inputs.values(), *case.upstream.values(), *case.expect.output.values(), *case.expect.grad.values())
    others = [each.fill if isinstance(each, TensorSpec) else each for each in stated]
    others += case.subject.formulas.values() if case.subject else ()
    swept = [name for name, value in case.params.items() if isinstance(value, int | float)]
    numbers = {*_NAMED_NUMBERS, *swept}.difference(case.inputs)
    return [
        *(finding for source in (*graphs, *others) if source for finding in _unread_lines(source)),
        *(finding for source in graphs for finding in _stray_values(source, numbers)),
    ]


def _unread_lines(source: Source) -> Iterator[Finding]:
    statements = parse(source)
    last = statements[-1]
    line_of: dict[str, ast.stmt] = {}  # The line that gave each name its present value.
    read = set()
    for statement in statements:
        names = [node for node in ast.walk(statement) if isinstance(node, ast.Name)]
        updated = statement.target if isinstance(statement, ast.AugAssign) else None
        loaded = (node.id for node in names if isinstance(node.ctx, ast.Load) or node is updated)
        read |= {line_of.get(name_among(name, line_of)) for name in loaded}
        line_of |= dict.fromkeys(_assigned(statement), statement)
    for statement, following in pairwise(statements):
        if statement in read:
            continue
        hint = "use it in a later line, or delete this one; only the last line gives the output"
        if following is last and isinstance(last, ast.Expr) and typed(source, last).startswith(("+", "-")):
            hint = "the next line stands alone; to continue this one, put the whole expression in ( )"
        names_given = " or ".join(f"'{name}'" for name in dict.fromkeys(_assigned(statement)))
        message = f"nothing reads the value that this line gives to {names_given}"
        yield Finding("unused", "warning", message, location=locate(source, statement), hint=hint)


def _assigned(node: ast.AST) -> list[str]:
    """The names that a line, or one of its targets, gives a new value."""
    match node:
        case ast.Assign(targets=parts) | ast.Tuple(elts=parts) | ast.List(elts=parts):
            return [name for part in parts for name in _assigned(part)]
        case ast.AugAssign(target=whole) | ast.Subscript(value=whole):
            return _assigned(whole)
        case ast.Name(id=name):
            return [name]
    return []


def _stray_values(source: Source, given_numbers: Collection[str]) -> Iterator[Finding]:
    """Find a decimal comma that makes one value two, or else an output that is a bare number."""
    numbers = set(given_numbers)
    statements = parse(source)
    for statement in statements:
        assert isinstance(statement, ast.Assign | ast.AugAssign | ast.Expr)
        value = statement.value
        parts = value.elts if isinstance(value, ast.Tuple) else [value]
        bare = [part for part in parts if _is_number(part, numbers)]
        targets = statement.targets if isinstance(statement, ast.Assign) else []
        is_unpacked = any(isinstance(target, ast.Tuple | ast.List) for target in targets)
        is_whole = isinstance(statement, ast.Expr) or (targets and all(isinstance(each, ast.Name) for each in targets))
        if not is_unpacked and len(bare) < len(parts) and (finding := _decimal_comma(source, parts)):
            yield finding
        elif statement is statements[-1] and (is_whole or is_unpacked):
            for part in bare:
                message = f"the output {typed(source, part)} is a bare number, which has no gradient"
                hint = "remove it, or write a decimal point if a comma stands for one"
                yield Finding("unused", "warning", message, location=locate(source, part), hint=hint)
        numbers.difference_update(_assigned(statement))
        if is_whole and bare == [value]:
            numbers.update(_assigned(statement))


def _is_number(expression: ast.expr, numbers: Collection[str]) -> bool:
    nodes = ast.walk(expression)
    return all(node.id in numbers if isinstance(node, ast.Name) else isinstance(node, _ARITHMETIC) for node in nodes)


def _decimal_comma(source: Source, parts: list[ast.expr]) -> Finding | None:
    for left, right in pairwise(parts):
        if (left.end_lineno, left.end_col_offset) != (right.lineno, right.col_offset - 1):
            continue
        before, after = typed(source, left), typed(source, right)
        for match in _DECIMAL_COMMA.finditer(f"{before},{after}"):
            if match.end(1) == len(before):
                message = f"the comma in {match[0]} ends one value and starts another"
                hint = f"write {match[1]}.{match[2]}, or put a space after the comma if two values are meant"
                return Finding("unused", "warning", message, location=locate(source, right), hint=hint)
    return None
