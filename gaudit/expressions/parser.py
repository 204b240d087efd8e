"""Text to syntax trees, refusing all of Python that is not an expression or an assignment."""

import ast
import warnings
from functools import lru_cache

from gaudit.records.case import Source
from gaudit.records.errors import GauditError, LimitExceeded, Location

MAX_DEPTH = 200

_ALLOWED = (
    *(ast.Assign, ast.AugAssign, ast.Expr, ast.Call, ast.keyword, ast.Name, ast.Constant, ast.Attribute, ast.IfExp),
    *(ast.BinOp, ast.UnaryOp, ast.Compare, ast.Subscript, ast.Slice, ast.Tuple, ast.List, ast.Starred),
    *(ast.operator, ast.unaryop, ast.cmpop, ast.expr_context),
)
_HINTS: dict[type[ast.AST], str] = {ast.BoolOp: "write & for 'and' and | for 'or', with each comparison in parentheses"}


def locate(source: Source, node: ast.AST) -> Location:
    line, offset = getattr(node, "lineno", 1), getattr(node, "col_offset", 0)
    if not source.text.isascii():  # The parser counts bytes.
        offset = len(source.text.lstrip(" \t").encode().splitlines()[line - 1][:offset].decode(errors="ignore"))
    return source.locate(line, offset)


@lru_cache(maxsize=256)
def parse(source: Source) -> list[ast.stmt]:
    try:
        with warnings.catch_warnings(action="ignore"):
            statements = ast.parse(source.text.lstrip(" \t")).body
    except SyntaxError as error:
        place = source.locate(error.lineno or 1, max((error.offset or 1) - 1, 0))
        raise GauditError(f"this is not a valid expression: {error.msg}", place) from None
    except ValueError as error:
        raise GauditError(f"this is not a valid expression: {error}", source.locate(1, 0)) from None
    except (RecursionError, MemoryError):
        raise _too_deep(source.locate(1, 0)) from None
    if not statements:
        raise GauditError("the expression is empty", source.locate(1, 0))
    for statement in statements:
        _check(source, statement)
        if isinstance(statement, ast.Expr) and statement is not statements[-1]:
            raise GauditError("the result of this line is not used", locate(source, statement), "write 'name = ...'")
    return statements


def names_read(*sources: Source | None) -> set[str]:
    """Return the names that appear in any of the sources."""
    statements = (statement for source in sources if source for statement in parse(source))
    return {node.id for statement in statements for node in ast.walk(statement) if isinstance(node, ast.Name)}


def _check(source: Source, statement: ast.stmt) -> None:
    pending: list[tuple[ast.AST, int]] = [(statement, 0)]
    while pending:
        node, depth = pending.pop()
        if depth > MAX_DEPTH:
            raise _too_deep(locate(source, statement))
        if not isinstance(node, _ALLOWED) or (isinstance(node, ast.keyword) and node.arg is None):
            hint = _HINTS.get(type(node), "a graph has only assignments, operators, indexing and function calls")
            raise GauditError("this syntax is not allowed in an expression", locate(source, node), hint)
        if isinstance(node, ast.Constant) and isinstance(node.value, bytes | complex):
            raise GauditError(f"{node.value!r} is not a real number or a string", locate(source, node))
        pending.extend((child, depth + 1) for child in ast.iter_child_nodes(node))


def _too_deep(place: Location) -> LimitExceeded:
    return LimitExceeded(f"the expression is more than {MAX_DEPTH} levels deep", place, "split it into several lines")
