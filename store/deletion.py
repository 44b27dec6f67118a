"""Deleting a run, and freeing the blobs that nothing else refers to."""

import time

from anyio import to_thread

from ..grading.grade import Grade
from ..sandbox.episode.progress import Progress
from ..sandbox.episode.records import Episode
from ..sandbox.gateway.trace.model import Step
from ..sandbox.harnesses.variants import Variant
from ..tasks.common.errors import InputError
from ..tasks.common.files import TreeRef
from ..tasks.common.frozen import Frozen
from ..tasks.model import Task
from .database import Store, rows
from .records import Plan
from .references import Document, referenced_blobs


class _SavedWorkspace(Frozen):
    workspace: TreeRef


# Every column that can name a blob, by the model that it holds.
_DOCUMENTS: dict[type[Frozen], str] = {
    Task: "SELECT definition FROM tasks",
    Plan: "SELECT plan FROM runs",
    Variant: "SELECT definition FROM variants",
    Episode: "SELECT episode FROM episodes",
    Progress: "SELECT progress FROM progress",
    Step: "SELECT step FROM progress_steps",
    Grade: "SELECT grade FROM grades",
    _SavedWorkspace: "SELECT json_object('workspace', workspace) FROM requests",
}
_UNUSED_TASKS = """
    DELETE FROM tasks WHERE hash NOT IN (
        SELECT task_hash FROM cells UNION SELECT hash FROM suite_tasks
        UNION SELECT json_extract(grade, '$.task_hash') FROM grades)
"""
_UNUSED_CONFIGURATIONS = """
    DELETE FROM configurations WHERE id NOT IN (SELECT configuration_id FROM cells WHERE configuration_id IS NOT NULL)
"""

SPARE_SECONDS = 3600
"""Blobs younger than this are kept. A blob is written before the row that names it, so that row may still come."""


async def delete_run(store: Store, run_id: str) -> int:
    """Delete a run, and return the bytes freed. Raises InputError while a worker has the run."""
    before = await blobs_in_use(store)
    now = time.time()

    async with store.transaction() as transaction:
        [[last_graded]] = await rows(
            transaction,
            "SELECT max(graded_at) FROM grades JOIN cells ON cells.id = cell_id WHERE run_id = ?",
            [run_id],
        )
        busy = [
            row[0] for row in await rows(transaction, "SELECT id FROM runs WHERE leased_until > ?", [now])
        ]
        if run_id in busy:
            raise InputError(f"{run_id} is under way. Stop it with cancel_run first.")
        await transaction.execute("DELETE FROM runs WHERE id = ?", [run_id])
        await transaction.execute(_UNUSED_TASKS)
        await transaction.execute(_UNUSED_CONFIGURATIONS)

    wanted = await blobs_in_use(store)

    def is_garbage(digest: str, put_at: float) -> bool:
        was_only_this_runs = digest in before and not busy and put_at <= (last_graded or 0)
        return digest not in wanted and (was_only_this_runs or put_at < now - SPARE_SECONDS)

    return await to_thread.run_sync(store.blobs.sweep, is_garbage)


async def blobs_in_use(store: Store) -> set[str]:
    documents: list[Document] = []
    for model, query in _DOCUMENTS.items():
        documents += [(model, row[0]) for row in await store.rows(query)]
    return await to_thread.run_sync(referenced_blobs, documents, store.blobs)
