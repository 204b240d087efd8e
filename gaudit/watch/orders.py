"""What the watched process was told, and how it stood before its program began."""

import os

folder = ""  # Where the journal goes.
most_calls = 0  # Of one function, or 0 for no limit.
process = os.getpid()
environment = dict(os.environ)
