"""Runs and grades trivial cells for `harness_startup.py`, in the checkout whose Python runs this file.

    python cell_runner.py SUITE_FOLDER

Each line of standard input names a harness, and is answered with the cell's score.
"""

import os
import sys
from pathlib import Path

import anyio

from pawbench_mcp.grading.grade import grade
from pawbench_mcp.sandbox.episode.cell import CellResources, CellSpec
from pawbench_mcp.sandbox.episode.run import run_agent
from pawbench_mcp.sandbox.gateway.spending import FreeLedger
from pawbench_mcp.sandbox.harnesses.choice import choose_harness
from pawbench_mcp.sandbox.runtime.sandboxes import Sandboxes
from pawbench_mcp.server.core.settings import load_settings
from pawbench_mcp.store.blobs import BlobFolder
from pawbench_mcp.tasks.formats import read_tasks
from pawbench_mcp.tasks.model.llm import Model


async def main(suite):
    settings = load_settings(os.environ)
    blobs = BlobFolder(settings.home / "blobs")
    sandboxes = Sandboxes(os.environ["PAWBENCH_SANDBOX"], settings.for_sandboxes(), blobs)
    resources = CellResources(sandboxes, FreeLedger(), settings.retries)
    model = Model(model="openai/agent", base_url=os.environ["OPENAI_BASE_URL"], key_variable="OPENAI_API_KEY")
    [task], _ = read_tasks(Path(suite), blobs)

    while name := (await anyio.to_thread.run_sync(sys.stdin.readline)).strip():
        harness = choose_harness(name, {}, blobs)
        episode = await run_agent(CellSpec(task=task, harness=harness, model=model, seconds=600), resources)
        assert episode.ended_by == "finished", (name, episode.ended_by, episode.failure)
        print((await grade(task, episode, None, resources)).score, flush=True)


if __name__ == "__main__":
    anyio.run(main, *sys.argv[1:])
