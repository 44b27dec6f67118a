"""Workers that take another run when theirs has finished.

A new worker spends seconds on imports, most of them on LiteLLM. That matters only in attempts and submitted outputs,
where each submission is a run and the caller waits for it.

The server holds one end of a socket pair, and the worker has the other. An idle worker sends
the time until which it will wait. The server replies with a run's id and its lease. When the server ends, the socket
closes, and an idle worker ends too.
"""

import socket
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

MAX_WORKERS = 2
IDLE_SECONDS = 600
MARGIN_SECONDS = 5
"""A worker that will wait for less than this is not given a run, because it might end first."""


@dataclass(frozen=True)
class _Worker:
    connection: socket.socket
    environment: Mapping[str, str]


class ReusableWorkers:
    """The server's end."""

    def __init__(self) -> None:
        self._workers: list[_Worker] = []

    def offer(self, run_id: str, lease: str, environment: Mapping[str, str]) -> bool:
        """Give the run to an idle worker that was started with these keys and settings, if there is one."""
        for worker in list(self._workers):
            try:
                waits_until = float(worker.connection.recv(64) or 0)
                if worker.environment == environment and waits_until > time.time() + MARGIN_SECONDS:
                    worker.connection.sendall(f"{run_id} {lease}".encode())
                    return True
            except BlockingIOError:  # It is still busy.
                continue
            except ConnectionError:  # It has died.
                pass
            self._workers.remove(worker)
            worker.connection.close()
        return False

    def add(self, environment: Mapping[str, str]) -> socket.socket | None:
        """Return a new worker's end of its connection, or None if enough workers are being kept."""
        if len(self._workers) >= MAX_WORKERS:
            return None
        ours, theirs = socket.socketpair()
        ours.setblocking(False)
        self._workers.append(_Worker(ours, environment))
        return theirs

    def close(self) -> None:
        while self._workers:
            self._workers.pop().connection.close()


def wait_for_run(connection: socket.socket) -> tuple[str, str] | None:
    """The worker's end. Block until the server gives a run's id and lease. None means that the worker should end."""
    with suppress(ConnectionError, TimeoutError):
        connection.settimeout(IDLE_SECONDS)
        connection.sendall(str(time.time() + IDLE_SECONDS).encode())
        run_id, _, lease = connection.recv(256).decode().partition(" ")
        if lease:
            return run_id, lease
    return None
