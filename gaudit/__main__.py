"""`python -m gaudit`."""

import os
import sys

if __name__ == "__main__":
    # Python has put the current folder on the path, where a stranger's `numpy.py` may lie beside their specs.
    if sys.path[0] == os.getcwd() != os.path.dirname(os.path.dirname(__file__)):
        del sys.path[0]

    from gaudit.cli import program

    program()
