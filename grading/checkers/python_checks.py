"""A task's automated checks, run in a fresh sandbox with no network on a copy of the snapshot."""

import json
import re
import shlex
from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean

from anyio import to_thread

from ...sandbox.episode.records import Episode
from ...sandbox.gateway.endpoint import serve_gateway
from ...sandbox.gateway.gateway import Gateway
from ...sandbox.gateway.trace.model import Trace
from ...sandbox.runtime.sandbox import Completed, Sandbox
from ...sandbox.runtime.sandboxes import Sandboxes
from ...tasks.common.files import Blobs, Tree, file_entry, load_tree
from ...tasks.common.json_values import Json, mapping, well_formed
from ...tasks.model import Task
from ..errors import GraderError
from ..transcript import transcript
from ..workspace import for_checks

# What the task environment provides for graders. One may be imported inside a string that is run later.
PACKAGES = ("pytest", "numpy", "pandas", "cvxpy", "openpyxl", "yaml", "PIL", "unified_planning", "openai")
MAX_CHECKS = 500

_GUEST = Path(__file__).parents[1] / "guest"
_RUNNER = (_GUEST / "run_checks.py").read_text()
_IMPORT_GUARD = (_GUEST / "sitecustomize.py").read_text()


@dataclass(frozen=True)
class Checked:
    score: float
    values: dict[str, float]
    reasons: dict[str, str] = field(default_factory=dict[str, str])
    warnings: tuple[str, ...] = ()


async def check(
    task: Task, episode: Episode, sandboxes: Sandboxes, judge: Gateway | None, records: Tree
) -> Checked:
    runner = await _run(task, episode, sandboxes, judge)
    return _read(await outcome_of(runner, sandboxes.blobs, records))


async def _run(task: Task, episode: Episode, sandboxes: Sandboxes, judge: Gateway | None) -> Completed:
    """Checks that call a model reach `judge` through the gateway."""
    seconds = sandboxes.settings.limits.check_seconds
    snapshot = await to_thread.run_sync(load_tree, sandboxes.blobs, episode.workspace)
    trace = await to_thread.run_sync(Trace.load, sandboxes.blobs, episode.trace)
    tree = await to_thread.run_sync(for_checks, snapshot, task)

    async with sandboxes.open(await sandboxes.environment(task.runtime), seconds=seconds + 600) as sandbox:
        guard = f"{sandbox.scratch}/guard"
        await sandbox.put(tree)
        await sandbox.write(f"{guard}/sitecustomize.py", _IMPORT_GUARD)

        pytest_settings = f"{sandbox.workspace}/pytest.ini" if "pytest.ini" in task.files else "/dev/null"
        env = {
            "PYTHONPATH": guard,
            "PAWBENCH_WORKSPACE": sandbox.workspace,
            "PYTEST_ADDOPTS": shlex.join(["-c", pytest_settings, "--rootdir", sandbox.workspace]),
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        }
        job = {"code": task.checks, "transcript": transcript(trace), "workspace": sandbox.workspace}
        stdin = json.dumps(job | {"packages": imported_packages(task.checks)}).encode()

        async with _judge_variables(judge if task.checks_call_a_model else None, sandbox) as variables:
            command = ["python3", "-c", _RUNNER]
            return await sandbox.run(
                command, stdin=stdin, env=env | variables, cwd=sandbox.home, seconds=seconds
            )


def _read(outcome: Json) -> Checked:
    """Raises GraderError unless there is at least one value and all lie between 0 and 1."""
    returned = mapping(outcome.get("values"))
    if not 0 < len(returned) <= MAX_CHECKS:
        raise GraderError(
            f"grade() returned {len(returned)} numbers. It must return a dict of 1 to {MAX_CHECKS}."
        )

    values = {name: fraction(f"The check {name[:100]!r}", value) for name, value in returned.items()}
    return Checked(fmean(values.values()), values)


def fraction(whose: str, value: object) -> float:
    if not (isinstance(value, float) and -1e-9 <= value <= 1 + 1e-9):
        raise GraderError(f"{whose} returned {value}. A value must be from 0 to 1.")
    return min(1, max(0, value))


async def outcome_of(runner: Completed, blobs: Blobs, records: Tree) -> Json:
    """What a runner reported. Raises GraderError if the code that it ran did not come to a proper end."""
    if runner.stderr:
        records["checks.log"] = await to_thread.run_sync(file_entry, blobs, runner.stderr)
    if runner.timed_out:
        raise GraderError("The checks did not end in time. Mend them, or raise check_seconds under [limits].")
    try:
        outcome: Json = well_formed(mapping(json.loads(runner.stdout)))
    except ValueError:
        raise GraderError(
            f"The checks ended with code {runner.exit_code} and no result: {runner.text[-500:]}"
        ) from None

    if "missing" in outcome:
        raise GraderError(
            f"The checks import {', '.join(outcome['missing'])}, which this sandbox lacks. "
            "Use the task environment that is built for you, or add them to your own."
        )
    if "raised" in outcome:
        raise GraderError(f"The checks raised {outcome['raised']}")
    return outcome


def imported_packages(code: str) -> list[str]:
    return [
        name
        for name in PACKAGES
        if re.search(rf"(?:^\s*|\\n\s*)(?:import|from) {name}\b", code, re.MULTILINE)
    ]


@asynccontextmanager
async def _judge_variables(judge: Gateway | None, sandbox: Sandbox) -> AsyncGenerator[dict[str, str]]:
    if not judge:
        yield {}
        return

    async with serve_gateway(judge, sandbox) as endpoint:
        yield {"JUDGE_BASE_URL": endpoint.url, "JUDGE_API_KEY": endpoint.token, "JUDGE_MODEL": endpoint.model}
    judge.check_provider()
