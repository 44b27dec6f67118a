"""Forking a cell: running it again from its recorded replies, up to a step or to the end."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated

from anyio import to_thread
from pydantic import Field

from pawbench_mcp.grading.statistics.repeats import MIN_REPEATS
from pawbench_mcp.server.api.operation import Label, Wait
from pawbench_mcp.server.api.runs.planning import CellOutline, draft_cells
from pawbench_mcp.server.api.runs.preflight import harness_changes, require_prices, require_toolsets
from pawbench_mcp.server.api.runs.request import Draft, RunRequest
from pawbench_mcp.server.api.runs.start import RunStarted, start_draft
from pawbench_mcp.server.api.runs.status import follow
from pawbench_mcp.server.core.context import ServerContext
from pawbench_mcp.server.core.jobs import Poller
from pawbench_mcp.server.core.suites import find_suite
from pawbench_mcp.store.cells import load_cell, load_episode
from pawbench_mcp.store.records import NO_MODEL, Cell, Run
from pawbench_mcp.store.runs import load_run
from pawbench_mcp.store.suites import load_task
from pawbench_mcp.tasks.common.errors import InputError, some_of
from pawbench_mcp.tasks.model.episode import Episode, Fork
from pawbench_mcp.tasks.model.options import Count, Unset
from pawbench_mcp.tasks.model.task import Suite
from pawbench_mcp.tasks.model.trace import Step, Trace
from pawbench_mcp.tasks.model.usage import Usage

MAX_HINT_LENGTH = 20_000


class ForkStarted(RunStarted):
    control_run_id: str | None = None


async def fork_cell(
    context: ServerContext,
    cell_id: str,
    step: Annotated[Count | Unset, Field(description="The first assistant step of get_trace to redo")] = None,
    model: str = "",
    harness: str = "",
    hint: Annotated[str, Field(description="Told to the model at that step")] = "",
    repeats: Count = 1,
    label: Label = "",
    wait_seconds: Wait = 0,
    control: Annotated[bool, Field(description="Also fork it unchanged, for a verdict")] = False,
) -> ForkStarted:
    """Rerun a cell from a step, with the same or another model, or a hint. Earlier replies come from its record.
    With no step it is a free replay, which tests a changed harness or task."""
    poller = context.caller.poller(wait_seconds)
    if step is None and (model or hint):
        raise InputError(
            "Without step, every reply comes from the record, so a model or a hint would change nothing. "
            "Give the step from which the model is to go on."
        )
    if len(hint) > MAX_HINT_LENGTH:
        raise InputError(
            f"A hint may have {MAX_HINT_LENGTH} characters. For more, add a variant with a file."
        )

    if control and (step is None or not (model or harness or hint.strip()) or repeats < MIN_REPEATS):
        raise InputError(
            f"A control tests a change. Give step, a hint, a model or a harness, and at least {MIN_REPEATS} repeats, "
            "since fewer cannot give a verdict."
        )

    cell = await load_cell(context.store, cell_id)
    origin = await load_run(context.store, cell.run_id)
    episode = await _recorded_episode(context, origin, cell)
    trace = await to_thread.run_sync(Trace.load, context.store.blobs, episode.trace)
    fork = _fork_of(cell, episode, trace, step, hint)

    suite = await find_suite(context, origin.suite)
    request = RunRequest(
        tasks=[cell.task],
        models=[model] if model else None,
        harnesses=[harness] if harness else None,
        repeats=repeats,
    )
    outline = await _outline(context, suite, cell)
    draft = await draft_cells(context, request, suite, [outline], origin, fork.summary, fork)
    if not draft.plan.models:
        raise InputError(f"{harness} calls no model, so it cannot be served recorded replies.")

    draft = replace(draft, notes=(*_changes(cell, origin, draft), *draft.notes))
    if not control:
        return ForkStarted(**dict(await start_draft(context, draft, label, poller)))

    unchanged = fork.model_copy(update={"hint": ""})
    request = RunRequest(tasks=[cell.task], repeats=repeats)
    control_draft = await draft_cells(
        context, request, suite, [outline], origin, unchanged.summary, unchanged
    )
    return await _start_with_control(context, draft, control_draft, label, poller)


async def _start_with_control(
    context: ServerContext, draft: Draft, control: Draft, label: str, poller: Poller
) -> ForkStarted:
    """The control starts first, so the fork is checked before that: if either is refused, nothing is spent."""
    require_prices(draft.plan, draft.tasks, context.settings)
    await require_toolsets(context, draft)
    control_label = f"{label} (control)" if label else ""
    control_id = (await start_draft(context, control, control_label, Poller(0))).run_id
    assert control_id

    draft = replace(draft, plan=draft.plan.model_copy(update={"control": control_id}))
    started = await start_draft(context, draft, label, poller)
    await follow(context, control_id, poller)
    note = f"Its control is {control_id}, which has as many cells and a budget of its own."
    return ForkStarted(**dict(started.model_copy(update={"note": note})), control_run_id=control_id)


async def _recorded_episode(context: ServerContext, origin: Run, cell: Cell) -> Episode:
    origin.require_readable()
    if not origin.plan.traits.runs_harnesses or cell.model == NO_MODEL:
        raise InputError(
            f"{cell.cell_id} cannot be forked, because its agent's model was not called through this server. "
            "Run the task with start_run and a harness that calls a model, and fork that cell."
        )
    episode = await load_episode(context.store, cell.cell_id)
    if not episode:
        cause = cell.error.message if cell.error else f"It is {cell.status}."
        raise InputError(f"{cell.cell_id} cannot be forked, because no agent has finished in it. {cause}")
    return episode


def _fork_of(cell: Cell, episode: Episode, trace: Trace, step: int | None, hint: str) -> Fork:
    replies = [number for number, recorded in enumerate(trace.steps, start=1) if recorded.role == "assistant"]
    if not replies:
        raise InputError(f"{cell.cell_id} cannot be forked, because its trace has no reply of the model's.")

    if step is None and episode.ended_by is None:
        raise InputError(
            f"An error cut {cell.cell_id} short, so a replay would grade unfinished work. "
            f"Fork it at its last reply, which is step {replies[-1]}."
        )

    user_messages = episode.user_messages
    if step is not None:
        if step not in replies:
            raise _not_a_reply(cell, step, replies)
        turn = max(earlier.turn for earlier in trace.steps[:step])
        user_messages = user_messages[: turn - 1]

    return Fork(
        cell_id=cell.cell_id,
        trace=episode.trace,
        ended_by=episode.ended_by,
        step=step,
        hint=hint.strip(),
        user_messages=user_messages,
        origin_seconds=episode.seconds,
        spent=_spent_on(trace.steps[: step - 1], episode.usage) if step else Usage(),
    )


def _spent_on(steps: Sequence[Step], whole: Usage) -> Usage:
    """A trace has each reply's tokens and not its cost, so they are priced at the cell's mean rate."""
    input_tokens = sum(step.input_tokens for step in steps)
    output_tokens = sum(step.output_tokens for step in steps)
    share = (input_tokens + output_tokens) / whole.tokens if whole.tokens else 0
    return Usage(input_tokens=input_tokens, output_tokens=output_tokens, priced_usd=share * whole.priced_usd)


def _not_a_reply(cell: Cell, step: int, replies: list[int]) -> InputError:
    by_distance = sorted(replies, key=lambda number: abs(number - step))
    message = (
        f"Step {step} of {cell.cell_id} is not one of the model's replies. Give a step whose role in "
        f"get_trace is assistant, such as {some_of(map(str, sorted(by_distance[:6])))}."
    )
    if later := [number for number in replies if number > step]:
        message += f" To go on from what step {step} shows, give step={later[0]}."
    return InputError(message)


async def _outline(context: ServerContext, suite: Suite, cell: Cell) -> CellOutline:
    """The task is taken as the suite has it now, so that a replay tests a change to it."""
    current = next((task for task in suite.tasks if task.id == cell.task), None)
    return CellOutline(current or await load_task(context.store, cell.task_hash), cell.model, cell.harness)


def _changes(cell: Cell, origin: Run, draft: Draft) -> list[str]:
    """What has changed since the origin, and so may make the fork go another way before its step."""
    [task], [harness] = draft.tasks, draft.plan.harnesses.values()
    before = origin.plan.harnesses[cell.harness]

    found: list[str] = []
    if task.hash != cell.task_hash:
        found.append(f"The task has changed since {cell.cell_id}. The fork runs its current version.")
    if (harness.settings.base or harness.name) != (before.settings.base or before.name):
        found.append(
            f"The recorded replies call the tools of {before.name}, which {harness.name} may not have."
        )
    elif (
        harness.version != before.version
        and harness.label.partition("+")[0] != before.label.partition("+")[0]
    ):
        found.append(
            f"{cell.cell_id} ran {before.name} {before.version}, and the fork runs {harness.version}."
        )
    found += harness_changes(origin, [harness])
    if origin.plan.fork and origin.plan.fork.hint:
        found.append(
            f"{cell.cell_id} was given a hint, which is not given again. Repeat it in this fork's hint."
        )
    return found
