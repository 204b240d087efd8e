"""The `gaudit` process, also as `python -m gaudit`."""

import atexit
import gc
import os
import sys

from gaudit.records.blas import ONE_BLAS_THREAD


def program() -> None:
    os.environ.update(ONE_BLAS_THREAD)  # Before NumPy is loaded.
    # Collecting garbage while modules load, and again at the exit, would be an eighth of a small run.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
    from gaudit.cli import main

    main()


if __name__ == "__main__":
    # Python has put the current folder on the path, where a stranger's `numpy.py` may lie beside their specs.
    if sys.path[0] == os.getcwd() != os.path.dirname(os.path.dirname(__file__)):
        del sys.path[0]
    program()
