"""The names of parameters and modules, as the program's author would know them."""

import re
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from types import FrameType
from zlib import crc32

from torch import Tensor, nn

from gaudit.step.inside.modes import package_of
from gaudit.watch.inside.isolation import instances

_WRAPPERS = re.compile(r"(?<![^.])(module|_orig_mod|_checkpoint_wrapped_module|_fsdp_wrapped_module)(\.|$)")


class Names:
    """Names the tensors by their paths in the outermost modules that hold them, or else by a variable."""

    def __init__(self, tensors: Sequence[Tensor], variables: dict[int, str]) -> None:
        order = {id(each): at for at, each in reversed(list(enumerate(tensors)))}
        modules = [each for each in instances(nn.Module) if "_modules" in vars(each)]
        inner = {id(child) for module in modules for child in module.children()}
        owned = [(each, {id(p) for p in each.parameters()} & order.keys()) for each in modules if id(each) not in inner]
        roots, covered = [], set[int]()
        for module, held in sorted(owned, key=lambda each: -len(each[1])):
            if not held <= covered:
                roots.append((min(order[each] for each in held), module))
                covered |= held
        self._names: dict[int, str] = {}
        labels: Counter[str] = Counter()
        for _, root in sorted(roots, key=lambda each: each[0]):
            labels[label := variables.get(id(root), type(root).__name__)] += 1
            label += f"#{labels[label]}" if labels[label] > 1 else ""
            for path, each in (*root.named_modules(), *root.named_parameters()):
                parts = filter(None, (label * (len(roots) > 1), _WRAPPERS.sub("", path).rstrip(".")))
                self._names.setdefault(id(each), ".".join(parts) or label)
        self._positions = {key: at for at, key in enumerate(self._names)}
        for at, key in enumerate(sorted(order, key=order.__getitem__)):
            name = variables.get(key)
            self._names.setdefault(key, name if name and name not in self._names.values() else f"parameter {at}")

    def of(self, thing: object) -> str:
        return self._names.get(id(thing), type(thing).__name__)

    def position_of(self, tensor: Tensor) -> int:
        return self._positions.get(id(tensor), len(self._positions))


def variables_in_sight() -> dict[int, str]:
    """Return the names that the program's open frames have for tensors and modules, by their ids."""
    kinds = (Tensor, nn.Module)
    scopes = (each.f_locals for each in _frames() if package_of(each) not in ("gaudit", "torch"))
    return {id(value): name for each in scopes for name, value in list(each.items()) if issubclass(type(value), kinds)}


def stack_digest() -> int:
    """Return a number for the lines that have led here, which is the same on all ranks."""
    return crc32(repr([(each.f_code.co_filename, each.f_lineno) for each in _frames()]).encode())


def _frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame:
        yield frame
        frame = frame.f_back
