"""Each private name of PyTorch still does what it is used for. Whole programs test those of ranks and the compiler."""

import pytest
import torch

from gaudit.step.inside import internals

aten = torch.ops.aten


def test_a_mode_sees_operators_unless_they_are_unseen():
    seen = []

    class Listing(internals.Mode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            seen.append(op)
            return op(*args, **(kwargs or {}))

    x = torch.ones(2)
    with Listing():
        x.sin()
        with internals.unseen():
            x.cos()
    assert seen == [aten.sin.default]


def test_a_signature_tells_views_writes_and_draws():
    of = internals.signature_of
    assert all(of(each).is_view for each in (aten.t.default, aten.t_.default, aten._unsafe_view.default))
    assert (of(aten.add_.Tensor).written, of(aten.add_.Tensor).outs, of(aten.mm.out).outs) == (("self",), (), ("out",))
    assert (of(aten.bernoulli.default).is_random, of(aten.mm.default).is_random) == (True, False)


def test_the_numbers_of_a_tensor_are_found():
    x = torch.ones(2, 2)
    assert internals.inner_of(x) is internals.base_of(x.T) is x
    assert internals.inner_of(x.to_sparse()) is None


def clip():
    (x := torch.ones(2)).grad = torch.ones(2)
    torch.nn.utils.clip_grad_norm_(x, 1.0)


@pytest.mark.parametrize(
    ("place", "use"),
    [
        (internals.MODULE_CALL, lambda: torch.nn.Identity()(1)),
        (internals.GRAD_SWITCH, torch.no_grad()(lambda: None)),
        (internals.CLIPPING, clip),
    ],
)
def test_what_is_wrapped_is_called(monkeypatch, place, use):
    calls, original = [], getattr(*place)
    monkeypatch.setattr(*place, lambda *args, **kwargs: calls.append(args) or original(*args, **kwargs))
    use()
    assert calls
