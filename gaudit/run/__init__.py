"""Finding cases and getting each of them done: in this process, in workers, or on a Dask cluster.

A `session` turns paths into files (`discovery`) and files into cases (`selection`), which wait in a `backlog`.
`dispatch` hands them to as many runners as `staffing` says, and each does one of the `jobs`: the `local` runner, and
those of `workers` or `cluster`.
"""

from gaudit.run.session import Interrupted, run

__all__ = ["Interrupted", "run"]
