"""Passing on what a worker prints, within limits."""

import codecs
import os
import re
import threading
from collections.abc import Callable
from itertools import takewhile

import gaudit
from gaudit.records.places import is_installed
from gaudit.run.workers.inside import AT_EDGE, END_OF_CALL

SHOWN_BYTES = 64 << 10
FLOOD_BYTES = 64 << 20
_TAIL_BYTES = 4 << 10
_READ_BYTES = 1 << 20  # More than a pipe holds. A pipe never splits a short write, so `END_OF_CALL` arrives whole.
_LONGEST_LAST_LINE = 200
_FRAMES_SHOWN = 3
# `faulthandler`'s stack is mostly gaudit's, and so is held back.
_DUMP = re.compile(rb"(?:Fatal Python error|Windows fatal exception): .*", re.DOTALL)
_EDGE = re.compile(re.escape(AT_EDGE) + rb"([^\0]*)\0")
_GAUDIT = os.path.dirname(gaudit.__file__) + os.sep


class Relay:
    """Reads a worker's output until its last writer has gone. The limits hold for each call to the worker."""

    def __init__(self, output: int, echo: Callable[[str], None]) -> None:
        self._output = output
        self._echo = echo
        self._decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")
        self._size = 0
        self._tail = b""
        self._dump = b""
        self.edge: str | None = None  # The words of the one that the worker is trying.
        self._caught_up = threading.Event()
        self._thread = threading.Thread(target=self._read, name="gaudit-relay", daemon=True)
        self._thread.start()

    @property
    def is_flooded(self) -> bool:
        return self._size > FLOOD_BYTES

    def last_words(self) -> str | None:
        """What the worker printed last, and the lines of the user's Python that it was at when it crashed."""
        printed, dump = (text.decode(errors="backslashreplace") for text in (self._tail, self._dump))
        last_line = printed.strip().splitlines()[-1:]
        lines = [f"it last printed: {line[:_LONGEST_LAST_LINE]}" for line in last_line]
        return "\n".join([*lines, *_users_frames(dump)]) or None

    def begin_call(self) -> None:
        self._size, self._tail, self._dump, self.edge = 0, b"", b"", None
        self._caught_up.clear()

    def await_end_of_call(self, seconds: float) -> None:
        self._caught_up.wait(seconds)

    def await_last_writer(self, seconds: float) -> None:
        self._thread.join(seconds)

    def _read(self) -> None:
        with open(self._output, "rb", buffering=0) as output:
            while data := output.read(_READ_BYTES):
                for words in _EDGE.findall(data)[-1:]:
                    self.edge = words.decode(errors="ignore") or None
                self._pass_on(_EDGE.sub(b"", data).replace(END_OF_CALL, b""))
                if END_OF_CALL in data:
                    self._caught_up.set()

    def _pass_on(self, data: bytes) -> None:
        if not self._dump:
            if dump := _DUMP.search(data):
                data, self._dump = data[: dump.start()], dump[0]
        elif len(self._dump) < SHOWN_BYTES:
            self._dump, data = self._dump + data, b""
        room = SHOWN_BYTES - self._size
        self._size += len(data)
        self._tail = (self._tail + data[-_TAIL_BYTES:])[-_TAIL_BYTES:]
        if data and room > 0:
            self._echo(self._decoder.decode(data[:room]))
        if 0 <= room < len(data):
            self._echo(f"\ngaudit: the subject has printed {SHOWN_BYTES >> 10} KiB in this case; the rest is dropped\n")


def _users_frames(dump: str) -> list[str]:
    """Describe the innermost frames of a crash: the user's own, or failing those the libraries'."""
    stack = dump.partition("Current thread")[2].partition("\n\n")[0]
    frames = re.findall(r'File "(.+)", line (\d+) in (\S+)', stack)
    foreign = list(takewhile(lambda frame: not frame[0].startswith(_GAUDIT), frames))
    own = [frame for frame in foreign if not is_installed(frame[0])]
    lines = [f"{file}:{line} in {function}" for file, line, function in (own or foreign)[:_FRAMES_SHOWN]]
    return [f"{'called from' if depth else 'it was at'} {line}" for depth, line in enumerate(lines)]
