"""Rules on where the agent's files went."""

import posixpath
import re

from pawbench_mcp.grading.diagnosis.case import Action, Case, RuleMatch, RuleSet
from pawbench_mcp.grading.diagnosis.conduct import admits_defeat
from pawbench_mcp.sandbox.harnesses.promised_files import absent_files, promised_files
from pawbench_mcp.tasks.common.errors import some_of

RULES = RuleSet()

_WRITING_TOOL = re.compile(r"write|create|save|edit", re.IGNORECASE)
_FILE_TOOL = re.compile(r"shell|bash|exec|terminal|write|file", re.IGNORECASE)
_CHANGES_FOLDER = re.compile(r"\b(cd|pushd)\s")
_FOLDER_ARGUMENTS = ("cwd", "workdir", "directory", "dir_path")
_REDIRECTION = re.compile(r"""(?:(?:^|\s)>>?|\btee(?: -a)?\s)\s*["']?((?:/|~/|\$HOME/|\.\./)[\w./-]+)""")
_PATCHED_FILE = re.compile(r"^\*\*\* (?:Add File|Update File|Move to): (.+)$", re.MULTILINE)
_SCRATCH = re.compile(r"/(dev|proc|etc|usr)/|(.*/)?tmp/|(.*/)?\.[\w.]+$")
"""System, temporary and hidden paths. A write there is ignored, unless the task asks for a file of that name."""


@RULES.add("model", "Have the harness check that promised files exist before it accepts a final answer.")
def claimed_file_absent(case: Case) -> RuleMatch | None:
    """The agent ended as if done, but a file that it claimed or was asked to make is not in the workspace."""
    answer = case.trace.answer
    if case.ended_by != "finished" or not case.has_failed or not answer.strip() or not case.workspace:
        return None

    named = list(promised_files(answer, case.workspace))
    if not admits_defeat(answer):
        named += promised_files(case.task.prompt, case.workspace)
    # Some prompts write the workspace's root as `workspace/`.
    promised = dict.fromkeys(path.removeprefix("workspace/") for path in named)
    present = [*(case.snapshot or {}), *case.task.files]
    if absent := absent_files(promised, present):
        return RuleMatch(f"Not in the workspace: {some_of(absent, 5)}.", case.last_turn)
    return None


@RULES.add("model", "State the working directory in the system prompt, and resolve tools' paths against it.")
def wrote_outside_workspace(case: Case) -> RuleMatch | None:
    """A file was written outside the workspace, where it is neither kept nor graded."""
    if not case.is_only_workspace_graded:
        return None

    wanted = {posixpath.basename(path) for path in promised_files(case.task.prompt, case.workspace)}
    kept = {posixpath.basename(path) for path in case.snapshot or {}}

    def is_misplaced(path: str) -> bool:
        name = posixpath.basename(path)
        absolute = posixpath.normpath(posixpath.join(case.workspace, re.sub(r"^(~|\$HOME)/", "/~/", path)))
        is_outside = not absolute.startswith(f"{case.workspace}/")
        return is_outside and name not in kept and (name in wanted or not _SCRATCH.match(path))

    step_by_path: dict[str, int] = {}
    has_moved = False
    for action in case.actions:
        # Some shells keep their folder between calls and some do not, so after a move a relative path is unknown.
        has_moved = has_moved or _changes_folder(action)
        for path in written_paths(action):
            if is_misplaced(path) and not (has_moved and path.startswith("..")):
                step_by_path[path] = action.step
    if not step_by_path:
        return None
    return RuleMatch(f"Written to {some_of(step_by_path, 5)}.", tuple(step_by_path.values()))


@RULES.add(
    "harness",
    "Say in the system prompt where the model is, and that its files belong there.",
    explains_loss=False,
)
def working_directory_unstated(case: Case) -> RuleMatch | None:
    """Neither the harness nor the task told the model its working directory."""
    told = [case.task.prompt, case.tool_definitions, *(text for _, text in case.briefing)]
    if any(map(_FILE_TOOL.search, case.tools)) and not any(case.workspace in text for text in told):
        return RuleMatch(f"No instruction names {case.workspace}.", case.first_step)
    return None


def written_paths(action: Action) -> list[str]:
    """List the paths that a call writes to, judging by its patch, its shell redirections or its path arguments."""
    if action.call.name == "apply_patch":
        return _PATCHED_FILE.findall("\n".join(map(str, action.call.arguments.values())))
    if action.command:
        return _REDIRECTION.findall(action.command)
    return action.paths if _WRITING_TOOL.search(action.call.name) else []


def _changes_folder(action: Action) -> bool:
    names_a_folder = any(map(action.call.arguments.get, _FOLDER_ARGUMENTS))
    return names_a_folder or bool(_CHANGES_FOLDER.search(action.command))
