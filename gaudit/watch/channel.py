"""How a message gets to gaudit: over a local connection of its own, so that forks and full disks cannot lose it."""

import json
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing import AuthenticationError
from multiprocessing.connection import Client, Listener
from typing import Any, NamedTuple

VARIABLE = "GAUDIT_WATCH"  # boot/sitecustomize.py knows this name too.
_BACKLOG = 1024


class Orders(NamedTuple):
    """What the program's environment holds. It also marks the processes of one run."""

    address: str
    key: str
    command: str  # `watch` or `step`.
    most_calls: int  # Of one function, or 0 for no limit.

    @classmethod
    def of(cls, text: str) -> "Orders":
        return cls(*json.loads(text))

    def __str__(self) -> str:
        return json.dumps(self)

    def send(self, message: object) -> Any:
        """Return the answer, which comes once the message has taken effect."""
        with Client(self.address, authkey=self.key.encode()) as connection:
            connection.send(message)
            return connection.recv()


@contextmanager
def listening(receive: Callable[[Any], Any], most_calls: int, command: str = "watch") -> Iterator[Orders]:
    """Answer messages one at a time, in a thread."""
    key = os.urandom(16).hex()
    address = f"\0gaudit-{os.urandom(8).hex()}" if sys.platform == "linux" else None  # That needs no file.

    def serve() -> None:
        while True:
            with suppress(OSError, EOFError, AuthenticationError), listener.accept() as connection:
                message = connection.recv()
                connection.send(None if message is None else receive(message))
                if message is None:
                    return

    with Listener(address, backlog=_BACKLOG, authkey=key.encode()) as listener:
        server = threading.Thread(target=serve, name="gaudit-listener", daemon=True)
        server.start()
        orders = Orders(os.fsdecode(listener.address), key, command, most_calls)
        try:
            yield orders
        finally:
            if server.is_alive():
                orders.send(None)
