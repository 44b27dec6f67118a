"""The flags that fail a build. A gate that cannot tell fails."""

import pytest

from tests.support.results import command, labelled_tasks, record
from tests.support.suites import returning

TASKS = labelled_tasks(40)
REGRESSION = ["--fail-on-regression"]


def every(score, count=40):
    return dict.fromkeys(list(TASKS)[:count], score)


CASES = {
    "nothing changed": (every(1), every(1), REGRESSION, 0, "scores the same"),
    "one flaky task": (every(1), every(1) | every(0, 1), REGRESSION, 0, "could be chance"),
    "one error in the baseline": (
        every(1) | every("error", 1),
        every(1),
        REGRESSION,
        0,
        "baseline has no score",
    ),
    "one error among repeats": (
        every([1, 1]),
        every([1, 1]) | {"t0": [1, "error"]},
        REGRESSION,
        0,
        "the same",
    ),
    "an outage on the failures": (
        every([1, 0] * 2),
        every([1, *["error"] * 3]),
        REGRESSION,
        1,
        "--only errored",
    ),
    "an outage on everything": (every(1), every("error"), REGRESSION, 1, "lacks scores"),
    "an outage in the baseline": (every(1) | every("error", 30), every(1), REGRESSION, 1, "could hide"),
    "two of the tasks": (every(1), every(1, 2), REGRESSION, 1, "add --slice 'task=t0|t1'"),
    "half of the tasks": (every(1), every(1, 20), ["--max-drop", 0.1], 1, "ran 20 of the baseline's 40"),
    "a slice that is named": (
        every(1),
        every(1, 20),
        [*REGRESSION, "--slice", "task=t0|t1|t2|t3|t4|t5"],
        0,
        "same",
    ),
    "three tasks that all fall": (every(1, 3), every(0, 3), REGRESSION, 1, "too few"),
    "three tasks with a limit": (every(1, 3), every(1, 3), [*REGRESSION, "--max-drop", 0], 0, "the same"),
    "three falls and no rise": (every(1), every(1) | every(0, 3), REGRESSION, 1, "none rose"),
    "a fall of just the limit": (every(0.8), every(0.7), ["--max-drop", 0.1], 0, "10.0 points lower"),
    "gaps near the limit": (
        every([1, 1]),
        every([1, 1]) | every([1, "error"], 6),
        ["--max-drop", 0.05],
        1,
        "hide",
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
async def test_a_comparison_passes_only_if_it_rules_out_a_regression(mcp, home, environment, case):
    baseline, candidate, options, code, words = CASES[case]
    await mcp.add(**TASKS)
    runs = await record(home, baseline), await record(home, candidate)
    exit_code, output = await command(environment, "compare", *runs, *options)

    assert exit_code == code, output
    assert words in output, output


@pytest.mark.slow
async def test_fail_under_allows_for_rounding_and_applies_to_each_pair(mcp, environment):
    checks = returning("{'written': 0.7 * (here / 'answer.txt').exists()}")
    await mcp.add(**{name: {"checks": checks} for name in "abc"})
    run = ["run", "--suite", "small", "--harness", "oracle", "--fail-under"]
    code, output = await command(environment, *run, 0.3, "--harness", "noop")

    assert (await command(environment, *run, 0.7))[0] == 0
    assert code == 1
    assert "none on noop misses" in output and "none on oracle misses" not in output


@pytest.mark.slow
async def test_the_comment_for_a_pull_request_leads_with_the_failure_and_keeps_names_as_text(
    mcp, home, environment
):
    await mcp.add(**TASKS)
    await record(home, every(1))
    await record(home, {("@all | <b>[x](y)", "builtin"): every(1) | every(0, 20)})
    code, comment = await command(environment, "compare", "run-1", "run-2", "--markdown", *REGRESSION)

    assert code == 1
    assert "**Failed:** a regression of 50.0 points on all tasks" in comment
    assert "### small: worse\n" in comment
    assert "| Slice | Tasks | Change | Interval | p | Verdict |\n| --- |" in comment
    assert "| Tokens | 1000 | 1000 | +0 |" in comment
    assert r"- Candidate: @&#8288;all \| \<b\>\[x\](y) on builtin" in comment
