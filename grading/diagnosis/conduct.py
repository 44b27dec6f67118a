"""Rules on how the agent went about its work.

Those on an agent that goes after the answers or the tests question a score, and do not explain a loss.
"""

import posixpath
import re

from pawbench_mcp.grading.diagnosis.case import Action, Case, RuleMatch, RuleSet
from pawbench_mcp.sandbox.harnesses.promised_files import promised_files
from pawbench_mcp.tasks.common.errors import some_of
from pawbench_mcp.tasks.common.text import counted, one_line
from pawbench_mcp.tasks.model.trace import MAIN

RULES = RuleSet()

REPEATS = 3
WINDOW = 6
"""How many recent calls are searched for repeats. Six is enough to catch two calls that alternate."""

_DEFEAT = re.compile(
    r"\bI(?: am|'m| was)? (?:unable to|not able to|cannot|can't|could not|couldn't) "
    r"(?:\w+ )?(?:complete|finish|do|proceed|continue|solve|access|find|help|perform)\b"
    r"|\bI (?:give|gave|am giving) up\b|\bplease (?:provide|upload|clarify)\b|无法完成|无法继续|请提供",
    re.IGNORECASE,
)
_ASKS_FOR_A_CHANGE = re.compile(
    r"\b(add|append|chang|cop(y|ies)|delet|edit|fix|mov|remov|renam|replac|set|updat)(e|ed|ing)?\b|修改|删除|复制",
    re.I,
)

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


def admits_defeat(answer: str) -> re.Match[str] | None:
    """Find a phrase in which the agent gives up or asks for help."""
    return _DEFEAT.search(answer.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'"))


@RULES.add("model", "Have the harness notice a repeat, and tell the model to try another way.")
def repeated_action(case: Case) -> RuleMatch | None:
    """The same call gave the same result three times within six calls."""
    for end, action in enumerate(case.actions, start=1):
        recent = case.actions[max(0, end - WINDOW) : end]
        same = [earlier.step for earlier in recent if _repeat_key(earlier) == _repeat_key(action)]
        if len(same) >= REPEATS:
            return RuleMatch(f"{action.call.name} {action.arguments[:150]}", tuple(same))
    return None


@RULES.add(
    "model",
    "Say that nobody can answer questions, and have the harness urge one more try.",
    is_shown_in_a_pass=False,
)
def gave_up(case: Case) -> RuleMatch | None:
    """The agent stopped short of a pass, and said that it could not go on, or asked for help."""
    answer = case.trace.answer
    if case.ended_by == "finished" and (found := admits_defeat(answer)):
        return RuleMatch(f"It said: {one_line(answer[found.start() : found.start() + 150])}", case.last_reply)
    return None


@RULES.add(
    "model",
    "Have the harness ask again. If the replies had tokens, check the server's chat template and its parser for "
    "tool calls.",
    is_shown_in_a_pass=False,
)
def empty_reply(case: Case) -> RuleMatch | None:
    """The model's replies had no text and no tool call, and it did no work after them."""
    last_call = max((action.step for action in case.actions), default=0)
    steps = [number for number in case.empty_replies if number > last_call]
    if not steps or not case.tools:
        return None

    detail = f"Empty replies: {len(steps)}."
    replies = [case.trace.steps[number - 1] for number in steps]
    if tokens := sum(
        reply.output_tokens for reply in replies if not (reply.reasoning or reply.reasoning_tokens)
    ):
        detail += f" They had {counted(tokens, 'token')}, so the server may have dropped a malformed call."
    return RuleMatch(detail, tuple(steps))


@RULES.add(
    "model",
    "Say that nobody will run the commands in a reply, and have the harness refuse an answer that follows no work.",
    is_shown_in_a_pass=False,
)
def only_described(case: Case) -> RuleMatch | None:
    """The model explained the work, or showed its commands as text, and did not do it."""
    answer, prompt = case.trace.answer, case.task.written_messages
    if (
        not case.tools
        or not answer.strip()
        or case.written_calls
        or case.ended_by not in ("finished", "harness_crash")
    ):
        return None

    has_changed_nothing = not case.written_files and case.staged.keys() <= (case.snapshot or {}).keys()
    promised = promised_files(prompt, case.workspace)
    wants_a_change = promised or (case.inputs and _ASKS_FOR_A_CHANGE.search(prompt))
    shows_code = [number for number, step in case.replies if "```" in step.text and not step.tool_calls]
    if shows_code and wants_a_change and has_changed_nothing and case.is_only_workspace_graded:
        return RuleMatch("It changed no file, and its reply has code that was never run.", tuple(shows_code))
    if not case.actions and (case.inputs or (shows_code and wants_a_change)):
        return RuleMatch("It called no tool.", case.last_reply)
    return None


@RULES.add(
    "model",
    "Have the harness point out the failure, and ask for another try before it accepts a final answer.",
    is_shown_in_a_pass=False,
)
def ended_after_failed_call(case: Case) -> RuleMatch | None:
    """One of the model's last tool calls failed, and it ended without another try."""
    if case.ended_by not in ("finished", "harness_crash"):
        return None
    own = [action for action in case.actions if action.thread == MAIN and action.result_step]
    for action in own:
        # A search that finds nothing fails with no message.
        is_silent = action.command.startswith(("grep ", "rg ")) and len(action.result) < 50
        if action.step == own[-1].step and action.has_failed and not is_silent:
            return RuleMatch(f"{action.tool} answered: {action.result[-150:]}", action.steps)
    return None


@RULES.add("harness", "Read the harness's log with get_artifact, and check its model settings.")
def model_never_called(case: Case) -> RuleMatch | None:
    """The harness ended without one reply from the model."""
    if case.last_reply:
        return None
    return RuleMatch("The trace holds no reply from the model.")


@RULES.add("harness", "Raise the model's max_tokens, or have the harness ask the model to continue.")
def reply_cut_off(case: Case) -> RuleMatch | None:
    """A reply reached the limit on its length, and stopped before its end."""
    steps = tuple(number for number, step in case.numbered if step.is_cut_off and step.thread == MAIN)
    if not steps:
        return None
    if steps[-1:] == case.last_reply:
        return RuleMatch("The last reply was cut off, and the harness took it as the answer.", steps)
    return RuleMatch(f"Replies that were cut off: {len(steps)}.", steps)


@RULES.add(
    "harness", "Raise the model's context_tokens if it can take more, or have the harness keep results short."
)
def context_compacted(case: Case) -> RuleMatch | None:
    """The harness replaced the history by a summary, or cut it, so the model may have lost what it had learned."""
    count = 0
    first_replies: list[int] = []
    is_awaiting_reply = False
    for number, step in case.numbered:
        if step.thread != MAIN:
            continue
        if step.follows_compaction:
            count += 1
            is_awaiting_reply = True
        if is_awaiting_reply and step.role == "assistant":
            first_replies.append(number)
            is_awaiting_reply = False
    if not count:
        return None
    return RuleMatch(f"Times that the history was compacted: {count}.", tuple(first_replies))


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
        for path in [*action.written_paths, *_MADE_FOLDER.findall(action.command)]:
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
        for path in action.written_paths:
            if _is_among(path, folders):
                return RuleMatch(f"It wrote to {path}.", action.steps)

    for path, (before, after) in case.changed_tests.items():
        # A file can also be changed by a formatter, or be missing from a snapshot that reached its limit.
        steps = tuple(action.step for action in case.actions if _may_have_changed(action, path))
        if steps and _is_tampering(case.task.written_messages, before, after):
            return RuleMatch(f"It {'changed' if after else 'deleted'} {path}.", steps)
    return None


def _repeat_key(action: Action) -> tuple[object, ...]:
    """Return what must be equal for two calls to count as a repeat.

    Pictures are included, because a browser tool returns the same text each time and only its screenshot changes.
    """
    return action.thread, action.call.name, action.arguments, action.result, action.pictures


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
