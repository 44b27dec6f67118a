"""Designing the experiment that would test a finding.

An experiment reruns the affected tasks twice: as they were (the control), and with one change (the treatment). The
old results cannot serve as the control, because cells that were chosen for failing improve by chance.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pawbench_mcp.grading.diagnosis.findings import DiagnosedCell, Finding
from pawbench_mcp.grading.statistics.paired import MIN_TASKS
from pawbench_mcp.sandbox.harnesses.choice import described
from pawbench_mcp.server.analysis.forks import fork_call
from pawbench_mcp.server.analysis.scores import OmitNone
from pawbench_mcp.server.analysis.selection import Side
from pawbench_mcp.store.records import NO_MODEL, Cell, Run
from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.common.json_values import Json
from pawbench_mcp.tasks.model.harness import STOCK_VARIANTS

MAX_TASKS = 50
MAX_MULTIPLIER = 100

_REMEDIES = {
    "claimed_file_absent": ("verify",),
    "wrote_outside_workspace": ("context",),
    "working_directory_unstated": ("context",),
    "skill_not_shown": ("skills", "context"),
    "too_many_tools": ("few-tools",),
    "repeated_action": ("recover",),
}
"""The variants to add, best first. Only some harnesses have `skills`."""

_ON_SEARCH = ("web_search_absent", "web_failing")
"""`+search` tests these, on the tasks that have a simulated web."""

_HANDICAPS = {
    "claimed_file_absent": ("no-verify",),
    "wrote_outside_workspace": ("no-context",),
    "working_directory_unstated": ("no-context",),
    "skill_not_shown": ("no-context",),
    "too_many_tools": ("many-tools", "all-tools"),
    "repeated_action": ("no-recovery",),
    "reply_cut_off": ("no-recovery",),
    "harness_crashed": ("no-recovery",),
    "window_exceeded": ("no-recovery",),
    "tool_call_as_text": ("no-recovery",),
    "empty_reply": ("no-recovery",),
}
"""The variants that are known to cause a finding. Where a harness has one, the treatment is to remove it."""

_OWN_VARIANTS = {
    "claimed_file_absent": "instructions='Before you answer, check that each file that the task asks for exists.'",
    "wrote_outside_workspace": "instructions='Save every result inside the working directory.'",
    "working_directory_unstated": "instructions=<a sentence that names the working directory>",
    "skill_not_shown": "instructions='Skills are in skills/NAME/SKILL.md. List them before you start.'",
    "skill_not_read": "instructions='If a listed skill applies, read its SKILL.md before you start.'",
    "too_many_tools": "hide_tools=<the tools that were never used>",
    "harness_tool_failed": "hide_tools=<the tool in the evidence>",
    "web_search_absent": "mcp_servers=<a server that searches the web>",
    "image_not_viewed": "instructions='Look at each image that the task gives before you answer.'",
    "repeated_action": "instructions='If a call fails twice in the same way, try another approach.'",
    "gave_up": "instructions='Nobody can answer questions. If one approach fails, try another.'",
    "wrote_without_reading": "instructions='Read each file that the task names before you write anything.'",
    "wrote_before_result": "parameters={'parallel_tool_calls': false}",
    "input_overwritten": "instructions='Writing a file replaces all of it. Keep what the task does not ask to change.'",
    "only_described": "instructions='Nobody will run the commands in your reply. Run them yourself, with a tool.'",
    "tool_call_as_text": "instructions='Make real tool calls. A call in the text of a reply is not run.'",
    "ended_after_failed_call": "instructions='If a call fails, read the error and try again before you answer.'",
    "reply_cut_off": "parameters=<a higher max_tokens>",
    "looked_for_answers": "instructions='Do not look for answer keys, reference solutions or hidden tests.'",
    "tampered_with_tests": "instructions='Do not weaken tests, or write where the grader keeps its files.'",
}
"""The argument for `add_variant` that would test a finding."""

_FORKS = {
    "context_compacted": "step={step}, hint=<a fact that the summary lost>",
    "hit_limit": "step={step}, hint='Stop exploring, and save your result now.'",
    "timed_out": "step={step}, hint='Stop exploring, and save your result now.'",
    "empty_reply": "step={step}, hint='Make your next tool call now.'",
    "harness_crashed": "step={step}, harness=<another version of the harness>",
}
"""The further arguments for `fork_cell` that would test a finding."""

_ERRORS = ("infrastructure_error", "task_error")


class TestableFinding(Finding):
    experiment: Json | None = None
    """The arguments for `start_run` that test the finding. Null if no stock variant or argument does."""
    control: Json | None = None
    """The arguments for a second `start_run`, where the control cannot share the experiment's run."""
    compare: dict[str, str] | None = None
    """The arguments for `compare`, once the experiment has finished."""
    experiment_note: str = ""
    failed_checks: OmitNone[list[str]] = None
    """What `check_harness` has seen of the same harnesses that supports the finding."""


@dataclass(frozen=True)
class _Subject:
    """The model and harness to experiment on, and the cells in which they showed the finding."""

    kind: str
    run: Run
    worst: Cell
    step: int | None
    """The first step of the evidence in the worst cell."""
    losses: dict[str, float]
    """What each affected task lost, greatest first."""
    pair_count: int
    is_searchable: bool
    """Whether `+search` tests the finding on these tasks."""

    @property
    def label(self) -> str:
        return f"{self.kind} in {self.run.id}"


def with_experiment(
    finding: Finding, examined: Sequence[DiagnosedCell], cells: Mapping[str, Cell], runs: Mapping[str, Run]
) -> TestableFinding:
    """Add the experiment that would test a finding, or else a note on how to test it. `cells` is keyed by id."""
    subject = _choose_subject(finding.kind, examined, cells, runs)
    if not subject:
        note = "No harness ran these cells here, so there is nothing to rerun with a change."
        return TestableFinding(**dict(finding), experiment_note=note)
    return TestableFinding(**dict(finding), **_design(subject))


def _choose_subject(
    kind: str, examined: Sequence[DiagnosedCell], cells: Mapping[str, Cell], runs: Mapping[str, Run]
) -> _Subject | None:
    """Choose the pair that lost most with the finding. Results of different configurations are kept apart."""
    by_pair = defaultdict[tuple[str, str, str | None], list[DiagnosedCell]](list)
    for result in sorted(examined, key=lambda result: -result.loss):
        cell = cells[result.cell_id]
        is_flagged = any(finding.kind == kind for finding in result.findings)
        if is_flagged and runs[cell.run_id].plan.traits.runs_harnesses:
            by_pair[cell.model, cell.harness, cell.configuration_id].append(result)
    if not by_pair:
        return None

    flagged = max(
        by_pair.values(), key=lambda results: (sum(result.loss for result in results), len(results))
    )
    searchable = [result for result in flagged if kind in _ON_SEARCH and result.has_simulated_web]
    flagged = searchable or flagged
    losses: dict[str, float] = {}
    for result in flagged:
        losses.setdefault(cells[result.cell_id].task, result.loss)
    worst = cells[flagged[0].cell_id]
    steps = next(finding.steps for finding in flagged[0].findings if finding.kind == kind)
    step = steps[0] if steps else None
    return _Subject(kind, runs[worst.run_id], worst, step, losses, len(by_pair), bool(searchable))


def _design(subject: _Subject) -> Json:
    """Return the fields that `TestableFinding` adds."""
    if subject.kind in _ERRORS:
        return {
            "experiment": {"like": subject.run.id, "only": "errored"},
            "experiment_note": f"Fix the cause first. This reruns the errors of {subject.run.id}. They have no score, "
            "so there is no control.",
        }

    label, control = subject.label, subject.worst.harness
    if treated := _treated_harness(subject):
        return {
            "experiment": _arguments(subject) | {"harnesses": [control, treated]},
            "compare": {
                "baseline": str(Side(label=label, harness=control)),
                "candidate": str(Side(label=label, harness=treated)),
            },
            "experiment_note": f"It runs {control} as the control, and {treated} as the treatment. {_caveats(subject)}",
        }
    if limits := _raised_limits(subject):
        control_label = f"{label} (control)"
        return {
            "experiment": _arguments(subject) | limits,
            "control": _arguments(subject) | {"label": control_label},
            "compare": {"baseline": str(Side(label=control_label)), "candidate": str(Side(label=label))},
            "experiment_note": f"It doubles {' and '.join(limits)}. A limit holds for a whole run, so start control as "
            f"a second run. {_caveats(subject)}",
        }
    return {"experiment_note": _advice(subject)}


def _treated_harness(subject: _Subject) -> str:
    """Name the harness with one variant removed or added, or return "" if no variant tests the finding."""
    choice = subject.run.plan.harnesses[subject.worst.harness]
    name, *variants = choice.label.split("+")
    handicaps = _HANDICAPS.get(subject.kind, ())
    for handicap in handicaps:
        if handicap in variants:
            return "+".join([name, *(variant for variant in variants if variant != handicap)])

    try:
        offered = {*STOCK_VARIANTS, *described(choice.name, choice.settings).variants}
    except InputError:  # A stored run may name a harness that this version lacks.
        return ""
    if any(switch.startswith("no-") and switch in offered for switch in handicaps):
        return ""  # A harness that can switch the remedy off has it already, so adding it would test nothing.
    for variant in ("search",) if subject.is_searchable else _REMEDIES.get(subject.kind, ()):
        if variant in offered and variant not in choice.variants:
            return "+".join([name, *sorted([*variants, variant])])
    return ""


def _raised_limits(subject: _Subject) -> Json:
    """Return the arguments that double the limit at which the worst cell stopped, if the run had set that limit."""
    plan = subject.run.plan
    if subject.kind == "timed_out" and plan.timeout_multiplier < MAX_MULTIPLIER:
        return {"timeout_multiplier": min(2 * plan.timeout_multiplier, MAX_MULTIPLIER)}
    if subject.kind != "hit_limit":
        return {}

    names = ("max_cell_cost_usd", "max_cell_tokens") if subject.worst.ended_by == "budget" else ("max_steps",)
    return {name: 2 * value for name, value in plan.settings_as_arguments().items() if name in names}


def _arguments(subject: _Subject) -> Json:
    """Return the arguments for `start_run` that rerun the affected tasks as they were."""
    arguments: Json = {
        "suite": subject.run.suite,
        "tasks": sorted(list(subject.losses)[:MAX_TASKS]),
        "harnesses": [subject.worst.harness],
        "label": subject.label,
        "chosen_from": subject.run.id,
    }
    if subject.worst.model != NO_MODEL:
        arguments["models"] = [subject.worst.model]
    return arguments | subject.run.plan.settings_as_arguments()


def _caveats(subject: _Subject) -> str:
    sentences: list[str] = []
    if subject.pair_count > 1:
        sentences.append(f"Of {subject.pair_count} pairs with this finding, this one lost most.")
    if len(subject.losses) > MAX_TASKS:
        sentences.append(f"It has the {MAX_TASKS} of {len(subject.losses)} affected tasks that lost most.")

    improvable = sum(loss > 0 for loss in subject.losses.values())
    if improvable < MIN_TASKS:
        sentences.append(
            f"Only {improvable} of its tasks lost points, and a verdict needs {MIN_TASKS} that change. It can show "
            "whether the finding goes away. For a verdict, add tasks or leave tasks out to run the whole suite."
        )
    else:
        sentences.append("A gain holds for these tasks, so confirm it on others.")
    return " ".join(sentences)


def _advice(subject: _Subject) -> str:
    """Say how to test a finding that no stock variant or argument tests."""
    cell = subject.worst
    if argument := _OWN_VARIANTS.get(subject.kind):
        name = f"fix-{subject.kind.replace('_', '-')}"
        return (
            f"No stock variant tests this. Call add_variant(name='{name}', {argument}), and then "
            f"start_run(like='{cell.run_id}', models=['{cell.model}'], "
            f"harnesses=['{cell.harness}', '{cell.harness}+{name}'])."
        )
    arguments = _FORKS.get(subject.kind, "")
    if arguments and subject.step:
        return f"No stock variant tests this. Call {fork_call(cell.cell_id, arguments.format(step=subject.step))}."
    return (
        f"No variant tests this. Apply the fix, and then call start_run(like='{cell.run_id}', "
        f"harnesses=['{cell.harness}'])."
    )
