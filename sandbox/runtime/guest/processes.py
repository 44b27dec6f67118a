"""Start an image's entry point, and stop an agent's processes without stopping the image's.

`start COMMAND...` starts the entry point and prints its process id. Everything that it starts, even a daemon, remains
its descendant, so every other process is the agent's. `stop ID` stops the agent's processes, and `list ID`
prints their names.
"""

from __future__ import annotations

import ctypes
import os
import signal
import sys
import tempfile
import time
from contextlib import suppress

PR_SET_CHILD_SUBREAPER = 36
IS_EXITING = 0x4
SECONDS_TO_SET_UP = 5
SECONDS_TO_SHUT_DOWN = 0.5


def open_scratch() -> int:
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def start(command: list[str]) -> None:
    """Start the entry point, and wait until it has finished its set-up or `SECONDS_TO_SET_UP` have passed."""
    output = open_scratch()
    pid = os.fork()
    if pid == 0:
        os.setsid()
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(output, 1)
        os.dup2(output, 2)
        try:
            os.execvp(command[0], command)
        except OSError as error:
            sys.exit(f"{command[0]}: {error.strerror}")

    deadline = time.monotonic() + SECONDS_TO_SET_UP
    while time.monotonic() < deadline and not is_anything_idle():
        has_ended, status = os.waitpid(pid, os.WNOHANG)
        if has_ended and status:
            sys.exit(os.pread(output, 1000, max(0, os.fstat(output).st_size - 1000)).decode(errors="replace"))
        if has_ended:
            break
        time.sleep(0.02)
    print(pid)


def is_anything_idle() -> bool:
    """Whether `sleep infinity` is running. The entry point is given that command, and runs it after its set-up."""
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError), open(f"/proc/{pid}/cmdline", "rb") as arguments:
            if arguments.read() == b"sleep\0infinity\0":
                return True
    return False


def agents_processes(entry_point: int) -> dict[int, str]:
    """Return the names of the agent's live processes, by process id."""
    parents: dict[int, int] = {}
    names: dict[int, str] = {}
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with suppress(OSError), open(f"/proc/{pid}/stat", errors="replace") as stat:
            name, _, rest = stat.read().partition("(")[2].rpartition(")")
            state, parent, *_, flags = rest.split()[:7]
            parents[pid] = int(parent)
            if state != "Z" and not int(flags) & IS_EXITING and pid not in (1, os.getpid()):
                names[pid] = name

    def descends_from_entry_point(pid: int) -> bool:
        while pid > 1 and pid != entry_point:
            pid = parents.get(pid, 1)
        return pid > 1

    return {pid: name for pid, name in names.items() if not descends_from_entry_point(pid)}


def lasting_processes(entry_point: int) -> list[str]:
    """Return the names of the agent's processes, after a short wait for its harness to finish shutting down."""
    deadline = time.monotonic() + SECONDS_TO_SHUT_DOWN
    while agents_processes(entry_point) and time.monotonic() < deadline:
        time.sleep(0.05)
    return sorted(set(agents_processes(entry_point).values()))


def stop(entry_point: int) -> None:
    """Kill the agent's processes. Everything is paused first, so that none can fork in the meantime."""
    with suppress(ProcessLookupError):
        os.kill(-1, signal.SIGSTOP)
    while left := agents_processes(entry_point):
        for pid in left:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
    with suppress(ProcessLookupError):
        os.kill(-1, signal.SIGCONT)


def main(action: str, *arguments: str) -> None:
    if action == "start":
        start(list(arguments))
    elif action == "stop":
        stop(int(arguments[0]))
    elif action == "list":
        for name in lasting_processes(int(arguments[0])):
            print(name)
    else:
        sys.exit(f"Unknown action {action!r}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
