"""Every collective as the same thing: each rank sends stretches of numbers, and joins or reduces those that it gets."""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import torch.distributed as dist
from torch import Tensor

from gaudit.step.inside import internals
from gaudit.step.tape import operands

SPACES = ("c10d", "_c10d_functional")
IDLE = ("barrier", "monitored_barrier_", "check_for_nan", "_wrap_tensor_autograd")
_RESULT = "the result"


class _Form(NamedTuple):
    given: str
    got: str
    is_split: bool = False  # Whether each rank gets its own stretch of what is given.
    has_one_source: bool = False
    has_one_target: bool = False
    is_batched: bool = False  # Whether its arguments are lists of separate collectives.


_FORMS = {
    "allreduce_": _Form("tensors", "tensors", is_batched=True),
    "allreduce_coalesced_": _Form("tensors", "tensors", is_batched=True),
    "reduce_": _Form("tensors", "tensors", has_one_target=True),
    "broadcast_": _Form("tensors", "tensors", has_one_source=True),
    "allgather_": _Form("input_tensors", "output_tensors", is_batched=True),
    "_allgather_base_": _Form("input_tensor", "output_tensor"),
    "allgather_into_tensor_coalesced_": _Form("inputs", "outputs", is_batched=True),
    "gather_": _Form("input_tensors", "output_tensors", has_one_target=True),
    "gather_into_tensor_": _Form("input_tensor", "output_tensor", has_one_target=True),
    "scatter_": _Form("input_tensors", "output_tensors", is_split=True, has_one_source=True),
    "reduce_scatter_": _Form("input_tensors", "output_tensors", is_split=True, is_batched=True),
    "_reduce_scatter_base_": _Form("input_tensor", "output_tensor", is_split=True),
    "reduce_scatter_tensor_coalesced_": _Form("inputs", "outputs", is_split=True, is_batched=True),
    "alltoall_": _Form("input_tensors", "output_tensors", is_split=True),
    "alltoall_base_": _Form("input", "output", is_split=True),
    "send": _Form("tensors", ""),
    "recv_": _Form("", "tensors"),
}
_FUNCTIONAL_FORMS = {
    "all_reduce": _Form("input", _RESULT),
    "all_reduce_": _Form("input", "input"),
    "all_reduce_coalesced": _Form("inputs", _RESULT, is_batched=True),
    "all_gather_into_tensor": _Form("input", _RESULT),
    "all_gather_into_tensor_coalesced": _Form("inputs", _RESULT, is_batched=True),
    "reduce_scatter_tensor": _Form("input", _RESULT, is_split=True),
    "reduce_scatter_tensor_coalesced": _Form("inputs", _RESULT, is_split=True, is_batched=True),
    "all_to_all_single": _Form("input", _RESULT, is_split=True),
    "broadcast": _Form("input", _RESULT, has_one_source=True),
    "broadcast_": _Form("input", "input", has_one_source=True),
}


class Exchange(NamedTuple):
    """One collective, as this rank sees it."""

    key: Hashable  # The same on all its ranks.
    given: list[Any]
    parts: dict[int, tuple[int, int]]
    sources: list[int]
    reduction: str | None
    got: list[Any] | None  # None if that is the operator's result.
    is_one_way: bool


class Exchanges:
    """Numbers the collectives of each group, so that the ranks' tapes can be matched."""

    def __init__(self) -> None:
        self._counts: Counter[Hashable] = Counter()

    @staticmethod
    def knows(signature: internals.Signature) -> bool:
        return signature.name in _forms(signature)

    def of(self, signature: internals.Signature, arguments: Mapping[str, Any]) -> Iterator[Exchange]:
        form = _forms(signature)[signature.name]
        group = internals.group_of(arguments.get("process_group", arguments.get("group_name")))
        members, me = dist.get_process_group_ranks(group), dist.get_rank()
        root = [members[arguments.get("root_rank", arguments.get("src", arguments.get("dst", 0)))]]
        sources, targets = root if form.has_one_source else members, root if form.has_one_target else members
        line: Hashable = group.group_name, tuple(members)
        if "tag" in arguments:
            sources, targets = ([me], root) if form.given else (root, [me])
            line = line, sources[0], targets[0], arguments["tag"]
        reduction = internals.reduction_of(arguments["reduce_op"]) if "reduce_op" in arguments else None
        given, got = arguments.get(form.given), arguments.get(form.got)
        for at in range(len(arguments[form.given])) if form.is_batched else [None]:
            mine, theirs = ([*operands(each if at is None or not each else each[at])] for each in (given, got))
            mine, theirs = mine if me in sources else [], theirs if me in targets else []
            self._counts[line] += 1
            yield Exchange(
                (line, self._counts[line]),
                mine,
                _parts(mine, targets, form.is_split, arguments.get("input_split_sizes")),
                sources,
                reduction,
                None if form.got == _RESULT else theirs,
                len(sources) == 1,
            )


def _forms(signature: internals.Signature) -> Mapping[str, _Form]:
    return _FORMS if signature.space == "c10d" else _FUNCTIONAL_FORMS


def _parts(given: list[Any], targets: list[int], is_split: bool, rows: list[int] | None) -> dict[int, tuple[int, int]]:
    sizes = [each.numel() for each in given if isinstance(each, Tensor)]
    if not is_split:
        return dict.fromkeys(targets, (0, sum(sizes)))
    if len(sizes) != len(targets):
        rows = rows or [1] * len(targets)
        sizes = [sum(sizes) * each // max(sum(rows), 1) for each in rows]
    return dict(zip(targets, pairwise(accumulate(sizes, initial=0)), strict=True))
