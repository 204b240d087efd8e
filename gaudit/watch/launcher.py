"""Running a program as `python` would, with its signals passed on, and never outliving gaudit."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import gaudit
from gaudit.records.blas import USERS_BLAS_THREADS
from gaudit.watch import family
from gaudit.watch.channel import VARIABLE, Orders

_BOOT = str(Path(__file__).with_name("boot"))
_ENDING = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT")
_OTHERS = ("SIGUSR1", "SIGUSR2")  # With these a scheduler asks for a checkpoint.
_SECONDS_OF_ONE_SIGNAL = 0.2  # `timeout` signals its child and then the whole group, and means it once.


class Program:
    """Call `pass_on_signals` often."""

    def __init__(self, process: subprocess.Popen[bytes], mark: str) -> None:
        self.process, self._mark = process, mark
        self.interruptions = 0
        self._signals: list[int] = []
        self._witness = _new_witness()

    def hear(self, number: int, frame: object) -> None:
        self._signals.append(number)

    def pass_on_signals(self) -> None:
        """A signal to the whole group, such as Ctrl-C, has reached the program already. A second would cut it short."""
        if not self._signals:
            return
        time.sleep(_SECONDS_OF_ONE_SIGNAL)
        numbers, self._signals = set(self._signals), []
        self.interruptions += any(signal.Signals(number).name in _ENDING for number in numbers)
        if self._witness and (status := self._witness.poll()) is not None:
            self.close()
            self._witness = _new_witness()
            numbers.discard(-status)
        for number in numbers if self._witness else ():  # On Windows only the console signals, and to all.
            self.process.send_signal(number)

    def members(self) -> list[int]:
        return [each.pid for each in family.members(self._mark, self._head)]

    def unfollowed(self) -> set[int]:
        """Those that may run hand-written backward passes unseen, as after `PYTHONPATH=. python` in a shell."""
        return {each.pid for each in family.members(self._mark, self._head) if family.has_escaped(each, _BOOT)}

    def kill(self) -> None:
        family.kill_all(self._mark, self._head)
        self.process.wait()

    def close(self) -> None:
        if self._witness:
            self._witness.communicate()

    @property
    def _head(self) -> int | None:
        return self.process.pid if self.process.poll() is None else None


@contextmanager
def running(words: Sequence[str], orders: Orders) -> Iterator[Program]:
    environment = {name: value for name, value in (os.environ | USERS_BLAS_THREADS).items() if value is not None}
    path = os.pathsep.join(filter(None, (_BOOT, environment.get("PYTHONPATH"))))
    environment |= {"PYTHONPATH": path, VARIABLE: str(orders)}
    with ExitStack() as stack:
        guardian = stack.enter_context(_new_guardian())
        _tell(guardian, orders)
        process = subprocess.Popen([sys.executable, *words], env=environment, close_fds=False)
        _tell(guardian, process.pid)
        program = Program(process, str(orders))
        stack.callback(program.close)
        for number in _signals_to_hear():
            stack.callback(signal.signal, number, signal.signal(number, program.hear))
        yield program
        _tell(guardian, "all is well")


def _signals_to_hear() -> list[int]:
    if threading.current_thread() is not threading.main_thread():
        return []
    numbers = [getattr(signal, name) for name in (*_ENDING, *_OTHERS) if hasattr(signal, name)]
    return [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]  # As under `nohup`.


def _new_guardian() -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, "-m", family.__name__],
        cwd=Path(gaudit.__file__).parents[1],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        bufsize=0,
        start_new_session=True,
    )


def _tell(guardian: subprocess.Popen[bytes], line: object) -> None:
    assert guardian.stdin
    with suppress(OSError):  # A scheduler may have signalled every process of the job.
        guardian.stdin.write(f"{line}\n".encode())


def _new_witness() -> subprocess.Popen[bytes] | None:
    """A process of gaudit's own group that does nothing, and that dies of any signal to the group."""
    if sys.platform == "win32":
        return None
    return subprocess.Popen(
        ["/bin/sh", "-c", "ulimit -c 0; exec cat"], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL
    )
