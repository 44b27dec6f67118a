"""Connects a sandbox to the worker's router: by redirecting its traffic, or else through proxy variables.

It also answers the sandbox's DNS queries. Only IPv4 addresses are given, since only IPv4 is redirected.
"""

import socket
import struct
import sys
from collections.abc import AsyncGenerator, Collection, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field

import anyio

from pawbench_mcp.sandbox.runtime.link import Channel
from pawbench_mcp.sandbox.runtime.network.relay import LOOPBACK_NAMES, Relay
from pawbench_mcp.sandbox.runtime.network.router import InternetRouter, Router, UnreachableError
from pawbench_mcp.sandbox.runtime.sandbox import Sandbox
from pawbench_mcp.tasks.common.concurrency import background
from pawbench_mcp.tasks.common.paths import guest_source
from pawbench_mcp.tasks.model.hosts import Hosts, is_name

REDIRECT = guest_source(__file__, "redirect.py")
SET_UP_SECONDS = 60

MAX_QUERIES_WAITING = 256
MAX_ADDRESSES = 16
TTL_SECONDS = 30

_PEER_BYTES = 6
"""Each frame starts with the address of the program that asks."""
_HEADER = struct.Struct(">HHHHHH")  # id, flags, and the counts of four kinds of record
_A, _INTERNET = 1, 1
_REPLY, _NO_SUCH_NAME = 0x8180, 3


@dataclass
class Network:
    """A sandbox's way out. It has no router if the sandbox has no network, or one that the user chose."""

    router: Router | None = None
    why_not_redirected: str = ""
    env: dict[str, str] = field(default_factory=dict[str, str])
    """The variables that send programs to the proxy, if the traffic could not be redirected."""

    def allow(self, hosts: Hosts) -> None:
        if isinstance(self.router, InternetRouter):
            self.router.allow(hosts)

    def take_warnings(self) -> list[str]:
        """Name the hosts that were refused since this was last called."""
        warnings = self.router.take_warnings() if self.router else []
        if self.why_not_redirected:
            warnings.append(
                f"Only programs that follow proxy variables had the network. {self.why_not_redirected}"
            )
        return warnings


@asynccontextmanager
async def connect_network(
    sandbox: Sandbox, router: Router, own_names: Collection[str] = ()
) -> AsyncGenerator[Network]:
    """Give a sandbox whose network is `filtered` its way out. Call this before anything else runs in it.

    `own_names` are those that mean the sandbox's own loopback interface.
    """
    if sandbox.network != "filtered":
        yield Network()
        return

    relay = Relay(sandbox, router, own_names)
    async with AsyncExitStack() as stack:
        redirect_url = await stack.enter_async_context(
            sandbox.listen(relay.serve_redirected, is_redirected=True)
        )
        dns_port, queries = await stack.enter_async_context(sandbox.datagrams())
        tasks = await stack.enter_async_context(background())
        tasks.start_soon(_serve_dns, router, queries)

        network = Network(router, await _redirect(sandbox, [redirect_url.rpartition(":")[2], str(dns_port)]))
        if network.why_not_redirected:
            url = await stack.enter_async_context(sandbox.listen(relay.serve_as_proxy))
            variables = {
                "http_proxy": url,
                "https_proxy": url,
                "no_proxy": ",".join([*LOOPBACK_NAMES, *own_names]),
            }
            network.env = variables | {name.upper(): value for name, value in variables.items()}
            network.env["NODE_USE_ENV_PROXY"] = "1"
        await sandbox.seal_network(network.env | await router.prepare(sandbox))
        yield network


async def _redirect(sandbox: Sandbox, ports: Sequence[str]) -> str:
    """Redirect the sandbox's traffic to these ports. Returns why that failed, or an empty string."""
    arguments = ["-I", "-S", "-c", REDIRECT, *ports]
    if not sandbox.host_pid:
        ran = await sandbox.run([sandbox.python, *arguments], cwd="/", merge=True, seconds=SET_UP_SECONDS)
        exit_code, output = ran.exit_code, ran.stdout
    else:
        done = await anyio.run_process(
            [sys.executable, *arguments, str(sandbox.host_pid)], env={}, check=False
        )
        exit_code, output = done.returncode, done.stderr
    if not exit_code:
        return ""
    return f"The sandbox's traffic cannot be redirected. {output.decode(errors='replace').strip()[-300:]}"


async def _serve_dns(router: Router, channel: Channel) -> None:
    waiting = 0

    async def reply_to(frame: bytes) -> None:
        nonlocal waiting
        if reply := await _dns_reply(router, frame[_PEER_BYTES:]):
            await channel.send(frame[:_PEER_BYTES] + reply)
        waiting -= 1

    async with background() as tasks:
        while frame := await channel.receive():
            if waiting < MAX_QUERIES_WAITING:  # A resolver asks again if it gets no reply.
                waiting += 1
                tasks.start_soon(reply_to, frame)


async def _dns_reply(router: Router, query: bytes) -> bytes:
    """Return the reply to a query, or empty bytes if it is none."""
    labels: list[bytes] = []
    position = _HEADER.size
    try:
        while length := query[position]:
            labels.append(query[position + 1 : position + 1 + length])
            position += 1 + length
        kind, _ = struct.unpack_from(">HH", query, position + 1)
    except (IndexError, struct.error):
        return b""
    name = b".".join(labels).decode("latin-1").lower()

    flags, addresses = _REPLY, list[str]()
    if kind == _A:
        try:
            addresses = (await router.look_up(name))[:MAX_ADDRESSES] if is_name(name) else []
        except UnreachableError:
            flags |= _NO_SUCH_NAME

    reply = _HEADER.pack(_HEADER.unpack_from(query)[0], flags, 1, len(addresses), 0, 0)
    reply += query[_HEADER.size : position + 5]
    for address in addresses:
        same_name = 0xC000 | _HEADER.size
        reply += struct.pack(">HHHIH4s", same_name, _A, _INTERNET, TTL_SECONDS, 4, socket.inet_aton(address))
    return reply
