"""A process that may crash or hang, and cost no more than the call that it was running."""

import multiprocessing
import os
import sys
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

CONTEXT = multiprocessing.get_context("spawn")


class ChildError(Exception):
    pass


def failure(error: BaseException) -> str:
    """For the `error` column."""
    cause = str(error) if isinstance(error, ChildError) else f"{type(error).__name__}: {error}"
    return f"failed: {cause}".splitlines()[0]


def _serve(parent: Connection, start: Callable[..., None], arguments: tuple[Any, ...]) -> None:
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # What peers print is no part of the CSV.
    # A lock that a library makes then has no name, and so leaves nothing behind when we are killed.
    multiprocessing.set_start_method("fork", force=True)
    start(*arguments)
    while True:
        function, arguments = parent.recv()
        try:
            reply = function(*arguments)
        except Exception as error:  # noqa: BLE001
            traceback.print_exc(limit=-6)
            reply = ChildError(f"{type(error).__name__}: {error}")
        parent.send(reply)


class Child:
    """It calls `start` at once, and then runs one call at a time."""

    def __init__(self, start: Callable[..., None], *arguments: Any) -> None:
        self._pipe, theirs = CONTEXT.Pipe()
        self._process = CONTEXT.Process(target=_serve, args=(theirs, start, arguments), daemon=True)
        self._process.start()
        theirs.close()

    def call(
        self, function: Callable[..., Any], *arguments: Any, patience: float | None = None
    ) -> Any:
        """Raises `ChildError` if the call does, crashes, or takes over `patience` seconds."""
        try:
            self._pipe.send((function, arguments))
            if not self._pipe.poll(patience):
                self.stop()
                raise ChildError(f"it was given up after {patience} s")
            reply = self._pipe.recv()
        except (EOFError, OSError):
            self.stop()
            raise ChildError(f"its process ended with status {self._process.exitcode}") from None
        if isinstance(reply, ChildError):
            raise reply
        return reply

    def stop(self) -> None:
        """An orderly exit would take seconds, and there is nothing to save."""
        self._process.kill()
        self._process.join()
