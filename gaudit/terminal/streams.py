"""Standard output, standard error and signals, whatever they are connected to."""

import io
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, TextIO

from gaudit.records.errors import GauditError

_USUAL_WIDTH = 80
_SECONDS_TO_WIND_UP = 5.0
_deaf_until = 0.0


def escape_what_cannot_be_encoded() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def is_terminal(stream: TextIO | None) -> bool:
    return stream is not None and stream.isatty() and os.environ.get("TERM") != "dumb"


def has_colour(stream: TextIO | None) -> bool:
    forced = os.environ.get("FORCE_COLOR", "") not in ("", "0")
    return not os.environ.get("NO_COLOR") and (is_terminal(stream) or forced)


def style(stream: TextIO | None) -> dict[str, Any]:
    """The keywords with which text is rendered for a stream."""
    columns = os.get_terminal_size(stream.fileno()).columns if stream is not None and is_terminal(stream) else 0
    return {"colour": has_colour(stream), "width": columns or _USUAL_WIDTH}


def show(content: str | bytes) -> None:
    """Write to standard output: text in the terminal's encoding, and bytes as they are."""
    if sys.stdout is None:
        return
    try:
        if isinstance(content, str):
            sys.stdout.write(content)
        else:
            sys.stdout.buffer.write(content)
        sys.stdout.flush()
    except OSError as error:
        _discard(sys.stdout)
        if not isinstance(error, BrokenPipeError):
            raise GauditError(f"cannot write to standard output: {error.strerror}".lower()) from None


def tell(text: str) -> None:
    """Write to standard error, if there is one."""
    if sys.stderr is None:
        return
    try:
        sys.stderr.write(text)
        sys.stderr.flush()
    except OSError:
        _discard(sys.stderr)


def _discard(stream: TextIO) -> None:
    """Python flushes its streams as it exits, and would complain of this one."""
    with suppress(OSError), open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


def wind_up() -> None:
    """Drop signals for a moment, while the report is written. Supervisors often send two at once."""
    global _deaf_until
    _deaf_until = time.monotonic() + _SECONDS_TO_WIND_UP


@contextmanager
def signals_interrupt() -> Iterator[None]:
    """Treat SIGTERM, and the loss of the terminal, as Ctrl-C."""
    global _deaf_until
    _deaf_until = 0.0

    def interrupt(number: int, frame: object) -> None:
        if time.monotonic() > _deaf_until:
            wind_up()
            raise KeyboardInterrupt

    numbers = [signal.SIGINT, signal.SIGTERM]
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # `nohup` ignores it.
        numbers.append(signal.SIGHUP)
    is_main_thread = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, interrupt) for number in numbers if is_main_thread}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
