"""Whether the program wants a gradient through what it is doing now."""

import sys
import threading
from types import FrameType

import torch

from gaudit.step.tape import Site


class Modes(threading.local):
    """Outside a function's forward pass, `no_grad` and `detach` are meant. Inside one they mostly are not.

    But a checkpoint runs ordinary code there. So a cut inside is noted with its site, and counts as meant if a backward
    pass makes it again while it recomputes.
    """

    def __init__(self) -> None:
        self.is_switched_off = False  # By Python. The forward pass of a function in C++ has no gradient either.
        self.no_grads: list[Site | None] = []
        self.functions: list[int] = []  # For each open forward pass, how many `no_grads` were open at its start.

    @property
    def is_muted(self) -> bool:
        is_off = torch.is_inference_mode_enabled() or (self.is_switched_off and not torch.is_grad_enabled())
        return is_off and not self.functions

    @property
    def is_in_function(self) -> bool:
        return bool(self.functions) or not (torch.is_grad_enabled() or self.is_muted)

    @property
    def cuts(self) -> tuple[Site, ...]:
        is_cut = self.functions and not torch.is_grad_enabled()
        return tuple(filter(None, self.no_grads[self.functions[0] :])) if is_cut else ()


def current_site() -> Site | None:
    """Return the line that has called PyTorch, unless that is gaudit's own."""
    frame: FrameType | None = sys._getframe()
    for package in ("gaudit", "torch"):
        while frame and package_of(frame) == package:
            frame = frame.f_back
    if frame is None or package_of(frame) == "gaudit":
        return None
    return frame.f_code.co_filename, frame.f_lineno or 0


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]
