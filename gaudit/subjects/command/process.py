"""The processes behind `command` subjects: kept while they behave, and never left behind."""

import atexit
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

from gaudit.records.errors import GauditError
from gaudit.subjects.command.replies import ProtocolError

MAX_LINE_BYTES = 256 << 20  # An answer may have this many, and some for each byte of its request on top.
_ANSWER_BYTES_PER_REQUEST_BYTE = 8
_MOST_KEPT = 4
_SECONDS_TO_END = 2.0

# It leads the program's process group, and ends that group once its input closes: even if gaudit is killed.
_GUARD = ("/bin/sh", "-c", "trap '' INT TERM; read -r _; kill -KILL 0")


class Program:
    """A running command, with all the processes that it starts."""

    def __init__(self, command: tuple[str, ...], folder: Path) -> None:
        self.key = command, folder
        self.answered = 0
        self.guard = _start_guard()
        try:
            self.process = subprocess.Popen(
                # Windows would look for a relative path in our own folder, not in `cwd`.
                [folder / command[0] if os.path.dirname(command[0]) else command[0], *command[1:]],
                cwd=folder,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                process_group=self.guard.pid if self.guard else None,
            )
        except (OSError, ValueError) as error:
            self._end_group()
            raise _cannot_start(command[0], folder, error) from None
        assert self.process.stdin
        assert self.process.stdout
        self.requests, self.answers = self.process.stdin, self.process.stdout
        self.watcher = threading.Thread(target=self._end_group_with_program, daemon=True)
        self.watcher.start()

    def exchange(self, request: bytes) -> bytes:
        """Send one line and return the next."""
        # From another thread, since a program may fill its output pipe before it has read a large request.
        threading.Thread(target=self._send, args=(request,), daemon=True).start()
        limit = MAX_LINE_BYTES + _ANSWER_BYTES_PER_REQUEST_BYTE * len(request)
        line = self.answers.readline(limit)
        if line.endswith(b"\n"):
            self.answered += 1
            return line
        if len(line) == limit:
            raise ProtocolError(f"the program wrote {limit >> 20:,} MiB without ending the line")
        self.watcher.join(_SECONDS_TO_END)
        when = "in the middle of an answer" if line else "without answering"
        hint = "it must answer every line until its input closes; what it printed is on standard error"
        raise ProtocolError(f"the program {_ending(self.process.returncode)} {when}", hint=hint)

    def end(self) -> None:
        """Close its input, which asks it to end, and give it a moment to."""
        threading.Thread(target=self._close_requests, daemon=True).start()
        self.watcher.join(_SECONDS_TO_END)
        self.kill()

    def kill(self) -> None:
        self.process.kill()
        self.watcher.join()
        self._close_requests()
        self.answers.close()

    def _send(self, request: bytes) -> None:
        with suppress(OSError, ValueError):  # The program has gone, which the reader reports.
            self.requests.write(request)
            self.requests.flush()

    def _close_requests(self) -> None:
        with suppress(OSError):
            self.requests.close()

    def _end_group_with_program(self) -> None:
        """A child that outlived the program would keep its pipes open, and the reader waiting."""
        self.process.wait()
        self._end_group()

    def _end_group(self) -> None:
        if sys.platform != "win32" and self.guard:
            with suppress(OSError):
                os.killpg(self.guard.pid, signal.SIGKILL)
            self.guard.communicate()


_kept: list[Program] = []  # Those waiting for a request, the one used last at the end.
_lock = threading.Lock()


def take_running(command: tuple[str, ...], folder: Path) -> Program | None:
    """Return the program kept for this command, if any. The caller must `keep` it again or kill it."""
    with _lock:
        program = next((each for each in _kept if each.key == (command, folder)), None)
        if program:
            _kept.remove(program)
    return program


def keep(program: Program) -> None:
    with _lock:
        _kept.append(program)
        oldest = _kept.pop(0) if len(_kept) > _MOST_KEPT else None
    if oldest:
        oldest.end()


@atexit.register
def end_all() -> None:
    while _kept:
        _kept.pop().end()


def _start_guard() -> subprocess.Popen[bytes] | None:
    if sys.platform == "win32":  # The job of the worker ends them.
        return None
    quiet = subprocess.DEVNULL
    return subprocess.Popen(_GUARD, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, process_group=0)


def _cannot_start(name: str, folder: Path, error: Exception) -> GauditError:
    hint = None
    if isinstance(error, PermissionError):
        hint = "make it executable, or put its interpreter in front"
    elif isinstance(error, FileNotFoundError):
        is_beside = os.sep not in name and (folder / name).is_file()
        hint = f"write ./{name}" if is_beside else f"a name is looked up on PATH, and a path starts in {folder}"
    return GauditError(f"cannot start '{name}': {str(getattr(error, 'strerror', error)).lower()}", hint=hint)


def _ending(status: int | None) -> str:
    if status is None:
        return "closed its output"
    if status >= 0:
        return f"exited with status {status}"
    names = {each.value: each.name for each in signal.Signals}
    return f"was killed by {names.get(-status, f'signal {-status}')}"


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_kept.clear)  # They answer to the parent.
