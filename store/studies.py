"""What a study reads of the stored runs, what it keeps of deleted ones, and the notes on both."""

import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import NamedTuple

from pawbench_mcp.store.database import Store, Transaction, insert_rows, json_list
from pawbench_mcp.store.records import Look
from pawbench_mcp.tasks.model import Frozen


class Note(Frozen):
    run_id: str
    noted_at: datetime
    text: str


class StudySide(Frozen):
    """A model and a harness, as one run names them."""

    model: str
    harness: str
    content: str
    """A hash of all that can change its results. It has no variant's name, so a new name makes no new change."""
    content_without_variants: str
    variants: dict[str, str]
    """Each variant's version by its name."""
    cost_usd: float | None = None

    @property
    def pair(self) -> tuple[str, str]:
        return self.model, self.harness

    @property
    def has_added_variants(self) -> bool:
        """A switch of the harness's own has no version, and does not count."""
        return any(self.variants.values())


class StudyRun(Frozen):
    """The part of a run that belongs to one study."""

    run_id: str
    suite: str
    model: str
    family: str
    """The base harness. It is the same for all of the user's own harnesses."""
    label: str = ""
    slice: str = ""
    created_at: float
    sides: tuple[StudySide, ...]
    """The control comes first."""
    test_task_count: int = 0
    """The test tasks that have a result."""
    looks: tuple[Look, ...] = ()
    """Empty if the run ended with no result on a test task."""
    is_deleted: bool = False
    notes: tuple[Note, ...] = ()


class CellGroup(NamedTuple):
    """A run's cells of one model, harness and configuration."""

    run_id: str
    model: str
    harness: str
    configuration_id: str | None
    graded_tasks: str
    """A JSON list, which may hold a null."""
    cost_usd: float | None
    created_at: float
    """The run's, which `Run` has only to the second."""


async def load_cell_groups(store: Store, run_ids: Iterable[str]) -> list[CellGroup]:
    """Load the groups in the order of their first cells."""
    found = await store.rows(
        """SELECT run_id, model, harness, configuration_id,
                  json_group_array(DISTINCT iif(
                      coalesce(score, automated) IS NULL AND status != 'needs_judge', NULL, task)),
                  iif(total(seconds IS NOT NULL AND agent_cost_usd + judge_cost_usd + user_cost_usd IS NULL), NULL,
                      total(agent_cost_usd + judge_cost_usd + user_cost_usd)),
                  (SELECT created_at FROM runs WHERE runs.id = run_id)
           FROM cells WHERE run_id IN (SELECT value FROM json_each(?))
           GROUP BY run_id, model, harness, configuration_id ORDER BY min(number)""",
        [json_list(run_ids)],
    )
    return [CellGroup(*row) for row in found]


async def load_prompts(store: Store, suite: str) -> set[tuple[str, str]]:
    """Load the id and the prompt of each of a suite's tasks."""
    found = await store.rows(
        """SELECT json_extract(definition, '$.id'), json_extract(definition, '$.prompt')
           FROM suite_tasks JOIN tasks USING (hash) WHERE suite = ? AND json_valid(definition)""",
        [suite],
    )
    return {(row[0], row[1]) for row in found}


async def write_deleted_runs(transaction: Transaction, runs: Sequence[StudyRun]) -> None:
    records = [{"study_run": run.model_dump_json(exclude_defaults=True)} for run in runs]
    await insert_rows(transaction, "deleted_runs", records)


async def load_deleted_runs(store: Store) -> list[StudyRun]:
    return [
        StudyRun.model_validate_json(row[0]) for row in await store.rows("SELECT study_run FROM deleted_runs")
    ]


async def save_note(store: Store, run_id: str, text: str) -> None:
    """A repeated call adds nothing."""
    await store.execute(
        """INSERT INTO notes (run_id, noted_at, text) SELECT ?1, ?2, ?3
           WHERE ?3 IS NOT (SELECT text FROM notes WHERE run_id = ?1 ORDER BY number DESC LIMIT 1)""",
        [run_id, time.time(), text],
    )


async def load_notes(store: Store) -> defaultdict[str, list[Note]]:
    """Load each run's notes, oldest first."""
    notes = defaultdict[str, list[Note]](list)
    for run_id, noted_at, text in await store.rows(
        "SELECT run_id, noted_at, text FROM notes ORDER BY number"
    ):
        notes[run_id].append(Note(run_id=run_id, noted_at=round(noted_at), text=text))
    return notes
