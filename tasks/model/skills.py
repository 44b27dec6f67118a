"""What a task that tests a skill holds, and what an episode records of each skill."""

from typing import Literal

from pawbench_mcp.tasks.model import Frozen
from pawbench_mcp.tasks.model.files import Tree

OUTPUTS = "outputs"
TRIGGERS = "triggers"
"""The two subsets of a skill's evals. As with any subsets, their scores are never averaged together."""

TRIGGER_REPLIES = 15
"""An agent that has worked for so many replies without opening a skill has chosen to do without it."""

TOOL_FAMILIES = {
    "bash": ("bash", "shell", "exec", "terminal", "exec_command", "*shell_command"),
    "read": ("read", "read_file"),
    "write": ("write", "write_file", "apply_patch"),
    "edit": ("edit", "edit_file", "replace", "patch", "apply_patch"),
    "grep": ("grep", "grep_search", "search_files", "search_file_content"),
    "glob": ("glob", "glob_search", "find", "search_files"),
}
"""The tools that a grader may name, each with what the harnesses call it."""


class Search(Frozen):
    """Where to look for a JavaScript regular expression."""

    target: Literal["last_message", "trace", "files", "file", "calls"]
    name: str = ""
    """The path of the `file`, or the tool whose `calls` are searched."""
    pattern: str = ""
    flags: str = ""


class Grader(Frozen):
    """It passes if the search has from `least` to `most` matches. A tool call is at most one match."""

    name: str
    weight: float = 1
    search: Search
    least: int = 1
    most: int | None = None
    then: Search | None = None
    """A call that has to be made too, and not before the first one that `search` finds."""


class SkillCase(Frozen):
    skills: tuple[str, ...]
    """The folders' names. A plug-in's case may be about several, and then opening any one counts."""
    should_trigger: bool | None = None
    graders: tuple[Grader, ...] = ()
    scaffold: str = ""
    """The path, in `scaffold_files`, of a bash script that fills the workspace before the agent starts."""
    scaffold_files: Tree = {}


class SkillUse(Frozen):
    """What the model was sent of one skill."""

    name: str
    listed: bool = False
    described: bool = False
    """The list had its whole description."""
    opened: bool = False


def was_opened(skills: tuple[str, ...], uses: tuple[SkillUse, ...], ended_by: str | None) -> bool | None:
    """Tell whether an agent opened any of these skills. It is None if the agent had no fair chance to."""
    seen = [use for use in uses if use.name in skills]
    if any(use.opened for use in seen):
        return True
    if any(use.listed for use in seen) and ended_by in ("finished", "outcome_known"):
        return False
    return None
