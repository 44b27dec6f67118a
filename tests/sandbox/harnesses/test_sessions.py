"""Further turns and fresh sessions in the harnesses that need no installation."""

from pathlib import Path

import pytest
from pydantic import ValidationError

from pawbench_mcp.sandbox.harnesses import HARNESSES
from pawbench_mcp.sandbox.harnesses.builtin.briefing import ROLE, ROLE_IN_A_CONVERSATION
from pawbench_mcp.tasks.model.container import Solution
from pawbench_mcp.tasks.model.files import file_entry
from pawbench_mcp.tasks.model.harness import HarnessSettings
from pawbench_mcp.tasks.model.task import Turn
from tests.support.apps import scenario
from tests.support.marks import isolated
from tests.support.model import Say, in_order, shell, use
from tests.support.sessions import (
    assert_mcp_servers_work,
    assert_sessions_work,
    equipped,
    going_on_after_a_timeout,
    look_up_everywhere,
    run_sessions,
)

SESSIONS = ["One.", "Two.", {"prompt": "Three.", "new_session": True}, "Four."]
ACP_AGENT = {
    "protocol": "acp",
    "files": Path(__file__).with_name("acp_agent.py"),
    "command": 'python3 "$HARNESS_FILES"/*',
}


@pytest.fixture
def goes_on_after_a_timeout():
    with going_on_after_a_timeout():
        yield


def replies(cell_runner, episode):
    steps = cell_runner.trace(episode).steps
    return [step.text for step in steps if step.role == "assistant" and not step.tool_calls]


def test_every_bundled_harness_can_continue():
    assert [name for name, harness in HARNESSES.items() if not harness.can_continue] == []


@pytest.mark.slow
async def test_builtin_keeps_its_sessions_apart_and_uses_mcp_servers(cell_runner, model):
    episode = await run_sessions(cell_runner, "builtin")
    first, *_, last = [request["messages"][0]["content"] for request in model.requests]

    assert_sessions_work(cell_runner, episode)
    assert_mcp_servers_work(cell_runner, episode)
    assert first.startswith(ROLE_IN_A_CONVERSATION)
    assert first.endswith("It holds no files yet.")
    assert last.endswith("Files in the working directory: answer.txt.")


@pytest.mark.slow
@isolated
async def test_the_browser_agent_keeps_its_page_in_a_session_and_has_added_skills_and_servers(
    cell_runner, model
):
    done = Say("Done.")
    model.agent = in_order(
        *(use("navigate", url="/calendar"), done),
        *(use("snapshot"), look_up_everywhere, done),
        *(use("snapshot"), done),
    )
    task = scenario("move-budget-review", cell_runner.resources.blobs)
    turns = (Turn(message=task.prompt), Turn(message="Two."), Turn(message="Three.", new_session=True))
    with equipped(transports=["stdio"]):
        episode = await cell_runner.play(task.model_copy(update={"turns": turns}), "builtin+browser")
    results = [step for step in cell_runner.trace(episode).steps if step.role == "tool"]
    system, *history = model.requests[-1]["messages"]

    assert [step.url.rpartition("/")[2] for step in results if step.url] == ["calendar", "calendar", "mail"]
    assert results[2].text == "piped knows heron"
    assert history[0]["content"] == "Three."
    assert "Use a bowline." in system["content"]
    assert f"You have {task.apps.step_limit} actions in all." in system["content"]


async def test_builtin_is_told_that_nobody_answers_in_a_task_of_one_turn(cell_runner, model):
    model.agent = in_order(Say("Shall I?"))
    await cell_runner.play(cell_runner.task())

    assert model.requests[0]["messages"][0]["content"].startswith(ROLE)
    assert "Not found in the workspace: answer.txt" in model.requests[1]["messages"][-1]["content"]


async def test_builtin_checks_each_turns_own_files_unless_it_asks_a_question(cell_runner, model):
    model.agent = in_order(Say("In which language?"), Say("Done."))
    await cell_runner.play(
        cell_runner.task(sessions=["Write a.md.", "Write b.md.", "Write c.md.", "Thanks."])
    )
    said = [message["content"] for message in model.requests[-1]["messages"] if message["role"] == "user"]

    assert [text.partition(" Make any")[0] for text in said] == [
        "Write a.md.",
        "Write b.md.",
        "Not found in the workspace: b.md.",
        "Write c.md.",
        "Not found in the workspace: c.md.",
        "Thanks.",
    ]


@pytest.mark.slow
@pytest.mark.usefixtures("goes_on_after_a_timeout")
async def test_builtin_continues_after_a_turn_that_was_stopped_during_a_call(cell_runner, model):
    model.agent = in_order(shell("sleep 600"), Say("Done."))
    episode = await cell_runner.play(
        cell_runner.task(sessions=[{"prompt": "Wait.", "timeout_seconds": 3}, "Go on."])
    )
    *_, call, result, message = model.requests[-1]["messages"]

    assert episode.ended_by == "finished"
    assert result["tool_call_id"] == call["tool_calls"][0]["id"]
    assert message["content"] == "Go on."


async def test_a_command_harness_continues_with_its_other_command(cell_runner):
    own = {
        "command": 'echo "new $TURN $(cat)" >> heard.txt',
        "continue_command": 'echo "more $TURN $(cat "$PROMPT_FILE")" >> heard.txt',
    }
    episode = await cell_runner.play(cell_runner.task(sessions=SESSIONS), "mine", own)

    assert cell_runner.files(episode.workspace) == {
        "heard.txt": b"new 1 One.\nmore 2 Two.\nnew 3 Three.\nmore 4 Four.\n"
    }


@pytest.mark.usefixtures("goes_on_after_a_timeout")
async def test_the_turn_after_a_crash_begins_a_new_session(cell_runner):
    own = {"command": 'echo "new $TURN" >> heard.txt; [ "$TURN" = 2 ]', "continue_command": "false"}
    episode = await cell_runner.play(cell_runner.task(sessions=["One.", "Two."]), "mine", own)

    assert cell_runner.files(episode.workspace) == {"heard.txt": b"new 1\nnew 2\n"}
    assert any("Turn 2 began a new session" in warning for warning in episode.warnings)


def test_a_continue_command_is_in_the_recipe_only_when_it_is_set():
    assert HarnessSettings(command="a").recipe("files") == "command a files"
    assert HarnessSettings(command="a", continue_command="b").recipe("files") == "command a files b"


def test_an_acp_agent_takes_no_continue_command():
    with pytest.raises(ValidationError, match="Remove continue_command"):
        HarnessSettings(command="a", protocol="acp", continue_command="b")


async def test_an_acp_agent_keeps_its_process_for_one_session(cell_runner):
    episode = await cell_runner.play(cell_runner.task(sessions=SESSIONS), "mine", ACP_AGENT)

    assert cell_runner.files(episode.workspace) == {"heard.txt": b"One.\nOne. Two.\nThree.\nThree. Four.\n"}


@pytest.mark.slow
@pytest.mark.usefixtures("goes_on_after_a_timeout")
async def test_an_acp_agent_is_told_when_its_turn_is_stopped(cell_runner):
    task = cell_runner.task(sessions=[{"prompt": "Wait.", "timeout_seconds": 2}, "Go on."])
    ask_the_model = (
        'curl -so /dev/null "$OPENAI_BASE_URL/chat/completions" -H "Authorization: Bearer $OPENAI_API_KEY" '
        """-d '{"messages": [{"role": "user", "content": "The clock starts now."}]}'"""
    )
    own = ACP_AGENT | {"command": f"{ask_the_model}; {ACP_AGENT['command']}"}
    episode = await cell_runner.play(task, "mine", own)

    assert episode.ended_by == "finished", cell_runner.log(episode)
    assert cell_runner.files(episode.workspace)["heard.txt"].endswith(b"\nWait. session/cancel Go on.\n")


async def test_the_oracle_runs_its_script_at_every_turn_and_noop_answers_each(cell_runner):
    task = cell_runner.task(sessions=SESSIONS, solution='echo "Turn $TURN."')

    assert replies(cell_runner, await cell_runner.play(task, "oracle")) == [
        "Turn 1.",
        "Turn 2.",
        "Turn 3.",
        "Turn 4.",
    ]
    assert replies(cell_runner, await cell_runner.play(task, "noop")) == ["Done."] * 4


@isolated
async def test_the_oracle_runs_a_turns_folder_at_that_turn_and_the_tasks_at_the_last(
    cell_runner, monkeypatch
):
    def folder(words):
        script = file_entry(cell_runner.resources.blobs, f"#!/bin/sh\necho {words}".encode(), executable=True)
        return Solution(files={"solve.sh": script})

    # Only a task's own container has a /solution that can be written to.
    monkeypatch.setattr("pawbench_mcp.sandbox.harnesses.baselines._FOLDER", "/tmp/solution")
    task = cell_runner.task(sessions=["One.", "Two.", "Three."])
    first, second, third = task.turns
    turns = (first, second.model_copy(update={"solution_folder": folder("The step.")}), third)
    task = task.model_copy(update={"turns": turns, "solution_folder": folder("The task.")})

    assert replies(cell_runner, await cell_runner.play(task, "oracle")) == ["", "The step.", "The task."]
