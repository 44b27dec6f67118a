"""How builtin, a command harness and an ACP agent are given MCP servers."""

import json
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from pawbench_mcp.sandbox.harnesses import mcp_servers
from pawbench_mcp.sandbox.harnesses.mcp_servers import connect_to_server
from pawbench_mcp.tasks.model.container import McpServer
from tests.support.marks import on
from tests.support.model import Say, tool_names, turns, use
from tests.support.sessions import BROKEN, PASS, equipped, start_server

HERE = Path(__file__).parent


@contextmanager
def sdk_server(transport):
    command = [sys.executable, str(HERE / "sdk_server.py"), transport]
    if transport == "stdio":
        yield McpServer(name="my sums", command=command[0], args=command[1:])
        return

    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        path = "sse" if transport == "sse" else "mcp/"  # The server redirects this to /mcp.
        url = f"http://127.0.0.1:{int(process.stdout.readline())}/{path}"
        try:
            yield McpServer(name="my sums", transport=transport, url=url)
        finally:
            process.kill()


@pytest.mark.slow
@on("local")
@pytest.mark.parametrize("transport", ["stdio", "streamable-http", "sse"])
async def test_builtin_uses_a_server_made_with_the_sdk_and_outlives_it(cell_runner, model, transport):
    model.agent = turns(
        use("mcp__my_sums__add", left=40, right=2),
        *(use(f"mcp__my_sums__{name}") for name in ("refuse", "draw", "crash", "refuse")),
        Say("It is 42."),
    )
    with sdk_server(transport) as server, equipped(server, transports=()):
        episode = await cell_runner.play(cell_runner.task(prompt="Add."))
    results = [step.text for step in cell_runner.trace(episode).steps if step.role == "tool"]
    request = model.requests[-1]

    assert episode.ended_by == "finished", cell_runner.log(episode)
    assert results[0] == "42"
    assert results[1].endswith("Not today.\n[tool error]")
    assert results[2] == "The image follows."
    assert [text.startswith("The MCP server my sums gave no result.") for text in results[3:]] == [True, True]
    assert "data:image/png" in json.dumps(request)
    assert request["messages"][0]["content"].endswith("The MCP server my sums says: Add with me.")


@pytest.mark.slow
async def test_each_way_in_which_a_server_fails_to_start_is_reported(sandboxes, monkeypatch):
    warnings = []
    async with sandboxes.open(await sandboxes.environment("stock"), seconds=120) as sandbox:

        async def warning_about(server):
            async with connect_to_server(server, sandbox, {}, warnings.append) as client:
                assert client.tools == []
            return warnings.pop()

        assert "No such file" in await warning_about(McpServer(name="absent", command="no-such-program"))
        for transport in ("streamable-http", "sse"):
            server = await start_server(sandbox, transport)
            assert "HTTP Error 403" in await warning_about(server.model_copy(update={"headers": {}}))

        monkeypatch.setattr(mcp_servers, "START_SECONDS", 0.1)
        assert await warning_about(McpServer(name="mute", command="wc")) == (
            "The MCP server mute failed to start. It did not answer within 0.1 s."
        )


@pytest.mark.slow
async def test_builtin_reads_every_page_of_tools_and_gives_each_a_name_that_providers_take(
    cell_runner, model
):
    names = [f"{'long' * 20}.{ending}" for ending in ("one", "two")]
    results = [
        {"capabilities": {"tools": {}}},
        {"tools": [{"name": names[0]}], "nextCursor": "more"},
        {"tools": [{"name": names[1]}]},
    ]
    replies = [json.dumps({"id": number, "result": result}) for number, result in enumerate(results, start=1)]
    server = McpServer(name="paged", command="bash", args=("-c", 'printf "%s\\n" "$@"; wc', "-", *replies))
    with equipped(server, transports=()):
        await cell_runner.play(cell_runner.task(prompt="Look."))

    prefix = f"mcp__paged__{names[0]}"
    assert tool_names(model.requests[0])[5:] == [prefix[:64], f"{prefix[:62]}_2"]


@pytest.mark.slow
@pytest.mark.parametrize("harness", [("builtin", None), ("mine", {"command": "echo 42 > answer.txt"})])
async def test_a_server_that_fails_to_start_is_an_error_and_not_the_agents_score(cell_runner, model, harness):
    with equipped(BROKEN, transports=()):
        episode = await cell_runner.play(cell_runner.task(), *harness)

    assert (episode.failure.kind, model.requests) == ("task", [])
    assert episode.failure.message.startswith("The MCP server broken failed to start.")
    assert "no such database" in episode.failure.message


async def test_two_servers_with_one_name_are_the_tasks_error(cell_runner):
    server = McpServer(name="twin", command="cat")
    with equipped(server, server, transports=()):
        episode = await cell_runner.play(cell_runner.task(), "mine", {"command": "true"})

    assert episode.failure.kind == "task"
    assert "two MCP servers named twin" in episode.failure.message


@pytest.mark.slow
async def test_a_command_harness_gets_its_servers_in_a_file_and_the_gemini_variables(cell_runner):
    command = """
        cp "$MCP_CONFIG" .
        [ "$GOOGLE_GEMINI_BASE_URL/v1 $GEMINI_API_KEY" = "$OPENAI_BASE_URL $OPENAI_API_KEY" ]
    """
    with equipped():
        episode = await cell_runner.play(cell_runner.task(), "mine", {"command": command})
    servers = json.loads(cell_runner.files(episode.workspace)["mcp.json"])["mcpServers"]

    assert episode.ended_by == "finished"
    assert {name: server["type"] for name, server in servers.items()} == {
        "piped": "stdio",
        "posted": "http",
        "streamed": "sse",
    }
    assert servers["piped"]["args"][1:] == ["piped", "stdio"]
    assert servers["posted"]["headers"] == servers["streamed"]["headers"] == PASS


@pytest.mark.slow
async def test_an_acp_agent_gets_a_bridge_for_each_transport_that_it_lacks(cell_runner):
    own = {"protocol": "acp", "files": HERE / "acp_agent.py", "command": 'python3 "$HARNESS_FILES"/* http'}
    with equipped():
        episode = await cell_runner.play(cell_runner.task(), "mine", own)
    piped, posted, streamed = json.loads(cell_runner.files(episode.workspace)["servers.json"])

    assert piped["args"][1:] == ["piped", "stdio"]
    assert (posted["type"], posted["headers"]) == ("http", [{"name": "X-Pass", "value": "open"}])
    assert streamed.keys() == {"name", "command", "args", "env"}
    assert streamed["args"][-3] == "sse"
