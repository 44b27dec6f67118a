"""Loading what the rules of diagnosis look at, and applying them to a run."""

from collections.abc import Sequence

from anyio import to_thread

from ...grading.diagnosis.case import Case
from ...grading.diagnosis.findings import CAVEAT, RULES, Examined, Finding, examine, points_lost, summarise
from ...sandbox.gateway.trace.model import MAIN, Trace
from ...store.blobs import DamagedBlobError
from ...store.bulk_reads import CellRecord, load_records
from ...store.cells import load_cells
from ...store.records import NO_MODEL, Cell
from ...store.runs import load_run
from ...store.suites import load_labels
from ...tasks.common.errors import InputError, some_of, unknown
from ...tasks.common.files import Blobs, Tree, load_tree, read_bytes
from ...tasks.common.frozen import Frozen
from ...tasks.slices import count_slices, read_slice
from ..core.context import ServerContext
from .subsets import by_subset, with_subsets_named

MAX_SKILL_BYTES = 20_000
DONE = ("scored", "needs_judge", "error")


class SubsetLoss(Frozen):
    subset: str
    cell_count: int
    points_lost: float
    points_unexplained: float


class Diagnosis(Frozen):
    run_id: str
    slice: str
    cell_count: int
    points_lost: float | None
    """Null over several subsets, as is the next."""
    points_unexplained: float | None
    """Lost in cells where no rule fired. Often the answer was simply wrong."""
    unexplained_cells: list[str]
    subsets: list[SubsetLoss]
    findings: list[Finding]
    notes: list[str]


async def diagnose(
    context: ServerContext, run_id: str, slice_text: str, kind: str = ""
) -> tuple[Diagnosis, list[Examined]]:
    """Examine a run's finished cells. Returns the summary and each cell's findings. Raises InputError."""
    if kind and kind not in RULES:
        raise unknown("kind of finding", kind, RULES)

    run = await load_run(context.store, run_id)
    cells = await load_cells(context.store, run.id)
    if not cells:
        raise InputError(
            f"{run.id} is a submission, which has no cells to diagnose. get_leaderboard shows its means."
        )

    labels = with_subsets_named(await load_labels(context.store, (cell.task_hash for cell in cells)))
    chosen = read_slice(slice_text, count_slices(labels.values()))
    versions = {version for version, labelled in labels.items() if chosen.holds(labelled)}
    planned = [cell for cell in cells if cell.task_hash in versions]
    records = await load_records(context.store, (cell.cell_id for cell in planned if cell.status in DONE))
    examined, damage = await to_thread.run_sync(
        examine_readable, records, context.store.blobs, abandon_on_cancel=True
    )

    notes = [CAVEAT]
    if len(records) < len(planned) or not planned:
        notes.append(f"{len(records)} of {len(planned)} cells are done, and only those were examined.")
    if damage:
        notes.append(damage_note(damage, "only how they ended was examined"))
    if not run.plan.traits.has_traces:
        notes.append("Imported cells have no traces, so only how they ended was examined.")
    if any(cell.status == "needs_judge" for cell in planned):
        notes.append("Cells that need a judge count by their automated part.")

    version_of = {cell.cell_id: cell.task_hash for cell in planned}
    subsets = {
        subset: [cell for cell in examined if labels[version_of[cell.cell_id]].subset == subset]
        for subset in by_subset({version: labels[version] for version in versions})
    }
    has_several = len(subsets) > 1
    if has_several:
        notes.append("Subsets are never pooled. Each has 100 points to lose, and findings of its own.")

    diagnosis = Diagnosis(
        run_id=run.id,
        slice=str(chosen),
        cell_count=len(examined),
        points_lost=None if has_several else points_lost(examined, len(examined)),
        points_unexplained=None if has_several else points_lost(_unexplained(examined), len(examined)),
        unexplained_cells=[cell.cell_id for cell in _unexplained(examined)[:5]],
        subsets=[_loss(subset, members) for subset, members in subsets.items()],
        findings=[
            finding.model_copy(update={"subset": subset or None})
            for subset, members in (subsets if has_several else {"": examined}).items()
            for finding in summarise(members)
            if kind in ("", finding.kind)
        ],
        notes=notes,
    )
    return diagnosis, examined


def _loss(subset: str, cells: Sequence[Examined]) -> SubsetLoss:
    return SubsetLoss(
        subset=subset,
        cell_count=len(cells),
        points_lost=points_lost(cells, len(cells)),
        points_unexplained=points_lost(_unexplained(cells), len(cells)),
    )


def _unexplained(cells: Sequence[Examined]) -> list[Examined]:
    return sorted((cell for cell in cells if cell.loss and not cell.findings), key=lambda cell: -cell.loss)


def examine_all(records: Sequence[CellRecord], blobs: Blobs) -> list[Examined]:
    """Apply the rules to each cell. Does blocking I/O."""
    examined, _ = examine_readable(records, blobs)
    return examined


def examine_readable(records: Sequence[CellRecord], blobs: Blobs) -> tuple[list[Examined], dict[str, str]]:
    """Apply the rules to each cell, and return the messages about damaged files by cell id. Does blocking I/O.

    A cell whose stored files are damaged is examined without them.
    """
    examined: list[Examined] = []
    damage: dict[str, str] = {}
    for record in records:
        cell = record.cell
        try:
            case = _case(record, blobs)
        except DamagedBlobError as error:
            damage[cell.cell_id] = str(error)
            case = _case(record._replace(episode=None), blobs)
        findings = examine(case) if cell.status in DONE else []
        examined.append(Examined(cell.cell_id, cell.harness, case.score, findings))
    return examined, damage


def damage_note(damage: dict[str, str], consequence: str) -> str:
    """Name the cells whose stored files are damaged, and quote the first message."""
    return f"These cells have damaged files, so {consequence}: {some_of(damage, 5)}. {next(iter(damage.values()))}"


def _skill_files(staged: Tree) -> Tree:
    return {
        path: entry for path, entry in staged.items() if path.endswith("/SKILL.md") and entry.kind == "file"
    }


def _score_of(cell: Cell) -> float | None:
    """An error counts as 0, and a cell that needs a judge counts by its automated part."""
    if cell.status == "error":
        return 0
    return cell.automated if cell.score is None else cell.score


def _case(record: CellRecord, blobs: Blobs) -> Case:
    cell, task, episode, _ = record
    score = _score_of(cell)
    # A baseline such as `oracle` has a harness and no model. Work from `grade_output` has neither.
    is_baseline = cell.model == NO_MODEL and bool(episode and episode.setting.harness_version)
    if not episode or not episode.is_gradable or is_baseline:
        return Case(task, score, cell.ended_by, cell.error)

    staged = load_tree(blobs, episode.staged) if task.kind.has_own_image else task.files
    trace = Trace.load(blobs, episode.trace)
    definitions = next((thread.tool_definitions for thread in trace.threads if thread.id == MAIN), "")
    return Case(
        task,
        score,
        cell.ended_by,
        cell.error,
        trace=trace,
        snapshot=load_tree(blobs, episode.workspace),
        workspace=episode.setting.workspace,
        is_only_workspace_graded=not task.kind.has_own_image,
        skills={
            path: read_bytes(blobs, entry.digest, MAX_SKILL_BYTES).decode("utf-8-sig", "replace")
            for path, entry in _skill_files(staged).items()
        },
        tool_definitions=read_bytes(blobs, definitions).decode() if definitions else "",
    )
