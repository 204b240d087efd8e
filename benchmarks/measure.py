"""Timing calls and processes side by side, and naming the machine."""

import os
import platform
import statistics
import subprocess
import sysconfig
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

import psutil

Command: TypeAlias = Sequence[str | Path]

PEERS = Path(__file__).with_name("peers")
CHECK = (Path(sysconfig.get_path("scripts"), "gaudit"), "check")
_SHORTEST_RUN = 0.05  # Seconds. Quicker calls are repeated, so that the clock's jitter does not count.


class Comparison(NamedTuple):
    workload: str
    ours: float
    peer: str
    theirs: float
    unit: Literal["seconds", "bytes", "calls"] = "seconds"

    def cells(self) -> list[str]:
        if self.ours <= self.theirs:
            ratio = f"{self.theirs / self.ours:,.2f} times {'faster' if self.unit == 'seconds' else 'less'}"
        else:
            ratio = f"{self.ours / self.theirs:,.2f} times as {'long' if self.unit == 'seconds' else 'much'}"
        return [self.workload, self._spell(self.ours), self.peer, self._spell(self.theirs), ratio]

    def _spell(self, amount: float) -> str:
        if self.unit == "calls":
            return f"{amount:,.0f} calls"
        if self.unit == "bytes":
            return f"{amount / 1e6:,.0f} MB"
        return f"{amount:.2f} s" if amount >= 0.1 else f"{amount * 1e3:.3g} ms"


def warm_seconds(calls: Sequence[Callable[[], object]], repeats: int, rest: float = 0.0) -> list[float]:
    """Return each call's median time after a run to warm it. They take turns, so that drift hits all alike.

    A `rest` before each call lets the last one's idle threads stop spinning, which would take a core from this one.
    """
    for call in calls:
        call()
    rounds = [[_seconds(call, rest) for call in calls] for _ in range(repeats)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def compare_processes(workload: str, ours: Command, peer: str, theirs: Command, repeats: int) -> list[Comparison]:
    """Compare two whole processes in time, and then in memory, since watching that costs time."""
    our_time, their_time = warm_seconds([partial(_run, ours), partial(_run, theirs)], repeats)
    return [
        Comparison(f"{workload}, whole process", our_time, peer, their_time),
        Comparison(f"{workload}, peak memory", _peak_bytes(ours), peer, _peak_bytes(theirs), "bytes"),
    ]


def threads() -> int:
    """As many as the engine uses. PyTorch on its own would count only physical cores."""
    return min(_cores(), int(os.environ.get("OMP_NUM_THREADS", _cores())))


def machine() -> str:
    libraries = ", ".join(f"{name} {version(name)}" for name in ("numpy", "numba", "torch", "jax", "onnxruntime"))
    return (
        f"{_processor()}, {_cores()} cores, {psutil.virtual_memory().total / 2**30:.0f} GiB, {platform.system()}; "
        f"Python {platform.python_version()}, {libraries}."
    )


def _seconds(call: Callable[[], object], rest: float) -> float:
    time.sleep(rest)
    count, elapsed, start = 0, 0.0, time.perf_counter()
    while elapsed < _SHORTEST_RUN:
        call()
        count, elapsed = count + 1, time.perf_counter() - start
    return elapsed / count


def _run(command: Command) -> None:
    """A run that did not pass is not the work that the table claims, so it ends the benchmark."""
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        words = " ".join(map(str, command))
        raise SystemExit(f"{words} exited with status {done.returncode}:\n{done.stdout}{done.stderr}")


def _peak_bytes(command: Command) -> int:
    """The most resident memory of a process and its workers together, sampled every few milliseconds."""
    peak = 0
    with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))
            time.sleep(0.002)
    return peak


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _processor() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()
