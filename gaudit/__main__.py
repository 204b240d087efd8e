"""The `gaudit` process, also as `python -m gaudit`."""

import os
import sys

from gaudit.records.blas import ONE_BLAS_THREAD


def program() -> None:
    os.environ.update(ONE_BLAS_THREAD)  # Before NumPy is loaded.
    from gaudit.cli import main

    main()


if __name__ == "__main__":
    # Python has put the current folder on the path, where a stranger's `numpy.py` may lie beside their specs.
    if sys.path[0] == os.getcwd() != os.path.dirname(os.path.dirname(__file__)):
        del sys.path[0]
    program()
