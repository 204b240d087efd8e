"""The global random generators of Python, NumPy and PyTorch, from which a subject may draw."""

import pickle
import random
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np


class _Generator(NamedTuple):
    get_state: Callable[[], Any]
    set_state: Callable[[Any], object]


States: TypeAlias = list[tuple[_Generator, Any]]


def reseed(seed: int) -> None:
    """Reset the generators, so that dropout draws the same mask in each call."""
    random.seed(seed)
    np.random.seed(seed % 2**32)
    if torch := sys.modules.get("torch"):
        # `manual_seed` spends a millisecond on noting the seed for accelerators that are not there.
        (torch if torch.accelerator.is_available() else torch.default_generator).manual_seed(seed % 2**63)


def has_drawn_since(seed: int) -> bool:
    """Whether any generator has moved on from where `reseed` put it."""
    latest = states()
    reseed(seed)
    return differ(latest, states())


def states() -> States:
    return [(generator, generator.get_state()) for generator in _generators()]


def restore(saved: States) -> None:
    for generator, state in saved:
        generator.set_state(state)


def differ(first: States, second: States) -> bool:
    def spelt(saved: States) -> list[bytes]:
        return [pickle.dumps(state.numpy() if hasattr(state, "numpy") else state) for _, state in saved]

    return spelt(first) != spelt(second)


@contextmanager
def generators_put_back() -> Iterator[None]:
    """Let the caller's random numbers go on as if nothing had been drawn or seeded in between."""
    with ExitStack() as stack:
        stack.callback(restore, states())
        if not (torch := sys.modules.get("torch")):
            stack.callback(_unseed_torch)
        elif torch.accelerator.is_available() and not _started_accelerator(torch):
            # To read its state would start it. It is still at the seed that it shares with the CPU.
            stack.callback(torch.manual_seed, torch.initial_seed())
        yield


def _unseed_torch() -> None:
    if torch := sys.modules.get("torch"):  # The subject has imported it.
        torch.seed()


def _generators() -> Iterator[_Generator]:
    yield _Generator(random.getstate, random.setstate)
    yield _Generator(partial(np.random.get_state, legacy=False), np.random.set_state)
    if torch := sys.modules.get("torch"):
        yield _Generator(torch.get_rng_state, torch.set_rng_state)
        if module := _started_accelerator(torch):
            for index in range(module.device_count()):
                yield _Generator(partial(module.get_rng_state, index), partial(module.set_rng_state, device=index))


def _started_accelerator(torch: Any) -> Any:
    """The module of the accelerator, such as `torch.cuda`, once that is in use. `torch.mps` needs no start."""
    if not torch.accelerator.is_available():
        return None
    module = torch.get_device_module()
    return module if not hasattr(module, "is_initialized") or module.is_initialized() else None
