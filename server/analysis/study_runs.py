"""Sorting runs into studies. A study is all that was tried for one suite, model and base harness.

Nobody declares a study, and names play as small a part as they can. A model is the one that its alias stands for, a
variant is its content, all of the user's own harnesses are one family, and so are suites that share most tasks.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from pawbench_mcp.server.analysis.pairs import Pair
from pawbench_mcp.server.analysis.selection import run_number
from pawbench_mcp.store.configurations import Configuration, load_configurations, partial_configuration
from pawbench_mcp.store.database import Store
from pawbench_mcp.store.records import NO_MODEL, UNDER_WAY, Look, Plan, Run
from pawbench_mcp.store.runs import load_runs
from pawbench_mcp.store.studies import (
    CellGroup,
    StudyRun,
    StudySide,
    load_cell_groups,
    load_deleted_runs,
    load_notes,
    load_prompts,
)
from pawbench_mcp.tasks.slices import split_of

OWN_HARNESSES = "your own"

Subject = tuple[str, str]
"""A study's model and its family of harnesses."""


def subject_of(model: str, configuration: Configuration) -> Subject:
    is_own = "own-" in configuration.harness_version
    return configuration.model or model, OWN_HARNESSES if is_own else configuration.harness


def sides_by_subject(
    plan: Plan, configurations: Mapping[Pair, Configuration]
) -> dict[Subject, list[StudySide]]:
    """Sort a run's pairs by their study. The control comes first: the baseline, or else one with fewest variants."""

    as_named = [plan.sides.baseline, *plan.sides.candidates] if plan.sides else []

    def precedence(pair: Pair) -> int:
        return as_named.index(pair) if pair in as_named else len(configurations[pair].variants)

    sides = defaultdict[Subject, list[StudySide]](list)
    for model, harness in sorted(configurations, key=precedence):
        configuration = configurations[model, harness]
        if model == NO_MODEL:
            continue
        subject = subject_of(model, configuration)
        plain = configuration.model_copy(update={"harness": subject[1], "packages": {}, "variants": {}})
        versions = {version or name: "" for name, version in configuration.variants.items()}
        sides[subject].append(
            StudySide(
                model=model,
                harness=harness,
                content=plain.model_copy(update={"variants": versions}).id,
                content_without_variants=plain.id,
                variants=configuration.variants,
            )
        )
    return sides


async def describe_runs(store: Store, runs: Iterable[Run]) -> list[StudyRun]:
    """Describe each run once for each of its studies. Forks, attempts and other programs' runs are in none."""
    by_id = {run.id: run for run in runs if run.plan.kind == "run" and run.is_readable}
    groups = await load_cell_groups(store, by_id)
    recorded = await load_configurations(store, (group.configuration_id for group in groups))
    notes = await load_notes(store)
    groups_by_run = defaultdict[str, list[CellGroup]](list)
    for group in groups:
        groups_by_run[group.run_id].append(group)

    described: list[StudyRun] = []
    for run_id, own_groups in groups_by_run.items():
        run = by_id[run_id]
        configurations: dict[Pair, Configuration] = {}
        for group in own_groups:
            configuration = recorded.get(group.configuration_id or "")
            configurations[group.model, group.harness] = configuration or partial_configuration(
                run.plan, group.harness
            )
        for subject, sides in sides_by_subject(run.plan, configurations).items():
            study_run = _study_run(run, subject, sides, own_groups)
            described.append(study_run.model_copy(update={"notes": tuple(notes[run_id])}))
    return described


def _study_run(
    run: Run, subject: Subject, sides: Sequence[StudySide], groups: Sequence[CellGroup]
) -> StudyRun:
    graded: set[str] = set()
    with_costs: list[StudySide] = []
    looks: list[Look] = []
    for side in sides:
        own = [group for group in groups if (group.model, group.harness) == side.pair]
        for group in own:
            graded.update(filter(None, json.loads(group.graded_tasks)))
        with_costs.append(side.model_copy(update={"cost_usd": total_cost(group.cost_usd for group in own)}))
        if look := run.plan.look_of(side.pair):
            looks.append(look)
        elif run.plan.looks is None and side.has_added_variants:
            looks.append(Look(pair=side.pair, number=0))

    test_task_count = sum(split_of(task) == "test" for task in graded)
    may_show_results = run.status in UNDER_WAY and run.plan.looks
    return StudyRun(
        run_id=run.id,
        suite=run.suite,
        model=subject[0],
        family=subject[1],
        label=run.label,
        slice=run.plan.slice,
        created_at=groups[0].created_at,
        sides=tuple(with_costs),
        test_task_count=test_task_count,
        looks=tuple(looks) if test_task_count or may_show_results else (),
    )


async def load_study_runs(store: Store) -> list[StudyRun]:
    """Load what every study has of every run, stored or deleted, oldest first."""
    runs = await describe_runs(store, await load_runs(store)) + await load_deleted_runs(store)
    return sorted(runs, key=lambda run: run_number(run.run_id))


async def runs_of_study(
    store: Store, runs: Iterable[StudyRun], suite: str, subject: Subject
) -> list[StudyRun]:
    """Keep the runs of one study. Another suite's count if it has half of these tasks, or they are half of its own."""
    candidates = [run for run in runs if (run.model, run.family) == subject]
    same_suites = {suite}
    if others := {run.suite for run in candidates} - same_suites:
        tasks = await load_prompts(store, suite)
        for other in others:
            others_tasks = await load_prompts(store, other)
            if 2 * len(tasks & others_tasks) >= max(1, min(len(tasks), len(others_tasks))):
                same_suites.add(other)
    return [run for run in candidates if run.suite in same_suites]


def count_looks(runs: Iterable[StudyRun]) -> int:
    """A look's own number also covers those of which nothing else is known here, as in a run from a bundle."""
    looks = [look for run in runs for look in run.looks if look.weight]
    return max([sum(look.weight for look in looks), *(look.number for look in looks)])


def total_cost(costs: Iterable[float | None]) -> float | None:
    """One unknown cost makes the total unknown."""
    listed = list(costs)
    return None if None in listed else round(sum(filter(None, listed)), 6)
