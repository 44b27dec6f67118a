"""The tools' sentences, reworded for a person. They name tools and fields, and the page names commands.

Only our own sentences pass through here, and never what an agent, a judge or a user wrote.
"""

import re
from typing import Any, cast

from pydantic import BaseModel

from pawbench_mcp.server.api.spelling import as_commands
from pawbench_mcp.tasks.common.json_values import Json

_PHRASES = {
    "; ungated_score counts it anyway": "",
    "review_cell with withdraw=true restores": "Withdrawing the override restores",
    " with review_cell": " in a review",
    " with get_artifact": " among the cell's files",
    "the cell's can_regrade is false": "the cell cannot be graded again",
    "timeout_multiplier": "`--timeout-multiplier`",
    "get_study has the verdicts": "The study has the verdicts",
    "Name those runs": "Open those runs",
    "start_run(like=..., only='errored')": "rerun the errors",
    "A row's variation says": "The brackets after a name say",
}
_SENTENCE_FIELDS = {
    "experiment_note",
    "fix",
    "meaning",
    "message",
    "next",
    "note",
    "notes",
    "summary",
    "warning",
    "warnings",
}


def for_people(text: str) -> str:
    """Reword a sentence. Commands stand between backticks, which the page shows as code."""
    for phrase, replacement in _PHRASES.items():
        text = re.sub(rf"{re.escape(phrase)}(?!=)", replacement, text)
    return as_commands(text)


def shown(result: BaseModel) -> Json:
    """Return a tool's result as JSON, with the fields that hold sentences reworded."""
    return _reworded(result.model_dump(mode="json"), _SENTENCE_FIELDS)


def _reworded(value: Any, sentence_fields: set[str], name: str = "") -> Any:
    if isinstance(value, list):
        return [_reworded(item, sentence_fields, name) for item in cast(list[object], value)]
    if isinstance(value, dict):
        fields = cast(Json, value)
        if fields.get("owner") in ("infrastructure", "task"):  # Other findings' details quote the agent.
            sentence_fields = sentence_fields | {"detail"}
        return {key: _reworded(item, sentence_fields, key) for key, item in fields.items()}
    return for_people(value) if name in sentence_fields and isinstance(value, str) else value
