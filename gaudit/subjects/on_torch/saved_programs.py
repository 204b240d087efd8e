"""A saved `torch.export` program as a case, at the example inputs that it stores."""

from pathlib import Path
from typing import Any

from gaudit.records.case import Case, SubjectSpec
from gaudit.records.errors import GauditError, Location
from gaudit.records.findings import Finding
from gaudit.records.options import Options
from gaudit.spec.overrides import apply_options
from gaudit.subjects import check_may_run

_NOTE = Finding(
    "unchecked",
    "note",
    "an export does not keep hand-written backward passes, so autograd's gradient of the exported operators is audited",
    hint="to audit those passes, give the module itself to gaudit.assert_gradients, or run it under 'gaudit watch'",
)


def is_exported_program(path: Path) -> bool:
    return path.suffix.lower() == ".pt2"


def case_of_program(path: Path, options: Options) -> Case:
    """It has no inputs yet: PyTorch and the file's pickles are loaded only where the case runs."""
    subject = SubjectSpec("torch", path.name, folder=path.parent, location=Location(str(path)))
    fields: dict[str, Any] = {"subject": subject, "places": {}}
    apply_options(fields, options)
    return Case(file=str(path), name=path.stem, **fields)


def with_example_inputs(case: Case) -> Case:
    """Complete the case of a program. Any other is returned as it is."""
    if not (case.subject and is_exported_program(Path(case.file))) or _NOTE in case.remarks:
        return case
    check_may_run(case.subject, case)

    from gaudit.subjects.in_python.nests import Nest, tensors_in
    from gaudit.subjects.live.cases import cases_of_call
    from gaudit.subjects.on_torch.targets import load_program

    program, place = load_program(case.subject), case.subject.location
    if not program.example_inputs:
        hint = f"state the inputs in a spec, with subject: {{torch: {case.subject.target}}}"
        raise GauditError("the program stores no example inputs", place, hint)
    positional, named = program.example_inputs
    tensors = {name: each for name, each in named.items() if tensors_in(each)}
    keys = {"args": {name: each for name, each in named.items() if name not in tensors}}  # The export has fixed those.
    (live,) = cases_of_call(program, positional, tensors, {**keys, "dtype": case.dtype} if case.dtype else keys)
    return case._replace(
        inputs={**live.inputs, **case.inputs},
        # The subject finds its lists and dictionaries in the file, so that a spec need only state their tensors.
        args={name: each for name, each in live.args.items() if not isinstance(each, Nest)},
        labels={**live.labels, **case.labels},
        dtype=live.dtype,
        device=case.device or live.device,
        keeps_dtypes=live.keeps_dtypes,
        remarks=(*case.remarks, _NOTE),
    )
