"""A real Ray cluster of two nodes. Each has a home of its own, with a key; the server has none.

test_ray.py runs this file, with a network that has only loopback.
"""

import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support.client import connect
from tests.support.marks import isolated
from tests.support.model import shell, turns
from tests.support.workers import query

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
    environment, cluster, model, home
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

        model.keys.clear()
        run_id = (await mcp.call("start_run", **request))["run_id"]
        await mcp.until(run_id, lambda _: "node-key" in model.keys)
        cluster.kill(cluster.nodes[1])
        cells = await mcp.cells(await mcp.ended(run_id))
        answer = await mcp.call("get_artifact", cell_id=cells[0]["cell_id"], path="answer.txt")

    assert (results(cells), answer["text"]) == (expected, "40")
    assert query(home, f"SELECT count(*) FROM grades WHERE cell_id LIKE '{run_id}.%'") == [(12,)]
