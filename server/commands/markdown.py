"""A comparison as a comment for a pull request."""

import re
from collections.abc import Iterable, Sequence

from pawbench_mcp.server.analysis.compare import SideBySide
from pawbench_mcp.server.analysis.comparison import Comparison
from pawbench_mcp.server.commands.conclusions import (
    CHANGE_COLUMNS,
    SPENDING_COLUMNS,
    change_line,
    spending_lines,
)
from pawbench_mcp.tasks.common.text import points

_HEADLINES = {
    "better": "better",
    "worse": "worse",
    "inconclusive": "no clear change",
    "untested": "no verdict",
}


def comparison_as_markdown(found: Comparison | SideBySide, failures: Sequence[str]) -> str:
    """Write the comment. `failures` are the reasons for which a gate failed."""
    blocks = [f"**Failed:** {_text(failure)}" for failure in failures]
    if isinstance(found, Comparison):
        blocks += _blocks(found, found.suite)
    else:
        for subset in found.subsets:
            blocks += _blocks(subset, found.name_of(subset))
        blocks += map(_text, found.warnings)
    return "\n\n".join(blocks) + "\n"


def _blocks(found: Comparison, name: str) -> list[str]:
    sides = [f"Baseline: {found.baseline}", f"Candidate: {found.candidate}"]
    sides += [f"{one.setting}: {one.baseline} to {one.candidate}" for one in found.differences]
    blocks = [f"### {_text(name)}: {_HEADLINES[found.verdict]}", _text(found.summary), _list(sides)]

    if found.difference is None:
        blocks.append(_text(found.next))
    else:
        changes = [found, *(change for change in found.by_slice if change.is_significant)]
        blocks.append(_table(CHANGE_COLUMNS, map(change_line, changes)))
    if lines := spending_lines(found):
        blocks.append(_table(SPENDING_COLUMNS, lines))
    if found.moved_most:
        moved = (
            [one.task, points(one.baseline_score), points(one.candidate_score)] for one in found.moved_most
        )
        blocks.append(_table(["Moved most", "Baseline", "Candidate"], moved))
    if found.warnings:
        blocks.append(_list(found.warnings))
    return blocks


def _table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [columns, ["---"] * len(columns), *([_text(str(value)) for value in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _list(items: Iterable[str]) -> str:
    return "\n".join(f"- {_text(item)}" for item in items)


def _text(text: str) -> str:
    """Keep names and labels as text. A code host finds mentions and references even after a backslash."""
    escaped = re.sub(r"[\\`*_\[\]<>|~&$]", r"\\\g<0>", " ".join(text.split()))
    return re.sub(r"[@#]", "\\g<0>&#8288;", escaped)
