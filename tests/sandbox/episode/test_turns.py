"""One loop gives an agent the user's messages, in one session or in several."""

import shlex

import anyio
import pytest

from pawbench_mcp.sandbox.episode.clock import Clock, until_time_is_up
from pawbench_mcp.sandbox.episode.turns import MAX_TOO_LONG
from pawbench_mcp.tasks.model.task import FileEdit, Turn
from tests.support.model import Fail, Say, in_order
from tests.support.suites import PROMPT


def user_messages(request):
    return [message["content"] for message in request["messages"] if message["role"] == "user"]


async def test_a_further_message_continues_the_conversation_and_a_new_session_does_not(cell_runner, model):
    later = (Turn(message="And again?"), Turn(message="Who are you?", new_session=True))
    episode = await cell_runner.play(cell_runner.task(), "builtin+no-verify", later_turns=later)
    said = [step.text for step in cell_runner.trace(episode).steps if step.role == "user"]

    assert episode.ended_by == "finished"
    assert [user_messages(request) for request in model.requests] == [
        [PROMPT],
        [PROMPT, "And again?"],
        ["Who are you?"],
    ]
    assert said == [PROMPT, "And again?", "Who are you?"]


async def test_a_one_turn_harness_takes_a_new_session_over_the_same_files(cell_runner):
    own = {"command": "cat >> heard.txt"}
    episode = await cell_runner.play(
        cell_runner.task(), "mine", own, later_turns=(Turn(message=" More.", new_session=True),)
    )

    assert cell_runner.files(episode.workspace)["heard.txt"].decode() == f"{PROMPT} More."


async def test_a_one_turn_harness_cannot_continue_and_that_is_not_its_score(cell_runner):
    episode = await cell_runner.play(
        cell_runner.task(), "mine", {"command": "true"}, later_turns=(Turn(message="More."),)
    )

    assert episode.failure.kind == "task"
    assert "cannot continue a conversation" in episode.failure.message


@pytest.mark.slow
async def test_the_user_edits_files_between_turns_and_an_edit_that_cannot_be_made_is_a_warning(cell_runner):
    edits = (
        FileEdit(path="a.txt", action="edit", old="red", new="blue"),
        FileEdit(path="a.txt", action="edit", old="green", new="blue"),
        FileEdit(path="new/-b.txt", action="create", content="$(one)"),
        FileEdit(path="new/-b.txt", action="append", content=" two"),
        FileEdit(path="c.txt", action="delete"),
    )
    task = cell_runner.task(files={"a.txt": "red red", "c.txt": ""})
    episode = await cell_runner.play(task, "noop", later_turns=(Turn(message="Look.", edits=edits),))

    assert cell_runner.files(episode.workspace) == {"a.txt": b"blue red", "new/-b.txt": b"$(one) two"}
    assert episode.warnings == (
        "The user could not change a.txt before turn 2: the text to replace was not in it.",
    )


@pytest.mark.slow
async def test_a_turns_own_limit_does_not_grow_by_the_start_up():
    clock = Clock(limit=60, startup_limit=60)
    clock.begin_turn()
    await anyio.sleep(1.5)
    async with until_time_is_up(clock, turn_limit=0.1):
        await anyio.sleep(0.01)
        clock.start()
        await anyio.sleep_forever()

    assert clock.seconds < clock.startup_seconds


def asking(*questions):
    """A harness's command that makes one call for each question, and exits with 0 whatever comes of them."""
    program = f"""
import json, os, urllib.request, urllib.error
for question in {list(questions)!r}:
    tools = [{{"type": "function", "function": {{"name": "look"}}}}]
    messages = [{{"role": "system", "content": question}}, {{"role": "user", "content": question}}]
    headers = {{"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}}
    body = json.dumps({{"messages": messages, "tools": tools}}).encode()
    try:
        url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
        urllib.request.urlopen(urllib.request.Request(url, body, headers))
    except urllib.error.HTTPError:
        pass
"""
    return {"command": f"python3 -c {shlex.quote(program)}"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("questions", "ending"), [([PROMPT], "prompt_too_long"), ([PROMPT, "Take notes on that."], "finished")]
)
async def test_a_request_that_is_too_long_is_the_ending_unless_the_agent_had_answered(
    cell_runner, model, questions, ending
):
    too_long = Fail(400, "This model's maximum context length is 8192 tokens.")
    model.agent = in_order(*[Say("It is 42.")] * (len(questions) - 1), too_long)
    episode = await cell_runner.play(
        cell_runner.task(), "mine", asking(*questions), model=cell_runner.model(context_tokens=8192)
    )

    assert (episode.ended_by, len(model.requests)) == (ending, len(questions))
    assert any("very first request" in text and "8,192" in text for text in episode.warnings) == (
        ending != "finished"
    )


@pytest.mark.slow
async def test_a_harness_that_never_gives_up_on_a_request_that_is_too_long_is_stopped(cell_runner, model):
    model.agent = in_order(Fail(400, "This model's maximum context length is 8192 tokens."))
    endless = {"command": f"while true; do {asking(PROMPT)['command']}; done"}
    episode = await cell_runner.play(cell_runner.task(), "mine", endless)

    assert episode.ended_by == "prompt_too_long"
    assert MAX_TOO_LONG <= len(model.requests) < 2 * MAX_TOO_LONG
