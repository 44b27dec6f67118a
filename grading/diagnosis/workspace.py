"""Rules on the workspace: where the agent's files went, and whether it used the skills that were there.

They distinguish a skill that the harness never listed from one that the model ignored.
"""

import posixpath
import re
from fnmatch import fnmatchcase
from itertools import chain

from pawbench_mcp.grading.diagnosis.case import Case, RuleMatch, RuleSet
from pawbench_mcp.grading.diagnosis.conduct import admits_defeat
from pawbench_mcp.sandbox.harnesses.promised_files import absent_files, promised_files
from pawbench_mcp.tasks.common.errors import some_of
from pawbench_mcp.tasks.common.text import one_line

RULES = RuleSet()

_FILE_TOOL = re.compile(r"shell|bash|exec|terminal|write|file", re.IGNORECASE)
_CHANGES_FOLDER = re.compile(r"\b(cd|pushd)\s")
_FOLDER_ARGUMENTS = ("cwd", "workdir", "directory", "dir_path")
_SCRATCH = re.compile(r"/(dev|proc|etc|usr)/|(.*/)?tmp/|(.*/)?\.[\w.]+$")
"""System, temporary and hidden paths. A write there is ignored, unless the task asks for a file of that name."""

_FRONT_MATTER = re.compile(r"\A\s*---.*?^---", re.DOTALL | re.MULTILINE)
_DESCRIPTION = re.compile(r"""^description:[\s>|"'-]*(.+)""", re.MULTILINE)
_SKILL_PATTERN = re.compile(r"\bskills/([\w*?.-]+/[\w*?-]+\.md)\b")
_TELLING_PASSAGE = 40
_SHORTEST_QUOTE = 12
_LONGEST_QUOTE = 50


@RULES.add(
    "model",
    "Have the harness check that promised files exist before it accepts a final answer.",
    is_shown_in_a_pass=False,
)
def claimed_file_absent(case: Case) -> RuleMatch | None:
    """The agent ended as if done, but a file that it claimed or was asked to make is not in the workspace."""
    answer = case.trace.answer
    if case.ended_by != "finished" or not answer.strip() or not case.workspace:
        return None

    named = list(promised_files(answer, case.workspace))
    if not admits_defeat(answer):
        named += promised_files(case.task.prompt, case.workspace)
    # Some prompts write the workspace's root as `workspace/`.
    promised = dict.fromkeys(path.removeprefix("workspace/") for path in named)
    present = [*(case.snapshot or {}), *case.task.files]
    if absent := absent_files(promised, present):
        return RuleMatch(f"Not in the workspace: {some_of(absent, 5)}.", case.last_reply)
    return None


@RULES.add("model", "State the working directory in the system prompt, and resolve tools' paths against it.")
def wrote_outside_workspace(case: Case) -> RuleMatch | None:
    """A file was written outside the workspace, where it is neither kept nor graded."""
    if not case.is_only_workspace_graded:
        return None

    named = [*promised_files(case.task.prompt, case.workspace), *case.inputs]
    wanted = {posixpath.basename(path) for path in named}
    kept = {posixpath.basename(path) for path in case.written_files}

    def is_misplaced(path: str) -> bool:
        name = posixpath.basename(path)
        absolute = posixpath.normpath(posixpath.join(case.workspace, re.sub(r"^(~|\$HOME)/", "/~/", path)))
        is_outside = not absolute.startswith(f"{case.workspace}/")
        return is_outside and name not in kept and (name in wanted or not _SCRATCH.match(path))

    step_by_path: dict[str, int] = {}
    has_moved = False
    for action in case.actions:
        # Some shells keep their folder between calls and some do not, so after a move a relative path is unknown.
        names_a_folder = any(map(action.call.arguments.get, _FOLDER_ARGUMENTS))
        if names_a_folder or _CHANGES_FOLDER.search(action.command):
            has_moved = True
        for path in action.written_paths:
            if is_misplaced(path) and not (has_moved and path.startswith("..")):
                step_by_path[path] = action.step
    if not step_by_path:
        return None
    return RuleMatch(f"Written to {some_of(step_by_path, 5)}.", tuple(step_by_path.values()))


@RULES.add(
    "harness",
    "Say in the system prompt where the model is, and that its files belong there.",
    explains_loss=False,
    is_shown_in_a_pass=False,
)
def working_directory_unstated(case: Case) -> RuleMatch | None:
    """Neither the harness nor the task told the model its working directory."""
    told = [case.task.prompt, case.tool_definitions, *(text for _, text in case.briefing)]
    if any(map(_FILE_TOOL.search, case.tools)) and not any(case.workspace in text for text in told):
        return RuleMatch(f"No instruction names {case.workspace}.", case.first_step)
    return None


@RULES.add("harness", "List the task's skills to the model. For a bundled harness, try its +skills variant.")
def skill_not_shown(case: Case) -> RuleMatch | None:
    """The task had skills, the harness listed none of them, and the model read none."""
    if _has_unread_skills(case) and not _shown_skills(case):
        return RuleMatch(f"Never listed: {some_of(case.skills, 5)}.", case.first_step)
    return None


@RULES.add("model", "Tell the model to read a skill that applies before it starts, or try a stronger model.")
def skill_not_read(case: Case) -> RuleMatch | None:
    """The harness listed the task's skills, and the model read none."""
    if not _has_unread_skills(case):
        return None

    shown = _shown_skills(case)
    if not shown:
        return None
    steps = sorted(set(chain.from_iterable(shown.values())))
    return RuleMatch(f"Listed, and never opened: {some_of(shown, 5)}.", tuple(steps))


def _has_unread_skills(case: Case) -> bool:
    return bool(case.tools and case.skills) and not any(_was_read(case, path) for path in case.skills)


def _shown_skills(case: Case) -> dict[str, list[int]]:
    """Map the path of each skill that the harness listed to the steps that list it.

    A skill that appears only in a tool's description has no steps.
    """
    shown: dict[str, list[int]] = {}
    for path in case.skills:
        phrases = _identifying_phrases(case, path)
        steps = [number for number, text in case.briefing if _contains_any(text, phrases)]
        if steps or _contains_any(case.tool_definitions, phrases):
            shown[path] = steps
    return shown


def _identifying_phrases(case: Case, path: str) -> list[str]:
    """List the texts by which a harness may refer to a skill: its path, its description and its name."""
    phrases = [posixpath.join(case.workspace, path), f" {path}"]
    if description := _DESCRIPTION.search(case.skills[path]):
        phrases.append(_quote(description[1].rstrip("\"'")))
    name = _skill_name(path)
    if "-" in name or "_" in name:  # A plain word such as `pdf` may be one of the harness's own skills.
        phrases.append(name)
    return phrases


def _contains_any(text: str, phrases: list[str]) -> bool:
    return any(phrase in text for phrase in phrases if phrase)


def _was_read(case: Case, path: str) -> bool:
    """Tell whether any of the skill's text reached the model, other than in a listing, or it asked for the file."""
    text = case.skills[path]
    # The text is split at line ends, and at the characters that a tool's result may escape.
    body = _FRONT_MATTER.sub("", text)
    passages = [one_line(passage) for passage in re.split(r"""["'<>&\\\n]""", body)]
    longest = _quote(max(passages, key=len, default=""))
    # A command may show only the start. A short line, such as an import, could have come from anywhere.
    quotes = [_quote(passage) for passage in passages if len(passage) >= _TELLING_PASSAGE]
    if description := _DESCRIPTION.search(text):
        quotes.append(_quote(description[0]))

    for step in case.trace.steps:
        wanted = [longest, *quotes] if step.role == "tool" else [longest]
        if step.role != "assistant" and _contains_any(one_line(step.text), wanted):
            return True

    file = f"{_skill_name(path)}/SKILL.md"
    for action in case.actions:
        patterns = _SKILL_PATTERN.findall(action.command)
        if file in action.arguments or any(fnmatchcase(file, pattern) for pattern in patterns):
            return True
    return False


def _skill_name(path: str) -> str:
    return posixpath.basename(posixpath.dirname(path))


def _quote(text: str) -> str:
    """Return enough of the start of a text to recognise it, or "" if the text is too short for that."""
    quote = one_line(text)[:_LONGEST_QUOTE]
    return quote if len(quote) >= _SHORTEST_QUOTE else ""
