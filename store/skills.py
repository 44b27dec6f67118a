"""Reading what a run's episodes recorded of skills, without parsing whole tasks and episodes."""

from typing import NamedTuple

from anyio import to_thread
from pydantic import TypeAdapter

from pawbench_mcp.store.database import Store
from pawbench_mcp.tasks.model.skills import SkillCase, SkillUse

_USES = TypeAdapter(tuple[SkillUse, ...])


class SkillCell(NamedTuple):
    task: str
    prompt: str
    case: SkillCase | None
    uses: tuple[SkillUse, ...]
    ended_by: str | None


async def load_skill_cells(store: Store, run_id: str) -> dict[str, SkillCell]:
    """Load all of a run's cells by their ids. One that has no episode yet has no uses."""
    rows = await store.rows(
        """SELECT id, cells.task, json_extract(definition, '$.prompt'), json_extract(definition, '$.skill_case'),
                  json_extract(episode, '$.skills'), json_extract(episode, '$.ended_by')
           FROM cells JOIN tasks ON hash = task_hash LEFT JOIN episodes ON cell_id = id WHERE run_id = ?""",
        [run_id],
    )

    def parse() -> dict[str, SkillCell]:
        cells: dict[str, SkillCell] = {}
        for cell_id, task, prompt, written, uses, ended_by in rows:
            case = SkillCase.model_validate_json(written) if written else None
            cells[cell_id] = SkillCell(task, prompt, case, _USES.validate_json(uses or "[]"), ended_by)
        return cells

    return await to_thread.run_sync(parse)
