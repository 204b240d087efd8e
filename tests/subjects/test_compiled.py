"""`modes: [compiled]`, from the case to its verdict."""

import jax
import numpy as np

from gaudit.records.case import SubjectSpec
from tests.checks.support import audited, codes


def compiled(subject, **keys):
    return audited("sin(x)", "x: [1, 2, 3]", subject=subject, modes=["compiled"], **keys)


def jax_sine(backward):
    sine = jax.custom_vjp(jax.numpy.sin)
    sine.defvjp(lambda x: (jax.numpy.sin(x), x), lambda x, upstream: (backward(x) * upstream,))
    return SubjectSpec("jax", lambda x: sine(x))


def test_a_fault_that_only_jit_has_is_found():
    def cosine(x):
        return jax.numpy.cos(x) * (2 if isinstance(x, jax.core.Tracer) else 1)

    assert compiled(jax_sine(jax.numpy.cos)).verdict == "pass"
    assert compiled(jax_sine(cosine)).findings[0].message.startswith("compiled: the gradient of x is 2 times")


def test_code_that_jit_cannot_trace_is_named_and_still_audited_eagerly():
    right, wrong = compiled(jax_sine(lambda x: np.cos(x))), compiled(jax_sine(lambda x: -np.cos(x)))
    assert right.verdict == "inconclusive"
    assert f"JAX cannot trace {__file__}:" in right.reason
    assert codes(wrong) == ["sign-flipped"]
