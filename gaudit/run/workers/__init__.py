"""Worker processes, which run cases in parallel and keep a subject's crash or hang from costing any other case.

A `worker.Worker` owns one `process` at a time, and hears what it prints through a `relay`. The process itself runs the
functions of `inside`, at the head of a family that ends with the run. What differs between systems is in `system`.
"""

import sys

if sys.platform == "win32":
    from gaudit.run.workers import windows as system
else:
    from gaudit.run.workers import posix as system

__all__ = ["system"]
