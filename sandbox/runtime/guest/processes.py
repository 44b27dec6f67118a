"""Tells an image's own processes from an agent's.

`start COMMAND...` starts the image's entry point and prints its id. Whatever that starts stays below it, even a
daemon, so every other process is the agent's. `stop ID` stops those. `stop-unless-serving ID` leaves them if one of
them listens on a socket; it prints `left` or `stopped`, and then their names.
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
SECONDS_TO_START_LISTENING = 3


def open_scratch() -> int:
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def start(command: list[str]) -> None:
    """Return once the entry point has done its setting up, or has had a fair time for it."""
    output = open_scratch()
    if not (pid := os.fork()):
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
    """An entry point ends its setting up by running the command that it was given, which is this one."""
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError), open(f"/proc/{pid}/cmdline", "rb") as arguments:
            if arguments.read() == b"sleep\0infinity\0":
                return True
    return False


def agents_processes(entry_point: int) -> dict[int, str]:
    """The name of each, by id."""
    parents: dict[int, int] = {}
    names: dict[int, str] = {}
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with suppress(OSError), open(f"/proc/{pid}/stat", errors="replace") as stat:
            name, _, rest = stat.read().partition("(")[2].rpartition(")")
            state, parent, *_, flags = rest.split()[:7]
            parents[pid] = int(parent)
            if state != "Z" and not int(flags) & IS_EXITING and pid not in (1, os.getpid()):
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
        except PermissionError:
            # It has dropped its privileges, as servers do, and that hides its descriptors.
            return True
        finally:
            os.seteuid(0)
            os.setegid(0)
    return False


def is_serving(entry_point: int) -> bool:
    deadline = time.monotonic() + SECONDS_TO_START_LISTENING
    while agents_processes(entry_point) and time.monotonic() < deadline:
        time.sleep(0.1)  # First, since a harness's own server may just have been told to end.
        sockets = listening_sockets()
        if any(holds_any(pid, sockets) for pid in agents_processes(entry_point)):
            return True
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


def stop_unless_serving(entry_point: int) -> None:
    is_left = is_serving(entry_point)
    print("left" if is_left else "stopped", *sorted(set(agents_processes(entry_point).values())), sep="\n")
    if not is_left:
        stop(entry_point)


def main(action: str, *arguments: str) -> None:
    if action == "start":
        start(list(arguments))
    else:
        {"stop": stop, "stop-unless-serving": stop_unless_serving}[action](int(arguments[0]))


if __name__ == "__main__":
    main(*sys.argv[1:])
