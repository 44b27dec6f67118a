"""Start an image's entry point, and stop an agent's processes without stopping the image's.

`start COMMAND...` starts the entry point and prints its process id. Everything that it starts, even a daemon, remains
its descendant, so every other process is the agent's. `stop ID` stops the agent's processes. `stop-unless-serving ID`
leaves them running if one of them listens on a socket; it prints `left` or `stopped`, and then their names.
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
UNIX_ACCEPTS_CONNECTIONS = "00010000"  # The flags column of /proc/net/unix.
LISTENING_STATE = {"tcp": "0A", "udp": "07"}  # The state column of /proc/net/tcp and /proc/net/udp.
SECONDS_TO_SET_UP = 5
SECONDS_TO_START_LISTENING = 3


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


def listening_sockets() -> set[str]:
    inodes: set[str] = set()
    for table in ("tcp", "tcp6", "udp", "udp6", "unix"):
        with suppress(OSError), open(f"/proc/net/{table}", errors="replace") as lines:
            for row in map(str.split, list(lines)[1:]):
                if table == "unix":
                    if row[3] == UNIX_ACCEPTS_CONNECTIONS:
                        inodes.update(row[6:7])
                elif row[3] == LISTENING_STATE[table[:3]]:
                    inodes.add(row[9])
    return {f"socket:[{inode}]" for inode in inodes}


def holds_any(pid: int, sockets: set[str]) -> bool:
    """Whether the process has one of these sockets open.

    In a container, root may not read another user's descriptors, so this switches to that user's ids.
    """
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
        time.sleep(0.1)  # Sleep first, because a harness's own server may still be shutting down.
        sockets = listening_sockets()
        if any(holds_any(pid, sockets) for pid in agents_processes(entry_point)):
            return True
    return False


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


def stop_unless_serving(entry_point: int) -> None:
    is_left = is_serving(entry_point)
    print("left" if is_left else "stopped", *sorted(set(agents_processes(entry_point).values())), sep="\n")
    if not is_left:
        stop(entry_point)


def main(action: str, *arguments: str) -> None:
    if action == "start":
        start(list(arguments))
    elif action == "stop":
        stop(int(arguments[0]))
    elif action == "stop-unless-serving":
        stop_unless_serving(int(arguments[0]))
    else:
        sys.exit(f"Unknown action {action!r}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
