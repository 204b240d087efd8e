"""Opening a subject and building its requests, without a spec."""

from contextlib import contextmanager

import jax
import numpy as np

from gaudit.records.case import Case, SubjectSpec
from gaudit.records.dtypes import PRECISIONS, round_to
from gaudit.subjects import open_subject
from gaudit.subjects.protocol import Given, Request


def subject_for(kind, target=None, *, calls=None, role="subject", **keys):
    spec = SubjectSpec(kind, target)
    return open_subject(spec, Case(file="test", name="test", allow_code=True, **{role: spec}, **keys), calls, None)


def given(values, dtype="float64", layout="contiguous"):
    if isinstance(values, Given) or values is None:
        return values
    array = np.asarray(values)
    if array.dtype.kind != "f":
        return Given(array, array.dtype.name, layout)
    return Given(round_to(array, dtype), dtype, layout)


def request(inputs, upstream=None, dtype="float64", **keys):
    tensors = {name: given(values, dtype) for name, values in inputs.items()}
    keys.setdefault("wrt", [name for name, tensor in tensors.items() if tensor and tensor.dtype in PRECISIONS])
    return Request(tensors, upstream=upstream and [given(values, dtype) for values in upstream], **keys)


@contextmanager
def quick_jax_compiler():
    """Compiling is nearly all that a test of JAX on small tensors takes, and optimizing is much of that."""
    setting = "jax_disable_most_optimizations"
    before = jax.config.read(setting)
    jax.config.update(setting, True)
    try:
        yield
    finally:
        jax.config.update(setting, before)


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape)
