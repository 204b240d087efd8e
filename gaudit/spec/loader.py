"""The ways in: a spec file, a bare model, or Python values."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from gaudit.records.case import Case
from gaudit.records.errors import GauditError, Location
from gaudit.records.options import Options
from gaudit.records.results import CaseResult
from gaudit.spec import keys
from gaudit.spec.case_keys import CASE_KEYS, CLAIMS, FILE_KEYS
from gaudit.spec.cases import Mistake, expand_case
from gaudit.spec.composer import compose
from gaudit.spec.files import read_text
from gaudit.spec.library import label_of
from gaudit.spec.node_lists import refuse_a_list_of_nodes
from gaudit.spec.nodes import Node, node_of, quote
from gaudit.spec.overrides import apply_options


def load_spec(path: Path, options: Options) -> Iterator[Case | CaseResult]:
    """Yield the cases of a file, with an `error` result in place of each that has a mistake.

    A mistake that costs the whole file gives one result, whose id is the file alone.
    """
    file = label_of(path)
    try:
        if not (roots := compose(path, read_text(path))):
            raise GauditError("the file is empty", Location(str(path)), "a spec needs at least 'inputs' and 'graph'")
    except GauditError as error:
        label = Case(file=file, name=path.stem, line=error.location.line if error.location else 0)
        yield CaseResult.of_error(label, error)._replace(id=file)
        return
    for found in _expand(roots, file, path.stem, options):
        if isinstance(found, Case):
            yield found
            continue
        found.error.location = found.error.location or Location(str(path), found.case.line, 1)
        result = CaseResult.of_error(found.case, found.error)
        yield result if found.case.name else result._replace(id=file, name=path.stem)


def case_from_mapping(
    mapping: Mapping[str, Any], options: Options, name: str = "case", file: str = "<python>"
) -> Iterator[Case]:
    """Yield the cases of a spec given as Python values, and raise the first mistake."""
    for found in _expand([node_of(mapping)], file, name, options):
        if isinstance(found, Mistake):
            raise found.error
        yield found


def load_model_cases(path: Path, options: Options) -> Iterator[Case]:
    """Yield a case for each `test_data_set_N` folder beside a model, or one case if there is none."""
    folders = _test_data_folders(path.parent)
    fields: dict[str, Any] = {"onnx": path}
    apply_options(fields, options)
    for folder in folders:
        yield Case(file=str(path), name=folder.name, test_data=folder, **fields)
    if not folders:
        yield Case(file=str(path), name=path.stem, **fields)


def _test_data_folders(parent: Path) -> list[Path]:
    numbered = []
    for folder in parent.glob("test_data_set_*"):
        number = folder.name.removeprefix("test_data_set_")
        if number.isdecimal() and folder.is_dir():
            numbered.append((int(number), folder))
    return [folder for _, folder in sorted(numbered)]


def _expand(roots: list[Node], file: str, stem: str, options: Options) -> Iterator[Case | Mistake]:
    lines_by_name: dict[str, int] = {}
    number = 0
    for root in roots:
        try:
            nodes, defaults = _split(root)
        except GauditError as error:
            yield Mistake(Case(file=file, name="", line=root.row + 1), error)
            continue
        for node in nodes:
            number += 1
            name = _name_of(node) or _default_name(defaults, stem if len(roots) == 1 else None, number)
            label = Case(file=file, name=name, line=node.row + 1 if node.document else 0)
            if name in lines_by_name:
                yield _repeated(label, node, number, lines_by_name[name])
                continue
            lines_by_name[name] = label.line
            yield from expand_case(node, defaults, label, options)


def _default_name(defaults: Node | None, stem: str | None, number: int) -> str:
    if defaults is None:
        return stem or f"case {number}"
    if (shared := _name_of(defaults)) and len(defaults.value["cases"].value) == 1:
        return shared
    return f"{shared or 'case'} {number}"


def _repeated(label: Case, node: Node, number: int, first_line: int) -> Mistake:
    hint = f"the case on line {first_line} has it too; rename one" if first_line else None
    error = node.value["name"].error if _name_of(node) else node.error
    distinct = label._replace(name=f"{label.name} (case {number})")
    return Mistake(distinct, error(f"the name {quote(label.name)} is repeated", hint))


def _split(root: Node) -> tuple[list[Node], Node | None]:
    """Return a document's cases, and the mapping that holds their defaults."""
    if not isinstance(root.value, dict):
        hint = "put a list of cases under the key 'cases'" if isinstance(root.value, list) else None
        raise root.expected("a spec, which is a mapping with keys such as 'inputs' and 'graph'", hint)
    refuse_a_list_of_nodes(root)
    if "cases" not in root.value and all(name in CASE_KEYS for name in root.value):
        return [root], None
    given = keys.known_keys(root, FILE_KEYS)
    keys.read_keys({name: given[name] for name in ("version", "name") if name in given}, CASE_KEYS, ())
    keys.check_not_blank(root, CLAIMS)
    cases = given["cases"]
    if cases.flaw or not isinstance(cases.value, list) or not cases.value:
        raise cases.expected("a list of cases", "start each case with '- '")
    return cases.value, root


def _name_of(node: Node | None) -> str | None:
    name = node.value.get("name") if node and isinstance(node.value, dict) else None
    return name.text.strip() if name and name.text and keys.is_given(name) else None
