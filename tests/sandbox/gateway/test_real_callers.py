"""The real Codex, Gemini CLI, OpenCode and Qwen Code through the gateway, and the traces that they leave."""

import itertools
import json

import pytest

from pawbench_mcp.tasks.model.task import Turn
from tests.support.marks import isolated, on_request
from tests.support.model import Say, in_order, tool_names, turns, use
from tests.support.providers import DashScope, Gemini, OpenAIResponses

pytestmark = [pytest.mark.slow, isolated]

ADD = "*** Begin Patch\n*** Add File: answer.txt\n+41\n*** End Patch\n"
EDIT = "*** Begin Patch\n*** Update File: answer.txt\n@@\n-41\n+42\n*** End Patch\n"
SHELLS = {
    "codex": ("exec_command", "cmd"),
    "gemini-cli": ("run_shell_command", "command"),
    "opencode": ("bash", "command"),
    "qwen-code": ("run_shell_command", "command"),
}
QWEN_SUMMARY = "You are the component that summarizes"
"""Qwen Code offers its tools even when it asks for a summary."""


def serving(simulator, name, **settings):
    """Codex chooses its tools by the model's name."""
    simulator.models = (name,)
    return simulator.model(name, **settings)


def results_in(trace):
    return [step.text for step in trace.steps if step.thread == "main" and step.role == "tool"]


@pytest.mark.parametrize("kind", [OpenAIResponses, DashScope])
async def test_codex_edits_a_file_with_apply_patch_and_keeps_its_reasoning(cell_runner, simulate, kind):
    simulator = simulate(kind)
    simulator.agent = turns(
        use("apply_patch", input=ADD),
        use("apply_patch", input=EDIT),
        use("tool_search", query="get the current goal"),
        use("goals__get_goal"),
        Say("It is 42."),
    )
    task = cell_runner.task(timeout_seconds=600)
    episode = await cell_runner.play(task, "codex", model=serving(simulator, "gpt-5.5"))
    trace = cell_runner.trace(episode)

    assert (episode.ended_by, episode.failure, simulator.refusals) == ("finished", None, []), cell_runner.log(
        episode
    )
    assert (await cell_runner.grade(task, episode)).score == 1
    assert (episode.steps, trace.answer) == (4, "It is 42.")
    assert json.loads(results_in(trace)[-1])["goal"] is None
    simulator.assert_no_reasoning_lost()

    if kind is OpenAIResponses:
        sent = simulator.requests[-1]
        reasoning = [item["encrypted_content"] for item in sent["input"] if item["type"] == "reasoning"]
        [patch_tool] = [tool for tool in sent["tools"] if tool["type"] == "custom"]
        assert reasoning == [f"gAAAAABencrypted{number}end" for number in (1, 2, 3, 4)]
        assert (patch_tool["name"], patch_tool["format"]["type"]) == ("apply_patch", "grammar")
        assert episode.warnings == ()


@pytest.mark.parametrize("kind", [OpenAIResponses, DashScope])
async def test_codex_uses_the_tools_in_its_input_and_its_sub_agent_has_its_own_thread(
    cell_runner, simulate, kind
):
    parent = in_order(
        use("collaboration__spawn_agent", task_name="writer", message="Write the file yourself."),
        use("collaboration__wait_agent", timeout_ms=120_000),
        Say("It is 42."),
    )
    child = in_order(
        use("exec", input="await tools.exec_command({cmd: 'echo 42 > answer.txt'})"), Say("Written.")
    )

    def respond(request):
        said = [message["content"] for message in request["messages"] if message["role"] == "user"]
        return (child if "Write the file yourself." in json.dumps(said) else parent)(request)

    simulator = simulate(kind)
    simulator.agent = respond
    task = cell_runner.task(timeout_seconds=600)
    episode = await cell_runner.play(task, "codex", model=serving(simulator, "gpt-6.2-sol"))
    trace = cell_runner.trace(episode)

    assert (episode.ended_by, simulator.refusals) == ("finished", []), cell_runner.log(episode)
    assert (await cell_runner.grade(task, episode)).score == 1
    assert [thread.id for thread in trace.threads] == ["main", "subagent-1"]
    assert trace.answer == "It is 42."
    assert kind is DashScope or simulator.requests[0]["input"][0]["type"] == "additional_tools"


async def test_gemini_cli_keeps_its_signatures(cell_runner, simulate):
    simulator = simulate(Gemini)
    simulator.agent = in_order(
        use("list_directory", dir_path="."),
        use("run_shell_command", command="echo 42 > answer.txt"),
        Say("It is 42."),
    )
    task = cell_runner.task(timeout_seconds=600)
    episode = await cell_runner.play(task, "gemini-cli", model=simulator.model())

    assert (episode.ended_by, episode.failure, simulator.refusals) == ("finished", None, []), cell_runner.log(
        episode
    )
    assert (await cell_runner.grade(task, episode)).score == 1
    simulator.assert_no_reasoning_lost()
    assert "parametersJsonSchema" in simulator.requests[-1]["tools"][0]["functionDeclarations"][0]
    assert episode.warnings == ()


@pytest.mark.parametrize(
    "harness",
    ["codex", *on_request("gemini-cli", "opencode", "qwen-code")],
)
async def test_turns_sessions_and_a_real_compaction_are_marked(cell_runner, simulate, harness):
    tool, argument = SHELLS[harness]
    numbers = itertools.count(1)

    def respond(request):
        """In each turn, print a lot four times, and then answer."""
        if tool not in tool_names(request) or QWEN_SUMMARY in str(request["messages"][-1]["content"]):
            return Say("<state_snapshot>Numbers were printed.</state_snapshot>")
        number = next(numbers)
        if number % 5 == 0:
            return Say(f"Answer {number // 5}")
        return use(tool, **{argument: f"seq -s ' ' {number} 1800"})

    simulator = simulate(DashScope)
    simulator.agent = respond
    script = (Turn(message="Count."), Turn(message="Count."), Turn(message="Count.", new_session=True))
    task = cell_runner.task(timeout_seconds=900).model_copy(update={"turns": script})
    window = {"codex": 22_000, "gemini-cli": 44_000, "opencode": 26_000, "qwen-code": 60_000}[harness]
    episode = await cell_runner.play(task, harness, model=serving(simulator, "agent", context_tokens=window))
    trace = cell_runner.trace(episode)
    main = [step for step in trace.steps if step.thread == "main"]

    assert (episode.ended_by, episode.failure) == ("finished", None), cell_runner.log(episode)
    assert [(step.turn, step.text) for step in main if step.text.startswith("Answer")] == [
        (number, f"Answer {number}") for number in (1, 2, 3)
    ]
    assert [(step.turn, "Count." in step.text) for step in main if step.is_users_message] == [
        (number, True) for number in (1, 2, 3)
    ]
    assert [(step.turn, step.follows_compaction) for step in main if step.starts_session] == [(3, False)]
    assert any(step.follows_compaction for step in main)
    assert sum(bool(step.tool_calls) for step in main) == 12
    assert "subagent" not in {thread.kind for thread in trace.threads}
