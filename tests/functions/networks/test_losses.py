import mpmath
import numpy as np
import pytest

from gaudit.engine.rows import WrongKind
from tests.functions.networks.support import agree, on_engine, random_calls, record


def _reduction(draws, *more):
    named = f"reduction={draws.one_of('mean', 'sum', 'none', *more)!r}"
    older = f"size_average={draws.one_of(None, True, False)}, reduce={draws.one_of(None, True, False)}, "
    return draws.one_of("", "", "", older) + named


def _any_shape(draws):
    return draws.shape(draws.integer(0, 3), draws.one_of(1, 1, 1, 0), 3)


def _broadcasting_to(draws, shape):
    return draws.one_of(shape, shape[1:], tuple(draws.one_of(size, 1) for size in shape))


@pytest.mark.parametrize("name", ["mse_loss", "l1_loss", "huber_loss"])
@random_calls
def test_differences(draws, name):
    shape = _any_shape(draws)
    x, t = draws.one_of(*[order := [shape, _broadcasting_to(draws, shape)]], order[::-1])
    huber = f"{draws.one_of('mean', 'sum', 'none')!r}, {draws.one_of(1.0, 0.5, 2, 0.0)}"
    agree(
        f"{name}(x, t, {huber if name == 'huber_loss' else _reduction(draws)}, weight=w)",
        x=draws.coarse(*x),
        t=draws.one_of(draws.coarse, draws.normal)(*t),
        w=draws.maybe(*x),
    )


@random_calls
def test_binary_cross_entropy_with_logits(draws):
    shape = _any_shape(draws)
    agree(
        f"binary_cross_entropy_with_logits(x, t, w, {_reduction(draws)}, pos_weight=p)",
        constants=["w", "p"],
        x=np.asarray(draws.coarse(*shape) * draws.one_of(1, 1000)),
        t=np.asarray(draws.rng.random(shape).round(draws.one_of(0, 3))),
        w=draws.maybe(*_broadcasting_to(draws, shape)),
        p=draws.maybe(*_broadcasting_to(draws, shape)),
    )


@random_calls
def test_kl_div(draws):
    shape, has_zeros = _any_shape(draws), draws.flag()
    target = draws.rng.random(_broadcasting_to(draws, shape))
    agree(
        f"kl_div(x, t, {_reduction(draws, 'batchmean')}, log_target={draws.flag()})",
        constants=["t"] if has_zeros else [],
        x=draws.normal(*shape),
        t=np.asarray(target.round() if has_zeros else target),
    )


def _class_shapes(draws):
    """The shapes of the input and of a target of classes."""
    classes, positions = draws.integer(1, 4), draws.shape(draws.integer(0, 4), draws.one_of(1, 1, 1, 0), 3)
    return classes, (*positions[:1], classes, *positions[1:]), positions


@pytest.mark.parametrize("name", ["nll_loss", "cross_entropy"])
@random_calls
def test_targets_of_classes(draws, name):
    classes, shape, positions = _class_shapes(draws)
    ignored = draws.one_of(-100, 0, 1, 255)
    target = np.where(draws.rng.random(positions) < 0.3, ignored, draws.rng.integers(0, classes, positions))
    smoothing = f", label_smoothing={draws.one_of(0.0, 0.1, 1.0)}" if name == "cross_entropy" else ""
    agree(
        f"{name}(x, t, w, ignore_index={ignored}, {_reduction(draws)}{smoothing})",
        constants=["w"],
        x=draws.normal(*shape),
        t=target,
        w=draws.maybe(classes),
    )


@random_calls
def test_targets_of_probabilities(draws):
    classes, shape, _ = _class_shapes(draws)
    agree(
        f"cross_entropy(x, t, w, {_reduction(draws)}, label_smoothing={draws.one_of(0.0, 0.1)})",
        x=draws.normal(*shape),
        t=draws.rng.random(shape),
        w=draws.maybe(classes),
    )


@pytest.mark.parametrize("name", ["nll_loss", "cross_entropy"])
def test_minus_infinity_away_from_the_target_does_no_harm(name):
    x = np.array([[-np.inf, 1.0, 2.0], [0.5, -np.inf, 1.0]])
    agree(f"{name}(x, t, w)", constants=["w"], x=x, t=np.array([-100, 2]), w=np.array([1.0, 2.0, 3.0]))


def test_one_sample_refuses_a_list_of_one_target():
    agree("cross_entropy(x, t, reduction='none')", x=np.array([1.0, 2.0, 4.0]), t=np.array([1]))


@pytest.mark.parametrize("name", ["nll_loss", "cross_entropy"])
def test_a_float_target_of_classes_asks_to_be_retyped(name):
    with pytest.raises(WrongKind) as refusal:
        record(f"{name}(x, t)", {"x": np.ones((2, 3)), "t": np.array([0.0, 2.0])})
    assert (refusal.value.inputs, refusal.value.dtype) == (["t"], "int64")


@pytest.mark.parametrize(("logit", "target"), [(50, 1), (-50, 0), (700, 0), (-1e4, 1), (0, 1)])
def test_binary_cross_entropy_keeps_its_digits(logit, target):
    arrays = {"x": np.array(float(logit)), "t": np.array(float(target))}
    [output], [grad] = on_engine("binary_cross_entropy_with_logits(x, t)", arrays, ["x"])
    with mpmath.workdps(60):
        loss = mpmath.log1p(mpmath.exp(logit)) - target * logit
        slope = 1 / (1 + mpmath.exp(-logit)) - target
    np.testing.assert_allclose([output, grad], [float(loss), float(slope)], rtol=1e-14)


@pytest.mark.parametrize("text", ["cross_entropy(x, 0)", "cross_entropy(x, [1.0, 0.0, 0.0])"])
def test_cross_entropy_of_huge_logits_keeps_the_small_probabilities(text):
    [output], [grad] = on_engine(text, {"x": np.array([1e4 + 50, 1e4, 1e4])}, ["x"])
    rest = float(mpmath.exp(-50))
    np.testing.assert_allclose(grad[1:], rest, rtol=1e-14)
    np.testing.assert_allclose([output, grad[0]], [2 * rest, -2 * rest], atol=1e-16)
