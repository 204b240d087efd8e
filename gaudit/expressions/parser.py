"""Text to syntax trees, refusing all of Python that is not an expression or an assignment."""

import ast
import re
import warnings
from functools import lru_cache

from gaudit.expressions.names import normal_form
from gaudit.records.case import Source
from gaudit.records.errors import GauditError, LimitExceeded, Location

MAX_DEPTH = 200

_ALLOWED = (
    *(ast.Assign, ast.AugAssign, ast.Expr, ast.Call, ast.keyword, ast.Name, ast.Constant, ast.Attribute, ast.IfExp),
    *(ast.BinOp, ast.UnaryOp, ast.Compare, ast.Subscript, ast.Slice, ast.Tuple, ast.List, ast.Starred),
    *(ast.operator, ast.unaryop, ast.cmpop, ast.expr_context),
)
_NUMBER = r"(?:[0-9.][0-9_.]*+(?:[eE][-+]?[0-9]++)?|inf|nan)"
_SPACED_NUMBERS = re.compile(rf"[-+]?{_NUMBER}(?:\s++[-+]{_NUMBER})+")
_HINTS: dict[type[ast.AST], str] = {ast.BoolOp: "write & for 'and' and | for 'or', with each comparison in parentheses"}


def locate(source: Source, node: ast.AST) -> Location:
    line, offset = getattr(node, "lineno", 1), getattr(node, "col_offset", 0)
    if not source.text.isascii():  # The parser counts bytes.
        offset = len(_lines(source.text)[line - 1][:offset].decode(errors="ignore"))
    return source.locate(line, offset)


def typed(source: Source, node: ast.expr | ast.stmt) -> str:
    """Return a node's text, on one line. `ast.get_source_segment` would split the whole text anew for each node."""
    lines = _lines(source.text)[node.lineno - 1 : node.end_lineno]
    lines[-1] = lines[-1][: node.end_col_offset]
    lines[0] = lines[0][node.col_offset :]
    return b" ".join(lines).decode()


@lru_cache(maxsize=1)
def _lines(text: str) -> list[bytes]:
    return text.lstrip(" \t").encode().splitlines()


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
        _check_commas(source, statement)
        if not source.text.isascii():
            _keep_names_as_typed(source, statement)
        if isinstance(statement, ast.Expr) and statement is not statements[-1]:
            raise GauditError("the result of this line is not used", locate(source, statement), "write 'name = ...'")
    return statements


def names_read(*sources: Source | None) -> set[str]:
    """Return the names that appear in any of the sources, as typed and in their normal form."""
    statements = (statement for source in sources if source for statement in parse(source))
    names = {node.id for statement in statements for node in ast.walk(statement) if isinstance(node, ast.Name)}
    return names.union(map(normal_form, names))


def _check(source: Source, statement: ast.stmt) -> None:
    pending: list[tuple[ast.AST, int]] = [(statement, 0)]
    while pending:
        node, depth = pending.pop()
        if depth > MAX_DEPTH:
            raise _too_deep(locate(source, statement))
        if not isinstance(node, _ALLOWED) or (isinstance(node, ast.keyword) and node.arg is None):
            hint = _HINTS.get(type(node), "a graph has only assignments, operators, indexing and function calls")
            raise GauditError("this syntax is not allowed in an expression", locate(source, node), hint)
        if isinstance(node, ast.Constant) and isinstance(node.value, bytes):
            raise GauditError(f"{node.value!r} is not a number or a string", locate(source, node))
        pending.extend((child, depth + 1) for child in ast.iter_child_nodes(node))


def _check_commas(source: Source, statement: ast.stmt) -> None:
    """Refuse `1 -4` as a whole value or an item of a list. It is two numbers as NumPy prints them, and not -3."""
    for node in ast.walk(statement):
        for value in ast.iter_child_nodes(node) if isinstance(node, ast.Expr | ast.List | ast.Tuple) else ():
            if isinstance(value, ast.BinOp) and _SPACED_NUMBERS.fullmatch(typed(source, value)):
                hint = "put the numbers in [ ], with commas between them; for a sum, put a space after each sign"
                raise GauditError("these numbers have no commas between them", locate(source, value), hint)


def _keep_names_as_typed(source: Source, statement: ast.stmt) -> None:
    """Undo the parser's normalising, since the names under `inputs` have had none."""
    for node in ast.walk(statement):
        if isinstance(node, ast.Name):
            node.id = typed(source, node)


def _too_deep(place: Location) -> LimitExceeded:
    return LimitExceeded(f"the expression is more than {MAX_DEPTH} levels deep", place, "split it into several lines")
