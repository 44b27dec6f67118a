"""Tasks of several turns, with written messages or a simulated user, in runs, forks and attempts."""

import json
import os
import signal

import anyio
import pytest

from tests.support.model import Fail, Say, in_order, shell
from tests.support.suites import returning, task_text

pytestmark = pytest.mark.slow

MODEL = ["openai/agent"]
SESSIONS = [
    {"prompt": "Start a list."},
    {"prompt": "Add pears.", "edits": [{"path": "list.txt", "action": "append", "content": "figs\n"}]},
    {"prompt": "Count them.", "new_session": True},
]
LIST_IS_RIGHT = returning("{'right': (here / 'list.txt').read_text().split() == ['apples', 'figs', 'pears']}")
WITH_PERSONA = (
    task_text(sessions=[{"prompt": "Save my number."}, {"prompt": "It is 42."}], max_turns=4, solution="true")
    + "\n## User Persona\n\nYou are secretly fond of 42.\n"
)


def asking_then_saving(request):
    last = request["messages"][-1]
    if last["role"] == "tool":
        return Say("Saved.")
    return shell("echo 42 > answer.txt")(request) if "42" in last["content"] else Say("Which number?")


async def user_steps(mcp, cell):
    steps = await mcp.every("get_trace", "steps", cell_id=cell["cell_id"])
    return [step["text"] for step in steps if step["role"] == "user"]


async def test_a_simulated_user_answers_from_its_persona_and_is_paid_for_apart(mcp, model):
    await mcp.add(number=WITH_PERSONA)
    model.agent = asking_then_saving
    model.judge = in_order(Say(""), Say("Oh, 42."), Say("[DONE]"))
    run = await mcp.run(suite="small", models=MODEL, judge="openai/judge")
    cell = await mcp.only_cell(run)

    assert cell["score"] == 1
    assert await user_steps(mcp, cell) == ["Save my number.", "Oh, 42."]
    assert "secretly" not in json.dumps(model.agent_requests)
    assert "secretly" in model.judge_requests[0]["messages"][0]["content"]
    assert model.judge_requests[0]["messages"][-1] == {"role": "user", "content": "Which number?"}
    assert (cell["input_tokens"], run["input_tokens"]) == (300, 600)

    model.requests.clear()
    replay = await mcp.only_cell(
        await mcp.ended((await mcp.call("fork_cell", cell_id=cell["cell_id"]))["run_id"])
    )
    assert (replay["score"], replay["warnings"], model.requests) == (1, [], [])


async def test_the_agent_never_hears_the_users_thought_and_a_marker_in_that_ends_nothing(mcp, model):
    await mcp.add(number=WITH_PERSONA)
    model.judge = in_order(
        Say("<think>I am secretly fond"),
        Say("I am secretly fond of 42, so it is too early for [DONE].\n</think>\n\nGuess."),
        Say("It is wrong.</think>Oh, 42."),
        Say("That will do.</think>[DONE]"),
    )
    cell = await mcp.only_cell(await mcp.run(suite="small", models=MODEL, user_model="openai/judge-user"))

    assert await user_steps(mcp, cell) == ["Save my number.", "Guess.", "Oh, 42."]


async def test_a_user_who_fails_is_an_error_and_one_who_never_stops_meets_the_limit(mcp, model):
    await mcp.add(number=WITH_PERSONA)
    arguments = {"suite": "small", "models": MODEL, "user_model": "openai/judge-user"}
    model.judge = in_order(Fail(500))
    failed = await mcp.only_cell(await mcp.run(**arguments))
    model.judge = in_order(Say("And?"))
    endless = await mcp.only_cell(await mcp.run(**arguments))

    assert (failed["status"], failed["score"]) == ("error", None)
    assert "The simulated user's model failed" in failed["error"]["message"]
    assert await user_steps(mcp, endless) == ["Save my number.", "And?", "And?", "And?"]
    assert endless["configuration"]["user_model"] == "openai/judge-user"


async def test_a_run_is_refused_without_a_user_model_or_a_harness_that_can_continue(mcp):
    await mcp.add(number=WITH_PERSONA, list={"sessions": SESSIONS})
    (mcp.home / "config.toml").write_text("[harnesses.mine]\ncommand = 'true'\n")

    assert "Give user_model or judge" in await mcp.error("start_run", suite="small", models=MODEL)
    assert "mine cannot take a further message" in await mcp.error(
        "start_run", suite="small", tasks=["list"], models=MODEL, harnesses=["mine"]
    )


async def test_submitting_a_turn_gives_the_next_message_even_after_the_worker_is_killed(mcp, environment):
    environment["PAWBENCH_LEASE_SECONDS"] = "2"
    await mcp.add(list={"sessions": SESSIONS, "checks": LIST_IS_RIGHT})
    started = await mcp.call("start_attempt", task="list", suite="small")
    attempt = {"attempt_id": started["attempt_id"]}
    assert started["prompt"] == "Start a list."

    await mcp.call("run_in_attempt", **attempt, command="echo apples > list.txt")
    await mcp.call("submit_attempt", **attempt, answer="Started.", wait_seconds=0)
    second = await mcp.call("submit_attempt", **attempt, answer="Started.")
    assert (second["next_message"], second["turn"], second["new_session"]) == ("Add pears.", 2, False)

    os.kill((await mcp.call("get_run", run_id=started["run_id"]))["worker_pid"], signal.SIGKILL)
    await mcp.until(started["run_id"], lambda run: run["status"] == "interrupted")
    await mcp.call("run_in_attempt", **attempt, command="echo pears >> list.txt")
    third = await mcp.call("submit_attempt", **attempt, answer="Added.")
    assert (third["next_message"], third["new_session"]) == ("Count them.", True)

    last = await mcp.call("submit_attempt", **attempt, answer="Three.")
    assert (last["next_message"], last["score"]) == (None, 1)
    assert await user_steps(mcp, last) == [session["prompt"] for session in SESSIONS]


async def test_a_repeated_submission_returns_the_same_message_and_ends_no_turn(mcp):
    await mcp.add(list={"sessions": SESSIONS})
    attempt_id = (await mcp.call("start_attempt", task="list", suite="small"))["attempt_id"]

    async def submit(**arguments):
        return await mcp.call("submit_attempt", attempt_id=attempt_id, answer="Done.", **arguments)

    for _ in range(2):
        assert (await submit())["next_message"] == "Add pears."
    assert "is at turn 2" in await mcp.error("submit_attempt", attempt_id=attempt_id, turn=3)
    for _ in range(2):
        assert (await submit(turn=2))["next_message"] == "Count them."

    await mcp.call("run_in_attempt", attempt_id=attempt_id, command="true")
    assert (await submit())["status"] == "scored"


async def test_simultaneous_submissions_end_one_turn(mcp):
    await mcp.add(list={"sessions": SESSIONS})
    attempt_id = (await mcp.call("start_attempt", task="list", suite="small"))["attempt_id"]
    messages = []

    async def submit():
        reply = await mcp.call("submit_attempt", attempt_id=attempt_id, answer="Done.", turn=1)
        messages.append(reply["next_message"])

    async with anyio.create_task_group() as calls:
        for _ in range(3):
            calls.start_soon(submit)

    assert messages == ["Add pears."] * 3


async def test_a_run_is_not_resumed_without_the_key_of_its_user_model(mcp, model, environment):
    await mcp.add(number=WITH_PERSONA)
    model.agent = in_order(Say(after_seconds=120))
    environment["USER_KEY"] = "made-up"
    with (mcp.home / "config.toml").open("a") as config:
        config.write(
            f"[models.user]\nmodel = 'openai/judge'\nbase_url = '{model.url}'\nkey_variable = 'USER_KEY'\n"
        )
    run_id = (await mcp.call("start_run", suite="small", models=MODEL, user_model="user"))["run_id"]
    await mcp.call("cancel_run", run_id=run_id)
    del environment["USER_KEY"]

    assert "USER_KEY is not set" in await mcp.error("resume_run", run_id=run_id)

    model.agent = asking_then_saving
    model.judge = in_order(Say("Oh, 42."), Say("[DONE]"))
    await mcp.call("resume_run", run_id=run_id, user_model="openai/judge")
    assert (await mcp.ended(run_id))["score"] == 1
