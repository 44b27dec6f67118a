"""A real Ray cluster of two nodes. Each has a home of its own, with a key; the server has none.

test_ray.py runs this file, with a network that has only loopback.
"""

import os
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support.client import connect
from tests.support.marks import isolated
from tests.support.model import Say, in_order, shell, turns, use
from tests.support.places import Watcher, jobs
from tests.support.results import labelled_tasks
from tests.support.sites import page, write_web
from tests.support.skills import opening_on_request, write_skill
from tests.support.suites import SOLVE, write_suite
from tests.support.workers import eventually, query

RAY_SETTINGS = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_AUTH_MODE": "disabled"}


class Cluster:
    def __init__(self, folder, environment):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.folder, self.environment, self.nodes = folder, environment, []
        self.address = f"127.0.0.1:{self.port}"

    def start_node(self, key, *options):
        home = self.folder / key
        home.mkdir()
        # Without this file Ray asks cloud metadata services where it runs, even with usage reporting off.
        (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")

        own = {"HOME": str(home), "PAWBENCH_HOME": str(home), "OPENAI_API_KEY": key, "PYTHONUNBUFFERED": "1"}
        command = [
            Path(sys.executable).with_name("ray"),
            "start",
            "--block",
            "--disable-usage-stats",
            "--num-cpus=1",
        ]
        command += ["--node-ip-address=127.0.0.1", "--object-store-memory=200000000", *options]
        node = subprocess.Popen(
            command, env=self.environment | own, stdout=subprocess.PIPE, text=True, start_new_session=True
        )
        self.nodes.append(node)
        assert any("will now block" in line for line in node.stdout)

    def kill(self, node):
        with suppress(ProcessLookupError):
            os.killpg(node.pid, signal.SIGKILL)
        node.wait()
        node.stdout.close()


@pytest.fixture
def cluster(environment, tmp_path):
    started = Cluster(tmp_path, environment | RAY_SETTINGS)
    try:
        started.start_node("head-key", "--head", f"--port={started.port}", "--include-dashboard=false")
        started.start_node("node-key", f"--address={started.address}")
        yield started
    finally:
        for node in started.nodes:
            started.kill(node)


@isolated
async def test_a_cluster_gives_the_local_results_also_when_a_node_is_killed(
    environment, cluster, model, home, tmp_path
):
    model.agent = turns(shell("sleep 1; cp input.txt answer.txt"))
    request = {
        "suite": "small",
        "models": ["openai/a"],
        "judge": "openai/judge",
        "repeats": 3,
        "concurrency": 4,
    }

    def results(cells):
        return [(cell["task"], cell["status"], cell["score"], cell["input_tokens"]) for cell in cells]

    async with connect(environment) as mcp:
        await mcp.add(**{f"t{n}": {"files": {"input.txt": f"{40 + n}"}, "rubric": "Tidy?"} for n in range(4)})
        local = await mcp.run(**request)
        expected = results(await mcp.cells(local))

    keyless = {name: value for name, value in environment.items() if "OPENAI" not in name}
    async with connect(keyless | RAY_SETTINGS | {"PAWBENCH_RAY_ADDRESS": cluster.address}) as mcp:
        whole = await mcp.run(**request)
        assert (results(await mcp.cells(whole)), whole["input_tokens"]) == (expected, local["input_tokens"])
        assert {"head-key", "node-key"} <= set(model.keys)

        thrifty = await mcp.run(**request, max_tokens=500)
        assert thrifty["status"] == "over_budget"
        assert thrifty["input_tokens"] <= 900

        agent, judge = model.agent, model.judge
        await try_a_limited_model(mcp, model, home)
        await try_the_experiments(mcp, model)
        await try_a_web_and_a_setup(mcp, model, tmp_path)
        await try_a_skill_and_a_race(mcp, model, tmp_path)
        await try_a_check_and_a_cancellation(mcp, model)
        model.agent, model.judge = agent, judge

        model.keys.clear()
        run_id = (await mcp.call("start_run", **request))["run_id"]
        await mcp.until(run_id, lambda _: "node-key" in model.keys)
        cluster.kill(cluster.nodes[1])
        cells = await mcp.cells(await mcp.ended(run_id))
        answer = await mcp.call("get_artifact", cell_id=cells[0]["cell_id"], path="answer.txt")

    assert (results(cells), answer["text"]) == (expected, "40")
    assert query(home, f"SELECT count(*) FROM grades WHERE cell_id LIKE '{run_id}.%'") == [(12,)]


async def try_a_limited_model(mcp, model, home):
    (home / "config.toml").write_text('[models.one]\nmodel = "openai/agent"\nmax_concurrency = 1\n')
    model.agent = watcher = Watcher()
    await mcp.add("limited", **jobs(*"abc", rubric="Tidy?"))
    run = await mcp.run(suite="limited", models=["one"], judge="one", concurrency=4)

    assert (run["score"], watcher.overlaps, watcher.visits()) == (1, [], list("abc"))


async def try_the_experiments(mcp, model):
    """A variant, a running cell, a fork, a replay and a simulated user."""
    await mcp.add("trial", sum={}, talk={"persona": "You like even numbers."})
    await mcp.call(
        "add_variant", name="told", instructions="It is 41.", files=[{"path": "n.txt", "content": "41"}]
    )
    release = threading.Event()

    def reply_when_released(_request):
        release.wait(120)
        return Say("Done.")

    model.agent = turns(shell("cat n.txt | tee answer.txt"), reply_when_released)
    request = {"suite": "trial", "models": ["openai/a"], "harnesses": ["builtin+told"]}
    run_id = (await mcp.call("start_run", **request, tasks=["sum"]))["run_id"]
    cell_id = f"{run_id}.sum.1"

    async def has_a_live_result():
        trace = await mcp.result("get_trace", cell_id=cell_id)
        return not trace.is_error and "tool" in [step["role"] for step in trace.structured_content["steps"]]

    await eventually(has_a_live_result)
    live_file = await mcp.call("get_artifact", cell_id=cell_id, path="answer.txt")
    release.set()
    origin = await mcp.ended(run_id)

    model.agent = turns(shell(SOLVE))
    model.judge = in_order(Say("Is it even?"), Say("[DONE]"))
    fork = await mcp.ended((await mcp.call("fork_cell", cell_id=cell_id, step=3, hint="No."))["run_id"])
    replay = await mcp.ended((await mcp.call("fork_cell", cell_id=cell_id))["run_id"])
    talk = await mcp.run(**request, tasks=["talk"], user_model="openai/judge-user")
    steps = await mcp.every("get_trace", "steps", cell_id=f"{talk['run_id']}.talk.1")

    assert live_file["text"] == "41"
    assert [run["score"] for run in (origin, fork, replay, talk)] == [0.5, 1, 0.5, 1]
    assert [step["text"] for step in steps if step["role"] == "user"][1:] == ["Is it even?"]
    assert "It is 41." in model.agent_requests[-1]["messages"][0]["content"]


async def try_a_web_and_a_setup(mcp, model, folder):
    write_web(folder / "own", {"sums.example/index.html": page("Sums", "<p>Six sevens are 42.</p>")})
    tasks = {
        "found": {"web": "sites"},
        "built": {"checks": "", "setup": "echo 42 > built.txt", "test_command": "grep 42 built.txt"},
    }
    await mcp.call("add_suite", source=str(write_suite(folder / "own", **tasks)))
    model.agent = turns(use("web_search", query="sevens"), use("navigate", url="sums.example"), shell(SOLVE))
    web = await mcp.run(
        suite="own", tasks=["found"], models=["openai/a"], harnesses=["builtin+browser+search"]
    )
    steps = await mcp.every("get_trace", "steps", cell_id=f"{web['run_id']}.found.1")
    requests = await mcp.call("get_artifact", cell_id=f"{web['run_id']}.found.1", path="@web/requests.json")
    built = await mcp.run(suite="own", tasks=["built"], harnesses=["noop"])
    trip = await mcp.run(suite="web", tasks=["trip-price-change"], harnesses=["oracle"])

    assert ["are 42" in step["text"] for step in steps if step["role"] == "tool"] == [True, True, False]
    assert "search?q=sevens" in requests["text"]
    assert [run["score"] for run in (web, built, trip)] == [1, 1, 1]


async def try_a_skill_and_a_race(mcp, model, folder):
    skill = str(write_skill(folder / "skills", should=["Price it [at once]."], should_not=["Say hello."]))
    await mcp.call("add_variant", name="parcels", skills=[skill])
    await mcp.call("add_suite", source=skill, name="evals")
    model.agent = opening_on_request()
    triggers = await mcp.run(suite="evals", models=["openai/a"], harnesses=["builtin+parcels"], repeats=1)

    await mcp.add("many", **labelled_tasks(4))
    model.agent = lambda request: turns(shell(SOLVE if "It is 41." in str(request) else "true"))(request)
    sides = ["builtin", "builtin+told", "builtin+verify"]
    race = await mcp.run(suite="many", models=["openai/a"], harnesses=sides, until="settled", concurrency=4)

    assert (triggers["score"], triggers["counts"]["scored"]) == (1, 2)
    assert race["race"]["leader"]["harness"] == "builtin+told"


async def try_a_check_and_a_cancellation(mcp, model):
    while (check := await mcp.call("check_harness", harnesses=["builtin"]))["status"] == "running":
        pass
    assert check["summary"] == "builtin fails reads_agents_md, offers_search."

    model.agent = turns(shell(SOLVE), shell("sleep 100"))
    model.requests.clear()
    run_id = (await mcp.call("start_run", suite="trial", tasks=["sum"], models=["openai/a"]))["run_id"]
    await mcp.until(run_id, lambda _: len(model.agent_requests) == 2)
    cancelled = await mcp.call("cancel_run", run_id=run_id)
    kept = await mcp.call("get_artifact", cell_id=f"{run_id}.sum.1", path="answer.txt")

    assert (cancelled["counts"]["cancelled"], kept["text"]) == (1, "42\n")
