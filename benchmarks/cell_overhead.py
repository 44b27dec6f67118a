"""What a trivial cell costs, against the Docker floor and against Harbor.

    python -m benchmarks.cell_overhead [PATH_OF_THE_HARBOR_COMMAND]

A cell's time runs from `start_run` until `get_run` says finished, so it includes starting the worker.
"""

import json
import os
import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import median

import anyio

from benchmarks.measuring import report, scratch_environment, time_rounds
from pawbench_mcp.server.core.settings import load_settings
from tests.support.client import connect
from tests.support.suites import SOLVE

CELLS = 20
ROUNDS = 3
TARGETS = {
    1: {"docker": "at most 1.5 in every round", "bubblewrap": "at most 0.45"},
    4: {"docker": "at most 3", "bubblewrap": "none"},
}
IMAGE = load_settings(os.environ).base_image


async def floor(concurrency):
    async def lane():
        for _ in range(CELLS // concurrency):
            await anyio.run_process(["docker", "run", "--rm", "--network", "none", IMAGE, "true"])

    async with anyio.create_task_group() as lanes:
        for _ in range(concurrency):
            lanes.start_soon(lane)


async def ours(mcp, concurrency):
    run = await mcp.run(suite="small", harnesses=["oracle"], concurrency=concurrency)
    assert (run["counts"]["scored"], run["score"]) == (CELLS, 1), run


async def harbor(command, concurrency):
    """The same task in Harbor's layout, with its ten-second wait at teardown tuned away."""
    files = {
        "instruction.md": "Save 42 to answer.txt.",
        "task.toml": f'version = "1.0"\n[environment]\ndocker_image = "{IMAGE}"\n',
        "environment/docker-compose.yaml": "services:\n  main:\n    stop_grace_period: 0s\n    network_mode: none\n",
        "solution/solve.sh": f"#!/bin/bash\n{SOLVE}\n",
        "tests/test.sh": "#!/bin/bash\ngrep -cx 42 answer.txt > /logs/verifier/reward.txt\n",
    }
    with tempfile.TemporaryDirectory() as folder:
        for number in range(CELLS):
            for name, text in files.items():
                file = Path(folder, "tasks", f"t{number}", name)
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_text(text)

        env = {
            name: value for name, value in os.environ.items() if name == "PATH" or name.startswith("DOCKER_")
        }
        env |= {"HOME": folder, "HARBOR_TELEMETRY": "0", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
        arguments = [
            "run",
            "--path",
            "tasks",
            "--agent",
            "oracle",
            "--n-concurrent",
            str(concurrency),
            "--no-delete",
        ]
        await anyio.run_process([command, *arguments], cwd=folder, env=env)

        results = [json.loads(file.read_text()) for file in Path(folder).glob("jobs/*/*/result.json")]
        assert [result["verifier_result"] for result in results] == [{"rewards": {"reward": 1}}] * CELLS, (
            results[:1]
        )


async def main(harbor_command=None):
    with scratch_environment("docker") as docker, scratch_environment("bubblewrap") as bubblewrap:
        async with connect(docker, stdio=True) as in_docker, connect(bubblewrap, stdio=True) as in_bubblewrap:
            for mcp in (in_docker, in_bubblewrap):
                await mcp.add(**{f"t{number}": {} for number in range(CELLS)})

            for concurrency in TARGETS:
                contenders = {
                    "floor": partial(floor, concurrency),
                    "docker": partial(ours, in_docker, concurrency),
                    "bubblewrap": partial(ours, in_bubblewrap, concurrency),
                } | ({"harbor": partial(harbor, harbor_command, concurrency)} if harbor_command else {})
                rounds = await time_rounds(ROUNDS, **contenders)
                cell = {name: median(seconds) / CELLS for name, seconds in rounds.items()}

                unit = f"s a cell at concurrency {concurrency}"
                for backend, target in TARGETS[concurrency].items():
                    report(f"{backend} cell / floor", cell[backend], cell["floor"], unit, target)
                    each = zip(rounds[backend], rounds["floor"], strict=True)
                    print("  In each round:", *(f"{own / bare:.2f}" for own, bare in each), flush=True)
                if harbor_command:
                    report("Harbor / Docker cell", cell["harbor"], cell["docker"], unit, "at least 3")


if __name__ == "__main__":
    anyio.run(main, *sys.argv[1:])
