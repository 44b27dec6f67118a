"""Run a task's `grade` function on a copy of the agent's workspace, in a fresh sandbox with no network."""

import json
import logging
import re
import shlex
from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager, suppress
from functools import partial
from statistics import fmean

from anyio import to_thread

from pawbench_mcp.grading.checkers.checked import (
    MAX_CHECKS,
    Checked,
    FailedTest,
    attach,
    describe_error,
    describe_tests,
    fraction,
    zero_unless_broken,
)
from pawbench_mcp.grading.transcript import trace_of_replies, transcript
from pawbench_mcp.sandbox.gateway.endpoint import serve_gateway
from pawbench_mcp.sandbox.gateway.gateway import Gateway
from pawbench_mcp.sandbox.runtime.sandbox import Completed, Sandbox, SandboxPaths
from pawbench_mcp.sandbox.runtime.sandboxes import Sandboxes
from pawbench_mcp.sandbox.runtime.task_setup import with_setup
from pawbench_mcp.tasks.common.json_values import Json, mapping, objects, well_formed
from pawbench_mcp.tasks.common.paths import guest_source
from pawbench_mcp.tasks.model.episode import Episode, WebRequest, read_web_requests
from pawbench_mcp.tasks.model.failure import GraderError
from pawbench_mcp.tasks.model.files import (
    Blobs,
    Entry,
    LinkResolver,
    Tree,
    file_entry,
    folders_above,
    load_tree,
    overlay,
    subtree,
    without,
)
from pawbench_mcp.tasks.model.grade import TOTAL, TOTAL_RULE
from pawbench_mcp.tasks.model.task import Task
from pawbench_mcp.tasks.model.trace import Trace

# What the task environment provides for graders. One may be imported inside a string that is run later.
PACKAGES = ("pytest", "numpy", "pandas", "cvxpy", "openpyxl", "yaml", "PIL", "unified_planning", "openai")
LOG_FILE = "checks.log"

PYTEST_FILES = ("conftest.py", "pytest.ini")
MAX_TARGET_BYTES = 4095
"""Linux makes no link whose target is longer."""

_IMPORT = re.compile(r"(?:^|\\n)\s*(?:import|from) (\w+)", re.MULTILINE)

_RUNNER = guest_source(__file__, "run_checks.py")
_IMPORT_GUARD = guest_source(__file__, "sitecustomize.py")
_KEY_GUARD = guest_source(__file__, "answer_keys.py")

logger = logging.getLogger(__name__)


async def check(
    task: Task, episode: Episode, sandboxes: Sandboxes, judge: Gateway | None, records: Tree
) -> Checked:
    """Score the agent's work. Raises GraderError if the checks fail on the untouched workspace too."""
    logger.info("Running the checks on the agent's workspace")
    snapshot = await to_thread.run_sync(load_tree, sandboxes.blobs, episode.workspace)
    staged = (
        await to_thread.run_sync(load_tree, sandboxes.blobs, episode.staged) if task.setup else task.files
    )
    trace = await to_thread.run_sync(Trace.load, sandboxes.blobs, episode.trace)
    requests = await to_thread.run_sync(read_web_requests, sandboxes.blobs, episode.web_requests)

    async def run(start: Tree, workspace: Tree, steps: Trace, asked: list[WebRequest], logs: Tree) -> Checked:
        deeds = {"transcript": transcript(steps, with_turns=task.is_conversation)}
        if task.web:
            deeds["web_requests"] = [request.model_dump() for request in asked]
        runner = await _run(task, start, workspace, deeds, sandboxes, judge)
        return _read(await outcome_of(runner, sandboxes.blobs, logs), task)

    try:
        return await run(staged, snapshot, trace, requests, records)
    except GraderError as failure:
        control = partial(run, task.files, task.files, trace_of_replies(task, "Done."), [], {})
        return await zero_unless_broken(failure, control)


def for_checks(snapshot: Tree, task: Task) -> Tree:
    """Lay out a snapshot as PawBench's checks expect it, with the grader's own files put back."""
    tree = overlay(snapshot, _moved_to_root(snapshot, "output"))
    tree = _with_gaps_filled(tree)
    tree = _with_staged_pytest_files(tree, task)
    return _with_answer_keys(tree, task)


async def outcome_of(runner: Completed, blobs: Blobs, records: Tree) -> Json:
    """Parse a runner's report, and add its log to `records`. Raises GraderError if the checks did not finish."""
    if runner.stderr:
        records[LOG_FILE] = await to_thread.run_sync(file_entry, blobs, runner.stderr)
    if runner.timed_out:
        raise GraderError(
            "The checks did not end in time. Raise check_seconds under [limits] if they need longer."
        )

    outcome = None
    if not runner.exit_code:  # If the runner was killed, something else may have written its output.
        with suppress(ValueError):
            outcome = well_formed(mapping(json.loads(runner.stdout)))
    if outcome is None:
        summary = f"The checks ended with code {runner.exit_code} and no result"
        raise GraderError(f"{summary}: {runner.text[-500:]}", summary=f"{summary}.")
    if "missing" in outcome:
        raise GraderError(
            f"The checks import {', '.join(outcome['missing'])}, which this sandbox lacks. "
            "Use the task environment that is built for you, or add them to your own."
        )
    if "replaced" in outcome:
        raise GraderError(f"Code that the checks ran replaced the grader's own {outcome['replaced']}.")
    if "raised" in outcome:
        error = describe_error(outcome["raised"], prompt="") or "an exception"
        raise GraderError(f"The checks raised {outcome['raised']}", summary=f"The checks raised {error}.")
    return outcome


async def _run(
    task: Task, staged: Tree, workspace: Tree, deeds: Json, sandboxes: Sandboxes, judge: Gateway | None
) -> Completed:
    """Run the checks in a new sandbox. `deeds` has the transcript, and any web requests.

    Checks that call a model reach `judge` through the gateway.
    """
    seconds = sandboxes.settings.limits.check_seconds
    tree = await to_thread.run_sync(for_checks, workspace, task)
    environment = await sandboxes.environment_for(task)

    async with sandboxes.open(environment, seconds=seconds + 600) as sandbox:
        guard = f"{sandbox.scratch}/guard"
        await sandbox.put(await with_setup(task, environment, sandbox, staged, tree))
        await sandbox.write(f"{guard}/sitecustomize.py", _IMPORT_GUARD)
        if task.answer_keys:
            await sandbox.write(f"{guard}/pawbench_answer_keys.py", _KEY_GUARD)
            await sandbox.write(f"{guard}/answer_keys.json", _files_to_guard(workspace, task))

        pytest_settings = f"{sandbox.workspace}/pytest.ini" if "pytest.ini" in task.files else "/dev/null"
        test_report = f"{guard}/report.xml"
        pytest_options = ["-c", pytest_settings, "--rootdir", sandbox.workspace, f"--junitxml={test_report}"]
        env = {
            "PYTHONPATH": guard,
            "PAWBENCH_WORKSPACE": sandbox.workspace,
            "PYTEST_ADDOPTS": shlex.join(pytest_options),
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        }
        imported = _IMPORT.findall(task.checks)
        job = {
            "code": task.checks,
            "packages": [name for name in PACKAGES if name in imported],
            **deeds,
            "workspace": sandbox.workspace,
            "test_report": test_report,
        }

        async with _judge_variables(judge if task.checks_call_a_model else None, sandbox) as variables:
            return await sandbox.run(
                ["python3", "-c", _RUNNER],
                stdin=json.dumps(job).encode(),
                env=env | variables,
                cwd=sandbox.home,
                seconds=seconds,
            )


def _files_to_guard(workspace: Tree, task: Task) -> str:
    """List the answer keys, and the hashes of the agent's files. The prompt may name a key as a program's input."""
    keys: list[str] = []
    for path, entry in task.answer_keys.items():
        if entry.kind == "file" and path not in task.written_messages:
            keys.append(path)
    given = {entry.digest for entry in (*task.files.values(), *task.answer_keys.values())}
    written = {entry.digest for entry in workspace.values()} - given
    return json.dumps({"keys": keys, "written": sorted(written)})


@asynccontextmanager
async def _judge_variables(judge: Gateway | None, sandbox: Sandbox) -> AsyncGenerator[dict[str, str]]:
    """Serve the judge inside the sandbox, and yield the variables that point the checks at it."""
    if not judge:
        yield {}
        return

    async with serve_gateway(judge, sandbox) as endpoint:
        yield {"JUDGE_BASE_URL": endpoint.url, "JUDGE_API_KEY": endpoint.token, "JUDGE_MODEL": endpoint.model}
    judge.check_provider()


def _read(outcome: Json, task: Task) -> Checked:
    """Average the checks' values. Raises GraderError unless there is at least one and all are from 0 to 1."""
    returned = mapping(outcome.get("values"))
    if not 0 < len(returned) <= MAX_CHECKS:
        raise GraderError(
            f"grade() returned {len(returned)} numbers. It must return a dict of 1 to {MAX_CHECKS}."
        )

    values = {name: fraction(f"The check {name[:100]!r}", value) for name, value in returned.items()}
    reasons = attach(_describe_subprocesses(outcome, task.written_messages), values, LOG_FILE)
    if outcome.get("by_keyword") and TOTAL in values:
        return Checked(values[TOTAL], values, reasons, rule=TOTAL_RULE)
    return Checked(fmean(values.values()), values, reasons)


def _describe_subprocesses(outcome: Json, prompt: str) -> str:
    """Say which tests did not pass, or else how the last program that failed ended."""
    tests = [FailedTest(**test) for test in objects(outcome.get("failed_tests"))]
    if tests:
        return describe_tests(tests, prompt)

    program = mapping(outcome.get("failed_program"))
    if not program:
        return ""
    sentence = f"The checks ran {program['name']}, which {program['ending']}"
    if error := describe_error(program["output"], prompt):
        return f"{sentence} ({error})."
    return f"{sentence}."


def _moved_to_root(tree: Tree, folder: str) -> Tree:
    """Return a folder's contents as they would be at the root. Links still lead where they did."""
    links = LinkResolver(tree, SandboxPaths.workspace)
    real_folder = links.resolve(folder) if folder in tree else folder
    if not real_folder:
        return {}

    moved: Tree = {}
    for path, entry in subtree(tree, real_folder).items():
        if entry.kind != "link":
            moved[path] = entry
            continue

        target = links.resolve(f"{real_folder}/{path}")
        if target is None:
            if path not in tree:  # A link that is broken or leads outside must not replace anything.
                moved[path] = entry
        elif not f"{target}/".startswith(f"{path}/"):  # Nor may a link replace its own target.
            relative = "../" * path.count("/") + (target or ".")
            if len(relative.encode()) <= MAX_TARGET_BYTES:
                moved[path] = Entry(kind="link", target=relative)
    return moved


def _with_gaps_filled(tree: Tree) -> Tree:
    """Copy each file of `workspace/` to the root, if the file there is absent or empty."""
    fillers: Tree = {}
    for path, entry in subtree(tree, "workspace").items():
        present = tree.get(path)
        is_gap = present is None or (present.kind == "file" and not present.size)
        if entry.kind == "file" and is_gap:
            fillers[path] = entry
    return overlay(tree, fillers)


def _with_staged_pytest_files(tree: Tree, task: Task) -> Tree:
    """Put back the files that configure pytest as the task staged them, unless the prompt asks for one."""
    guarded = [name for name in PYTEST_FILES if name not in task.written_messages]

    def is_guarded(path: str) -> bool:
        return path.rpartition("/")[2] in guarded

    staged = {path: entry for path, entry in task.files.items() if is_guarded(path)}
    return overlay(without(tree, is_guarded), staged)


def _with_answer_keys(tree: Tree, task: Task) -> Tree:
    """Add the answer keys. They replace whatever the agent put in a folder that holds only answer keys."""
    if not task.answer_keys:
        return tree
    shared = folders_above(task.files) | task.files.keys()
    own_folders = {path.rpartition("/")[0] for path in task.answer_keys} - shared
    tree = overlay(without(tree, own_folders.__contains__), task.answer_keys)

    # Drop the agent's links that could show the checks an answer key as the agent's own work. A link that leaves
    # the workspace is dropped too, since it could come back in through /proc.
    forbidden = {None, "", *task.answer_keys, *folders_above(task.answer_keys)}
    links = LinkResolver(tree, SandboxPaths.workspace)
    kept: Tree = {}
    for path, entry in tree.items():
        is_agents_link = entry.kind == "link" and entry != task.files.get(path)
        if not (is_agents_link and links.resolve(path) in forbidden):
            kept[path] = entry
    return kept
