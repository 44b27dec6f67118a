"""A model with a `max_concurrency` has that many places. Cells start ahead, and hold one only while they use it."""

import json
import re
from dataclasses import replace
from itertools import groupby

import anyio
import pytest

from pawbench_mcp.sandbox.gateway import provider
from pawbench_mcp.sandbox.gateway.endpoint import FIRST_EVENT_SECONDS
from tests.support.harnesses import INSTALLABLE
from tests.support.marks import on, on_request
from tests.support.model import shell, turns, verdict
from tests.support.places import Watcher, jobs
from tests.support.suites import SOLVE
from tests.support.workers import kill_worker, query

pytestmark = pytest.mark.slow

ALIASES = """
[models.one]
model = "openai/agent"
max_concurrency = 1
[models.other]
model = "openai/other"
max_concurrency = 1
"""
WAITING = "waiting for a place at one"
ASK = """
import json, os, urllib.request
def ask(url, key):
    body = json.dumps({"messages": [{"role": "user", "content": "Job timed"}]}).encode()
    request = urllib.request.Request(url + "/chat/completions", body, {"Authorization": "Bearer " + key})
    return urllib.request.urlopen(request, timeout=2).status == 200
"""


@pytest.fixture
def environment(environment):
    return environment | {"PAWBENCH_LEASE_SECONDS": "3"}


@pytest.fixture
def watcher(model, home):
    (home / "config.toml").write_text(ALIASES)
    model.agent = watching = Watcher()
    yield watching
    watching.release.set()
    assert not watching.overlaps


@pytest.fixture
def own_harness(watcher, home):
    """The harness `mine` gives up a call after two seconds."""
    (home / "mine").mkdir()
    (home / "mine/agent.py").write_text(
        f"{ASK}\nask(os.environ['OPENAI_BASE_URL'], os.environ['OPENAI_API_KEY'])\nos.system('{SOLVE}')"
    )
    harness = '[harnesses.mine]\nfiles = "mine"\ncommand = "python3 $HARNESS_FILES/agent.py"\n'
    (home / "config.toml").write_text(ALIASES + harness)


async def start(mcp, *tasks, **arguments):
    arguments = {"suite": "small", "models": ["one"], "concurrency": 8} | arguments
    return (await mcp.call("start_run", tasks=list(tasks), **arguments))["run_id"]


async def start_holding(mcp, watcher):
    run_id = await start(mcp, "hold")
    await mcp.until(run_id, lambda _: ("agent", "agent", "hold") in watcher.calls)
    return run_id


async def until_waiting(mcp, run_id, count=1, seconds=0):
    def are_waiting(run):
        cells = run["running_cells"]
        return sum(cell["activity"] == WAITING and cell["seconds"] >= seconds for cell in cells) == count

    return await mcp.until(run_id, are_waiting)


async def test_two_cells_start_ahead_and_their_wait_is_no_part_of_any_time(mcp, watcher):
    await mcp.add(**jobs("hold"), **jobs("a", "b", "c", timeout_seconds=3))
    holder = await start_holding(mcp, watcher)
    run_id = await start(mcp, "a", "b", "c")
    waiting = await until_waiting(mcp, run_id, count=2, seconds=5)
    assert (waiting["counts"]["queued"], watcher.visits()) == (1, ["hold"])

    watcher.release.set()
    run = await mcp.ended(run_id)
    first = await mcp.call("get_cell", cell_id=f"{run_id}.a.1")
    steps = await mcp.every("get_trace", "steps", cell_id=first["cell_id"])
    forecast = await mcp.call("start_run", like=run_id, tasks=["a"], dry_run=True)

    assert (run["score"], (await mcp.ended(holder))["score"]) == (1, 1)
    assert watcher.visits() == ["hold", "a", "b", "c"]
    assert (first["ended_by"], first["warnings"]) == ("finished", [])
    assert max(first["startup_seconds"], steps[-1]["seconds"], forecast["estimate"]["seconds"]) < 4


async def test_the_time_left_allows_for_cells_that_take_turns(mcp, watcher):
    await mcp.add(**jobs(*"abcdefghijkl"))
    watcher.seconds = 0.5
    run_id = await start(mcp, *"abcdefghijkl")
    run = await mcp.until(run_id, lambda run: run["counts"]["scored"])
    await mcp.call("cancel_run", run_id=run_id)

    # Each agent takes the model a second, and one is under way.
    assert run["seconds_left"] >= run["cell_count"] - run["counts"]["scored"] - 2


async def test_grading_holds_no_place(mcp, watcher, model):
    def judge_once_all_have_run(_request):
        watcher.release.wait(60)
        return verdict(1)

    model.judge = judge_once_all_have_run
    await mcp.add(**jobs(*"abcde", rubric="Tidy?"))
    run_id = await start(mcp, *"abcde", judge="openai/judge")
    await mcp.until(run_id, lambda _: len(model.judge_requests) == 5)
    watcher.release.set()

    assert (await mcp.ended(run_id))["score"] == 1
    assert sorted(watcher.visits()) == list("abcde")


async def test_judges_and_simulated_users_keep_to_the_limits_of_models_that_play_both_parts(mcp, watcher):
    await mcp.add(**jobs(*"abcdef", rubric="Tidy?", persona="You like even numbers."))
    runs = [
        await start(mcp, "a", "b", models=["one"], user_model="other", judge="one"),
        await start(mcp, "c", "d", models=["other"], user_model="one", judge="one"),
        await start(mcp, "e", "f", models=["one"], user_model="one", judge="other"),
    ]

    assert [(await mcp.ended(run_id))["score"] for run_id in runs] == [1, 1, 1]
    assert (sorted(watcher.visits()), sorted(watcher.visits("other"))) == (list("abcdef"), list("abcd"))
    # No judge's call comes between two calls of a conversation.
    stretches = [
        key
        for key, _ in groupby(call[1] == "judge" or call[2] for call in watcher.calls if call[0] == "agent")
    ]
    assert sorted(task for task in stretches if task is not True) == list("abcdef")


async def test_a_sandbox_outlives_a_wait_that_is_longer_than_its_lifetime(cell_runner, model, monkeypatch):
    class LatePlaces:
        is_held = False

        def has(self, *_models):
            return self.is_held

        async def take(self, *_models):
            await anyio.sleep(3)
            self.is_held = True

        async def leave(self):
            pass

    await provider.warm_up()
    monkeypatch.setattr("pawbench_mcp.sandbox.episode.environment.GRACE_SECONDS", 0)
    monkeypatch.setattr("pawbench_mcp.sandbox.runtime.sandboxes.PROLONG_SECONDS", 0.2)
    cell_runner.resources = replace(cell_runner.resources, places=LatePlaces())
    model.agent = turns(shell(SOLVE))
    episode = await cell_runner.play(
        cell_runner.task(), model=cell_runner.model(max_concurrency=1), seconds=3
    )

    assert (episode.ended_by, cell_runner.files(episode.workspace)) == ("finished", {"answer.txt": b"42\n"})


@pytest.mark.parametrize("how", ["cancelled", "killed"])
async def test_a_run_that_stops_leaves_no_place_taken(mcp, watcher, home, how):
    await mcp.add(**jobs("hold", "a", "b"))
    holder = await start_holding(mcp, watcher)
    waiter = await start(mcp, "a")
    await until_waiting(mcp, waiter)
    last = await start(mcp, "b")
    await until_waiting(mcp, last)

    if how == "killed":
        async with anyio.create_task_group() as kills:
            kills.start_soon(kill_worker, mcp, waiter)
            kills.start_soon(kill_worker, mcp, holder)
    else:
        await mcp.call("cancel_run", run_id=waiter)
        await mcp.call("cancel_run", run_id=holder)
    assert (await mcp.ended(last))["score"] == 1
    assert watcher.visits() == ["hold", "b"]

    await mcp.call("resume_run", run_id=waiter)
    assert (await mcp.ended(waiter))["score"] == 1
    if how == "cancelled":
        assert query(home, "SELECT * FROM places") == []


async def test_cells_that_have_started_ahead_spend_nothing_past_the_budget(mcp, watcher):
    await mcp.add(**jobs(*"abcd"))
    run = await mcp.ended(await start(mcp, *"abcd", max_tokens=300))

    assert (run["status"], run["counts"]["scored"], run["counts"]["cancelled"]) == ("over_budget", 1, 3)
    assert len(watcher.calls) == 3

    await mcp.call("resume_run", run_id=run["run_id"], max_tokens=10_000)
    assert (await mcp.ended(run["run_id"]))["score"] == 1


async def test_a_run_that_settles_starts_no_cell_past_its_checkpoint(mcp, watcher):
    tasks = [f"t{number}" for number in range(30)]
    watcher.seconds = 0
    await mcp.add(**jobs(*tasks))
    run = await mcp.ended(await start(mcp, *tasks, harnesses=["noop", "builtin"], until="settled"))

    settled_after = int(re.search(r"Settled after (\d+) of 30", run["note"])[1])
    assert (len(watcher.visits()), run["cell_count"]) == (settled_after, 2 * settled_after)


async def test_a_replay_needs_no_place_and_a_fork_waits_only_when_it_calls_the_model(mcp, watcher):
    await mcp.add(**jobs("hold", "a"))
    origin = f"{(await mcp.ended(await start(mcp, 'a')))['run_id']}.a.1"
    await start_holding(mcp, watcher)

    replay = await mcp.ended((await mcp.call("fork_cell", cell_id=origin))["run_id"])
    fork = (await mcp.call("fork_cell", cell_id=origin, step=5, hint="Go on."))["run_id"]
    await until_waiting(mcp, fork)
    await mcp.until(fork, lambda run: run["running_cells"][0]["steps"] == 1)
    assert (replay["score"], watcher.visits()) == (1, ["a", "hold"])

    watcher.release.set()
    assert (await mcp.ended(fork))["score"] == 1


async def test_a_harness_and_checks_with_timers_of_their_own_start_only_with_a_place(
    mcp, watcher, own_harness
):
    checks = f"{ASK}\ndef grade(transcript, path):\n"
    checks += "    return {'asked': ask(os.environ['JUDGE_BASE_URL'], os.environ['JUDGE_API_KEY'])}"
    await mcp.add(**jobs("hold", "a"), **jobs("b", checks=checks))

    await start_holding(mcp, watcher)
    runs = [
        await start(mcp, "a", harnesses=["mine"]),
        await start(mcp, "b", harnesses=["oracle"], judge="one"),
    ]
    for run_id in runs:
        await until_waiting(mcp, run_id, seconds=4)
    watcher.release.set()

    assert [(await mcp.ended(run_id))["score"] for run_id in runs] == [1, 1]


@on("docker")
@pytest.mark.parametrize("harness", on_request(*INSTALLABLE))
async def test_a_real_harness_gives_up_no_call_while_it_waits(mcp, watcher, model, home, harness):
    solve = turns(shell(SOLVE))
    model.agent = lambda request: watcher(request) if "Job hold" in json.dumps(request) else solve(request)
    await mcp.add(**jobs("hold", timeout_seconds=900), sum={"timeout_seconds": 60})
    await start_holding(mcp, watcher)
    run_id = await start(mcp, "sum", harnesses=[harness])
    await until_waiting(mcp, run_id)
    await anyio.sleep(FIRST_EVENT_SECONDS + 20)
    watcher.release.set()
    cell = await mcp.only_cell(await mcp.ended(run_id))

    assert (cell["score"], cell["ended_by"]) == (1, "finished")
    assert "given up while it waited" not in (home / f"logs/{run_id}.log").read_text()


async def test_the_log_names_the_cell_that_calls_also_in_a_spare_sandbox(mcp, own_harness, home):
    await mcp.add(**jobs(*"abc"))
    run_id = (await mcp.ended(await start(mcp, *"abc", harnesses=["mine"], concurrency=1)))["run_id"]

    log = (home / f"logs/{run_id}.log").read_text()
    assert re.findall(rf"{run_id}\.(\w)\.1: A call to \S+ starts", log) == list("abc")
