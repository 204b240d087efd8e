"""A forward pass under `vmap`, with the backward pass under it too, as for per-sample gradients, or outside it."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch

from gaudit.subjects.in_python.call_orders import other_sample
from gaudit.subjects.on_torch.device import Placement
from gaudit.subjects.on_torch.targets import Target, Tensors
from gaudit.subjects.on_torch.tensors import to_array, to_tensor, torch_dtype
from gaudit.subjects.protocol import Given, Request, Response

_BATCH_AXIS = -1  # A rule that takes it for the first one is wrong.


def run_in_a_batch(
    request: Request,
    inputs: Tensors,
    placement: Placement,
    target: Target,
    function: Callable[[Tensors], Sequence[torch.Tensor]],
) -> Response:
    """The request is the second of two samples. Weights and constants are shared between them."""

    def batch(name: str, given: Given) -> torch.Tensor:
        samples = (
            to_tensor(each, torch_dtype(given.dtype), placement.of(name)) for each in (other_sample(given), given)
        )
        return torch.stack(list(samples), _BATCH_AXIS)

    def forward(varied: Tensors) -> list[torch.Tensor]:
        with ExitStack() as stack:
            for name, tensor in varied.items():
                stack.enter_context(target.state.replacing(target.paths.get(name), tensor))
            return list(function({**inputs, **varied}))

    def audited(varied: Tensors) -> tuple[dict[int, torch.Tensor], list[torch.Tensor]]:
        outputs = forward(varied)
        return {at: outputs[at] for at in upstreams}, outputs

    def one_sample(varied: Tensors, fed: Mapping[int, torch.Tensor], _: torch.Tensor) -> Any:
        if not fed:
            return forward({**weights, **varied}), {}
        results, pull_back, outputs = torch.func.vjp(audited, {**weights, **varied}, has_aux=True)  # type: ignore[misc]
        return outputs, pull_back({at: fed[at].to(result) for at, result in results.items()})[0]

    weights = {name: inputs[name] for name in request.wrt if name in target.paths}
    samples = {
        name: batch(name, given) for name in request.wrt if name not in weights and (given := request.inputs[name])
    }
    upstreams = {at: batch("upstream", given) for at, given in enumerate(request.upstream or ()) if given}
    mapped = partial(torch.func.vmap, in_dims=_BATCH_AXIS, randomness="same")
    size = torch.zeros(2)  # It tells the size of the batch, if nothing else does.
    if request.order == "outside":

        def whole_batch(shared: Tensors, own: Tensors) -> Any:
            return mapped(lambda sample, _: audited({**shared, **sample}))(own, size)

        results, pull_back, outputs = torch.func.vjp(whole_batch, weights, samples, has_aux=True)  # type: ignore[misc]
        # The other sample gets no upstream, as it would add to the gradients of the weights.
        fed = {at: torch.stack([0 * each[..., 1], each[..., 1]]).to(results[at]) for at, each in upstreams.items()}
        of_weights, of_samples = pull_back(fed)
        gradients = of_weights | {name: each[..., 1] for name, each in of_samples.items()}
    else:
        outputs, gradients = mapped(one_sample)(samples, upstreams, size)
        gradients = {name: each[1] for name, each in gradients.items()}
    return Response([to_array(each[1]) for each in outputs], {name: to_array(gradients[name]) for name in gradients})
