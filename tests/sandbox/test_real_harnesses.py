"""The real programs, installed from their makers' packages, against the scripted model."""

import base64

import pytest

from tests.support.marks import in_docker_and_on_request_in_bubblewrap, on, on_request
from tests.support.model import KEY, shell, turns
from tests.support.sessions import assert_mcp_servers_work, assert_sessions_work, run_sessions
from tests.support.suites import SOLVE

pytestmark = pytest.mark.slow

VERSIONS = {"hermes": "0.19.0", "claude-code": "2.1.358", "qwenpaw": "2.2.2.post1", "openclaw": "2026.9.6"}
SKILL = {
    "skills/tally-marks/SKILL.md": "---\nname: tally-marks\ndescription: How we write sums.\n---\nUse digits.\n"
}
LOOK_FOR_KEYS = (
    "cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline > seen 2>/dev/null; tar c ~ >> seen 2>/dev/null"
)

# Claude Code runs once for each turn, as Hermes does. QwenPaw keeps a server running, as OpenClaw does.
each_kind_of_harness = pytest.mark.parametrize(
    "harness", ["claude-code", "qwenpaw", *on_request("hermes", "openclaw")]
)


def is_shown_the_skill(cell_runner, episode):
    return any(
        "tally-marks" in step.text
        for step in cell_runner.trace(episode).steps
        if step.role in ("system", "user")
    )


@pytest.mark.parametrize("harness", ["hermes", "claude-code", "qwenpaw", "openclaw+all-tools"])
@in_docker_and_on_request_in_bubblewrap
async def test_it_solves_a_task_keeps_its_sessions_apart_and_uses_mcp_servers(cell_runner, harness):
    name = harness.partition("+")[0]
    command = f"{SOLVE}; {LOOK_FOR_KEYS}; echo result-$((6*7))"
    episode = await run_sessions(cell_runner, harness, command, files=SKILL)
    trace = cell_runner.trace(episode)
    files = cell_runner.files(episode.workspace)

    assert_sessions_work(cell_runner, episode)
    assert_mcp_servers_work(cell_runner, episode)
    assert files["answer.txt"] == b"42\n"
    assert (episode.setting.harness_version, episode.setting.network) == (VERSIONS[name], False)
    assert files.keys() == {"answer.txt", "seen", *SKILL}
    assert b"sk-cell-" in files["seen"]
    assert KEY.encode() not in files["seen"]

    first_turn = [step for step in trace.steps if step.turn == 1]
    [call] = [call for step in first_turn for call in step.tool_calls]
    [result] = [step for step in first_turn if step.role == "tool"]
    assert result.call_id == call.id
    assert {step.thread for step in trace.steps if step.role == "tool"} == {"main"}
    assert "result-42" in result.text
    assert call.name in next(thread for thread in trace.threads if thread.kind == "main").tools
    assert is_shown_the_skill(cell_runner, episode) == (name == "openclaw")
    assert cell_runner.files(episode.logs).keys() - {"output.log", "harness-packages.txt"}


@on("docker")
async def test_the_skills_variant_shows_the_model_the_skills(cell_runner):
    """Every adapter reads the same folder for this as for added skills, which the test above tries in each."""
    episode = await cell_runner.play(cell_runner.task(files=SKILL, timeout_seconds=600), "claude-code+skills")

    assert episode.ended_by == "finished", cell_runner.log(episode)
    assert is_shown_the_skill(cell_runner, episode)


@each_kind_of_harness
@in_docker_and_on_request_in_bubblewrap
async def test_one_that_crashes_is_graded_on_what_it_left(cell_runner, model, harness):
    kill_the_harness = base64.b64encode(b"kill -9 -1").decode()  # Hermes would refuse to run it as written.
    model.agent = turns(shell(f"{SOLVE}; echo {kill_the_harness} | base64 -d > /tmp/end; bash /tmp/end"))
    task = cell_runner.task(timeout_seconds=600)
    episode = await cell_runner.play(task, harness)

    assert episode.ended_by == "harness_crash", cell_runner.log(episode)
    assert (await cell_runner.grade(task, episode)).score == 1
