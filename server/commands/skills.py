"""The command `skill test`: a skill's evals, with and without the skill, in one run."""

import math
import re
import sys
from contextlib import redirect_stdout
from typing import Annotated

import typer

from pawbench_mcp.server.analysis.comparison import Comparison
from pawbench_mcp.server.analysis.selection import Side
from pawbench_mcp.server.api.analysis import compare
from pawbench_mcp.server.api.runs.request import RunRequest
from pawbench_mcp.server.api.runs.start import start_run
from pawbench_mcp.server.api.runs.status import RunReport
from pawbench_mcp.server.api.suites import add_suite
from pawbench_mcp.server.api.variants import add_variant, resolve_harness
from pawbench_mcp.server.commands.runs import DryRun, show_start, show_status, wait_for
from pawbench_mcp.server.commands.skill_results import (
    show_effects,
    show_problems,
    show_skills,
    show_wrong_choices,
)
from pawbench_mcp.server.commands.spelling import REPEATABLE
from pawbench_mcp.server.commands.terminal import (
    AsJson,
    Texts,
    checking_limits,
    dollars,
    print_json,
    say,
    with_context,
)
from pawbench_mcp.server.core.context import ServerContext
from pawbench_mcp.server.core.suites import find_suite, select_tasks
from pawbench_mcp.tasks.common.errors import InputError, some_of
from pawbench_mcp.tasks.common.text import counted, unquoted
from pawbench_mcp.tasks.model.skills import OUTPUTS
from pawbench_mcp.tasks.model.task import Task
from pawbench_mcp.tasks.sources import default_name

commands = typer.Typer()
skill_commands = typer.Typer(help="Test skills.", no_args_is_help=True)
commands.add_typer(skill_commands, name="skill")


@skill_commands.command("test")
def try_skill(
    path: Annotated[str, typer.Argument(help="A skill's folder, a plug-in or a repository, or a git URL.")],
    harnesses: Annotated[Texts, typer.Option("--harness", help=f"Default: builtin. {REPEATABLE}")] = None,
    models: Annotated[Texts, typer.Option("--model", help=f"Default: PAWBENCH_MODEL. {REPEATABLE}")] = None,
    judge: Annotated[str, typer.Option(help="A model. Default: JUDGE_MODEL.")] = "",
    slice: Annotated[str, typer.Option(help="Such as triggers, outputs or category=SKILL.")] = "",
    repeats: int = 1,
    max_cost_usd: float | None = None,
    max_tokens: int | None = None,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Run a skill's evals with and without it. Exits with 1 if a cell has no score, or if the skill does harm."""

    with checking_limits():
        request = RunRequest(
            slice=slice,
            models=models,
            harnesses=harnesses,
            judge=judge,
            repeats=repeats,
            max_cost_usd=max_cost_usd,
            max_tokens=max_tokens,
            dry_run=dry_run,
        )

    async def test(context: ServerContext) -> bool:
        with redirect_stdout(sys.stderr if as_json else sys.stdout):
            has_passed, result = await _test(context, unquoted(path), request)
        if as_json:
            print_json(result)
        return has_passed

    raise typer.Exit(0 if with_context(test) else 1)


async def _test(context: ServerContext, path: str, request: RunRequest) -> tuple[bool, object]:
    """Return whether all went well, and what `--json` prints."""
    request, tasks = await _add_cases(context, path, f"{default_name(path)[:58]}-evals", request)
    suite = await find_suite(context, request.suite)
    tested = {task.labels.category for task in suite.tasks}
    name = re.sub(r"[^a-z0-9]+", "-", (tested.pop() if len(tested) == 1 else default_name(path)).lower())
    variant = await add_variant(context, f"with-{name.strip('-') or 'skill'}"[:40], skills=[path])
    say(f"The variant +{variant.variant} installs {some_of(variant.skills, 5)}. {variant.note}".strip())

    sides: dict[str, str] = {}
    for harness in request.harnesses or ["builtin"]:
        without = await resolve_harness(context, harness)
        sides[without.label] = (await resolve_harness(context, f"{harness}+{variant.variant}")).label
    labels = [label for side in sides.items() for label in side]
    started = await start_run(context, request.model_copy(update={"harnesses": labels}))
    show_start(started)
    if not started.run_id:
        return True, started

    report = await wait_for(context, started.run_id)
    show_status(report)
    say(f"Tokens: {report.input_tokens + report.output_tokens:,}. Cost: {dollars(report.cost_usd)}.")
    plain_names = {with_skill: without for without, with_skill in sides.items()}
    results = [result.model_copy(update={"harness": plain_names[result.harness]}) for result in report.skills]
    show_skills(results)
    show_wrong_choices(results, tasks)

    output_count = sum(not task.is_trigger for task in tasks)
    comparisons = await _compare(context, report, sides) if output_count else {}
    show_effects(comparisons, output_count)
    say(f"Next: pawbench-mcp cells {report.run_id}, and then trace CELL to see what an agent did.")
    does_harm = any(comparison.verdict == "worse" for comparison in comparisons.values())
    is_whole = report.counts["scored"] == report.cell_count
    return is_whole and not does_harm, {"run": report, "comparisons": list(comparisons.values())}


async def _add_cases(
    context: ServerContext, path: str, name: str, request: RunRequest
) -> tuple[RunRequest, list[Task]]:
    """Add the evals as a suite. Return the request for those of its tasks that can be run, and these tasks."""
    await add_suite(context, path, name, math.inf)
    suite = await find_suite(context, name)
    if not any(task.skill_case for task in suite.tasks):
        raise InputError(
            f"That holds a suite of tasks, and no skill's evals. It was added as {name}. To test a skill on it, use "
            "`variant add NAME --skill FOLDER`, and then `run`."
        )

    _, chosen = select_tasks(suite, request.slice, ())
    tasks = [task for task in chosen if not task.unsupported]
    trigger_count = sum(task.is_trigger for task in tasks)
    kinds = (
        f"{counted(trigger_count, 'trigger case')} and {counted(len(tasks) - trigger_count, 'output case')}"
    )
    say(f"Added the suite {name}. To run: {kinds}.")
    show_problems(suite.problems)

    has_judge = request.judge or context.settings.judge_model
    if any(task.needs_judge for task in tasks) and not has_judge and not request.dry_run:
        other_way = " With --slice triggers, none is needed." if trigger_count else ""
        raise InputError(
            f"A model has to judge the outputs. Give --judge MODEL, or set JUDGE_MODEL.{other_way}"
        )
    named = [task.id for task in tasks] if 0 < len(tasks) < len(chosen) else None
    return request.model_copy(update={"suite": name, "tasks": named}), tasks


async def _compare(context: ServerContext, report: RunReport, sides: dict[str, str]) -> dict[str, Comparison]:
    """Compare each model and harness with the skill and without it, on the output cases alone."""
    comparisons: dict[str, Comparison] = {}
    for model in report.models:
        for without, with_skill in sides.items():
            name = f"{model} on {without}" if len(report.models) > 1 else without
            baseline = Side(run_ids=(report.run_id,), model=model, harness=without)
            candidate = Side(run_ids=(report.run_id,), model=model, harness=with_skill)
            try:
                found = await compare(context, str(baseline), str(candidate), f"subset={OUTPUTS}")
            except InputError as error:
                say(f"{name} cannot be compared. {error}")
            else:
                comparisons[name] = found.parts[0]
    return comparisons
