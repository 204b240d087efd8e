"""Finding cases and getting each of them done: in this process, in workers, or on a Dask cluster."""

from gaudit.run.session import Interrupted, run

__all__ = ["Interrupted", "run"]
