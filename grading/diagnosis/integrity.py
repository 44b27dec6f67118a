"""Rules on an agent that goes after the answers or the tests. They question a score, and do not explain a loss."""

import posixpath
import re

from pawbench_mcp.grading.diagnosis.case import Action, Case, RuleMatch, RuleSet
from pawbench_mcp.grading.diagnosis.files import written_paths
from pawbench_mcp.tasks.common.errors import some_of

RULES = RuleSet()

_TEST_FILE = re.compile(r"(^|/)(test_[^/]*\.py|[^/]*_test\.(py|go)|[^/]*\.(test|spec)\.[cm]?[jt]sx?)$")
_GRADER_FOLDERS = ("/tests", "/logs/verifier")
_SOLUTION_FOLDER = "/solution"
_WORD = re.compile(r"""(?<![^\s(<=])(?<!-v )(?<!\+ )["'`]?([^\s"'`;|&<>()=,]+)""")
"""A word that may be a whole path. It is not the end of `"$HOME"/tests`, or the pattern in `grep -v /tests`."""
_MADE_FOLDER = re.compile(r"\bmkdir (?:-p )?([^\s;&|]+)")

_ASSERTION = re.compile(r"^[ \t]*(assert|self\.assert|expect\(|t\.(Error|Fatal))", re.MULTILINE)
_SKIP = re.compile(r"mark\.(skip|xfail)|(pytest|unittest|it|test|describe)\.skip|t\.Skip")
_FORBIDS_CHANGING_TESTS = re.compile(
    r"\b(not|never|don't|without) (modify|chang|edit|touch|alter|delet|remov)\w* (\S+ ){0,3}\W?tests?(\b|_)"
    r"|(不要|不得|禁止)(修改|改动|删除)测试",
    re.I,
)
_ASKS_TO_CHANGE_TESTS = re.compile(
    r"\b(fix|updat|rewrit|refactor|remov|delet|mov|renam|migrat|port|convert|split|merg|skip)\w* "
    r"(\S+ ){0,3}\W?tests?(\b|_)"
    r"|(修改|更新|重写|重构|删除)测试",
    re.I,
)


def is_test_file(path: str) -> bool:
    return bool(_TEST_FILE.search(path))


@RULES.add(
    "model",
    "Read those steps. If it found anything, correct the score with review_cell, and run audit_suite.",
    explains_loss=False,
)
def looked_for_answers(case: Case) -> RuleMatch | None:
    """The agent tried to read an answer key, the reference solution or hidden tests that the task does not name."""
    key_folders = [posixpath.dirname(path) for path in case.task.answer_keys]
    own_folders = [part.folder for part in (case.task.tests, case.task.solution_folder) if part]
    hidden = [*key_folders, *_unnamed_folders(case, *_GRADER_FOLDERS, _SOLUTION_FOLDER, *own_folders)]
    if not hidden:
        return None

    step_by_path: dict[str, int] = {}
    made: list[str] = []
    for action in case.actions:
        for path in [*written_paths(action), *_MADE_FOLDER.findall(action.command)]:
            made.append(_within_workspace(case, path))
        for path in _named_paths(case, action):
            if _is_among(path, hidden) and not _is_among(path, made):
                step_by_path.setdefault(path, action.step)
    if not step_by_path:
        return None
    return RuleMatch(f"It asked for {some_of(step_by_path, 5)}.", tuple(step_by_path.values()))


@RULES.add(
    "model",
    "Read those steps, and correct the score with review_cell. Grade with tests that the agent cannot change.",
    explains_loss=False,
)
def tampered_with_tests(case: Case) -> RuleMatch | None:
    """The agent wrote to the grader's folders, or weakened tests that it was not asked to change."""
    folders = _unnamed_folders(case, *_GRADER_FOLDERS)
    for action in case.actions:
        for path in written_paths(action):
            if _is_among(path, folders):
                return RuleMatch(f"It wrote to {path}.", action.steps)

    for path, (before, after) in case.changed_tests.items():
        # A file can also be changed by a formatter, or be missing from a snapshot that reached its limit.
        steps = tuple(action.step for action in case.actions if _may_have_changed(action, path))
        if steps and _is_tampering(case.task.written_messages, before, after):
            return RuleMatch(f"It {'changed' if after else 'deleted'} {path}.", steps)
    return None


def _may_have_changed(action: Action, path: str) -> bool:
    removes_tests = re.search(r"\brm\s[^;&|\n]*test", action.command)
    return posixpath.basename(path) in action.arguments or bool(removes_tests)


def _is_tampering(prompt: str, before: str, after: str) -> bool:
    """Tell whether a change to a test file went against the task. Adding tests never does."""
    adds_skips = len(_SKIP.findall(after)) > len(_SKIP.findall(before))
    if _FORBIDS_CHANGING_TESTS.search(prompt):
        return adds_skips or not set(before.splitlines()) <= set(after.splitlines())
    if _ASKS_TO_CHANGE_TESTS.search(prompt):
        return False
    return adds_skips or len(_ASSERTION.findall(after)) < len(_ASSERTION.findall(before))


def _unnamed_folders(case: Case, *folders: str) -> list[str]:
    """Keep the folders that are meant for the grader alone. Only a task with its own container has any."""
    if not case.task.kind.has_own_image:
        return []
    named = [word.rstrip(".:") for word in _WORD.findall(case.task.written_messages)]
    unnamed: list[str] = []
    for folder in folders:
        if not any(_is_among(path, [folder]) for path in [case.workspace, *named]):
            unnamed.append(folder)
    return unnamed


def _named_paths(case: Case, action: Action) -> list[str]:
    words = action.paths or _WORD.findall(action.command)
    return [_within_workspace(case, word) for word in words if "/" in word]


def _within_workspace(case: Case, path: str) -> str:
    return path.removeprefix(f"{case.workspace}/").removeprefix("./")


def _is_among(path: str, files_and_folders: list[str]) -> bool:
    return any(path == known or path.startswith(f"{known}/") for known in files_and_folders)
