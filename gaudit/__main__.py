"""The `gaudit` process, also as `python -m gaudit`. It is ours alone, and so may be tuned."""

import atexit
import gc
import os
import sys
from contextlib import suppress

from gaudit.records.blas import ONE_BLAS_THREAD


def program() -> None:
    os.environ.update(ONE_BLAS_THREAD)
    gc.disable()  # Until a run starts: imports make many objects and no garbage.
    status = 2  # An error, unless the command gets to say otherwise.
    atexit.register(lambda: _leave(status))  # Registered first, so it runs after the libraries' exit handlers.
    from gaudit.cli import main

    try:
        main()
    except SystemExit as end:
        status = int(end.code or 0)
        raise


def _leave(status: int) -> None:
    """Taking every module apart, as Python would next, costs as much as a few small cases."""
    if family := sys.modules.get("gaudit.run.workers.family"):
        family.end_descendants()  # The pool's resource trackers would outlive the command by a moment.
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError, AttributeError):
            stream.flush()
    os._exit(status)


if __name__ == "__main__":
    # Python has put the current folder on the path, where a stranger's `numpy.py` may lie beside their specs.
    if sys.path[0] == os.getcwd() != os.path.dirname(os.path.dirname(__file__)):
        del sys.path[0]
    program()
