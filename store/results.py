"""Writing a cell's episode and grades, inside a transaction that the caller holds."""

import time

from ..grading.grade import Grade
from ..sandbox.episode.records import Episode
from ..sandbox.runtime.errors import Failure
from .database import Transaction

NO_RESULT = "score = NULL, automated = NULL, judge = NULL, judge_model = NULL, error = NULL"


async def write_episode(transaction: Transaction, cell_id: str, episode: Episode) -> None:
    await transaction.execute(
        "INSERT OR REPLACE INTO episodes VALUES (?, ?)",
        [cell_id, episode.model_dump_json(exclude_defaults=True)],
    )
    await transaction.execute(
        """UPDATE cells SET ended_by = :ended_by, sandbox = :sandbox, seconds = :seconds, steps = :steps,
           input_tokens = :input_tokens, output_tokens = :output_tokens, cached_tokens = :cached_tokens,
           reasoning_tokens = :reasoning_tokens, estimated_calls = :estimated_calls, agent_cost_usd = :cost_usd
           WHERE id = :id""",
        {
            **episode.usage.model_dump(),
            "cost_usd": episode.usage.cost_usd,
            "ended_by": episode.ended_by,
            "sandbox": episode.setting.sandbox,
            "seconds": episode.seconds,
            "steps": episode.steps,
            "id": cell_id,
        },
    )


async def append_grade(transaction: Transaction, cell_id: str, grade: Grade) -> None:
    await transaction.execute(
        "INSERT INTO grades (cell_id, graded_at, grade) VALUES (?, ?, ?)",
        [cell_id, time.time(), grade.model_dump_json(exclude_defaults=True)],
    )
    await transaction.execute(
        "UPDATE cells SET judge_cost_usd = judge_cost_usd + ? WHERE id = ?", [grade.usage.cost_usd, cell_id]
    )
    await show_grade(transaction, cell_id, grade)


async def show_grade(transaction: Transaction, cell_id: str, grade: Grade) -> None:
    """Make this grade the cell's own."""
    await transaction.execute(
        """UPDATE cells SET status = ?, task_hash = ?, score = ?, automated = ?, judge = ?, judge_model = ?, error = ?
           WHERE id = ?""",
        [
            *(
                grade.status,
                grade.task_hash,
                grade.score,
                grade.automated,
                grade.verdict and grade.verdict.total,
            ),
            *(grade.judge_model, grade.error and grade.error.model_dump_json(), cell_id),
        ],
    )


async def write_failure(transaction: Transaction, cell_id: str, failure: Failure) -> None:
    await transaction.execute(
        "UPDATE cells SET status = 'error', error = ? WHERE id = ?", [failure.model_dump_json(), cell_id]
    )
