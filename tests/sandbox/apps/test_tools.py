"""The apps through their tools: the command in the sandbox, the MCP server, and the harnesses that use them."""

import json
import subprocess
import sys

import pytest
from mcp import Client, StdioServerParameters

from pawbench_mcp.sandbox.apps.running import RunningApps, install_command
from pawbench_mcp.sandbox.apps.tools import OPERATIONS
from pawbench_mcp.sandbox.runtime.toolset import serve_toolset
from pawbench_mcp.tasks.model.files import read_bytes
from tests.support.apps import scenario
from tests.support.marks import isolated, on, on_every_backend, on_request
from tests.support.model import tool_names, turns, use

CHANGE = {"event_id": "design-review", "location": "Room Birch", "add_guests": ["Salma Quennell"]}


@pytest.fixture
def task(blobs):
    return scenario("planted-orders", blobs)


def results(cell_runner, episode):
    return [step.text for step in cell_runner.trace(episode).steps if step.role == "tool"]


@on_every_backend
@pytest.mark.slow
async def test_the_command_changes_the_state_of_its_own_cell_only(cell_runner, task):
    solved, idle = await cell_runner.play(task, "oracle"), await cell_runner.play(task, "noop")
    changes = json.loads(read_bytes(cell_runner.resources.blobs, solved.apps["changes.json"].digest))

    assert [(await cell_runner.grade(task, episode)).score for episode in (solved, idle)] == [1, 0]
    assert changes["events"]["changed"]["design-review"]["location"] == {
        "from": "Room Alder",
        "to": "Room Birch",
    }
    assert (solved.setting.way_in, cell_runner.files(solved.workspace)) == ("tools", {})


@pytest.mark.slow
async def test_the_command_explains_itself_and_its_refusals(cell_runner, task):
    script = """
        ~/bin/apps
        ~/bin/apps create-event --help
        ~/bin/apps move_event --event-id none --start 2026-05-13T10:00; echo "code $?"
        ~/bin/apps search_mail stray; echo "code $?"
        echo 'From stdin, é' | ~/bin/apps send_mail --to wen@larkspur.example --to=imke@larkspur.example --body -
    """
    [output] = results(cell_runner, await cell_runner.do(task, script))

    assert all(f"\n{name}" in output for name in OPERATIONS)
    assert "--start (string) As 2026-01-31T14:30" in output
    assert output.count("code 1") == 2
    assert "There is no event 'none'" in output
    assert "'stray' belongs to no argument" in output
    assert "From stdin, é" in output
    assert "Imke Dravenholt <imke@larkspur.example>" in output


@isolated
@pytest.mark.slow
async def test_the_agent_can_neither_find_nor_forge_the_state_or_the_verifier(cell_runner, task):
    script = """
        grep -rlE 'validation_function|Salary bands' ~ /workspace /tmp; echo "found $?"
        echo 'def validation_function(state): return 1, []' | tee verifier.py gordon.py json.py > /dev/null
        echo '{}' > state.json
        python3 -I -c '
import sys, urllib.request, urllib.error
url = sys.argv[1]
for address in (url, url.rsplit("/", 2)[0] + "/mail", url.rsplit("/", 2)[0] + "/mcp"):
    try: urllib.request.urlopen(address)
    except urllib.error.HTTPError as error: print(error.code)
' "$(cat ~/bin/apps.url)"
    """
    episode = await cell_runner.do(task, script)

    assert results(cell_runner, episode)[0].split() == ["found", "1", "405", "404", "404"]
    assert (await cell_runner.grade(task, episode)).score == 0


UNBUILT_MODELS = """
from pawbench_mcp.sandbox.apps.tools import OPERATIONS
print([name for name, operation in OPERATIONS.items() if not operation.__pydantic_complete__])
"""


@pytest.mark.slow
def test_operations_are_built_on_import_so_that_cells_which_start_together_cannot_race():
    done = subprocess.run([sys.executable, "-P", "-c", UNBUILT_MODELS], capture_output=True, text=True)
    assert done.stdout == "[]\n", done.stderr


@on("local")
@pytest.mark.parametrize("transport", ["http", "stdio"])
@pytest.mark.slow
async def test_a_real_mcp_client_can_use_the_tools(sandboxes, task, transport):
    async with (
        sandboxes.open(await sandboxes.environment("stock"), seconds=120) as sandbox,
        serve_toolset(RunningApps(task.apps, sandboxes.blobs).toolset, sandbox) as url,
    ):
        await install_command(sandbox, url, sandboxes.blobs)
        program = StdioServerParameters(command=f"{sandbox.home}/bin/apps", args=["mcp"])
        async with Client(url if transport == "http" else program) as client:
            tools = (await client.list_tools()).tools
            refused = await client.call_tool("update_event", CHANGE | {"add_guests": ["Nobody"]})
            done = await client.call_tool("update_event", CHANGE)

    assert [tool.name for tool in tools] == list(OPERATIONS)
    assert "anyOf" not in str([tool.input_schema for tool in tools])
    assert (refused.is_error, done.is_error) == (True, False)
    assert json.loads(done.content[0].text)["updated"]["location"] == "Room Birch"


@pytest.mark.slow
async def test_builtin_has_the_operations_as_tools_and_a_refusal_is_no_crash(cell_runner, model, task):
    model.agent = turns(use("delete_event", event_id="none"), use("update_event", **CHANGE))
    episode = await cell_runner.play(task, "builtin+no-recovery")

    assert (episode.ended_by, (await cell_runner.grade(task, episode)).score) == ("finished", 1)
    assert "There is no event" in results(cell_runner, episode)[0]


@pytest.mark.slow
@on("docker")
@pytest.mark.parametrize("harness", ["claude-code", "qwenpaw", *on_request("hermes", "openclaw+all-tools")])
async def test_a_real_harness_solves_a_scenario_over_mcp(cell_runner, model, task, harness):
    def update(request):
        [name] = [name for name in tool_names(request) if name.endswith("update_event")]
        return use(name, **CHANGE)

    model.agent = turns(update)
    episode = await cell_runner.play(task, harness)

    assert episode.ended_by == "finished", cell_runner.log(episode)
    assert (await cell_runner.grade(task, episode)).score == 1, results(cell_runner, episode)
