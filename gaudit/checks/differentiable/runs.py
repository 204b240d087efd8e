"""A subject's answers at the case's own inputs, and under other conditions."""

from functools import cached_property

import numpy as np

from gaudit.checks.differentiable.code import SubjectFunction
from gaudit.checks.differentiable.tensors import Results, Tensors
from gaudit.checks.upstreams import Upstreams
from gaudit.records.dtypes import Array


class Runs:
    """One answer for each upstream. The subject as it is stated is also watched for writes to what it is given."""

    def __init__(self, function: SubjectFunction, upstreams: Upstreams) -> None:
        self.function, self.upstreams = function, upstreams
        watched = function.with_setting(watches_writes=True) if function.is_as_stated else function
        answers = watched.answers(upstreams.rows)
        self.value, self.absent, self.turned = answers[0].value, answers[-1].absent, answers[0].turned
        self.tensors = Tensors(function.domain, [each.gradients for each in answers])
        self.masks: dict[str, Array] = {}  # Of the components that it gave, where those are not all.
        for name, mask in (each for answer in answers for each in answer.computed.items() if not each[1].all()):
            self.masks[name] = self.masks.get(name, True) & mask
        self.misshapen = {name: shape for answer in answers for name, shape in answer.misshapen.items()}
        self.mutated = list(dict.fromkeys(name for answer in answers for name in answer.mutated))
        self._reruns: dict[str, Array] = {}

    @property
    def results(self) -> Results:
        return Results(Tensors(self.function.codomain, self.value[None]), self.tensors)

    @property
    def gradients(self) -> Array:
        return self.tensors.flat

    @cached_property
    def computed(self) -> Array:
        """A mask of the components that it gave."""
        computed = np.ones(self.function.domain.size, bool)
        for name, mask in self.masks.items():
            computed[self.function.domain.slices[name]] = mask
        return computed

    def again_with(self, **setting: str) -> Array:
        """The gradients under another setting."""
        if (key := str(setting)) not in self._reruns:
            self._reruns[key] = self.function.with_setting(**setting).gradients(self.upstreams.rows)
        return self._reruns[key]
