"""Run and grade one cell in the test's own process, with no server and no worker."""

from dataclasses import dataclass
from pathlib import Path

from pawbench_mcp.grading.grade import grade
from pawbench_mcp.sandbox.episode.cell import CellResources, CellSpec
from pawbench_mcp.sandbox.episode.run import run_agent
from pawbench_mcp.sandbox.harnesses.choice import adapter_of, choose_harness
from pawbench_mcp.tasks.model.files import load_tree, read_bytes
from pawbench_mcp.tasks.model.harness import HarnessSettings
from pawbench_mcp.tasks.model.llm import Model
from pawbench_mcp.tasks.model.trace import Trace
from tests.support.model import JUDGE, ScriptedModel
from tests.support.suites import load_task


@dataclass
class CellRunner:
    resources: CellResources
    scripted: ScriptedModel
    folder: Path

    def task(self, **arguments):
        return load_task(self.folder, self.resources.blobs, **arguments)

    def model(self, name="agent", **settings):
        return Model(
            model=f"openai/{name}", base_url=self.scripted.url, key_variable="SCRIPTED_API_KEY", **settings
        )

    async def play(self, task, harness="builtin", own=None, **spec):
        """`own` holds the harness's table in config.toml."""
        configured = {harness.partition("+")[0]: HarnessSettings(**own)} if own else {}
        choice = choose_harness(harness, configured, self.resources.blobs)
        model = self.model() if adapter_of(choice, self.resources.blobs).needs_model else None
        spec = {"model": model, "seconds": task.timeout_seconds, **spec}
        return await run_agent(CellSpec(task=task, harness=choice, **spec), self.resources)

    async def do(self, task, script):
        """The episode of an agent that runs this script."""
        return await self.play(task.model_copy(update={"solution": script}), "oracle")

    async def grade(self, task, episode, judged=False, **judge):
        return await grade(task, episode, self.model(JUDGE, **judge) if judged else None, self.resources)

    def trace(self, episode):
        return Trace.load(self.resources.blobs, episode.trace)

    def files(self, tree):
        """The contents of a stored tree's files."""
        entries = load_tree(self.resources.blobs, tree).items()
        return {
            path: read_bytes(self.resources.blobs, entry.digest)
            for path, entry in entries
            if entry.kind == "file"
        }

    def log(self, episode):
        return self.files(episode.logs).get("output.log", b"").decode(errors="replace")
