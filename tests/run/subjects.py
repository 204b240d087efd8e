"""NumPy subjects for `x * x` that misbehave. Tests copy this file beside their specs."""

import ctypes
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

HERE = Path(__file__).parent
SLEEPER = ["sleep", "600"]


def note(pid):
    (HERE / f"pid.{pid}").touch()


def right(x):
    note(os.getpid())
    return x * x, lambda upstream: [2 * x * upstream]


def spawns(x):
    if not (HERE / "spawned").exists():
        child = multiprocessing.get_context("spawn").Process(target=(HERE / "spawned").touch)
        child.start()
        child.join()
        assert child.exitcode == 0
    return right(x)


def wrong(x):
    return x * x, lambda upstream: [3 * x * upstream]


def segfault(x):
    ctypes.string_at(0)


def abort(x):
    os.write(2, b"assertion failed: n > 0\n")
    os.abort()


def hard_exit(x):
    os._exit(0)


def soft_exit(x):
    sys.exit(0)


def killed(x):
    os.kill(os.getpid(), signal.SIGKILL)


def interrupts(x):
    raise KeyboardInterrupt


def hang(x):
    """With children in and out of its session, deaf to SIGTERM, and in native code that holds the GIL."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    note(subprocess.Popen(SLEEPER).pid)
    note(subprocess.Popen(SLEEPER, start_new_session=True).pid)
    note(os.getpid())
    (HERE / "hanging").touch()
    ctypes.PyDLL(None).sleep(600)


def crash_beside_a_fork(x):
    if (child := os.fork()) == 0:
        time.sleep(600)
    note(child)
    os.abort()


def leaves_a_daemon(x):
    if not (HERE / "daemon").exists():
        (HERE / "daemon").touch()
        script = "sleep 600 >/dev/null 2>&1 & echo $!"
        note(int(subprocess.check_output(["sh", "-c", script], start_new_session=True)))
    return right(x)


def flood(x):
    while True:
        os.write(1, b"flood " * 10_000)


def chatty(x):
    print("from python")
    os.write(1, b"from the descriptor\n")
    ctypes.CDLL(None).printf(b"from c\n")
    return right(x)


def wanders(x):
    os.chdir("/")
    sys.stdout.close()
    return right(x)


def waits_for_the_test(x):
    note(os.getpid())
    (HERE / "draft").write_text(str(os.getpid()))
    (HERE / "draft").rename(HERE / "waiting")
    while not (HERE / "go on").exists():
        time.sleep(0.02)
    return right(x)


damage = set()  # What earlier calls have done to this process.


def illegal_access_at_zero(x):
    if (x == 0).any():
        damage.add("device")
    return needs_a_sound_process(x)


def damages_the_heap(x):
    damage.add("heap")
    return right(x)


def needs_a_sound_process(x):
    if "device" in damage:
        raise RuntimeError("CUDA error: an illegal memory access was encountered")
    if "heap" in damage:
        os.abort()
    return right(x)
