"""A subject's answers at the case's own inputs, and under other conditions."""

from functools import reduce

import numpy as np

from gaudit.checks.measure.rounding import Results
from gaudit.checks.truth.subject_function import SubjectFunction
from gaudit.checks.upstreams import Upstreams
from gaudit.records.dtypes import Array


class Runs:
    """One answer for each upstream."""

    def __init__(self, function: SubjectFunction, upstreams: Upstreams, *, watches_writes: bool = False) -> None:
        self.function, self.upstreams = function, upstreams
        self.gradients, answers = np.empty((len(upstreams.rows), function.domain.size)), []
        watched = function.with_setting(watches_writes=watches_writes)
        for row, upstream in zip(self.gradients, upstreams.rows, strict=True):
            answers.append(watched.ask(function.point, upstream, out=row))
        self.value, self.absent = answers[0].value, answers[-1].absent
        computed = reduce(np.logical_and, (answer.computed for answer in answers))
        self.computed = np.broadcast_to(True, computed.shape) if computed.all() else computed
        self.misshapen = {name: shape for answer in answers for name, shape in answer.misshapen.items()}
        self.mutated = list(dict.fromkeys(name for answer in answers for name in answer.mutated))
        self._reruns: dict[str, Array] = {}

    def again_with(self, **setting: str) -> Array:
        """The gradients under another setting."""
        if (key := str(setting)) not in self._reruns:
            self._reruns[key] = self.function.with_setting(**setting).gradients(self.upstreams.rows)
        return self._reruns[key]

    @property
    def results(self) -> Results:
        return Results(self.value[None, None], self.gradients[None])
