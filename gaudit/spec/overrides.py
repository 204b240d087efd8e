"""An option beats the spec."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gaudit.records.case import Edges, SubjectSpec, TensorSpec, Tolerance
from gaudit.records.dtypes import COMPLEX, complex_dtype, real_dtype
from gaudit.records.errors import GauditError, did_you_mean
from gaudit.records.options import Options
from gaudit.spec.sweeps import transform


def apply_options(fields: dict[str, Any], options: Options) -> None:
    """Change the fields of a case, some of which may vary over its sweep."""
    fields |= {"allow_code": options.allow_code, "max_memory": options.max_memory, "strict": options.strict}
    if options.subject is not None:
        _replace_subject(fields, options.subject)
    plain: dict[str, object] = {"seed": options.seed, "device": options.device, "compute": options.compute}
    plain |= {"wrt": options.wrt or None, "same_as": options.same_as}
    plain["wide"] = options.wide if options.wide and "onnx" in fields else None
    for name, value in plain.items():
        if value is not None:
            fields[name] = value
            fields.get("places", {}).pop(name, None)
    if options.edges:
        fields["edges"] = fields.get("edges") or Edges()
    if options.dtype is not None:
        default = None if "onnx" in fields else "float64"
        own, wanted = fields.get("dtype", default), options.dtype
        if wanted != own:
            fields.setdefault("xfail_is_strict", False)
        fields["dtype"] = transform(own, lambda stated: _dtype_in_place_of(stated, wanted))
        if real_dtype(wanted) not in COMPLEX.values() and isinstance(own, str) and own in COMPLEX:
            fields["unsupported"] = f"there are no complex numbers in {wanted}"
    if options.rtol is not None or options.atol is not None:
        fields["tolerance"] = _tolerance(fields.get("tolerance", Tolerance(0.0, 0.0)), options)
    if options.dims and "onnx" in fields:
        fields["dims"] = transform(fields.get("dims", {}), lambda own: {**own, **options.dims})
    elif options.dims and "dims" in fields:
        fields["dims"] = transform(
            fields["dims"], lambda own: {name: options.dims.get(name, own[name]) for name in own}
        )
    if options.inputs:
        fields["inputs"] = transform(fields.get("inputs", {}), lambda own: _replace_inputs(own, options.inputs, fields))


def _dtype_in_place_of(stated: str | None, wanted: str) -> str:
    """A complex case stays complex: `--dtype float32` sets the type of its parts."""
    return complex_dtype(wanted) if stated in COMPLEX and wanted in COMPLEX.values() else wanted


def _tolerance(own: Tolerance, options: Options) -> Tolerance:
    rtol = own.rtol if options.rtol is None else options.rtol
    atol = own.atol if options.atol is None else options.atol
    return Tolerance(rtol, atol)


def _replace_inputs(
    own: Mapping[str, TensorSpec | None], files: Mapping[str, Path], fields: Mapping[str, Any]
) -> dict[str, TensorSpec | None]:
    inputs = dict(own)
    for name, file in files.items():
        if name not in own and not _may_take(fields, name):
            message = f"--input names '{name}', which is not an input of this case"
            raise GauditError(message, fields["places"].get("inputs"), did_you_mean(name, own))
        inputs[name] = (own.get(name) or TensorSpec())._replace(file=file, value=None, key=None, shape=None, fill=None)
    return inputs


def _may_take(fields: Mapping[str, Any], name: str) -> bool:
    """Whether an input that the spec does not list can mean something: to a model, a module or the graph."""
    subject = fields.get("subject")
    if "onnx" in fields or "reference" in fields or (subject and subject.can.has_parameters and subject.target):
        return True
    return name in re.findall(r"\w+", getattr(fields.get("graph"), "text", ""))


def _replace_subject(fields: dict[str, Any], subject: SubjectSpec) -> None:
    own = fields.get("subject")
    is_different = own is not None and _what_runs(own) != _what_runs(subject)
    if is_different:
        for name in ("xfail", "args", "init", "allow", "compute"):  # These were written about the other one.
            fields.pop(name, None)
    if not subject.can.has_modes:
        fields.pop("modes", None)
    if "graph" not in fields and (is_different or subject.needs_graph):
        fields["unsupported"] = f"--subject {subject.kind} needs a graph, and this case has none"
    fields["subject"] = subject
    fields.get("places", {}).pop("subject", None)


def _what_runs(subject: SubjectSpec) -> tuple[object, ...]:
    return subject.kind, subject.target, subject.command, subject.file and (subject.folder / subject.file).resolve()
