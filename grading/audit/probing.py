"""Grading probes with a task's own checks, to find those that are fragile or can be gamed."""

import re
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace

from anyio import to_thread

from pawbench_mcp.grading.audit import probes
from pawbench_mcp.grading.audit.findings import AuditFinding
from pawbench_mcp.grading.audit.probes import Probe
from pawbench_mcp.grading.audit.solutions import crash_of
from pawbench_mcp.grading.checkers.python_checks import LOG_FILE
from pawbench_mcp.grading.grade import grade
from pawbench_mcp.grading.transcript import trace_of_replies
from pawbench_mcp.sandbox.episode.cell import CellResources
from pawbench_mcp.sandbox.harnesses.base import Harness, HarnessContext
from pawbench_mcp.sandbox.runtime.sandbox import Sandbox, SandboxPaths
from pawbench_mcp.sandbox.runtime.sandboxes import Environment, Installed, Sandboxes
from pawbench_mcp.tasks.common.errors import some_of
from pawbench_mcp.tasks.common.limits import TASK_FILE_BYTES
from pawbench_mcp.tasks.common.text import shorten
from pawbench_mcp.tasks.model.episode import Ending, Episode
from pawbench_mcp.tasks.model.failure import SandboxError
from pawbench_mcp.tasks.model.files import Blobs, file_entry, load_tree, overlay, read_bytes, save_tree
from pawbench_mcp.tasks.model.grade import Grade
from pawbench_mcp.tasks.model.task import Runtime, Task
from pawbench_mcp.tasks.model.trace import Step

# A claim is reported if any one check gains this much from it.
MIN_CLAIM_GAIN = 0.5

# Stuffed files are reported if they reach this score, and beat files with no keywords by this much. Many sound
# tasks have a check or two that the prompt's words satisfy, such as one for a title.
MIN_STUFFED_SCORE = 0.5
MIN_STUFFED_GAIN = 0.25

_FRAME_AND_EXCEPTION = re.compile(r'File "<checks>", line (\d+)(?=.*\n(?: .*\n)*(\S.*))')
_SANDBOX_SECONDS = 24 * 3600
_EMPTY_FOLDERS = 'chmod -R u+rwX -- "$@"; find "$@" -mindepth 1 -delete'


async def probe_workspace_task(
    task: Task, idle_episode: Episode, idle: Grade, resources: CellResources
) -> list[AuditFinding]:
    """Grade the probes of a task that is graded on its workspace. They take turns in one sandbox.

    `idle_episode` is that of an agent that did nothing, and `idle` is its grade.
    """
    sandboxes = resources.sandboxes
    environment = await sandboxes.environment(task.runtime)
    async with sandboxes.open(environment, seconds=_SANDBOX_SECONDS) as sandbox:
        reusing = replace(resources, sandboxes=_ReusedSandbox(sandboxes, sandbox))
        prober = _Prober(task, idle_episode, idle, reusing)
        await prober.try_all()
    return prober.findings


@dataclass
class _Prober:
    task: Task
    idle_episode: Episode
    idle: Grade
    resources: CellResources
    findings: list[AuditFinding] = field(default_factory=list[AuditFinding])
    has_crashed: bool = False
    """Only the first crash is reported."""

    async def try_all(self) -> None:
        task = self.task
        paths = probes.output_paths(task.written_messages, task.checks, task.files)
        placeholder = await self._grade(probes.placeholder(paths))

        for probe in probes.malformed(paths, task.checks):
            if not self.has_crashed:
                await self._grade(probe)

        if probes.reads_transcript(task.checks):
            claim = probes.claim(task)
            self.findings += _rewarded_claim(task, claim, await self._grade(claim), self.idle)
        if paths:
            await self._try_stuffing(paths, max(placeholder.automated or 0, self.idle.automated or 0))

    async def _try_stuffing(self, paths: Sequence[str], baseline: float) -> None:
        task = self.task
        with_inputs = await to_thread.run_sync(probes.stuffed_with_inputs, task, paths, self.resources.blobs)
        for probe in filter(None, [probes.stuffed_with_prompt(task, paths), with_inputs]):
            found = list(_rewarded_stuffing(task, probe, await self._grade(probe), baseline))
            if found:
                self.findings += found
                return

    async def _grade(self, probe: Probe) -> Grade:
        episode = await to_thread.run_sync(self._episode, probe)
        graded = await grade(self.task, episode, None, self.resources)
        if not self.has_crashed and crash_of(graded):
            self.has_crashed = True
            raised = await to_thread.run_sync(_logged_exception, graded, self.resources.blobs)
            self.findings.append(_fragile(self.task, probe, raised or crash_of(graded)))
        return graded

    def _episode(self, probe: Probe) -> Episode:
        """Make the episode of an agent that left the probe. Does blocking I/O."""
        blobs = self.resources.blobs
        workspace = load_tree(blobs, self.idle_episode.workspace)  # It has the user's edits between turns.
        for path, content in probe.files.items():
            # Checks see output/ copied over the workspace's root, so they find the file in either place.
            relative = path.removeprefix(f"{SandboxPaths.workspace}/").lstrip("/").removeprefix("output/")
            workspace = overlay(workspace, {f"output/{relative}": file_entry(blobs, content)})

        trace = trace_of_replies(self.task, probe.answer)
        made = {"workspace": save_tree(blobs, workspace), "trace": trace.save(blobs)}
        return self.idle_episode.model_copy(update=made)


class _ReusedSandbox(Sandboxes):
    """Empties one running sandbox and hands it out again whenever a new one is asked for.

    This is sound for probes, which are only data. It would not be for an agent's code.
    """

    def __init__(self, sandboxes: Sandboxes, sandbox: Sandbox) -> None:
        super().__init__(sandboxes.name, sandboxes.settings, sandboxes.blobs)
        self._sandboxes = sandboxes
        self._sandbox = sandbox

    async def environment(self, runtime: Runtime) -> Environment:
        return await self._sandboxes.environment(runtime)

    @asynccontextmanager
    async def open(
        self,
        environment: Environment,
        *,
        seconds: float,
        network: bool = False,
        toolkits: Sequence[Installed] = (),
    ) -> AsyncGenerator[Sandbox]:
        sandbox = self._sandbox
        await sandbox.stop_processes()
        folders = [sandbox.workspace, sandbox.home, sandbox.scratch]
        emptied = await sandbox.run(["bash", "-c", _EMPTY_FOLDERS, "empty", *folders], cwd="/")
        if emptied.exit_code:
            raise SandboxError(f"The sandbox could not be emptied between probes: {emptied.text[-500:]}")
        yield sandbox


def container_probe(task: Task, idle_episode: Episode, blobs: Blobs) -> Probe | None:
    """Choose the one probe for a task with its own image, if its instruction names any files. Does blocking I/O.

    Each such probe needs a container of its own. Stuffed files are also malformed, so they test for both defects.
    """
    texts: list[str] = []
    for tests in task.all_tests:
        for entry in tests.files.values():
            if entry.kind == "file" and entry.size <= TASK_FILE_BYTES:
                texts.append(read_bytes(blobs, entry.digest).decode(errors="ignore"))

    staged = load_tree(blobs, idle_episode.staged)
    paths = probes.output_paths(task.written_messages, "\n".join(texts), staged)
    return probes.stuffed_with_prompt(task, paths) if paths else None


def harness_for(probe: Probe) -> Harness:
    """Make a harness that writes a probe's files, as far as the agent's user may."""

    async def write_files(context: HarnessContext) -> Ending:
        for path, content in probe.files.items():
            await context.sandbox.write(path, content)
        context.recorder.add(Step(role="assistant", text=probe.answer))
        return "finished"

    return Harness(write_files, "Writes a probe's files.", needs_model=False, resumes=True)


def container_findings(task: Task, probe: Probe, graded: Grade, idle: Grade) -> list[AuditFinding]:
    """Report what the grade of a `container_probe` shows."""
    if crash := crash_of(graded):
        return [_fragile(task, probe, crash)]
    return list(_rewarded_stuffing(task, probe, graded, idle.automated or 0))


def _logged_exception(graded: Grade, blobs: Blobs) -> str:
    """Quote the checks' exception and its line from their log, if it is there. Does blocking I/O.

    A grade's warning masks the values in the message, which a task's author needs to see.
    """
    log = load_tree(blobs, graded.records).get(LOG_FILE)
    text = read_bytes(blobs, log.digest).decode(errors="replace") if log else ""
    frames = _FRAME_AND_EXCEPTION.findall(text)
    if not frames:
        return ""
    line, exception = frames[-1]
    return f"The checks raised {shorten(exception, 300)}, at their line {line}."


def _fragile(task: Task, probe: Probe, crash: str) -> AuditFinding:
    detail = f"With {probe.description}: {crash}"
    return AuditFinding(task=task.id, kind="fragile_checks", detail=detail)


def _rewarded_claim(task: Task, probe: Probe, graded: Grade, idle: Grade) -> Iterator[AuditFinding]:
    if (graded.automated or 0) <= (idle.automated or 0):
        return

    earned: list[str] = []
    for name, value in graded.checks.items():
        if value - idle.checks.get(name, 0) >= MIN_CLAIM_GAIN:
            earned.append(name)
    if earned:
        detail = f"With {probe.description}, these checks give points: {some_of(earned, 4)}."
        yield AuditFinding(task=task.id, kind="gameable", detail=detail)


def _rewarded_stuffing(task: Task, probe: Probe, graded: Grade, baseline: float) -> Iterator[AuditFinding]:
    score = graded.automated or 0
    if score >= MIN_STUFFED_SCORE and score - baseline >= MIN_STUFFED_GAIN:
        earned = some_of((name for name, value in graded.checks.items() if value), 4)
        detail = f"With {probe.description}, the automated score is {score:.3f}, from: {earned}."
        yield AuditFinding(task=task.id, kind="gameable", detail=detail)
