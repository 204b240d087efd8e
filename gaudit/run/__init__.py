"""Finding cases and getting each of them done: in this process, in workers, or on a Dask cluster.

A `session` turns paths into files (`discovery`) and files into cases (`selection`), which wait in a `backlog`. A `crew`
of runners, as large as `staffing` says, does one of the `jobs` to each: the `local` runner, and those of `workers` or
`cluster`. The subpackages are imported only by a run that needs them.
"""

from gaudit.run.session import Interrupted, run

__all__ = ["Interrupted", "run"]
