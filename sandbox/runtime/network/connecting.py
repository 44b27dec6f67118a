"""Connects a sandbox to the worker's router: by redirecting its traffic, or else through proxy variables."""

import sys
from collections.abc import AsyncGenerator, Collection, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field

import anyio

from pawbench_mcp.sandbox.runtime.backends.base import SandboxSettings
from pawbench_mcp.sandbox.runtime.guest_files import guest_source
from pawbench_mcp.sandbox.runtime.network.dns import serve_dns
from pawbench_mcp.sandbox.runtime.network.relay import LOOPBACK_NAMES, Relay
from pawbench_mcp.sandbox.runtime.network.router import Router
from pawbench_mcp.sandbox.runtime.sandbox import Sandbox
from pawbench_mcp.sandbox.runtime.sandboxes import Sandboxes
from pawbench_mcp.tasks.common.concurrency import background
from pawbench_mcp.tasks.model.hosts import ANY_HOST, Hosts

REDIRECT = guest_source("redirect.py")
SET_UP_SECONDS = 60


@dataclass
class Network:
    """A sandbox's way out. It has no router if the sandbox has no network, or one that the user chose."""

    router: Router | None = None
    why_not_redirected: str = ""
    env: dict[str, str] = field(default_factory=dict[str, str])
    """The variables that send programs to the proxy, if the traffic could not be redirected."""

    def allow(self, hosts: Hosts) -> None:
        if self.router:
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
    sandbox: Sandbox, allowed: Hosts, settings: SandboxSettings, own_names: Collection[str] = ()
) -> AsyncGenerator[Network]:
    """Give a sandbox whose network is `filtered` its way out. Call this before anything else runs in it.

    `own_names` are those that mean the sandbox's own loopback interface.
    """
    if sandbox.network != "filtered":
        yield Network()
        return

    router = Router(allowed, settings)
    relay = Relay(sandbox, router, own_names)
    async with AsyncExitStack() as stack:
        redirect_url = await stack.enter_async_context(
            sandbox.listen(relay.serve_redirected, is_redirected=True)
        )
        dns_port, queries = await stack.enter_async_context(sandbox.datagrams())
        tasks = await stack.enter_async_context(background())
        tasks.start_soon(serve_dns, router, queries)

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
        await sandbox.seal_network(network.env)
        yield network


async def describe_network(sandboxes: Sandboxes) -> str:
    """Say what an open task reaches, and by which path. This starts a sandbox, and connects to nothing."""
    kind = sandboxes.backend.network_for(has_allow_list=False)
    if kind == "none":
        return "Nothing, as PAWBENCH_TASK_NETWORK is none."
    if kind == "direct":
        return f"All of the network {sandboxes.settings.task_network or 'host'}, unfiltered."
    if not await sandboxes.backend.has_image("stock"):
        return "The public internet. The path is tried once the base image has been pulled."

    async with (
        sandboxes.open(await sandboxes.environment("stock"), seconds=SET_UP_SECONDS, network=True) as sandbox,
        connect_network(sandbox, ANY_HOST, sandboxes.settings) as network,
    ):
        if network.why_not_redirected:
            return (
                f"The public internet, for programs that follow proxy variables. {network.why_not_redirected}"
            )
        return "The public internet, through the worker."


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
