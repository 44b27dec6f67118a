"""The real harnesses' own features, such as cron jobs and sub-agents, against the scripted model.

A harness is slow to start, so each cell checks many things.
"""

import json
import threading

import anyio
import pytest

from pawbench_mcp.sandbox.gateway.chat import text_of
from tests.support.marks import ON_REQUEST, in_docker_and_on_request_in_bubblewrap, on
from tests.support.model import Say, shell, turns, use
from tests.support.sessions import by_message, going_on_after_a_timeout

pytestmark = pytest.mark.slow

QUESTION = "Work out six times seven."
SUBAGENT = turns(shell("echo result-$((6*7)) in $PWD"), Say("The sub-agent says 42."))

# The files in Node's compile cache that were made at install time.
LIST_COMPILED = "find /tmp/node-compile-cache -type l | xargs ls -H > compiled"

# Asks this cell's own server for its agents, without the cell's token.
WITHOUT_THE_TOKEN = """python3 -c '
import http.client, os
connection = http.client.HTTPConnection(os.environ["QWENPAW_RUNTIME_API_URL"].removeprefix("http://"))
connection.request("GET", "/api/agents")
print(connection.getresponse().status)'
"""


def by_prompt(agents):
    """Each conversation is answered by the agent whose key is in its first message.

    A harness also starts conversations of its own at times, such as OpenClaw's heartbeat.
    """

    def respond(request):
        opening = next(message for message in request["messages"] if message["role"] == "user")
        matching = [agent for key, agent in agents.items() if key in text_of(opening["content"])]
        return matching[0](request) if matching else Say("NO_REPLY")

    return respond


def results(trace, kind):
    threads = {thread.id for thread in trace.threads if thread.kind == kind}
    return [step.text for step in trace.steps if step.role == "tool" and step.thread in threads]


async def the_tasks_python(cell_runner, task):
    episode = await cell_runner.do(task, "command -v python3 > python")
    return cell_runner.files(episode.workspace)["python"]


@on("bubblewrap")
async def test_two_qwenpaw_cells_at_once_each_have_their_own_cron_jobs_and_subagents(cell_runner, model):
    both_servers_are_up = threading.Barrier(2, timeout=600)

    def agent(name):
        def wait_for_the_other_cell(request):
            both_servers_are_up.wait()
            return shell(f"command -v python3 > python; > status {WITHOUT_THE_TOKEN}")(request)

        def run(command):
            return use("execute_shell_command", command=command, timeout=300)

        return turns(
            wait_for_the_other_cell,
            run(
                f"qwenpaw cron create --agent-id default --type text --name {name} --cron '0 9 1 1 *' "
                "--channel console --target-user default --target-session default --text Drink."
            ),
            run("qwenpaw cron list > jobs && qwenpaw agents list > agents"),
            use("spawn_subagent", task=QUESTION),
            run("cat ~/.qwenpaw.secret/providers/builtin/*.json > providers"),
            Say("It is set."),
        )

    names = ("water", "coffee")
    model.agent = by_prompt({QUESTION: SUBAGENT, **{name: agent(name) for name in names}})
    # In bubblewrap, open tasks share the host's loopback.
    tasks = {
        name: cell_runner.task(
            prompt=f"Remind me of {name}.", labels={"environment": "open"}, timeout_seconds=900
        )
        for name in names
    }
    episodes = {}

    async def play(name):
        episodes[name] = await cell_runner.play(tasks[name], "qwenpaw")

    async with anyio.create_task_group() as cells:
        for name in names:
            cells.start_soon(play, name)

    python = await the_tasks_python(cell_runner, tasks["water"])
    for name in names:
        episode = episodes[name]
        trace, files = cell_runner.trace(episode), cell_runner.files(episode.workspace)
        assert (episode.ended_by, trace.answer) == ("finished", "It is set."), cell_runner.log(episode)
        assert episode.setting.network
        assert files.keys() == {"python", "status", "jobs", "agents", "providers"}, results(trace, "main")

        assert [job["name"] for job in json.loads(files["jobs"])] == [name]
        assert json.loads(files["agents"])["agents"][0]["startup_status"] == "running"
        assert files["python"] == python
        assert files["status"] == b"401\n"

        # A provider whose models were asked for has a time or an error here.
        syncs = [line for line in files["providers"].splitlines() if b'"models_last_sync' in line]
        assert syncs
        assert all(b": null" in line for line in syncs), syncs

        assert [text.strip() for text in results(trace, "subagent")] == ["result-42 in /workspace"]
        assert "The sub-agent says 42." in results(trace, "main")[3]
        assert sorted(thread.kind for thread in trace.threads if thread.tools) == ["main", "subagent"]
        assert {thread.kind for thread in trace.threads if not thread.tools} == {"side"}  # For the titles.


@in_docker_and_on_request_in_bubblewrap
async def test_hermes_has_its_cron_tool_its_command_and_the_tasks_python(cell_runner, model):
    main = turns(
        use("cronjob", action="create", name="water", schedule="0 9 1 1 *", prompt="Drink."),
        shell("hermes cron list > jobs; command -v python3 > python"),
        use("execute_code", code="import sys; print(sys.executable)"),
        use("delegate_task", goal=QUESTION),
        Say("Which drink next?"),
    )
    # A further turn runs through another of its commands, which must not wait for a person either.
    again = [use("clarify", question="Tea?"), use("delegate_task", goal=QUESTION), Say("It is set.")]

    def respond(request):
        is_second_turn = any(message.get("content") == "Now tea." for message in request["messages"])
        return by_message({"Now tea.": again})(request) if is_second_turn else main(request)

    model.agent = by_prompt({QUESTION: SUBAGENT, "water": respond})
    task = cell_runner.task(sessions=["Remind me of water.", "Now tea."], timeout_seconds=900)
    episode = await cell_runner.play(task, "hermes")
    trace, files = cell_runner.trace(episode), cell_runner.files(episode.workspace)
    python = await the_tasks_python(cell_runner, task)

    assert (episode.ended_by, trace.answer) == ("finished", "It is set."), cell_runner.log(episode)
    assert b"water" in files["jobs"]
    assert files["python"] == python
    assert python.decode().removesuffix("3\n") in results(trace, "main")[2]
    assert ["result-42" in text for text in results(trace, "subagent")] == [True, True]
    assert "The sub-agent says 42." in results(trace, "main")[5]


@in_docker_and_on_request_in_bubblewrap
async def test_openclaw_has_the_tasks_python_and_resumes_after_yielding_to_a_subagent(cell_runner, model):
    main = turns(
        use("exec", command=f"command -v python3 > python; command -v openclaw > command; {LIST_COMPILED}"),
        use("sessions_spawn", task=QUESTION),
        use("sessions_yield"),
        Say("It is 42."),
    )
    model.agent = by_prompt({QUESTION: turns(Say("The sub-agent says 42.")), "Delegate": main})
    task = cell_runner.task(prompt="Delegate the sum.", runtime="full", timeout_seconds=900)
    episode = await cell_runner.play(task, "openclaw+all-tools")
    trace, files = cell_runner.trace(episode), cell_runner.files(episode.workspace)

    assert episode.ended_by == "finished", cell_runner.log(episode)
    assert files["python"] == await the_tasks_python(cell_runner, task)
    assert files["command"].endswith(b"/openclaw\n")
    assert len(files["compiled"].splitlines()) > 3000

    replies = [step.text for step in trace.steps if step.role == "assistant"]
    replies = [text for text in replies if text not in ("", "NO_REPLY")]
    assert replies == ["The sub-agent says 42.", "It is 42."], cell_runner.log(episode)
    assert trace.answer == "It is 42."


@ON_REQUEST
@pytest.mark.parametrize("harness", ["qwenpaw", "openclaw"])
@on("bubblewrap")
async def test_a_server_stops_work_on_a_turn_whose_time_is_up(cell_runner, model, harness):
    model.agent = by_message(
        {"Wait a bit.": [Say("Too late.", after_seconds=200)], "Go on.": [Say("Going.")]}
    )
    task = cell_runner.task(
        sessions=[{"prompt": "Wait a bit.", "timeout_seconds": 3}, "Go on."], timeout_seconds=900
    )
    with going_on_after_a_timeout():
        episode = await cell_runner.play(task, harness)

    assert (episode.ended_by, cell_runner.trace(episode).answer) == ("finished", "Going."), cell_runner.log(
        episode
    )
    assert "Too late." not in json.dumps(model.requests)
