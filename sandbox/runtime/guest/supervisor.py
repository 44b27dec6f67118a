"""The first process in every sandbox. The host speaks to it, and only to it, over standard input and output.

The stream carries numbered channels. The host opens one for each request: run a command, unpack or pack a folder,
stop everything, or use its loopback. The supervisor opens one for each connection that it accepts, which is how
a sandbox with no network reaches the gateway. When the stream ends, as it does when the host dies, so does the
sandbox.

This is one file because it is sent down that stream. It needs only the standard library of Python 3.8, and it
imports rarely used modules only when they are needed.
"""

from __future__ import annotations

import ctypes
import heapq
import itertools
import json
import os
import queue
import resource
import select
import signal
import struct
import subprocess
import sys
import tarfile
import threading
import time
from contextlib import ExitStack, suppress

TYPE_CHECKING = False
if TYPE_CHECKING:
    import socket
    from typing import Any, Callable, Iterator

HEADER = struct.Struct(">IBI")  # channel, kind, length
OPEN, DATA, STDERR, EOF, DONE, CLOSE = range(6)
CHUNK = 256 * 1024
MAX_ARGUMENT_BYTES = 100_000  # Linux refuses to start a program with an argument of 128 KB.

PR_SET_DUMPABLE = 4
PR_SET_CHILD_SUBREAPER = 36

channels: dict[int, Channel] = {}
sending = threading.Lock()


def in_thread(function: Callable[..., object], *arguments: object) -> None:
    threading.Thread(target=function, args=arguments, daemon=True).start()


class Channel:
    """One conversation with the host, as a file that can be read and written."""

    def __init__(self, number: int) -> None:
        self.number = number
        self.incoming: queue.Queue[bytes] = queue.Queue(64)
        self.on_close: Callable[[], object] = lambda: None
        self.closed = False
        channels[number] = self

    def send(self, kind: int, payload: bytes = b"") -> None:
        with sending:
            sys.stdout.buffer.write(HEADER.pack(self.number, kind, len(payload)) + payload)
            sys.stdout.buffer.flush()

    def write(self, data: bytes, kind: int = DATA) -> None:
        for start in range(0, len(data), CHUNK):
            self.send(kind, data[start : start + CHUNK])

    def read(self, _size: int = -1) -> bytes:
        """Return the next chunk, whatever its size, or empty bytes at the end."""
        return self.incoming.get()

    def finish(self, **result: object) -> None:
        channels.pop(self.number, None)
        with suppress(queue.Empty):  # The main thread may be waiting for room.
            while True:
                self.incoming.get_nowait()
        self.send(DONE, json.dumps(result).encode())


def become(account: dict[str, Any]) -> None:
    """Switch this process to the account. It must own the pipes too, or it could not open /dev/stdout."""
    for stream in (0, 1, 2):
        os.fchown(stream, account["uid"], account["gid"])
    os.setgroups(account["groups"])
    os.setgid(account["gid"])
    os.setuid(account["uid"])


def with_long_script_in_a_file(command: list[str], files: ExitStack) -> tuple[list[str], list[int]]:
    """Return the command and the descriptors that it needs. Bash reads a script that is too long from one of them."""
    if command[:2] != ["bash", "-c"] or len(os.fsencode(command[2])) <= MAX_ARGUMENT_BYTES:
        return command, []
    import tempfile

    file = files.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    file.write(os.fsencode(command[2]))
    file.seek(0)
    number = file.fileno()
    return ["bash", "-c", f'eval "exec {number}<&-; $(cat <&{number})"', *command[3:]], [number]


class Children:
    """Starts processes and collects every exit, since orphans are handed to the first process."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.waiting: dict[int, tuple[subprocess.Popen[bytes], int]] = {}
        self.groups: list[int] = []
        self.has_children = threading.Event()
        in_thread(self.collect)

    def start(self, request: dict[str, Any]) -> tuple[subprocess.Popen[bytes], int]:
        """Start a command. Return its process, and a descriptor that becomes readable when it has exited."""
        account = request["account"]
        with ExitStack() as files, self.lock:
            command, descriptors = with_long_script_in_a_file(request["command"], files)
            cwd = request["cwd"]
            if request["is_in_workspace"] and not os.path.isdir(cwd):
                # The agent has removed it. The command's own user makes it again, since root could be misled by links.
                command = ["sh", "-c", 'mkdir -p -- "$0"; cd -- "$0"; exec "$@"', cwd, *command]
                cwd = "/"

            process = subprocess.Popen(
                command,
                cwd=cwd,
                pass_fds=descriptors,
                env={**os.environ, **request["env"]},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT if request["merge"] else subprocess.PIPE,
                start_new_session=True,
                preexec_fn=(lambda: become(account)) if account else None,
            )
            exited, notify = os.pipe()
            self.waiting[process.pid] = process, notify
            self.groups.append(process.pid)
            self.has_children.set()
        return process, exited

    def collect(self) -> None:
        while self.has_children.wait():
            try:
                pid, status = os.wait()
            except ChildProcessError:
                with self.lock:
                    if not self.waiting:
                        self.has_children.clear()
                continue

            with self.lock:
                if pid in self.waiting:
                    process, notify = self.waiting.pop(pid)
                    killed = os.WIFSIGNALED(status)
                    process.returncode = 128 + os.WTERMSIG(status) if killed else os.WEXITSTATUS(status)
                    os.close(notify)

    def stop_all(self) -> None:
        """Kill every process in the sandbox, even a detached one, and wait until none is left."""
        while self.has_children.is_set():
            for target in self.targets():
                with suppress(ProcessLookupError, PermissionError):
                    os.kill(target, signal.SIGKILL)
            time.sleep(0.001)

    def targets(self) -> Iterator[int]:
        if os.getpid() == 1:
            yield -1  # Everything else in this sandbox's own process table.
        elif sys.platform != "linux":
            yield from (-group for group in self.groups)
        else:
            for pid in filter(str.isdigit, os.listdir("/proc")):
                with suppress(OSError), open(f"/proc/{pid}/stat", "rb") as stat:
                    if int(stat.read().rpartition(b")")[2].split()[1]) == os.getpid():
                        yield int(pid)


class Output:
    """Limits a command's output: sends its start at once and its end when it finishes, and drops the middle."""

    def __init__(self, channel: Channel, kind: int, most: int) -> None:
        self.channel, self.kind = channel, kind
        self.head_room = most - most // 4
        self.tail_size = most // 4
        self.tail = b""
        self.held = 0

    def add(self, data: bytes) -> None:
        head, rest = data[: self.head_room], data[self.head_room :]
        self.head_room -= len(head)
        self.channel.write(head, self.kind)
        self.held += len(rest)
        self.tail = (self.tail + rest)[-self.tail_size :]

    def end(self) -> None:
        cut = self.held - len(self.tail)
        mark = f"\n[cut: {cut} bytes of output]\n".encode() if cut else b""
        self.channel.write(mark + self.tail, self.kind)


def run(channel: Channel, request: dict[str, Any]) -> None:
    try:
        process, exited = children.start(request)
    except (OSError, ValueError) as error:
        channel.write(f"{error}\n".encode(errors="replace"), DATA if request["merge"] else STDERR)
        return channel.finish(exit_code=127)

    def kill() -> None:
        with suppress(ProcessLookupError, PermissionError):
            if request["spare_background"]:
                kill_foreground(process.pid)
            else:
                os.killpg(process.pid, signal.SIGKILL)

    channel.on_close = kill
    if channel.closed:
        kill()

    # At the process limit the command gets no input, but its exit is still reported.
    with suppress(RuntimeError):
        in_thread(feed, channel, process.stdin)

    pipes = [(process.stdout, DATA), (process.stderr, STDERR)]
    outputs = {pipe.fileno(): Output(channel, kind, request["most"]) for pipe, kind in pipes if pipe}
    still_open = list(outputs)

    def pump(*also: int, seconds: float | None = None, keep: bool = True) -> list[int]:
        ready = select.select([*still_open, *also], [], [], seconds)[0]
        for descriptor in set(ready) & set(still_open):
            data = os.read(descriptor, 4 * CHUNK)
            if not data:
                still_open.remove(descriptor)
            elif keep:
                outputs[descriptor].add(data)
        return ready

    while exited not in pump(exited):
        pass
    pump(seconds=0)
    os.close(exited)
    for output in outputs.values():
        output.end()
    channel.finish(exit_code=process.returncode)
    channel.incoming.put(b"")

    while still_open:  # A child left in the background must neither block nor die on a closed pipe.
        pump(keep=False)
    return None


def kill_foreground(group: int) -> None:
    """Kill a command's process group, except for jobs that it started with `&` or nohup.

    Those are known by the signals that they ignore. The group is paused first, so that none can fork in the meantime.
    """
    background_signals = 1 << (signal.SIGQUIT - 1) | 1 << (signal.SIGHUP - 1)
    os.killpg(group, signal.SIGSTOP)
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with suppress(OSError), open(f"/proc/{pid}/status", "rb") as status:
            ignored = int(status.read().rpartition(b"SigIgn:")[2].split()[0], 16)
            if pid == group or (os.getpgid(pid) == group and not ignored & background_signals):
                os.kill(pid, signal.SIGKILL)
    os.killpg(group, signal.SIGCONT)


def feed(channel: Channel, pipe: Any) -> None:
    with suppress(OSError), pipe:
        for data in iter(channel.read, b""):
            pipe.write(data)
            pipe.flush()


def unpack(channel: Channel, request: dict[str, Any]) -> None:
    def owned(member: tarfile.TarInfo, _folder: str) -> tarfile.TarInfo:
        """The host made the archive, links and modes included, so nothing is filtered out."""
        if request["account"]:
            member.uid, member.gid = request["account"]["uid"], request["account"]["gid"]
        return member

    os.makedirs(request["folder"], exist_ok=True)
    stream: Any = channel
    with tarfile.open(fileobj=stream, mode="r|") as archive:
        archive.extraction_filter = owned
        archive.extractall(request["folder"])
    channel.finish()


class Padded:
    """A file that gives as many bytes as are asked for, even if a running process has just shortened it."""

    def __init__(self, path: str) -> None:
        self.file = open(path, "rb")  # noqa: SIM115
        self.is_torn = False

    def read(self, size: int) -> bytes:
        data = self.file.read(size)
        self.is_torn |= len(data) < size
        return data.ljust(size, b"\0")


def pack(channel: Channel, request: dict[str, Any]) -> None:
    """Send a folder as a tar stream, and name what had to be left out.

    Folders take turns, so that one with very many files cannot use up the limits before the others are reached.
    """
    root = request["folder"]
    room_bytes, room_files = request["most_bytes"], request["most_files"]
    left_out: list[str] = []
    torn: list[str] = []
    first = set(request["first"])
    pending = [(0, "")] if os.path.isdir(root) and not os.path.islink(root) else []

    stream: Any = channel
    with tarfile.open(fileobj=stream, mode="w|", bufsize=CHUNK) as archive:
        while pending:
            turn, name = heapq.heappop(pending)
            path = os.path.join(root, name)
            if not is_wanted(name, request["only"]):
                continue
            try:
                info: Any = archive.gettarinfo(path, name or ".")
                vars(archive)["inodes"].clear()  # Else a second hard link would be sent without its content.
                if not info or not (info.isfile() or info.isdir() or info.issym()):
                    raise OSError("not a file, folder or link")
                if info.size > room_bytes or room_files < 0:
                    raise OSError("past the snapshot's limit")
                if info.isdir():
                    for child_turn, child in enumerate(by_importance(path, first), start=turn + 1):
                        heapq.heappush(pending, (child_turn, os.path.join(name, child)))
                content: Any = Padded(path) if info.isfile() else None
            except OSError as error:
                left_out.append(f"{name} ({error.strerror or error})")
                continue

            archive.addfile(info, content)
            if content:
                content.file.close()
                if content.is_torn:
                    torn.append(name)
                    left_out.append(f"{name} (it changed while it was read)")
            room_bytes -= info.size
            room_files -= 1

    channel.finish(left_out=left_out[:20], left_out_count=len(left_out), torn=torn[:500])


def by_importance(folder: str, first: set[str]) -> list[str]:
    """List a folder: the names in `first`, then its other folders, then its other files."""

    def rank(entry: os.DirEntry[str]) -> tuple[bool, bool, str]:
        return entry.name not in first, not entry.is_dir(follow_symlinks=False), entry.name

    with os.scandir(folder) as entries:
        return [entry.name for entry in sorted(entries, key=rank)]


def is_wanted(name: str, only: list[str]) -> bool:
    """Whether `name` is on the way to one of the paths in `only`, or below one."""
    if not only or not name:
        return True
    return any(f"{name}/".startswith(f"{path}/") or path.startswith(f"{name}/") for path in only)


def listen(channel: Channel, _request: dict[str, Any]) -> None:
    import socket

    server = socket.socket()
    server.bind(("127.0.0.1", 0))
    server.listen(64)
    channel.send(DATA, str(server.getsockname()[1]).encode())

    while True:
        connection = server.accept()[0]
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        tunnel = Channel(next(even_numbers))
        tunnel.send(OPEN, str(channel.number).encode())
        with suppress(RuntimeError):
            in_thread(to_client, tunnel, connection)
            in_thread(to_host, tunnel, connection)


def connect(channel: Channel, request: dict[str, Any]) -> None:
    """Relay a connection to a port on the sandbox's own loopback. One byte is sent first, to say that it is open."""
    import socket

    connection = socket.create_connection(("127.0.0.1", request["port"]))
    channel.send(DATA, b"+")
    in_thread(to_host, channel, connection)
    to_client(channel, connection)


def to_host(tunnel: Channel, connection: socket.socket) -> None:
    with suppress(OSError):
        for data in iter(lambda: connection.recv(CHUNK), b""):
            tunnel.write(data)
    tunnel.send(EOF)


def to_client(tunnel: Channel, connection: socket.socket) -> None:
    with suppress(OSError), connection:
        for data in iter(tunnel.read, b""):
            connection.sendall(data)
        connection.shutdown(2)
    tunnel.finish()


def watch(most_bytes: int, most_processes: int) -> None:
    """Enforce the memory and process limits in a sandbox that has its own process table but no cgroup.

    A resource limit would not do: runtimes reserve far more memory than they use, and root may always fork.
    """
    while children.has_children.wait():
        time.sleep(0.1)
        pids = [int(name) for name in os.listdir("/proc") if name.isdigit() and name != "1"]
        if len(pids) > most_processes:
            enforce_limit("processes", -1)  # -1 means every other process.
            continue

        sizes = {pid: private_bytes(pid) for pid in pids}
        if sum(sizes.values()) > most_bytes:
            enforce_limit("memory_mb", max(sizes, key=sizes.__getitem__))


def enforce_limit(limit: str, pid: int) -> None:
    limits_reached[limit] += 1
    with suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)


def private_bytes(pid: int) -> int:
    with suppress(OSError, ValueError), open(f"/proc/{pid}/statm", "rb") as statm:
        resident, shared = map(int, statm.read().split()[1:3])
        return (resident - shared) * resource.getpagesize()
    return 0


def limits(channel: Channel, _request: dict[str, Any]) -> None:
    """Report how often each limit has been reached, whether `watch` or a cgroup (version 1 or 2) enforced it."""
    reached = dict(limits_reached)
    if os.getpid() == 1:
        reached["processes"] += cgroup_count("max", "pids.events", "pids/pids.events")
        reached["memory_mb"] += cgroup_count("oom_kill", "memory.events", "memory/memory.oom_control")
    channel.finish(reached=reached)


def cgroup_count(counter: str, *files: str) -> int:
    """Return the counter's value in the first of these cgroup files that exists."""
    for name in files:
        with suppress(OSError), open(f"/sys/fs/cgroup/{name}") as lines:
            return int(dict(map(str.split, lines)).get(counter, 0))
    return 0


def configure(channel: Channel, request: dict[str, Any]) -> None:
    """Set the limits that every later process inherits, and the time at which the sandbox ends by itself."""
    for name, most in request["limits"].items():
        limit = getattr(resource, name)
        allowed = resource.getrlimit(limit)[1]
        most = most if allowed == resource.RLIM_INFINITY else min(most, allowed)
        resource.setrlimit(limit, (most, most))

    for folder in request["folders"]:
        os.makedirs(folder, exist_ok=True)
    os.environ.update(request["env"])
    os.environ["PATH"] = request["path"] + os.environ["PATH"]
    temporary_folders.extend(request["remove_at_exit"])
    if request["watch"] and os.getpid() == 1:
        in_thread(watch, *request["watch"])
    signal.alarm(request["lifetime"])
    channel.finish()


def stop(channel: Channel, _request: dict[str, Any]) -> None:
    children.stop_all()
    channel.finish()


def answer(channel: Channel, request: dict[str, Any]) -> None:
    try:
        OPERATIONS[request["do"]](channel, request)
    except Exception as error:  # noqa: BLE001 - whatever it was, the host must hear of it
        channel.finish(error=f"{type(error).__name__}: {error}")


def on_alarm(*_signal: object) -> None:
    """End the sandbox when its lifetime is over. An agent that sends this signal early must not cause an error."""
    seconds_left = signal.getitimer(signal.ITIMER_REAL)[0]
    if not seconds_left:
        shut_down()


def shut_down() -> None:
    # Stop talking to the host first, or it would take the killed commands for ones that failed by themselves.
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    children.stop_all()
    for folder in temporary_folders:
        subprocess.call(["sh", "-c", 'chmod -R u+rwX "$0"; rm -rf "$0"', folder])
    os._exit(0)


def serve() -> None:
    while True:
        header = sys.stdin.buffer.read(HEADER.size)
        if len(header) < HEADER.size:
            return
        number, kind, length = HEADER.unpack(header)
        payload = sys.stdin.buffer.read(length)

        if kind == OPEN:
            channel, request = Channel(number), json.loads(payload)
            if request["do"] in ("stop", "limits", "configure"):  # These must work when no thread can start.
                answer(channel, request)
                continue
            try:
                in_thread(answer, channel, request)
            except RuntimeError:
                channel.finish(exit_code=126, error="the sandbox has reached its limit of processes")
        elif channel := channels.get(number):
            if kind == CLOSE:
                channel.closed = True
                channel.on_close()
            channel.incoming.put(payload)


OPERATIONS = {
    operation.__name__: operation
    for operation in (configure, run, unpack, pack, listen, connect, stop, limits)
}

even_numbers = itertools.count(2, 2)
temporary_folders: list[str] = []
limits_reached = {"memory_mb": 0, "processes": 0}
children = Children()

if __name__ == "__main__":
    if sys.platform == "linux":
        libc = ctypes.CDLL(None)
        libc.prctl(PR_SET_DUMPABLE, 0, 0, 0, 0)  # Keeps the agent from our memory and streams.
        libc.prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)

    # Process 1 ignores any signal for which it has no handler.
    for name in (signal.SIGINT, signal.SIGHUP, signal.SIGQUIT):
        signal.signal(name, signal.SIG_DFL)
    signal.signal(signal.SIGALRM, on_alarm)
    try:
        serve()
    finally:
        shut_down()
