"""The functions that a Dask worker runs. They keep a worker process for each of its threads, from chunk to chunk."""

import threading
import time
from collections.abc import Sequence

from gaudit.records.case import Case
from gaudit.run.task import SECONDS_PER_CHUNK, Outcome, Task
from gaudit.run.workers.worker import Worker

_SECONDS_IDLE = 60.0  # A client that was killed never says that its run is over.


class _Post:
    """The worker process of one thread in one run."""

    def __init__(self, folder: str) -> None:
        self.printed: list[str] = []
        self.worker = Worker(self.printed.append, folder)
        self.expiry: threading.Timer | None = None

    def cancel_expiry(self) -> None:
        if self.expiry is not None:
            self.expiry.cancel()


_lock = threading.Lock()
_posts: dict[tuple[str, int], _Post] = {}  # By run and thread. A new run must not find old subjects loaded.


def run_chunk(run: str, task: Task, cases: Sequence[Case], folder: str) -> tuple[list[Outcome], str]:
    """Return the outcomes of the first few cases, and what their subjects printed."""
    key = (run, threading.get_ident())
    with _lock:
        post = _posts[key] = _posts.get(key) or _Post(folder)
        post.cancel_expiry()
    outcomes: list[Outcome] = []
    end = time.monotonic() + SECONDS_PER_CHUNK
    while not outcomes or (len(outcomes) < len(cases) and time.monotonic() < end):
        outcomes += post.worker.run(task, cases[len(outcomes) :])
    printed = "".join(post.printed)
    post.printed.clear()
    post.expiry = threading.Timer(_SECONDS_IDLE, _expire, (key,))
    post.expiry.daemon = True
    post.expiry.start()
    return outcomes, printed


def release_workers(run: str) -> None:
    with _lock:
        posts = [_posts.pop(key) for key in list(_posts) if key[0] == run]
    for post in posts:
        post.cancel_expiry()
        post.worker.close()


def _expire(key: tuple[str, int]) -> None:
    with _lock:
        post = _posts.get(key)
        if post is None or post.expiry is None or post.expiry.finished.is_set():  # Cancelled just now.
            return
        del _posts[key]
    post.worker.close()
