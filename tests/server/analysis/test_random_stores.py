"""What holds for any store. Each seed makes one with gaps, samples, reruns, unequal repeats and changed settings."""

import csv
import json
import random
from collections import defaultdict
from itertools import permutations
from pathlib import Path
from statistics import fmean

import pytest

from tests.support.pages import embedded
from tests.support.results import command, labelled_tasks, record

TASKS = labelled_tasks(20)
PAIRS = [("a", "x"), ("a", "y"), ("b", "x")]
SLICES = ("", "modality=text")

each_seed = pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 25))]
)


async def fill(mcp, home, luck):
    await mcp.add(**TASKS)
    strengths = {pair: luck.choice([0.1, 0.5, 0.9]) for pair in PAIRS}

    def outcome(pair, error_rate):
        if luck.random() < error_rate:
            return luck.choice(["error", "error", "needs_judge", "queued"])
        return luck.choice([1, 1, 0.8]) if luck.random() < strengths[pair] else luck.choice([0, 0, 0.3])

    for number in range(luck.randint(2, 5)):
        tasks = luck.sample(list(TASKS), luck.choice([20, 20, 19, 8, 2]) if number else 20)
        repeats, error_rate = luck.choice([1, 1, 2, 5]), luck.choice([0, 0, 0.04, 0.3])
        results = {
            pair: {task: [outcome(pair, error_rate) for _ in range(repeats)] for task in tasks}
            for pair in (luck.sample(PAIRS, luck.randint(1, 3)) if number else PAIRS)
        }
        changes = luck.choice(
            [{}, {}, {}, {"version": "2"}, {"sandbox": "local"}, {"plan": {"chosen_from": "run-1"}}]
        )
        await record(home, results, status="cancelled", **changes if number else {})


def side_of(pair):
    return f"model={pair[0]}, harness={pair[1]}"


async def scores_and_verdicts(mcp):
    """Rows are known by their pair and their first run, since a later run can give them a variation."""
    scores, verdicts = {}, set()
    for chosen in SLICES:
        for row in await mcp.every("get_leaderboard", "rows", suite="small", slice=chosen):
            scores[chosen, row["model"], row["harness"], row["run_ids"][0]] = row["score"]
    for baseline, candidate in permutations(PAIRS, 2):
        if baseline < candidate:
            found = await mcp.call(
                "compare", baseline=side_of(baseline), candidate=side_of(candidate), suite="small"
            )
            for change in [found, *found["by_slice"]]:
                if change["verdict"] in ("better", "worse"):
                    verdicts.add((baseline, candidate, change["slice"], change["verdict"]))
    return scores, verdicts


@each_seed
async def test_an_error_or_an_unrelated_partial_run_lowers_no_score_and_makes_no_verdict(mcp, home, seed):
    luck = random.Random(seed)
    await fill(mcp, home, luck)
    scores, verdicts = await scores_and_verdicts(mcp)
    additions = [
        (
            {
                pair: dict.fromkeys(luck.sample(list(TASKS), 7), ["error"] * luck.randint(1, 6))
                for pair in PAIRS[:2]
            },
            {},
        ),
        ({PAIRS[0]: dict.fromkeys(TASKS, "error")}, {"version": "3"}),
        ({("c", "x"): {task: luck.random() for task in luck.sample(list(TASKS), 3)}}, {}),
        ({PAIRS[1]: {"t1": luck.random()}}, {"judge": "j", "version": "4"}),
    ]

    for results, conditions in additions:
        await record(home, results, **conditions)
        later_scores, later_verdicts = await scores_and_verdicts(mcp)

        assert later_verdicts <= verdicts
        assert {row: later_scores.get(row) for row, score in scores.items() if score is not None} == {
            row: score for row, score in scores.items() if score is not None
        }


@each_seed
async def test_the_tools_the_commands_the_exports_and_the_page_give_the_same_figures(
    mcp, home, environment, seed
):
    await fill(mcp, home, random.Random(seed))
    board = await mcp.call("get_leaderboard", suite="small", limit=100)
    [report] = (await mcp.call("export_results", suite="small", format="html"))["paths"]
    overview = embedded(report, "data")["answers"]["overview"][0]["answer"]
    live = await mcp.call("viewer_data", query="overview", arguments={"suite": "small"})
    printed = json.loads((await command(environment, "leaderboard", "--json"))[1])

    assert board["rows"] == printed["rows"] == overview["board"]["rows"] == live["board"]["rows"]
    assert overview["contests"] == live["contests"]
    for contest in overview["contests"]:
        baseline, candidate = contest["sides"]
        found = await mcp.call("compare", baseline=baseline, candidate=candidate, suite="small")
        assert contest["change"].items() <= found.items()
    assert (
        json.loads((await command(environment, "compare", baseline, candidate, "--json"))[1])["summary"]
        == found["summary"]
    )

    exported = await mcp.result("export_results", suite="small", format="pawbench")
    lower_bounds = {
        (row["model"], row["harness"], row.get("variation")): row["score_bounds"][0] for row in board["rows"]
    }
    for path in [] if exported.is_error else exported.structured_content["paths"]:
        submission = json.loads(Path(path).read_text())
        key = submission["model"], submission["harness"], submission.get("variation")
        assert submission["overall"] == pytest.approx(lower_bounds[key], abs=1e-4)


@each_seed
async def test_a_runs_figures_follow_from_its_cells(mcp, home, seed):
    await fill(mcp, home, random.Random(seed))
    for run in await mcp.every("list_runs", "runs"):
        [table] = (await mcp.call("export_results", run_id=run["run_id"], format="csv"))["paths"]
        scores = defaultdict(lambda: defaultdict(list))
        for line in csv.DictReader(Path(table).read_text(encoding="utf-8-sig").splitlines()):
            scores[line["model"], line["harness"]][line["task"]] += (
                [float(line["score"])] if line["score"] else []
            )
        rows = await mcp.every("get_leaderboard", "rows", run_ids=[run["run_id"]])

        for found in [*run["pairs"], *rows]:
            by_task = scores[found["model"], found["harness"]].values()
            means = [fmean(repeats) for repeats in by_task if repeats]
            is_covered = 10 * len(means) >= 9 * len(by_task)
            assert found["coverage"] == pytest.approx(len(means) / len(by_task), abs=1e-4)
            assert found["score"] == (pytest.approx(fmean(means), abs=1e-6) if is_covered else None)
