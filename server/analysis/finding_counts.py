"""Counting the findings of diagnosis on both sides of a comparison."""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence

from anyio import to_thread

from ...grading.diagnosis.findings import Examined
from ...store.bulk_reads import CellScore, load_records
from ...store.records import Run
from ..core.context import ServerContext
from .comparison import Comparison, FindingCount, paired_tasks
from .diagnosis import DONE, damage_note, examine_readable
from .pairing import Pairing
from .results import Part

MAX_CELLS = 1000
"""The most cells, on both sides together, whose traces one comparison reads."""


async def with_finding_counts(
    context: ServerContext, comparison: Comparison, baseline: Part, candidate: Part, max_cells: int
) -> Comparison:
    """Add each kind of finding's count on both sides. With over `max_cells` cells, a sample of tasks is examined."""
    pairing = await to_thread.run_sync(paired_tasks, baseline, candidate)
    if not pairing.tasks:
        return comparison

    tasks = _sample(pairing, max_cells)
    cells = [cell for cell in (*pairing.baseline_cells, *pairing.candidate_cells) if cell.task in tasks]
    records = await load_records(context.store, (cell.cell_id for cell in cells if cell.status in DONE))
    examined, damage = await to_thread.run_sync(
        examine_readable, records, context.store.blobs, abandon_on_cancel=True
    )

    if len(tasks) < len(pairing.tasks):
        share = f"{len(tasks)} of the {len(pairing.tasks)} tasks"
        note = f"Findings are counted on a sample of {share}. diagnose counts all."
        comparison = comparison.model_copy(update={"warnings": [*comparison.warnings, note]})
    runs = baseline.results.runs | candidate.results.runs
    return add_finding_counts(comparison, pairing, runs, {cell.cell_id: cell for cell in examined}, damage)


def add_finding_counts(
    comparison: Comparison,
    pairing: Pairing,
    runs: Mapping[str, Run],
    examined: Mapping[str, Examined],
    damage: Mapping[str, str],
) -> Comparison:
    """Count the findings of the paired cells that are in `examined`. That and `damage` are keyed by cell id."""
    baseline_cells = [cell for cell in pairing.baseline_cells if cell.cell_id in examined]
    candidate_cells = [cell for cell in pairing.candidate_cells if cell.cell_id in examined]
    before, after = _count(baseline_cells, examined), _count(candidate_cells, examined)
    findings = [
        FindingCount(kind=kind, baseline=before[kind], candidate=after[kind])
        for kind in sorted(before | after)
    ]
    findings.sort(key=lambda count: -abs(count.candidate - count.baseline))

    cells = [*baseline_cells, *candidate_cells]
    warnings = list(comparison.warnings)
    damaged = {cell.cell_id: damage[cell.cell_id] for cell in cells if cell.cell_id in damage}
    if damaged:
        warnings.append(damage_note(damaged, "their findings may be missing"))
    if findings and not all(runs[cell.run_id].plan.traits.has_traces for cell in cells):
        warnings.append("Imported cells have no traces, so most findings cannot be seen in them.")

    examined_cells = {"baseline": len(baseline_cells), "candidate": len(candidate_cells)}
    return comparison.model_copy(
        update={"findings": findings, "examined_cells": examined_cells, "warnings": warnings}
    )


def _sample(pairing: Pairing, max_cells: int) -> set[str]:
    """Choose whole tasks, in an order that is fixed by their ids, until they have `max_cells` cells."""
    sizes = Counter(cell.task for cell in (*pairing.baseline_cells, *pairing.candidate_cells))
    chosen: set[str] = set()
    room = max_cells
    for task in sorted(sizes, key=lambda task: hashlib.sha256(task.encode()).digest()):
        room -= sizes[task]
        if room < 0 and chosen:
            break
        chosen.add(task)
    return chosen


def _count(cells: Sequence[CellScore], examined: Mapping[str, Examined]) -> Counter[str]:
    counts = Counter[str]()
    for cell in cells:
        counts.update(finding.kind for finding in examined[cell.cell_id].findings)
    return counts
