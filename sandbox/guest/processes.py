"""Tells an image's own processes from an agent's.

`start COMMAND...` starts the image's entry point and prints its id. Whatever that starts stays below it, even a
daemon, so every other process is the agent's. `stop ID` stops those. `stop-unless-serving ID` leaves them, and
prints their names, if one of them listens on a socket.
"""

from __future__ import annotations

import ctypes
import os
import signal
import sys
import time
from contextlib import suppress

PR_SET_CHILD_SUBREAPER = 36
SECONDS_TO_START_LISTENING = 3


def start(command: list[str]) -> None:
    if pid := os.fork():
        print(pid)
        return

    os.setsid()
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    for stream in (0, 1, 2):
        os.dup2(os.open(os.devnull, os.O_RDWR), stream)
    os.execvp(command[0], command)


def agents_processes(entry_point: int) -> dict[int, str]:
    """The name of each, by id."""
    parents: dict[int, int] = {}
    names: dict[int, str] = {}
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with suppress(OSError), open(f"/proc/{pid}/stat", errors="replace") as stat:
            name, _, rest = stat.read().partition("(")[2].rpartition(")")
            state, parent = rest.split()[:2]
            parents[pid] = int(parent)
            if state != "Z" and pid not in (1, os.getpid()):
                names[pid] = name

    def is_the_images(pid: int) -> bool:
        while pid > 1 and pid != entry_point:
            pid = parents.get(pid, 1)
        return pid > 1

    return {pid: name for pid, name in names.items() if not is_the_images(pid)}


def listening_sockets() -> set[str]:
    inodes: set[str] = set()
    for table in ("tcp", "tcp6", "udp", "udp6", "unix"):
        with suppress(OSError), open(f"/proc/net/{table}", errors="replace") as lines:
            for row in map(str.split, list(lines)[1:]):
                if table == "unix":
                    inodes.update(row[6:7] if row[3] == "00010000" else ())
                elif row[3] == ("0A" if table.startswith("tcp") else "07"):
                    inodes.add(row[9])
    return {f"socket:[{inode}]" for inode in inodes}


def holds_any(pid: int, sockets: set[str]) -> bool:
    """A container's root may not look at another user's descriptors, so it takes on that user's ids to do so."""
    with suppress(OSError):
        owner = os.stat(f"/proc/{pid}")
        try:
            os.setegid(owner.st_gid)
            os.seteuid(owner.st_uid)
            folder = f"/proc/{pid}/fd"
            return any(os.readlink(f"{folder}/{number}") in sockets for number in os.listdir(folder))
        finally:
            os.seteuid(0)
            os.setegid(0)
    return False


def is_serving(entry_point: int) -> bool:
    deadline = time.monotonic() + SECONDS_TO_START_LISTENING
    while (left := agents_processes(entry_point)) and time.monotonic() < deadline:
        sockets = listening_sockets()
        if any(holds_any(pid, sockets) for pid in left):
            return True
        time.sleep(0.1)
    return False


def stop(entry_point: int) -> None:
    """All are frozen first, since a process that forks would outrun a list."""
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
    elif action == "stop-unless-serving" and is_serving(int(arguments[0])):
        print(*sorted(set(agents_processes(int(arguments[0])).values())), sep="\n")
    else:
        stop(int(arguments[0]))


if __name__ == "__main__":
    main(*sys.argv[1:])
