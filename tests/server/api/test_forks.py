"""Forks and replays, through the tools."""

import json
import re

import pytest

from tests.support.model import Fail, Say, in_order, shell, turns, use
from tests.support.suites import SOLVE

pytestmark = pytest.mark.slow

WEAK = turns(shell("echo 6 > six.txt"), shell("echo 41 > answer.txt"), Say("It is 41."))
STRONG = turns(Say("Not asked for."), shell("echo $(($(cat six.txt) * 7)) > answer.txt"), Say("It is 42."))
WRONG_STEP = 5


async def run_origin(mcp, model, **task):
    await mcp.add(sum=task)
    model.agent = lambda request: (STRONG if request["model"] == "strong" else WEAK)(request)
    origin = await mcp.only_cell(await mcp.run(suite="small", models=["openai/weak"]))
    model.requests.clear()
    return origin


async def fork(mcp, origin, **arguments):
    started = await mcp.call("fork_cell", cell_id=origin["cell_id"], **arguments)
    return await mcp.only_cell(await mcp.ended(started["run_id"]))


async def steps_of(mcp, cell):
    steps = await mcp.every("get_trace", "steps", cell_id=cell["cell_id"])
    return [(step["role"], step["text"], step["tool_calls"]) for step in steps]


async def test_a_replay_repeats_a_cell_for_free_and_grades_a_changed_task(mcp, model, environment):
    origin = await run_origin(mcp, model)
    del environment["OPENAI_API_KEY"]
    replay = await fork(mcp, origin)

    assert await steps_of(mcp, replay) == await steps_of(mcp, origin)
    assert (replay["score"], replay["input_tokens"], replay["cost_usd"]) == (origin["score"], 0, 0)
    assert replay["warnings"] == []

    await mcp.add(sum={"checks": "def grade(transcript, path):\n    return {'lenient': 1}"})
    started = await mcp.call("fork_cell", cell_id=origin["cell_id"])
    assert "The task has changed" in started["warnings"][0]
    assert (await mcp.ended(started["run_id"]))["score"] == 1
    assert model.requests == []


async def test_a_fork_at_the_wrong_step_to_a_better_model_passes_and_stays_off_the_leaderboard(mcp, model):
    origin = await run_origin(mcp, model)
    forked = await fork(mcp, origin, step=WRONG_STEP, model="openai/strong")
    rows = (await mcp.call("get_leaderboard", suite="small"))["rows"]
    comparison = await mcp.call("compare", baseline=origin["run_id"], candidate=forked["run_id"])

    assert (origin["score"], forked["score"]) == (0.5, 1)
    assert [request["model"] for request in model.requests] == ["strong", "strong"]
    assert [(row["model"], row["score"]) for row in rows] == [("openai/weak", 0.5)]
    assert comparison["difference"] == 0.5
    assert "fork" in [difference["setting"] for difference in comparison["differences"]]


async def test_a_hint_stays_at_its_place_in_every_later_request(mcp, model):
    origin = await run_origin(mcp, model)
    model.agent = lambda request: (STRONG if "Multiply!" in json.dumps(request) else WEAK)(request)
    forked = await fork(mcp, origin, step=WRONG_STEP, hint="Multiply!")

    assert forked["score"] == 1
    assert [request["messages"][4] for request in model.requests] == [
        {"role": "user", "content": "Multiply!"}
    ] * 2
    assert [text for _, text, _ in await steps_of(mcp, forked)].count("Multiply!") == 1


async def test_the_first_result_that_differs_is_reported_and_broken_calls_are_served_as_they_were(mcp, model):
    await mcp.add(sum={"files": {"n.txt": "six"}})
    broken = Say(calls=[("shell", '{"command": ')])
    model.agent = turns(broken, use("shell", command="cat n.txt"), shell("cat n.txt"), shell(SOLVE))
    origin = await mcp.only_cell(await mcp.run(suite="small", models=["openai/weak"]))
    await mcp.add(sum={"files": {"n.txt": "seven"}})
    [warning] = (await fork(mcp, origin))["warnings"]

    assert (
        warning
        == f"The tool result at step 6 differs from step 6 of {origin['cell_id']}. It was 'six', and is now 'seven'."
    )


async def test_a_replay_ends_with_its_record(mcp, model):
    origin = await run_origin(mcp, model, prompt="Work it out, and save it to result.txt.")
    stopped = await mcp.only_cell(await mcp.run(like=origin["run_id"], max_steps=1))
    unverified = await mcp.only_cell(await mcp.run(like=origin["run_id"], harnesses=["builtin+no-verify"]))
    model.requests.clear()
    longer = await fork(mcp, unverified, harness="builtin")
    shorter = await fork(mcp, origin, harness="builtin+no-verify")

    assert (await fork(mcp, stopped))["ended_by"] == "step_limit"
    assert "asked for more replies" in longer["warnings"][0]
    assert "ended before it reached step" in shorter["warnings"][0]
    assert model.requests == []


async def test_what_cannot_be_forked_is_refused_with_the_cause(mcp, model):
    origin = await run_origin(mcp, model)
    oracle = await mcp.only_cell(await mcp.run(suite="small", harnesses=["oracle"]))
    model.agent = turns(shell("true"), Fail(500))
    failed = await mcp.only_cell(await mcp.run(like=origin["run_id"]))
    refusals = {
        "at its last reply, which is step 3": {"cell_id": failed["cell_id"]},
        "assistant, such as 3, 5, 7": {"step": 4},
        "To go on from what step 4 shows, give step=5": {"step": 4},
        "Step 99 of": {"step": 99},
        "Without step": {"hint": "Try harder."},
        "noop calls no model": {"harness": "noop"},
        "needs a key": {"step": 3, "model": "xai/grok"},
        "was not called through this server": {"cell_id": oracle["cell_id"]},
    }
    for cause, arguments in refusals.items():
        assert cause in await mcp.error("fork_cell", **{"cell_id": origin["cell_id"], **arguments})


async def test_a_fork_names_a_changed_variant_and_a_run_like_it_is_not_called_a_replay(mcp, model):
    await mcp.add(sum={})
    model.agent = WEAK
    first = await mcp.call("add_variant", name="tone", instructions="Be brief.")
    origin = await mcp.only_cell(
        await mcp.run(suite="small", models=["openai/weak"], harnesses=["builtin+tone"])
    )
    await mcp.call("add_variant", name="tone", instructions="Be thorough.")
    started = await mcp.call("fork_cell", cell_id=origin["cell_id"])
    await mcp.ended(started["run_id"])

    assert f"which had +tone@{first['version']}" in started["warnings"][0]
    assert (await mcp.call("start_run", like=started["run_id"], dry_run=True))["slice"] == "sum"


def slowly(command, seconds):
    return Say(calls=[("shell", {"command": command})], after_seconds=seconds)


async def test_a_fork_with_no_change_runs_out_of_time_as_its_origin_did(mcp, model):
    await mcp.add(sum={"timeout_seconds": 9})
    model.agent = turns(slowly("true", 5), shell("true"), slowly(SOLVE, 5))
    origin = await mcp.only_cell(await mcp.run(suite="small", models=["openai/weak"]))
    for cell in (origin, await fork(mcp, origin, step=5), await fork(mcp, origin)):
        assert (cell["ended_by"], cell["score"]) == ("timeout", 0)

    model.agent = turns(shell("true"), shell(SOLVE))
    quicker = await fork(mcp, origin, step=5)
    assert (quicker["score"], quicker["seconds"] >= 5) == (1, True)


async def test_a_replay_cuts_off_the_command_that_its_origins_time_cut_off(mcp, model):
    await mcp.add(sum={"timeout_seconds": 6})
    model.agent = turns(slowly(f"sleep 4; {SOLVE}", 3))
    origin = await mcp.only_cell(await mcp.run(suite="small", models=["openai/weak"]))

    for cell in (origin, await fork(mcp, origin)):
        assert (cell["ended_by"], cell["score"]) == ("timeout", 0)


async def test_the_time_that_the_origin_lost_to_its_provider_does_not_count(mcp, model):
    await mcp.add(sum={"timeout_seconds": 5})
    (mcp.home / "config.toml").write_text("[retries]\ncount = 2\nmost_seconds = 10\n")
    model.agent = in_order(Fail(429, headers={"retry-after": 6}), shell(f"sleep 0.5; {SOLVE}"), Say("Done."))
    origin = await mcp.only_cell(await mcp.run(suite="small", models=["openai/weak"]))
    replay = await fork(mcp, origin)

    assert (replay["ended_by"], replay["score"]) == ("finished", 1)


async def test_a_fork_has_only_what_its_origin_had_left_of_the_cells_budget(mcp, model):
    await mcp.add(sum={})
    model.agent = turns(shell("true"), shell("true"), shell(SOLVE))
    origin = await mcp.only_cell(await mcp.run(suite="small", models=["openai/weak"], max_cell_tokens=200))
    forked = await fork(mcp, origin, step=5)

    assert [(cell["ended_by"], cell["score"]) for cell in (origin, forked)] == [("budget", 0)] * 2
    assert forked["input_tokens"] == 100


async def test_a_replay_ends_at_the_window_as_its_origin_did(mcp, model):
    await mcp.add(sum={})
    model.agent = turns(shell("true"), Fail(400, "This model's maximum context length is 8192 tokens."))
    origin = await mcp.only_cell(await mcp.run(suite="small", models=["openai/weak"]))

    assert [cell["ended_by"] for cell in (origin, await fork(mcp, origin))] == ["context_limit"] * 2


async def test_a_replay_uses_the_new_id_and_gives_its_command_the_time_that_it_had(mcp, model):
    def collect(request):
        job = re.search(r"job (\w+)", request["messages"][-1]["content"])[1]
        return slowly(f"cp ~/{job} answer.txt", 2.5)

    await mcp.add(sum={})
    start = 'job=j$RANDOM$RANDOM; (sleep 2; echo 42 > ~/$job) >/dev/null 2>&1 & echo "Started job $job."'
    model.agent = turns(shell(start), collect)
    origin = await mcp.only_cell(await mcp.run(suite="small", models=["openai/weak"]))
    replay = await fork(mcp, origin)

    assert (origin["score"], replay["score"]) == (1, 1)
    assert replay["seconds"] < origin["seconds"] + 2
    assert replay["warnings"][-1].startswith("Ids in the recorded replies were replaced")
