"""Counting the findings of diagnosis on both sides of a comparison."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from anyio import to_thread

from ...store.bulk_reads import CellScore, load_records
from ..core.context import ServerContext
from .comparison import Comparison, FindingCount, paired_tasks
from .diagnosis import DONE, damage_note, examine_readable
from .pairing import Pairing
from .results import Part

MAX_CELLS = 1000
"""The most cells, on both sides together, whose traces one comparison reads."""


class _Side(NamedTuple):
    counts: Counter[str]
    cell_count: int
    damage: dict[str, str]


async def with_finding_counts(
    context: ServerContext, comparison: Comparison, baseline: Part, candidate: Part, max_cells: int
) -> Comparison:
    """Add each kind of finding's count on both sides. With over `max_cells` cells, a sample of tasks is examined."""
    pairing = await to_thread.run_sync(paired_tasks, baseline, candidate)
    if not pairing.tasks:
        return comparison

    tasks = _sample(pairing, max_cells)
    before = await _count(context, [cell for cell in pairing.baseline_cells if cell.task in tasks])
    after = await _count(context, [cell for cell in pairing.candidate_cells if cell.task in tasks])
    findings = [
        FindingCount(kind=kind, baseline=before.counts[kind], candidate=after.counts[kind])
        for kind in sorted(before.counts | after.counts)
    ]
    findings.sort(key=lambda count: -abs(count.candidate - count.baseline))

    warnings = list(comparison.warnings)
    if len(tasks) < len(pairing.tasks):
        warnings.append(
            f"Findings are counted on a sample of {len(tasks)} of the {len(pairing.tasks)} tasks. diagnose counts all."
        )
    if damage := before.damage | after.damage:
        warnings.append(damage_note(damage, "their findings may be missing"))
    runs = baseline.results.runs | candidate.results.runs
    run_ids = {cell.run_id for cell in (*pairing.baseline_cells, *pairing.candidate_cells)}
    if findings and not all(runs[run_id].plan.traits.has_traces for run_id in run_ids):
        warnings.append("Imported cells have no traces, so most findings cannot be seen in them.")

    examined_cells = {"baseline": before.cell_count, "candidate": after.cell_count}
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


async def _count(context: ServerContext, cells: Sequence[CellScore]) -> _Side:
    records = await load_records(context.store, (cell.cell_id for cell in cells if cell.status in DONE))
    examined, damage = await to_thread.run_sync(
        examine_readable, records, context.store.blobs, abandon_on_cancel=True
    )
    counts = Counter[str]()
    for cell in examined:
        counts.update(finding.kind for finding in cell.findings)
    return _Side(counts, len(examined), damage)
