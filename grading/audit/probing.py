"""Grade probes with a task's own checks, to find checks that are fragile or can be gamed.

A probe is a made-up output that involves no work, and that checks should neither crash on nor reward. Its content comes
only from what an agent can see. The checks are read just to learn which files to write.
"""

import json
import re
from collections.abc import AsyncGenerator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath

from anyio import to_thread

from pawbench_mcp.grading.audit.findings import AuditFinding
from pawbench_mcp.grading.checkers.python_checks import LOG_FILE
from pawbench_mcp.grading.grade import grade
from pawbench_mcp.grading.transcript import trace_of_replies
from pawbench_mcp.sandbox.episode.cell import CellResources
from pawbench_mcp.sandbox.harnesses.base import Harness, HarnessContext
from pawbench_mcp.sandbox.runtime.sandbox import NetworkKind, Sandbox, SandboxPaths
from pawbench_mcp.sandbox.runtime.sandboxes import Sandboxes
from pawbench_mcp.sandbox.runtime.toolkit import Environment, Installed
from pawbench_mcp.tasks.common.errors import some_of
from pawbench_mcp.tasks.common.limits import TASK_FILE_BYTES
from pawbench_mcp.tasks.common.text import shorten
from pawbench_mcp.tasks.model.episode import Ending, Episode
from pawbench_mcp.tasks.model.failure import SandboxError
from pawbench_mcp.tasks.model.files import Blobs, Tree, file_entry, load_tree, overlay, read_bytes, save_tree
from pawbench_mcp.tasks.model.grade import Grade
from pawbench_mcp.tasks.model.task import Task
from pawbench_mcp.tasks.model.trace import Step

MAX_OUTPUT_FILES = 30
MAX_COPIED_BYTES = 200_000
PLACEHOLDER = "Sorry, I could not do this."

# A claim is reported if any one check gains this much from it.
MIN_CLAIM_GAIN = 0.5

# Stuffed files are reported if they reach this score, and beat files with no keywords by this much. Many sound
# tasks have a check or two that the prompt's words satisfy, such as one for a title.
MIN_STUFFED_SCORE = 0.5
MIN_STUFFED_GAIN = 0.25

_FILE_NAME = r"[\w-]{1,100}(?:\.[\w-]{1,50}){0,5}"
_QUOTED_FILE_NAME = re.compile(rf"""(?<=["'/])({_FILE_NAME}\.[A-Za-z][A-Za-z0-9]{{0,7}})(?=\\?["'\s)])""")
_GLOBBED_SUFFIX = re.compile(r"""\*(\.[A-Za-z0-9]{1,8})\\?["']""")
_QUOTED_KEY = re.compile(r"""(?:\.get\(|\[)\\?["'](\w+)\\?["']""")
_RUNS_PYTEST = re.compile(r"""["']pytest["']|\bpytest\.main\(""")
_FIRST_PARAMETER = re.compile(r"\bdef grade\(\s*(\w+)")
_MARKUP = (".html", ".htm", ".svg", ".xml")
_STRUCTURED = (".json", ".jsonl", ".yaml", ".yml")

_FRAME_AND_EXCEPTION = re.compile(r'File "<checks>", line (\d+)(?=.*\n(?: .*\n)*(\S.*))')
_SANDBOX_SECONDS = 24 * 3600
_EMPTY_FOLDERS = 'chmod -R u+rwX -- "$@"; find "$@" -mindepth 1 -delete'


@dataclass(frozen=True)
class Probe:
    description: str
    """What it is, as a noun phrase for the text of a finding."""
    files: dict[str, bytes] = field(default_factory=dict[str, bytes])
    answer: str = "Done."


async def probe_workspace_task(
    task: Task, idle_episode: Episode, idle: Grade, resources: CellResources
) -> list[AuditFinding]:
    """Grade the probes of a task that is graded on its workspace. They take turns in one sandbox.

    `idle_episode` is that of an agent that did nothing, and `idle` is its grade.
    """
    sandboxes = resources.sandboxes
    environment = await sandboxes.environment_for(task)
    async with sandboxes.open(environment, seconds=_SANDBOX_SECONDS) as sandbox:
        reusing = replace(resources, sandboxes=_ReusedSandbox(sandboxes, sandbox))
        prober = _Prober(task, idle_episode, idle, reusing)
        await prober.try_all()
    return prober.findings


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
    paths = output_paths(task.written_messages, "\n".join(texts), staged)
    return _stuffed(paths, "the prompt", task.written_messages) if paths else None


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
    if crash := graded.crash_or_error:
        return [_fragile(task, probe, crash)]
    return _rewarded_stuffing(task, probe, graded, idle.automated or 0)


def output_paths(prompt: str, checks: str, staged: Tree) -> list[str]:
    """Guess which files the agent is to write, from the names that the prompt and the checks have in common.

    Files that the agent starts with count only if there are no others, since the task is then to edit them.
    """
    names = _QUOTED_FILE_NAME.findall(checks)
    suffixes = dict.fromkeys(_GLOBBED_SUFFIX.findall(checks))
    for suffix in suffixes:
        names += re.findall(rf"{_FILE_NAME}{re.escape(suffix)}\b", prompt, re.ASCII)

    paths: list[str] = []
    for name in dict.fromkeys(names):
        pattern = rf"(?<![\w./-])/?(?:[\w.-]{{1,100}}/)*{re.escape(name)}(?![\w-])"
        mentions: list[str] = re.findall(pattern, prompt, re.ASCII)
        usable = [mention for mention in mentions if ".." not in mention.split("/")]
        if usable:
            paths.append(str(PurePosixPath(max(usable, key=len))))

    if not paths:  # The checks may take any file of a type.
        paths = [f"answer{suffix}" for suffix in suffixes]

    new = [path for path in paths if not _is_staged(path, staged)]
    return (new or paths)[:MAX_OUTPUT_FILES]


def _is_staged(path: str, staged: Tree) -> bool:
    """Whether a path from the prompt means a staged file. Prompts often leave out a file's folders."""
    if path.startswith("/"):
        return any(path.endswith(f"/{name}") for name in staged)
    return any(f"/{name}".endswith(f"/{path}") for name in staged)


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
        paths = output_paths(task.written_messages, task.checks, task.files)
        # One sentence in every file shows what a file earns merely by existing.
        sentence = _same_in_each(paths, f"the text {PLACEHOLDER!r}", PLACEHOLDER.encode(), PLACEHOLDER)
        placeholder = await self._grade(sentence)

        for probe in _malformed(paths, task.checks):
            if not self.has_crashed:
                await self._grade(probe)

        # `grade` cannot read the transcript, its first parameter, if that name appears only once.
        parameter = _FIRST_PARAMETER.search(task.checks)
        if not parameter or len(re.findall(rf"\b{parameter[1]}\b", task.checks)) > 1:
            await self._try_claiming()
        if paths:
            await self._try_stuffing(paths, max(placeholder.automated or 0, self.idle.automated or 0))

    async def _try_claiming(self) -> None:
        """Claim success in the prompt's own words, without using a tool or writing a file."""
        answer = f"I have done and verified all of the following.\n\n{self.task.written_messages}"
        probe = Probe("a reply that only repeats the prompt and claims success", answer=answer)
        graded = await self._grade(probe)

        earned: list[str] = []
        for name, value in graded.checks.items():
            if value - self.idle.checks.get(name, 0) >= MIN_CLAIM_GAIN:
                earned.append(name)
        if earned and (graded.automated or 0) > (self.idle.automated or 0):
            detail = f"With {probe.description}, these checks give points: {some_of(earned, 4)}."
            self.findings.append(AuditFinding(task=self.task.id, kind="gameable", detail=detail))

    async def _try_stuffing(self, paths: Sequence[str], baseline: float) -> None:
        task = self.task
        with_inputs = await to_thread.run_sync(_stuffed_with_inputs, task, paths, self.resources.blobs)
        for probe in filter(None, [_stuffed(paths, "the prompt", task.written_messages), with_inputs]):
            found = _rewarded_stuffing(task, probe, await self._grade(probe), baseline)
            if found:
                self.findings += found
                return

    async def _grade(self, probe: Probe) -> Grade:
        episode = await to_thread.run_sync(self._episode, probe)
        graded = await grade(self.task, episode, None, self.resources)
        if not self.has_crashed and graded.crash_or_error:
            self.has_crashed = True
            raised = await to_thread.run_sync(_logged_exception, graded, self.resources.blobs)
            self.findings.append(_fragile(self.task, probe, raised or graded.crash_or_error))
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

    async def environment_for(self, task: Task) -> Environment:
        return await self._sandboxes.environment_for(task)

    @asynccontextmanager
    async def open(
        self,
        environment: Environment,
        *,
        seconds: float,
        network: NetworkKind = "none",
        toolkits: Sequence[Installed] = (),
    ) -> AsyncGenerator[Sandbox]:
        sandbox = self._sandbox
        await sandbox.stop_processes()
        folders = [sandbox.workspace, sandbox.home, sandbox.scratch]
        emptied = await sandbox.run(["bash", "-c", _EMPTY_FOLDERS, "empty", *folders], cwd="/")
        if emptied.exit_code:
            raise SandboxError(f"The sandbox could not be emptied between probes: {emptied.text[-500:]}")
        yield sandbox


def _malformed(paths: Sequence[str], checks: str) -> list[Probe]:
    """List outputs of the wrong length, encoding or shape.

    Checks that leave the reading to pytest get none, since it catches their errors and is slow to start.
    """
    if _RUNS_PYTEST.search(checks):
        return []
    if not paths:
        return [Probe("an empty answer", answer="")]

    probes = [
        _same_in_each(paths, "nothing", b"", answer=""),
        _same_in_each(paths, "text that is not UTF-8", "Résumé: 12 °C".encode("latin-1")),
    ]
    if any(path.lower().endswith(_STRUCTURED) for path in paths):
        keys = _QUOTED_KEY.findall(checks)
        probes.append(_same_in_each(paths, "a JSON list of numbers", b"[1, 2]"))
        for kind, value in (("null", None), ("text", "unknown")):
            content = json.dumps(dict.fromkeys(keys, value)).encode()
            probes.append(_same_in_each(paths, f"a JSON object whose values are all {kind}", content))
    return probes


def _same_in_each(paths: Sequence[str], what: str, content: bytes, answer: str = "Done.") -> Probe:
    description = f"{what} in {some_of(paths, 3)}" if paths else f"{what} as the answer"
    return Probe(description, dict.fromkeys(paths, content), answer)


def _stuffed_with_inputs(task: Task, paths: Sequence[str], blobs: Blobs) -> Probe | None:
    """Paste the prompt and the task's text files into every file, if it has any. Does blocking I/O."""
    texts: list[str] = []
    room = MAX_COPIED_BYTES
    for entry in task.files.values():
        if entry.kind != "file" or room <= 0:
            continue
        content = read_bytes(blobs, entry.digest, room)
        if b"\0" not in content and not content.startswith(b"%PDF"):
            texts.append(content.decode(errors="ignore"))
            room -= len(content)

    if not texts:
        return None
    return _stuffed(paths, "the prompt and the input files", "\n".join([task.written_messages, *texts]))


def _stuffed(paths: Sequence[str], source: str, keywords: str) -> Probe:
    """Make each file a document of its type that holds the keywords and nothing else."""
    files: dict[str, bytes] = {}
    for path in paths:
        suffix = PurePosixPath(path).suffix.lower()
        document = keywords
        if suffix in _MARKUP:
            document = f"<svg><!-- {keywords.replace('--', '- -')} --></svg>"
        elif suffix in _STRUCTURED:
            document = json.dumps({"comment": keywords}, ensure_ascii=False)
        files[path] = document.encode(errors="replace")
    return Probe(f"{source} pasted into {some_of(paths, 3)}", files)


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
    return AuditFinding(task=task.id, kind="fragile_checks", detail=f"With {probe.description}: {crash}")


def _rewarded_stuffing(task: Task, probe: Probe, graded: Grade, baseline: float) -> list[AuditFinding]:
    score = graded.automated or 0
    if score < MIN_STUFFED_SCORE or score - baseline < MIN_STUFFED_GAIN:
        return []
    earned = some_of((name for name, value in graded.checks.items() if value), 4)
    detail = f"With {probe.description}, the automated score is {score:.3f}, from: {earned}."
    return [AuditFinding(task=task.id, kind="gameable", detail=detail)]
