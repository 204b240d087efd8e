"""A recorded JAX call, made again on the program's own function, under the same `vmap`s."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gaudit.records.dtypes import numpy_dtype, real_dtype, widen
from gaudit.watch.inside.calls import Obstacle, Replay, Results, Tensor
from gaudit.watch.inside.on_jax.recording import JaxCall
from gaudit.watch.inside.sources import source_of
from gaudit.watch.messages import Source

_CLOSES_OVER = "it closes over a traced value, which is gone when the program ends; make that value an argument"


class JaxReplay(Replay):
    def __init__(self, call: JaxCall, compiles: bool) -> None:
        super().__init__(call, list(call.inputs))
        self._site, self._axes, count = call.site, call.axes, len(call.site.outputs)
        function: Callable[..., Any] = self._one_example
        for axes in call.axes:
            function = jax.vmap(function, in_axes=axes[count:], out_axes=axes[:count])
        self._function = jax.jit(function) if compiles else function

    def __call__(self, /, *tensors: Any, **named: Any) -> list[Any]:
        outputs = self._function(*self.__signature__.bind(*tensors, **named).args)
        return [outputs[self._site.outputs.index(position)] for position in self.call.audited_outputs]

    def rerun(self, inputs: Mapping[str, Tensor]) -> Results:
        is_wide = any(real_dtype(each.dtype).endswith("64") for each in inputs.values())
        try:
            with jax.enable_x64(True) if is_wide else nullcontext():
                return self._rerun({name: _array(each) for name, each in inputs.items()})
        except jax.errors.UnexpectedTracerError:
            raise Obstacle(_CLOSES_OVER) from None

    def source(self) -> Source:
        site = self._site
        if site.watched.named is None or site.keys or any(name != slot for name, slot in site.names.items()):
            return Source(obstacle="a spec cannot state a call of a primitive, through Equinox, or with a random key")
        source = source_of(site.watched.named, site.arguments, site.stack, authors=site.watched.parts)
        if not self._axes:
            return source._replace(outputs=self.call.audited_outputs)
        names, count = ", ".join(site.names), len(site.outputs)
        function = f"lambda {names}: tuple(_tensors({source.expression})[at] for at in {site.outputs})"
        for axes in self._axes:
            function = f"_jax.vmap({function}, {axes[count:]}, {axes[:count]})"
        outputs = tuple(map(site.outputs.index, self.call.audited_outputs))
        return source._replace(expression=f"{function}({names})", outputs=outputs)

    def _one_example(self, *arrays: Any) -> tuple[Any, ...]:
        site = self._site
        slots = dict(zip(site.names.values(), arrays, strict=True))
        slots |= {slot: jax.random.wrap_key_data(slots[slot], impl=kind) for slot, kind in site.keys.items()}
        result = site.watched.callee(*site.arguments.filled(slots, jax.tree.map_with_path)[0])
        outputs = [leaf for leaf in jax.tree.leaves(result) if isinstance(leaf, jax.Array)]
        return tuple(outputs[position] for position in site.outputs)

    def _rerun(self, arrays: dict[str, Any]) -> Results:
        call = self.call
        if not call.upstream:
            return Results(dict(zip(call.audited_outputs, map(_values, self(**arrays)), strict=True)), {})
        outputs, pull_back = jax.vjp(
            lambda varied: self(**arrays | varied), {name: arrays[name] for name in self.varied}
        )
        pairs = zip(call.audited_outputs, outputs, strict=True)
        (gradients,) = pull_back([_array(call.upstream[position]).astype(output.dtype) for position, output in pairs])
        found = dict(zip(call.audited_outputs, map(_values, outputs), strict=True))
        return Results(found, {name: _values(each) for name, each in gradients.items()})


def _array(tensor: Tensor) -> Any:
    return jnp.asarray(tensor.values.astype(numpy_dtype(tensor.dtype)))


def _values(array: Any) -> Any:
    return widen(np.asarray(array))
