"""Reads the host's requests, and hands each to its operation."""

from __future__ import annotations

import json
import math
import os
import resource
import signal
import subprocess
import sys
from contextlib import suppress

from .capabilities import libc
from .channels import HEADER, OPEN, WINDOW, Channel, channels, in_thread
from .commands import children, run, stop
from .connections import connect, datagrams, listen, seal_network
from .folders import pack, unpack
from .limits import disk, limits, wait_for_disk_limit, watch_memory
from .verifier import enter_agents_container, find_fakes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

PR_SET_DUMPABLE = 4
PR_SET_CHILD_SUBREAPER = 36

temporary_folders: list[str] = []


def configure(channel: Channel, request: dict[str, Any]) -> None:
    """Set the limits that every later process inherits, and the time at which the sandbox ends by itself."""
    if request["private_folders"] and not enter_agents_container(request["private_folders"]):
        return channel.finish(is_tampered_with=True)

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

    in_thread(children.collect)
    if request["watch"] and os.getpid() == 1:
        in_thread(watch_memory, *request["watch"])
    if request["disk_bytes"] and os.getpid() == 1:
        disk.set_limit(request["disk_bytes"])
        in_thread(disk.watch)
    signal.alarm(request["lifetime"])
    return channel.finish()


def prolong(channel: Channel, request: dict[str, Any]) -> None:
    seconds_left = signal.getitimer(signal.ITIMER_REAL)[0]
    signal.setitimer(signal.ITIMER_REAL, seconds_left + request["seconds"])
    channel.finish()


IN_MAIN_THREAD = (configure, prolong, seal_network, stop, limits, wait_for_disk_limit, find_fakes)
"""These change what later threads inherit, or must work when no thread can start."""
IN_OWN_THREAD = (run, unpack, pack, listen, connect, datagrams)
OPERATIONS = {operation.__name__: operation for operation in (*IN_MAIN_THREAD, *IN_OWN_THREAD)}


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
            begin(number, json.loads(payload))
        elif channel := channels.get(number):
            channel.deliver(kind, payload)


def begin(number: int, request: dict[str, Any]) -> None:
    operation = OPERATIONS[request["do"]]
    # A command may write before it has read all its input, so its output never waits. `Output` limits it.
    channel = Channel(number, math.inf if operation is run else WINDOW)
    if operation in IN_MAIN_THREAD:
        answer(channel, request)
        return
    try:
        in_thread(answer, channel, request)
    except RuntimeError:
        channel.finish(exit_code=126, error="the sandbox has reached its limit of processes")


def name_localhost() -> None:
    """Docker leaves /etc/hosts empty in a container whose network is disabled."""
    with suppress(OSError):
        if os.getpid() == 1 and not os.path.getsize("/etc/hosts"):
            with open("/etc/hosts", "w") as hosts:
                hosts.write("127.0.0.1 localhost\n::1 localhost\n")


def main() -> None:
    if sys.platform == "linux":
        libc.prctl(PR_SET_DUMPABLE, 0, 0, 0, 0)  # Keeps the agent from our memory and streams.
        libc.prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)

    # Process 1 ignores any signal for which it has no handler.
    for name in (signal.SIGINT, signal.SIGHUP, signal.SIGQUIT):
        signal.signal(name, signal.SIG_DFL)
    signal.signal(signal.SIGALRM, on_alarm)
    name_localhost()
    try:
        serve()
    finally:
        shut_down()
