"""Other people's clients. Each runs in a sandbox that has a cleared environment, a new home and only loopback."""

import json
import re
import shlex
import subprocess
import sys
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import anyio
import pytest

from pawbench_mcp.sandbox.gateway.endpoint import serve_gateway
from pawbench_mcp.sandbox.gateway.gateway import Gateway
from pawbench_mcp.sandbox.gateway.trace.recorder import Recorder
from pawbench_mcp.sandbox.harnesses.base import HarnessContext, ModelConnection
from pawbench_mcp.sandbox.harnesses.choice import choose_harness, toolkit_of
from pawbench_mcp.sandbox.harnesses.claude_code import CLAUDE_CODE
from pawbench_mcp.sandbox.runtime.backends.bubblewrap import Bubblewrap
from pawbench_mcp.sandbox.runtime.toolkit import Toolkit
from pawbench_mcp.server.mcp.tools import TOOLS
from pawbench_mcp.tasks.common.concurrency import background
from tests.support.http import COMMAND, serve_http
from tests.support.marks import on
from tests.support.model import tool_names, turns, use

pytestmark = [pytest.mark.slow, on("bubblewrap")]

CLIENTS = Toolkit(
    name="mcp-clients",
    version="1",
    conda=("nodejs=26", "uv"),
    steps=(
        'npm install --global --prefix "$PREFIX" --ignore-scripts --no-fund --no-audit '
        "@modelcontextprotocol/inspector@2.12.0 @modelcontextprotocol/conformance@0.1.16",
        'uv pip install --python python3 --target "$PREFIX/sdk" --compile-bytecode mcp==1.30.0',
    ),
)
SCENARIOS = [
    *("server-initialize", "ping", "tools-list", "resources-list", "prompts-list", "completion-complete"),
    *("server-sse-multiple-streams", "dns-rebinding-protection"),
]
SECONDS = 300


class WithThisServer(Bubblewrap):
    """Also shows this installation, read-only, so that a client can start the server on stdio."""

    def _options(self, launch):
        yield from super()._options(launch)
        for folder in (sys.prefix, sys.base_prefix, str(Path(__file__).parents[3])):
            yield from ["--ro-bind", folder, folder]


@asynccontextmanager
async def client_machine(sandboxes, toolkit):
    """A sandbox that has the toolkit, and the toolkit's place in it."""
    installed = await sandboxes.installed(toolkit)
    sandboxes.backend = WithThisServer(sandboxes.settings)
    stock = await sandboxes.environment("stock")
    async with sandboxes.open(stock, seconds=SECONDS, toolkits=[installed]) as sandbox:
        yield sandbox, installed.prefix


@asynccontextmanager
async def reaching(served, sandbox, *, add_token=False):
    """The server's URL from inside the sandbox. Bytes pass unchanged, but for the token if that is asked for."""
    request_line = b"/mcp HTTP/1.1\r\n"
    header = f"Authorization: Bearer {served.token}\r\n".encode() if add_token else b""

    async def relay(connection):
        async def answers(server):
            with suppress(anyio.BrokenResourceError):
                async for chunk in server:
                    await connection.send(chunk)
            await connection.send_eof()

        async with await anyio.connect_tcp("127.0.0.1", served.port) as server, background() as tasks:
            tasks.start_soon(answers, server)
            with suppress(anyio.BrokenResourceError):
                while chunk := await connection.receive():
                    await server.send(chunk.replace(request_line, request_line + header))

    async with sandbox.listen(relay) as origin:
        yield f"{origin}/mcp"


@pytest.fixture
def served(environment):
    with serve_http(environment) as running:
        yield running


def configuration(*options):
    """Its home is inside the sandbox, where it ends with the test."""
    command = [*COMMAND, "mcp-config", "claude-code", *options]
    printed = subprocess.run(command, env={"PAWBENCH_HOME": "/tmp/bench é"}, capture_output=True, check=True)
    return printed.stdout


async def output_of(sandbox, prefix, program, *arguments, **variables):
    line = f'PATH="{prefix}/bin:$PATH" {shlex.join([program, *arguments])}'
    done = await sandbox.run(line, env={"DO_NOT_TRACK": "1", **variables}, seconds=SECONDS)
    assert done.exit_code == 0, (done.stdout + done.stderr).decode()
    return done.stdout.decode()


async def test_the_inspector_lists_and_calls_tools_over_stdio_and_http(sandboxes, served):
    call = ["--method", "tools/call", "--tool-name", "list_tasks", "--tool-arg", "query=seat-holds"]

    async with client_machine(sandboxes, CLIENTS) as (sandbox, prefix), reaching(served, sandbox) as url:
        await sandbox.write("mcp.json", configuration())
        for target in (
            ["--config", "mcp.json", "--server", "pawbench"],
            [url, "--header", f"Authorization: Bearer {served.token}"],
        ):
            inspect = [sandbox, prefix, "mcp-inspector", "--cli", *target]
            listed = json.loads(await output_of(*inspect, "--method", "tools/list"))
            called = json.loads(await output_of(*inspect, *call))

            assert len(listed["tools"]) == len(TOOLS)
            assert [task["id"] for task in called["structuredContent"]["tasks"]] == ["seat-holds"]


async def test_a_client_of_the_first_sdk_runs_a_task_over_stdio_and_http(sandboxes, served):
    client = ["python3", "-P", str(Path(__file__).with_name("old_client.py"))]

    async with client_machine(sandboxes, CLIENTS) as (sandbox, prefix), reaching(served, sandbox) as url:
        variables = {"PAWBENCH_TOKEN": served.token, "PYTHONPATH": f"{prefix}/sdk"}
        for target in (COMMAND, [url]):
            seen = json.loads(await output_of(sandbox, prefix, *client, *target, **variables))
            assert seen == {"sdk": "1.30.0", "tools": len(TOOLS), "scores": [1, 1], "is_refused": True}


async def test_the_conformance_scenarios_for_any_server_pass(sandboxes, served):
    async with (
        client_machine(sandboxes, CLIENTS) as (sandbox, prefix),
        reaching(served, sandbox, add_token=True) as url,  # The tool cannot send one.
    ):
        for scenario in SCENARIOS:
            report = await output_of(
                sandbox, prefix, "conformance", "server", "--url", url, "--scenario", scenario
            )
            assert re.search(r"Passed: ([1-9]\d*)/\1, 0 failed, 0 warnings", report), report


async def test_claude_code_starts_a_run_and_reads_its_result_over_stdio_and_http(cell_runner, model, served):
    def read_the_run(request):
        run_id = re.search(r"run-\d+", json.dumps(request["messages"][-3:]))[0]
        return use("mcp__pawbench__get_run", run_id=run_id, wait_seconds=45)

    model.agent = turns(
        use("mcp__pawbench__start_run", tasks=["seat-holds"], harnesses=["oracle"]), read_the_run
    )
    resources, task = (
        cell_runner.resources,
        cell_runner.task(prompt="Run seat-holds with its reference solution."),
    )
    toolkit = toolkit_of(choose_harness("claude-code", {}, resources.blobs), resources.blobs)

    async with (
        client_machine(resources.sandboxes, toolkit) as (sandbox, prefix),
        reaching(served, sandbox) as url,
    ):
        for options in ([], ["--url", url]):
            model.requests.clear()
            await sandbox.write(".mcp.json", configuration(*options))
            context = HarnessContext(
                task, sandbox, Recorder(task.prompt), prefix=prefix, env={"PAWBENCH_TOKEN": served.token}
            )
            gateway = Gateway(
                cell_runner.model(), resources.retries, resources.ledger, recorder=context.recorder
            )
            async with serve_gateway(gateway, sandbox) as endpoint:
                context.connection = ModelConnection(gateway, endpoint)
                assert await CLAUDE_CODE.run_turn(context) == "finished", context.log.decode()

            last = [request for request in model.requests if request.get("tools")][-1]
            result = [message["content"] for message in last["messages"] if message["role"] == "tool"][-1]
            assert {f"mcp__pawbench__{tool.__name__}" for tool, _ in TOOLS} <= set(tool_names(last))
            assert "describe_setup says what is ready" in json.dumps(last["messages"])
            assert re.search(r'"status":"finished".*"score":1\b', result), result
            assert "worker_pid" not in result, "It was shown the structured form."

    async with served.connect() as mcp:
        assert (await mcp.call("list_runs"))["total"] == 1
