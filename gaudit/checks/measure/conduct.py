"""A subject's answers at the case's own inputs, and under other conditions."""

import numpy as np

from gaudit.checks.measure.rounding import Results
from gaudit.checks.truth.subject_function import SubjectFunction
from gaudit.checks.upstreams import Upstreams
from gaudit.records.dtypes import Array


class Runs:
    """One answer for each upstream."""

    def __init__(self, function: SubjectFunction, upstreams: Upstreams) -> None:
        self.function, self.upstreams = function, upstreams
        answers = [function.ask(function.point, upstream) for upstream in upstreams.rows]
        self.value, self.absent = answers[0].value, answers[-1].absent
        self.gradients = np.array([answer.gradient for answer in answers])
        self.computed = np.logical_and.reduce([answer.computed for answer in answers])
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
