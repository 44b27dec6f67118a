"""A task's `test_command` as its checks."""

import json

import pytest

from pawbench_mcp.grading.checkers.repository_tests import EXIT_CODE, read_report
from tests.support.suites import CHECKS

JUNIT = b"""<testsuites><testsuite><testcase classname="m" name="a"/>
<testcase classname="m" name="b"><failure message="no"/></testcase>
<testcase classname="m" name="c"><skipped/></testcase>
</testsuite></testsuites>"""
STATUSES = {"a": "passed", "b": "failed", "c": "pending"}
JEST = {
    "name": "/workspace/m",
    "assertionResults": [{"fullName": name, "status": STATUSES[name]} for name in STATUSES],
}
TAP = "TAP version 13\n# m\nok 1 a\nnot ok 2 - b\nok 3 c # SKIP\n1..3\n"


@pytest.mark.parametrize(
    ("written", "output"), [(JUNIT, ""), (json.dumps({"testResults": [JEST]}).encode(), ""), (b"", TAP)]
)
def test_each_kind_of_report_names_the_same_tests_and_a_skipped_one_has_not_passed(written, output):
    report = read_report(written, output, 1)

    assert (report.passed, list(report.failed)) == (["m::a"], ["m::b"])


def test_assertions_of_one_name_stay_apart_and_without_a_report_the_exit_code_counts():
    assert read_report(b"", "1..2\nok 1 same\nok 2 same", 0).passed == ["same", "same (2)"]
    assert read_report(b"<broken", "ok then", 0).passed == [EXIT_CODE]
    assert list(read_report(b"{broken", "ok then", 2).failed) == [EXIT_CODE]


async def graded(cell_runner, **task):
    made = cell_runner.task(**{"checks": "", **task})
    return await cell_runner.grade(made, await cell_runner.play(made, "oracle"))


@pytest.mark.slow
async def test_a_test_that_fails_on_the_untouched_task_too_is_an_error_and_not_the_agents_zero(cell_runner):
    tests = {"test_command": "echo 1..2; echo ok 1 new; echo not ok 2 old", "fail_to_pass": ["new"]}
    grade = await graded(cell_runner, **tests, pass_to_pass=["old"])

    assert (grade.score, grade.error.kind) == (None, "grader")
    assert (await graded(cell_runner, **tests)).score == 1


@pytest.mark.slow
async def test_with_no_names_every_test_counts_and_python_checks_give_the_other_half(cell_runner):
    assert (await graded(cell_runner, test_command="grep 42 answer.txt")).score == 1
    assert (await graded(cell_runner, test_command="echo 1..1; echo ok 1 a; exit 1")).score == 0
    assert (await graded(cell_runner, test_command="false", checks=CHECKS)).score == 0.5
