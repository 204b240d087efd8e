"""What `gaudit ops` says about the spec functions and the ONNX operators."""

import inspect
from collections import defaultdict
from typing import Any, Literal, get_args, get_origin

from gaudit.functions.registry import Function, all_functions, find
from gaudit.records.errors import GauditError, did_you_mean
from gaudit.report.diagnostics import draw_field
from gaudit.report.page import Page, Span


def list_operations(*, colour: bool = False, width: int = 80) -> str:
    from gaudit.onnx_import import operators

    groups = {family: [each.name for each in members] for family, members in families().items()}
    for operator in sorted(operators().values(), key=lambda each: (each.via_function_body, each.name)):
        title = "ONNX operators expanded from their function bodies" if operator.via_function_body else "ONNX operators"
        groups.setdefault(title, []).append(operator.name)
    page = Page(colour, width)
    for title, names in groups.items():
        page.line(Span(title, "strong"))
        page.paragraph("  ", " ".join(names))
        page.gap()
    page.line(Span("gaudit ops NAME describes one.", "faint"))
    return str(page)


def describe_operation(name: str, *, colour: bool = False, width: int = 80) -> str:
    page = Page(colour, width)
    if function := find(name):
        _draw_function(page, function)
    else:
        _draw_operator(page, name)
    return str(page)


def families() -> dict[str, list[Function]]:
    by_family = defaultdict(list)
    for function in all_functions().values():
        by_family[function.family].append(function)
    return by_family


def call_form(function: Function) -> str:
    """Return the signature as a spec would write it."""
    bare = [each.replace(annotation=each.empty) for each in function.signature.parameters.values()]
    return f"{function.name}{inspect.Signature(bare)}"


def paragraphs(function: Function) -> list[str]:
    """Return the description, and then the choices of each argument that has a fixed set."""
    described = [" ".join(paragraph.split()) for paragraph in function.description.split("\n\n")]
    return described + [
        f"`{name}` is one of {', '.join(f'`{choice!r}`' for choice in choices)}."
        for name, parameter in function.signature.parameters.items()
        if (choices := _choices(parameter.annotation))
    ]


def _choices(annotation: Any) -> list[Any]:
    """Return the values that an annotation allows, or none if it allows more than can be listed."""
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    options = [[None] if option is type(None) else _choices(option) for option in get_args(annotation)]
    return [choice for option in options for choice in option] if all(options) else []


def _draw_function(page: Page, function: Function) -> None:
    page.paragraph("", call_form(function), hang=4, role="strong")
    for paragraph in paragraphs(function):
        page.gap()
        page.paragraph("  ", paragraph)
    page.gap()
    draw_field(page, "family", function.family)
    if aliases := [f"{alias} for {name}" for alias, name in function.aliases.items()]:
        draw_field(page, "also takes", ", ".join(aliases))
    for graph in dict.fromkeys(sample.graph for sample in function.samples[:3]):
        draw_field(page, "example", "; ".join(graph.strip().splitlines()))


def _draw_operator(page: Page, name: str) -> None:
    from gaudit.onnx_import import operators

    if (operator := operators().get(name)) is None:
        # Of two names that differ only in case, the later is offered.
        names = [*operators(), *all_functions()] if name.islower() else [*all_functions(), *operators()]
        hint = did_you_mean(name, names) or "gaudit ops lists them all"
        raise GauditError(f"no function or ONNX operator is named '{name}'", hint=hint)
    page.line(Span(operator.name, "strong"), f": an ONNX operator, from opset {min(operator.since)}")
    page.gap()
    page.paragraph("  ", " ".join(operator.description.split()))
    if operator.via_function_body:
        page.gap()
        page.paragraph("  ", "It is expanded from the function body that the ONNX standard gives.")
