"""One tensor on its way to a verdict: its errors, and what the rules have allowed so far."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from gaudit.checks.comparison import finite
from gaudit.checks.differentiable.tensors import Key
from gaudit.checks.errors import Pair, errors_of, norms_of
from gaudit.checks.judge import Allowance, Errors, Judgement, Norms, floor_of, judge, plain_bound, relative_bound
from gaudit.checks.policy import DEVIATIONS_FOR_A_COMPONENT, Policy, Rule
from gaudit.records.dtypes import Array


class Standing(NamedTuple):
    key: Key
    policy: Policy
    pair: Pair
    errors: Errors
    # The largest true value and the norm of each row. Ones may cancel, so those of the last upstream count too.
    largest: Array
    size: Array
    allowances: tuple[Allowance, ...]  # The first is the plain bound.
    judgement: Judgement
    corrected: Mapping[Rule, int] = {}  # How many components each rule has set aside or shown to be valid.
    at_kink: Array | None = None
    is_settled: bool = True  # False if components at kinks could be neither cleared nor convicted.

    @classmethod
    def of(cls, key: Key, policy: Policy, pair: Pair, norms: Norms, upstreams: Array) -> "Standing":
        """Hold a tensor to the plain bound. `upstreams` are the sizes of those, beside the last one."""
        largest, size = (np.maximum(each, upstreams * each[-1]) for each in (norms.largest, norms.size))
        floor = floor_of(policy, largest)
        errors = errors_of(pair, norms, relative_bound(policy), floor)
        plain = (plain_bound(errors, policy, floor, size),)
        return cls(key, policy, pair, errors, largest, size, plain, judge(errors, plain))

    @property
    def is_clear(self) -> bool:
        return self.judgement.is_clear

    @property
    def is_faint(self) -> bool:
        """Whether some component is within its bound only because others are larger."""
        return bool((self.errors.norms.excess > floor_of(self.policy, np.zeros(1))).any())

    @property
    def judged(self) -> Array:
        """A mask with a row for each upstream."""
        judged = True if self.pair.judged is None else self.pair.judged
        return np.broadcast_to(judged, (len(self.size), self.errors.components))

    @property
    def unjudged(self) -> int:
        return 0 if self.pair.judged is None else int(np.count_nonzero(~self.pair.judged.any(0)))

    @property
    def widest_bound(self) -> float:
        """The most by which any component may be off."""
        bounds, plain = self.judgement.bounds, floor_of(self.policy, self.largest).max()
        widest = np.broadcast_to(bounds.component + bounds.outlier, self.errors.error.shape)
        return float(
            widest.max(initial=plain if self.errors.components else 0.0, where=self.judged[:, self.errors.suspects])
        )

    def allowing(self, allowance: Allowance) -> "Standing":
        """Widen the bounds. An allowance takes the place of an earlier one of its rule."""
        allowances = (*(each for each in self.allowances if each.rule is not allowance.rule), allowance)
        return self._replace(allowances=allowances, judgement=judge(self.errors, allowances))

    def without(self, rule: Rule, left_out: Array) -> "Standing":
        """Set some components aside, if that helps."""
        if not left_out.any():
            return self
        other = self._measured_again(rule, self.pair._replace(judged=self.judged & ~left_out))
        return other if rule in other.corrected else self

    def with_room(self, rule: Rule, room: Array, *, even_if_idle: bool = False) -> "Standing":
        """Let each component lie so far from its true value, if that helps."""
        if not room.any():
            return self
        room = room if self.pair.room is None else self.pair.room + room
        other = self._measured_again(rule, self.pair._replace(room=room))
        return other if even_if_idle or rule in other.corrected else self

    def _measured_again(self, rule: Rule, pair: Pair) -> "Standing":
        error, _ = pair.at(self.errors.suspects)
        errors = self.errors._replace(norms=norms_of(pair, relative_bound(self.policy)), error=error)
        judgement = judge(errors, self.allowances)
        count = int(np.count_nonzero((self.judgement.wrong & ~judgement.wrong).any(0)))
        count = count or errors.components * judgement.is_clear
        corrected = {**self.corrected, rule: count} if count else self.corrected
        return self._replace(pair=pair, errors=errors, judgement=judgement, corrected=corrected)

    def in_whole(self, marked: Array | float, elsewhere: Array) -> Array:
        """Spread what is known of the suspects over all components."""
        whole = np.array(np.broadcast_to(elsewhere, (len(self.size), self.errors.components)))
        whole[:, self.errors.suspects] = marked
        return whole

    def bounds_in_whole(self, true: Array) -> Array:
        """The bound of every component. Those that are no suspects get the noise that most have."""
        plain = relative_bound(self.policy) * np.abs(finite(true)) + floor_of(self.policy, self.largest)
        scatter = self.judgement.bounds.scatter
        return self.in_whole(
            self.judgement.bounds.component, plain + DEVIATIONS_FOR_A_COMPONENT * scatter.usual if scatter else plain
        )
