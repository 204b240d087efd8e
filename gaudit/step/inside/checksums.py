"""Noticing the writes that no operator made, as those of a kernel in Triton or C++."""

from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

_BLANK = "blank"


class Checksums:
    """The sum of the bytes of each storage that a function's forward pass has touched."""

    def __init__(self) -> None:
        self._sums: Any = WeakIdKeyDictionary()

    def take(self, tensor: Tensor, is_blank: bool = False) -> None:
        self._sums[tensor.untyped_storage()] = _BLANK if is_blank else _checksum(tensor)

    def forget(self, tensor: Tensor) -> None:
        self._sums.pop(tensor.untyped_storage(), None)

    def clear(self) -> None:
        if self._sums:
            self._sums = WeakIdKeyDictionary()

    def has_changed(self, tensor: Tensor, is_read: bool = True) -> bool:
        """Whether it was written since its sum was taken. Memory that is read and was never filled counts too."""
        if (before := self._sums.get(tensor.untyped_storage())) is None or not tensor.numel():
            return False
        if before is _BLANK and not is_read:
            return False
        self.take(tensor)
        return bool(before != self._sums[tensor.untyped_storage()])


def _checksum(tensor: Tensor) -> int:
    storage = tensor.untyped_storage()
    word = next(each for each in (torch.int64, torch.int16, torch.int8) if storage.nbytes() % each.itemsize == 0)
    words = torch.empty(0, dtype=word, device=tensor.device).set_(storage)
    return hash((int(words[::2].sum()), int(words[1::2].sum()), int(words[::7].sum())))  # So that order counts too.
