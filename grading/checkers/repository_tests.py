"""Run a task's `test_command` on a copy of the agent's workspace, with the task's own test files in it."""

import json
import logging
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from statistics import fmean
from xml.etree import ElementTree

from anyio import to_thread

from pawbench_mcp.grading.checkers import python_checks
from pawbench_mcp.grading.checkers.checked import (
    Checked,
    FailedTest,
    attach,
    describe_tests,
    zero_unless_broken,
)
from pawbench_mcp.sandbox.gateway.gateway import Gateway
from pawbench_mcp.sandbox.runtime.sandboxes import Sandboxes
from pawbench_mcp.sandbox.runtime.task_setup import with_setup
from pawbench_mcp.tasks.common.errors import some_of
from pawbench_mcp.tasks.common.json_values import mapping, objects
from pawbench_mcp.tasks.common.limits import MEGABYTE
from pawbench_mcp.tasks.common.text import one_line
from pawbench_mcp.tasks.model.episode import Episode
from pawbench_mcp.tasks.model.failure import GraderError
from pawbench_mcp.tasks.model.files import Tree, file_entry, load_tree, overlay, without
from pawbench_mcp.tasks.model.task import RepositoryTests, Task, is_test_file

LOG_FILE = "tests.log"
MAX_REPORT_BYTES = 32 * MEGABYTE
MAX_NAME_CHARACTERS = 300

EXIT_CODE = "the command exits with 0"
"""The one test of a command that reports none."""
RULE = "1 if every test that counts passes, and otherwise 0"

_TAP_RESULT = re.compile(r"\s*(not )?ok\b *\d* *(?:- )?(.*?)(?: # (?:(skip|todo)|time=).*)?", re.IGNORECASE)
_TAP_TITLE = re.compile(r"\s*# (?:Subtest: )?(.*)")

Outcome = tuple[str, str | None]
"""A test's name, and the message of its failure. That is None if it passed."""

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Report:
    """How each test came out. A skipped test is in neither collection."""

    passed: list[str]
    failed: dict[str, str]
    """The message of each, by its name."""
    exit_code: int
    output: str


async def check(
    task: Task, episode: Episode, sandboxes: Sandboxes, judge: Gateway | None, records: Tree
) -> Checked:
    """Score the agent's work. Raises GraderError if the tests have stopped working on the untouched task."""
    assert task.repository_tests
    tests = task.repository_tests
    staged = await to_thread.run_sync(load_tree, sandboxes.blobs, episode.staged)
    work = await to_thread.run_sync(load_tree, sandboxes.blobs, episode.workspace)

    async def control() -> Checked:
        untouched = await run_tests(task, task.files, task.files, sandboxes)
        if broken := _not_passed(tests.pass_to_pass, untouched):
            raise GraderError(
                f"These tests now fail on the untouched task too: {some_of(broken, 5)}. Its dependencies may have "
                "changed. Pin their versions in the setup, or take the tests out of pass_to_pass."
            )
        return _score(tests, untouched, task)

    logger.info("Running the task's tests on the agent's workspace")
    try:
        report = await run_tests(task, staged, work, sandboxes)
    except GraderError as failure:
        checked = await zero_unless_broken(failure, control)
    else:
        records[LOG_FILE] = await to_thread.run_sync(file_entry, sandboxes.blobs, report.output.encode())
        checked = _score(tests, report, task)
        if _not_passed(tests.pass_to_pass, report):
            await control()

    if not task.checks:
        return checked
    other = await python_checks.check(task, episode, sandboxes, judge, records)
    return Checked(
        score=fmean([checked.score, other.score]),
        values=other.values | checked.values,
        reasons=other.reasons | checked.reasons,
        warnings=checked.warnings + other.warnings,
        crash=checked.crash or other.crash,
        rule=f"The mean of the checks' score and the tests', which is {RULE}",
    )


async def run_tests(task: Task, staged: Tree, work: Tree, sandboxes: Sandboxes) -> Report:
    """Run the tests in a new sandbox with no network. Raises GraderError if they do not end in time."""
    assert task.repository_tests
    tests, seconds = task.repository_tests, sandboxes.settings.limits.check_seconds
    tree = await to_thread.run_sync(_with_own_tests, task, tests, work)
    environment = await sandboxes.environment_for(task)

    async with sandboxes.open(environment, seconds=seconds + 600) as sandbox:
        await sandbox.put(await with_setup(task, environment, sandbox, staged, tree))
        path = f"{sandbox.scratch}/test-report"
        env = {
            "TEST_REPORT": path,
            "PYTEST_ADDOPTS": f"--junitxml={path} --continue-on-collection-errors --maxfail=0 --color=no",
            "CI": "true",  # Otherwise some runners wait for changes.
        }
        ran = await sandbox.run(
            tests.command, env=env, merge=True, most_bytes=MAX_REPORT_BYTES, seconds=seconds
        )
        if ran.timed_out:
            raise GraderError(
                "The tests did not end in time. Raise check_seconds under [limits] if they need longer."
            )
        written = await sandbox.run(["cat", path], most_bytes=MAX_REPORT_BYTES, seconds=60)
    return await to_thread.run_sync(read_report, written.stdout, ran.text, ran.exit_code)


def read_report(written: bytes, output: str, exit_code: int) -> Report:
    """Read a report in JUnit's XML or Jest's JSON, or else TAP in the output, or else the exit code."""
    outcomes: list[Outcome] = []
    with suppress(ElementTree.ParseError, ValueError, LookupError, RecursionError):
        outcomes = list(_jest_outcomes(written) if written.startswith(b"{") else _junit_outcomes(written))
    outcomes = outcomes or list(_tap_outcomes(output))
    outcomes = outcomes or [(EXIT_CODE, f"It exited with {exit_code}." if exit_code else None)]

    report = Report([], {}, exit_code, output)
    seen = Counter[str]()
    for written_name, message in outcomes:
        name = one_line(written_name.encode(errors="replace").decode())[:MAX_NAME_CHARACTERS]
        seen[name] += 1
        if seen[name] > 1:
            name += f" ({seen[name]})"
        if message is None:
            report.passed.append(name)
        else:
            report.failed[name] = message
    return report


def _junit_outcomes(written: bytes) -> Iterator[Outcome]:
    for case in ElementTree.fromstring(written).iter("testcase"):
        name = "::".join(filter(None, [case.get("classname"), case.get("name")]))
        failures = [*case.iter("failure"), *case.iter("error")]
        if failures:
            yield name, f"{failures[0].text or ''}\n{failures[0].get('message', '')}"
        elif case.find("skipped") is None:
            yield name, None


def _jest_outcomes(written: bytes) -> Iterator[Outcome]:
    for file in objects(mapping(json.loads(written)).get("testResults")):
        for test in objects(file.get("assertionResults")):
            name = f"{str(file.get('name')).rpartition('/')[2]}::{test.get('fullName')}"
            if test.get("status") == "passed":
                yield name, None
            elif test.get("status") == "failed":
                yield name, str(test.get("failureMessages"))


def _tap_outcomes(output: str) -> Iterator[Outcome]:
    """Each assertion is a test, so that one which a crash cuts off is missed. It is named after the title above it."""
    lines = output.splitlines()
    if not any(re.fullmatch(r"TAP version \d+|1\.\.\d+", line) for line in lines):
        return
    title = ""
    for line in lines:
        line = line[: 2 * MAX_NAME_CHARACTERS]
        if heading := _TAP_TITLE.fullmatch(line):
            title = heading[1]
        elif (result := _TAP_RESULT.fullmatch(line)) and not result[3]:
            name = "::".join(dict.fromkeys(filter(None, [title, result[2]])))
            yield name or "unnamed", "" if result[1] else None


def _with_own_tests(task: Task, tests: RepositoryTests, work: Tree) -> Tree:
    """Replace every test file, so that the agent's changes to them have no effect."""
    own = tests.files or {path: entry for path, entry in task.files.items() if is_test_file(path)}
    return overlay(overlay(without(work, is_test_file), own), task.answer_keys)


def _not_passed(names: tuple[str, ...], report: Report) -> list[str]:
    passed = set(report.passed)
    return [name for name in names if name not in passed]


def _score(tests: RepositoryTests, report: Report, task: Task) -> Checked:
    """A test that is skipped, or never reported, has not passed."""
    values: dict[str, float] = {}
    lost: list[str] = []
    for check_name, names in (("fail_to_pass", tests.fail_to_pass), ("pass_to_pass", tests.pass_to_pass)):
        if names:
            missing = _not_passed(names, report)
            values[check_name] = 1 - len(missing) / len(names)
            lost += missing
    if not values:  # The task names no tests, so all count.
        lost = list(report.failed) or ([EXIT_CODE] if report.exit_code else [])
        values["tests"] = float(not lost)

    reason = describe_tests(
        [FailedTest(name, report.failed.get(name, "")) for name in lost], task.written_messages
    )
    return Checked(float(not lost), values, attach(reason, values, LOG_FILE), rule=RULE)
