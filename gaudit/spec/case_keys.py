"""The keys of a case."""

from pathlib import Path
from typing import get_args

from gaudit.records.case import EdgeKind, Edges, Mode, OutputKey, Source, Tolerance
from gaudit.records.dtypes import ARITHMETICS, INEXACT
from gaudit.records.findings import GRADIENT_CODES
from gaudit.spec import keys, subjects, tensors, values
from gaudit.spec.keys import Key, any_of, by_name, defined, list_of, mapping_of, object_of, one_or_list, words
from gaudit.spec.nodes import Node
from gaudit.spec.one_function import read_op
from gaudit.spec.sweeps import fixed, read_sweep, swept

MAX_THREADS = 256
CLAIMS = ("graph", "op", "expect", "same_as", "subject")  # Without one, a case may still pass, having checked less.

_TOLERANCE_KEYS = {
    "rtol": Key(fixed(values.non_negative), keys.NUMBER, "The error allowed, relative to the reference. Default 0."),
    "atol": Key(fixed(values.non_negative), keys.NUMBER, "The absolute error allowed. Default 0."),
}
_SECOND_MODEL_KEYS = {"onnx": Key(fixed(tensors.read_path), keys.STRING, "The second model's file.")}


_EDGES_KEYS = {
    "keep": Key(
        fixed(values.several(values.name)), one_or_list(keys.SCALAR), "Globs of the inputs to leave as they are."
    ),
    "skip": Key(
        fixed(values.several(values.one_of("kind of edge", get_args(EdgeKind)))),
        one_or_list({"enum": list(get_args(EdgeKind))}),
        "The kinds of edge to omit.",
    ),
}


def _read_edges(node: Node) -> Edges | None:
    if not isinstance(node.value, dict):
        return Edges() if values.boolean(node) else None
    return Edges(**keys.read_keys(keys.known_keys(node, _EDGES_KEYS), _EDGES_KEYS, ()))


def _read_second(node: Node) -> Source | Path:
    if not isinstance(node.value, dict):
        return values.expression(node)
    wanted = "an expression, or {onnx: FILE}"
    if not (fields := keys.read_keys(keys.known_keys(node, _SECOND_MODEL_KEYS, wanted), _SECOND_MODEL_KEYS, ())):
        raise node.expected(wanted)
    return Path(fields["onnx"])


def _read_tolerance(node: Node) -> Tolerance:
    wanted = "a mapping such as {rtol: 1e-5, atol: 1e-8}"
    given = keys.known_keys(node, _TOLERANCE_KEYS, wanted)
    if not (fields := keys.read_keys(given, _TOLERANCE_KEYS, ())):
        raise node.expected(wanted)
    return Tolerance(fields.get("rtol", 0.0), fields.get("atol", 0.0))


def _read_outputs(node: Node) -> tuple[OutputKey, ...]:
    return tuple(map(tensors.output_key, _read_names(node)))


def _read_names(node: Node) -> tuple[str, ...]:
    if not (names := values.several(values.name)(node)):
        raise node.expected("at least one name")
    return names


def _read_modes(node: Node) -> tuple[str, ...]:
    modes = values.several(values.one_of("mode", get_args(Mode)))(node)
    return tuple(mode for mode in modes if mode != "eager")  # Which always runs.


def _read_order(node: Node) -> int:
    if values.number(node, "1 or 2") not in (1, 2):
        raise node.expected("1 or 2")
    return values.integer(node)


def _read_thread_count(node: Node) -> int:
    if (count := values.integer(node, least=1)) > MAX_THREADS:
        raise node.expected(f"at most {MAX_THREADS} threads")
    return count


def _read_version(node: Node) -> None:
    if node.text not in ("1", "1.0"):
        raise node.expected("1", "this is the only version of the format that this gaudit reads")


_read_arguments = by_name(subjects.read_argument, "a mapping of argument names to values")
_read_codes = values.several(values.one_of("finding code", GRADIENT_CODES))
_SWEEP_SCHEMA = any_of(mapping_of(any_of({"type": "array"}, keys.SCALAR)), list_of({"type": "object"}))
_REASON = any_of(keys.STRING, keys.BOOLEAN, {"type": "number"})

CASE_KEYS = {
    "version": Key(fixed(_read_version), {"const": 1}, "The version of the format."),
    "name": Key(fixed(values.name), keys.SCALAR, "Shown in reports. A case's id is FILE::NAME."),
    "inputs": Key(
        by_name(tensors.read_input, "a mapping of names to tensors"),
        mapping_of(any_of(defined("tensor"), keys.NULL, {"enum": ["none", "None"]})),
        "Name to tensor, in call order. `null` is an absent optional argument.",
    ),
    "graph": Key(
        swept(values.expression),
        keys.STRING,
        "One expression, or lines of `name = expression` whose last line gives the output.",
    ),
    "op": Key(
        swept(read_op),
        keys.STRING,
        "A function to call on the inputs in order, with `args` as its keywords, in place of `graph`.",
    ),
    "onnx": Key(fixed(tensors.read_path), keys.STRING, "A model file, in place of `graph`."),
    "dims": Key(
        by_name(swept(values.integer), "a mapping of axis names to sizes"),
        mapping_of(keys.SIZE),
        "The sizes that shapes and expressions name, or those of a model's dynamic axes.",
    ),
    "outputs": Key(
        fixed(_read_outputs),
        one_or_list(keys.SIZE),
        "Which outputs to audit, by name or position. Default: all floating-point ones.",
    ),
    "loss": Key(
        swept(values.expression),
        keys.STRING,
        "An expression over the outputs and inputs that is differentiated in place of the outputs.",
    ),
    "wrt": Key(
        fixed(_read_names),
        one_or_list(keys.SCALAR),
        "Globs of the inputs and initializers to differentiate. Default: every floating-point one.",
    ),
    "dtype": Key(
        swept(values.floating_dtype),
        one_or_list(words(INEXACT)),
        "Inputs are rounded to it, and the subject runs in it. A list is a sweep. Default: float64, or a model's own.",
    ),
    "wide": Key(
        fixed(_read_names),
        one_or_list(keys.SCALAR),
        "Globs of the nodes of a model that stay in float32 when it runs in half precision.",
    ),
    "compute": Key(
        swept(values.arithmetic),
        words(ARITHMETICS),
        "The coarsest arithmetic inside the subject, where that is coarser than its tensors.",
    ),
    "upstream": Key(tensors.read_upstream, tensors.PER_OUTPUT, "The gradient fed into the output. Default: ones."),
    "expect": Key(tensors.read_expect, object_of(tensors.EXPECT_KEYS), "The output, gradients or refusal to expect."),
    "same_as": Key(
        swept(_read_second),
        any_of(keys.STRING, object_of(_SECOND_MODEL_KEYS)),
        "A graph, or {onnx: FILE}, that must give the same output and gradients.",
    ),
    "subject": Key(
        fixed(subjects.read_subject),
        subjects.SUBJECT_SCHEMA,
        "The implementation under audit. Default: the built-in engine.",
    ),
    "reference": Key(
        fixed(subjects.read_reference),
        subjects.REFERENCE_SCHEMA,
        "A plain PyTorch or JAX implementation, in place of `graph`.",
    ),
    "args": Key(
        _read_arguments,
        {"type": "object"},
        "Keyword arguments for the subject and `op`. A value may name a sweep variable, or be {dtype: float32}.",
    ),
    "init": Key(_read_arguments, {"type": "object"}, "The constructor arguments of a module."),
    "allow": Key(
        fixed(lambda node: frozenset(_read_codes(node))),
        one_or_list({"enum": list(GRADIENT_CODES)}),
        "Finding codes that are intended. They become notes.",
    ),
    "device": Key(swept(values.name), keys.STRING, "Where a torch or jax subject runs, such as cuda:0."),
    "modes": Key(
        fixed(_read_modes),
        one_or_list({"enum": list(get_args(Mode))}),
        "More ways to run a torch or jax subject.",
    ),
    "tolerance": Key(fixed(_read_tolerance), object_of(_TOLERANCE_KEYS), "A bound in place of the derived one."),
    "step": Key(
        swept(values.positive),
        any_of(keys.NUMBER, keys.STRING),
        "A fixed finite-difference step in place of the adaptive one.",
    ),
    "sweep": Key(
        fixed(read_sweep),
        _SWEEP_SCHEMA,
        "Variable to values (a list, or 2..8): every combination is a case. Or a list of the points.",
    ),
    "edges": Key(
        fixed(_read_edges),
        any_of(keys.BOOLEAN, object_of(_EDGES_KEYS)),
        "Also audit the case at awkward inputs, sizes and calls.",
    ),
    "order": Key(fixed(_read_order), {"enum": [1, 2]}, "2 also checks the gradient of the gradient."),
    "threads": Key(
        fixed(values.several(_read_thread_count)),
        one_or_list({"type": "integer", "minimum": 1, "maximum": MAX_THREADS}),
        "Thread counts over which output and gradients must be bit-identical.",
    ),
    "require": Key(
        fixed(values.one_of("requirement", ["no-mismatch"])),
        {"const": "no-mismatch"},
        "`no-mismatch` lets an inconclusive case pass.",
    ),
    "xfail": Key(swept(values.reason), _REASON, "Why the case is expected to fail. If it passes, that is a failure."),
    "skip": Key(swept(values.reason), _REASON, "Why the case is not run."),
    "seed": Key(swept(values.integer), keys.SIZE, "For generated values. Default 0."),
}
FILE_KEYS = (*CASE_KEYS, "cases")
