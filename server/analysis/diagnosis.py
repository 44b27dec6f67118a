"""Loading what the rules of diagnosis look at, and applying them to runs."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from anyio import to_thread

from pawbench_mcp.grading.checkers.probe import CHECKS
from pawbench_mcp.grading.diagnosis.case import Case, named_inputs
from pawbench_mcp.grading.diagnosis.findings import (
    CAVEAT,
    RULES,
    DiagnosedCell,
    match_rules,
    points_lost,
    shown_of,
    summarise,
    unexplained_among,
    without_baselines,
)
from pawbench_mcp.server.analysis.experiments import TestableFinding, with_experiment
from pawbench_mcp.server.analysis.harness_checks import CheckResult, load_failed_checks
from pawbench_mcp.server.analysis.selection import labels_in_slice
from pawbench_mcp.server.analysis.unexplained import UnexplainedLoss, describe_losses
from pawbench_mcp.server.core.context import ServerContext
from pawbench_mcp.store.blobs import DamagedBlobError
from pawbench_mcp.store.cells import CellRecord, load_cells, load_records
from pawbench_mcp.store.records import NO_MODEL, Cell, Run
from pawbench_mcp.store.runs import load_run, load_runs
from pawbench_mcp.tasks.common.errors import InputError, some_of, unknown
from pawbench_mcp.tasks.common.text import counted
from pawbench_mcp.tasks.model import Frozen
from pawbench_mcp.tasks.model.files import Blobs, Tree, load_tree, read_bytes
from pawbench_mcp.tasks.model.harness import HarnessChoice
from pawbench_mcp.tasks.model.task import Labels, Task, is_test_file
from pawbench_mcp.tasks.model.trace import MAIN, Trace
from pawbench_mcp.tasks.model.user_edits import with_user_edits

MAX_SKILL_BYTES = 20_000
MAX_FILE_BYTES = 200_000
MAX_FILES_READ = 20
MAX_UNEXPLAINED_SHOWN = 5
DONE = ("scored", "needs_judge", "error")


class SubsetLoss(Frozen):
    subset: str
    cell_count: int
    points_lost: float | None
    points_unexplained: float | None


class Diagnosis(Frozen):
    summary: str
    run_id: str
    """The run, or several with commas."""
    slice: str
    cell_count: int
    points_lost: float | None
    """Over the cells that have a score. Null if none has, and over several subsets, as is the next."""
    points_unexplained: float | None
    """Lost in cells where no rule that explains a loss fired. Often the answer was simply wrong."""
    unexplained_cells: list[str]
    unexplained: list[UnexplainedLoss]
    """What is known of the same cells, which are those that lost most."""
    subsets: list[SubsetLoss]
    findings: list[TestableFinding]
    notes: list[str]


@dataclass(frozen=True)
class Examination:
    """The findings of some cells, and the messages about their damaged files, both by cell id."""

    cells: dict[str, DiagnosedCell] = field(default_factory=dict[str, DiagnosedCell])
    damage: dict[str, str] = field(default_factory=dict[str, str])


async def diagnose(
    context: ServerContext, run_ids: Sequence[str], slice_text: str, kind: str = "", label: str = ""
) -> tuple[Diagnosis, list[DiagnosedCell]]:
    """Examine the finished cells of some runs. Returns the summary and each cell's findings. Raises InputError.

    `label` adds every run that has it. The default is the newest run.
    """
    if kind and kind not in RULES:
        raise unknown("kind of finding", kind, RULES)

    runs = await _choose_runs(context, run_ids, label)
    cells: list[Cell] = []
    for run in runs.values():
        cells += await load_cells(context.store, run.id)
    if not cells:
        raise InputError(
            f"{some_of(runs, 5)} is a submission, which has no cells to diagnose. get_leaderboard shows its means."
        )

    chosen, labels = await labels_in_slice(context, (cell.task_hash for cell in cells), slice_text)
    planned = {cell.cell_id: cell for cell in cells if cell.task_hash in labels}
    examination = await examine_cells(
        context, [cell.cell_id for cell in planned.values() if cell.status in DONE]
    )
    return await sum_up(context, examination, planned, labels, runs, str(chosen), kind)


async def sum_up(
    context: ServerContext,
    examination: Examination,
    planned: Mapping[str, Cell],
    labels: Mapping[str, Labels],
    runs: Mapping[str, Run],
    slice_name: str,
    kind: str = "",
) -> tuple[Diagnosis, list[DiagnosedCell]]:
    """Do the rest of `diagnose`, once the done cells among `planned` are examined. `labels` is keyed by hash."""
    examined = list(without_baselines(list(examination.cells.values())))

    notes = [CAVEAT]
    if len(examination.cells) < len(planned) or not planned:
        notes.append(
            f"{len(examination.cells)} of {len(planned)} cells are done, and only those were examined."
        )
    if examination.damage:
        notes.append(damage_note(examination.damage, "only how they ended was examined"))
    if left_out := len(examination.cells) - len(examined):
        notes.append(baselines_note(left_out))
    if not all(run.plan.traits.has_traces for run in runs.values()):
        notes.append("Imported cells have no traces, so only how they ended was examined.")

    subsets = _by_subset(examined, planned, labels, runs)
    has_several = len(subsets) > 1
    choices: dict[str, HarnessChoice] = {}
    for run in runs.values():
        choices |= run.plan.harnesses
    failed_checks = await load_failed_checks(context.store, choices)
    findings: list[TestableFinding] = []
    unexplained: list[DiagnosedCell] = []
    for subset, members in subsets.items():
        unexplained += unexplained_among(members)
        for finding in summarise(members):
            if kind in ("", finding.kind):
                named = finding.model_copy(update={"subset": subset if has_several else None})
                findings.append(_with_checks(with_experiment(named, members, planned, runs), failed_checks))

    worst = sorted(unexplained, key=lambda cell: -cell.loss)[:MAX_UNEXPLAINED_SHOWN]
    whole = _loss("", [] if has_several else examined)
    diagnosis = Diagnosis(
        summary=_summary(examined, whole.points_lost, has_several),
        run_id=some_of(runs),
        slice=slice_name,
        cell_count=len(examined),
        points_lost=whole.points_lost,
        points_unexplained=whole.points_unexplained,
        unexplained_cells=[cell.cell_id for cell in worst],
        unexplained=[] if kind else await describe_losses(context.store, worst, runs),
        subsets=[_loss(subset, members) for subset, members in subsets.items() if subset],
        findings=findings,
        notes=notes,
    )
    return diagnosis, examined


def _with_checks(finding: TestableFinding, failed_checks: Sequence[CheckResult]) -> TestableFinding:
    """Cite the failed checks that support a finding, for the harnesses in which it was seen."""
    cited: list[str] = []
    for result in failed_checks:
        if result.harness in finding.by_harness and finding.kind in CHECKS[result.check].supports:
            cited.append(
                f"{result.harness} fails the check {result.check} ({result.cell_id}). {result.detail}"
            )
    return finding.model_copy(update={"failed_checks": cited or None})


async def examine_cells(context: ServerContext, cell_ids: Iterable[str]) -> Examination:
    records = await load_records(context.store, cell_ids)
    return await to_thread.run_sync(examine_records, records, context.store.blobs, abandon_on_cancel=True)


def examine_records(records: Sequence[CellRecord], blobs: Blobs) -> Examination:
    """Apply the rules to each cell. One whose stored files are damaged is examined without them. Does blocking I/O."""
    examination = Examination()
    for record in records:
        cell = record.cell
        try:
            case = _case(record, blobs)
        except DamagedBlobError as error:
            examination.damage[cell.cell_id] = str(error)
            case = _case(record._replace(episode=None), blobs)
        matches = match_rules(case) if cell.status in DONE else []
        findings = shown_of(case, matches)
        examination.cells[cell.cell_id] = DiagnosedCell(
            cell.cell_id,
            cell.harness,
            cell.score,
            findings,
            is_baseline=_is_baseline(record),
            trial=(cell.task, cell.model, cell.harness),
            harmless=frozenset(match.kind for match in matches if match not in findings),
            step_to_redo=case.step_to_redo if case.has_failed else None,
            has_simulated_web=bool(case.task.web),
        )
    return examination


def damage_note(damage: dict[str, str], consequence: str) -> str:
    """Name the cells whose stored files are damaged, and quote the first message."""
    return f"These cells have damaged files, so {consequence}: {some_of(damage, 5)}. {next(iter(damage.values()))}"


def baselines_note(count: int) -> str:
    return f"This leaves out {counted(count, 'cell')} whose harness has no agent."


async def _choose_runs(context: ServerContext, run_ids: Sequence[str], label: str) -> dict[str, Run]:
    chosen = [await load_run(context.store, run_id) for run_id in run_ids]
    for run in chosen:
        run.require_scores()
    if chosen and not label:
        return {run.id: run for run in chosen}

    stored = [run for run in await load_runs(context.store) if run.plan.traits.has_scores]
    if not stored:
        raise InputError("There are no runs to diagnose yet. start_run makes one.")
    if not label:
        return {stored[0].id: stored[0]}

    labelled = [run for run in reversed(stored) if run.label == label]
    if not labelled:
        raise unknown("label", label, (run.label for run in stored if run.label))
    return {run.id: run for run in [*chosen, *labelled]}


def _summary(examined: Sequence[DiagnosedCell], lost: float | None, has_several_subsets: bool) -> str:
    gaps = sum(cell.score is None for cell in examined)
    sentences: list[str] = []
    if gaps:
        sentences.append(
            f"No points are counted for the {gaps} of {counted(len(examined), 'cell')} with no score."
        )
    if has_several_subsets:
        sentences.append("Subsets are never pooled. Each has 100 points to lose, and findings of its own.")
    elif lost is not None:
        sentences.append(f"{counted(len(examined) - gaps, 'cell')} lost {lost:.1f} points.")
    return " ".join(sentences) or "No cell has finished yet."


def _loss(subset: str, cells: Sequence[DiagnosedCell]) -> SubsetLoss:
    has_scores = any(cell.score is not None for cell in cells)
    return SubsetLoss(
        subset=subset,
        cell_count=len(cells),
        points_lost=points_lost(cells, cells) if has_scores else None,
        points_unexplained=points_lost(unexplained_among(cells), cells) if has_scores else None,
    )


def _by_subset(
    examined: Sequence[DiagnosedCell],
    planned: Mapping[str, Cell],
    labels: Mapping[str, Labels],
    runs: Mapping[str, Run],
) -> dict[str, list[DiagnosedCell]]:
    """Group cells by their subset's name, which is empty if there is none. With several suites, it names the suite."""
    has_several_suites = len({run.suite for run in runs.values()}) > 1
    examined_by_id = {cell.cell_id: cell for cell in examined}
    groups = defaultdict[str, list[DiagnosedCell]](list)
    for cell in planned.values():
        name = labels[cell.task_hash].subset
        if has_several_suites:
            name = f"{runs[cell.run_id].suite} {name}".strip()
        members = groups[name]
        if cell.cell_id in examined_by_id:
            members.append(examined_by_id[cell.cell_id])
    return dict(sorted(groups.items()))


def _changed_files(
    blobs: Blobs, paths: Iterable[str], staged: Tree, snapshot: Tree
) -> dict[str, tuple[str, str]]:
    """Read those of some staged files that the agent changed or deleted, before and after. A moved file is neither."""
    kept = {entry.digest for entry in snapshot.values()}
    changed = [path for path in paths if staged[path].kind == "file" and staged[path].digest not in kept]

    def read(tree: Tree, path: str) -> str:
        if path not in tree or tree[path].kind != "file":
            return ""
        return read_bytes(blobs, tree[path].digest, MAX_FILE_BYTES).decode(errors="replace")

    return {path: (read(staged, path), read(snapshot, path)) for path in changed[:MAX_FILES_READ]}


def _skills(blobs: Blobs, task: Task, staged: Tree) -> dict[str, str]:
    """Read each SKILL.md that the agent had, in the workspace or in the task's skills_dir, by its path."""
    files = dict(staged)
    if container := task.container:
        # An image's files are not stored, so its skills are read from what it was built from.
        built_from = container.build.context if container.build and container.skills_dir else {}
        for path, entry in (container.skills or built_from).items():
            files["/".join([container.skills_dir, *path.split("/")[-2:]])] = entry

    skills: dict[str, str] = {}
    for path, entry in files.items():
        if path.endswith("/SKILL.md") and entry.kind == "file":
            skills[path] = read_bytes(blobs, entry.digest, MAX_SKILL_BYTES).decode("utf-8-sig", "replace")
    return skills


def _is_baseline(record: CellRecord) -> bool:
    """A baseline such as `oracle` has a harness and no model. Work from `grade_output` has neither."""
    has_harness = not record.episode or bool(record.episode.setting.harness_version)
    return record.cell.model == NO_MODEL and has_harness


def _case(record: CellRecord, blobs: Blobs) -> Case:
    cell, task, episode, _ = record
    score = cell.score
    if not episode or not episode.is_gradable or _is_baseline(record) or task.is_trigger:
        return Case(task, score, cell.ended_by, cell.error)

    staged = load_tree(blobs, episode.staged) if task.kind.has_own_image else task.files
    snapshot = load_tree(blobs, episode.workspace)
    trace = Trace.load(blobs, episode.trace)
    if not trace.steps and not episode.setting.workspace:  # A Harbor trial with no trajectory.
        return Case(task, score, cell.ended_by, cell.error)

    staged = with_user_edits(staged, task, trace, episode.setting.workspace, blobs)
    definitions = next((thread.tool_definitions for thread in trace.threads if thread.id == MAIN), "")
    return Case(
        task,
        score,
        cell.ended_by,
        cell.error,
        trace=trace,
        snapshot=snapshot,
        workspace=episode.setting.workspace,
        is_only_workspace_graded=not task.kind.has_own_image,
        skills=_skills(blobs, task, staged),
        tool_definitions=read_bytes(blobs, definitions).decode() if definitions else "",
        changed_tests=_changed_files(blobs, filter(is_test_file, staged), staged, snapshot),
        changed_inputs=_changed_files(blobs, named_inputs(task, staged), staged, snapshot),
        staged=staged,
        harness=cell.harness.partition("+")[0].partition("@")[0],
    )
