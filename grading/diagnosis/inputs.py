"""Rules on the files that a task names: whether the model read them before it wrote, and what became of them."""

import posixpath
import re
from collections.abc import Iterator

from pawbench_mcp.grading.diagnosis.case import Action, Case, RuleMatch, RuleSet, mentions
from pawbench_mcp.sandbox.harnesses.promised_files import promised_files
from pawbench_mcp.tasks.common.errors import some_of
from pawbench_mcp.tasks.common.pictures import IMAGE_SUFFIXES

RULES = RuleSet()

_TEXT_ARGUMENTS = ("content", "contents", "text", "file_text")
_PRINTED_TO_FILE = re.compile(
    r"""(?:echo|printf)\s(?:'[^']*'|"[^"$`]*"|[^'"$`|;&<>\n])*>\s*["']?([\w./-]+)["']?"""
    r"""|cat\s+(?:<<\S+\s*)?>\s*["']?([\w./-]+)["']?(?:\s*<<\s*\S+)?"""
)
"""A command that replaces a file with a text that is spelt out in the call."""
_READS_NOTHING = re.compile(r"\s*((ls|pwd|cd|mkdir|touch)\b[^|`$]*)?")
_PROGRAM = re.compile(r"\.(py|sh|[cm]?js|ts|sql|rb|pl|awk)$")
_ASKS_TO_KEEP = re.compile(r"\b(keep|preserv|append|add\b|insert|cop(y|ies))|保留|追加", re.I)


@RULES.add(
    "model",
    "Tell the model to read each input before it writes, or have the harness refuse to replace an unread file.",
    is_shown_in_a_pass=False,
)
def wrote_without_reading(case: Case) -> RuleMatch | None:
    """The model wrote a result, or replaced an input, without having read the input, so it made the content up."""
    for write, path, unread in _blind_writes(case):
        if not _reads_beside(case, write, unread):
            return RuleMatch(f"It wrote {path}, and had not read {some_of(unread, 3)}.", (write.step,))
    return None


@RULES.add(
    "model",
    "Allow one tool call in a reply, or tell the model to wait for each result.",
    is_shown_in_a_pass=False,
)
def wrote_before_result(case: Case) -> RuleMatch | None:
    """The model asked for an input and wrote its result in the same reply, so it made the content up."""
    for write, path, unread in _blind_writes(case):
        if _reads_beside(case, write, unread):
            return RuleMatch(
                f"It wrote {path} in the reply that asked for {some_of(unread, 3)}.", (write.step,)
            )
    return None


@RULES.add(
    "model",
    "Offer a tool that edits a part of a file, and say that writing replaces all of it.",
    is_shown_in_a_pass=False,
)
def input_overwritten(case: Case) -> RuleMatch | None:
    """Most of an input's content is gone, although the task was to add to it or to make another file from it."""
    prompt = case.task.written_messages
    wants_new_file = not set(promised_files(prompt, case.workspace)) <= case.staged.keys()
    if not (wants_new_file or _ASKS_TO_KEEP.search(prompt)):
        return None

    for path, (before, after) in case.changed_inputs.items():
        if "\0" in before or "\N{REPLACEMENT CHARACTER}" in before:
            continue  # Any edit changes most bytes of a file that is not text.
        words = set(re.findall(r"\w+", before))
        is_lost = 2 * len(words & set(re.findall(r"\w+", after))) < len(words)
        steps = [action.step for action in case.actions if mentions(action.arguments, path)]
        if is_lost and steps and path in (case.snapshot or {}):
            return RuleMatch(f"{path} now holds {after[:80]!r}.", tuple(steps[-1:]))
    return None


def _blind_writes(case: Case) -> Iterator[tuple[Action, str, list[str]]]:
    """Yield each write that came before any sight of the task's inputs, with its path and those inputs.

    Only a file's last write counts, and only if the task names the file. A program may read the inputs when it runs.
    """
    inputs = [path for path in case.inputs if not path.lower().endswith(IMAGE_SUFFIXES)]
    for position, write in enumerate(case.actions):
        earlier = [action for action in case.actions[:position] if action.step < write.step]
        if not inputs or any(_may_read(action, inputs) for action in earlier):
            return

        for path in _spelt_out_files(write):
            is_input = any(_is_same_file(path, known) for known in inputs)
            if not mentions(case.task.written_messages, path) or (_PROGRAM.search(path) and not is_input):
                continue
            if not any(_may_rewrite(action, path) for action in case.actions[position + 1 :]):
                yield write, path, inputs


def _reads_beside(case: Case, write: Action, inputs: list[str]) -> bool:
    return any(action.step == write.step and _may_read(action, inputs) for action in case.actions)


def _spelt_out_files(action: Action) -> list[str]:
    """List the files that a call replaces with a text that stands in the call itself."""
    if action.command:
        return [printed or fed for printed, fed in _PRINTED_TO_FILE.findall(action.command)]
    has_text = any(isinstance(action.call.arguments.get(name), str) for name in _TEXT_ARGUMENTS)
    return action.written_paths if has_text else []


def _may_read(action: Action, inputs: list[str]) -> bool:
    """An unknown command or tool is assumed to."""
    if action.has_failed and len(action.result) < 300:
        return False
    if action.command:
        commands = re.split(r"&&|[;\n]", _PRINTED_TO_FILE.sub("", action.command))
        return not all(map(_READS_NOTHING.fullmatch, commands))
    if _spelt_out_files(action):
        return False
    files = [path for path in action.paths if "." in posixpath.basename(path).strip(".")]
    return not files or any(_is_same_file(path, known) for path in files for known in inputs)


def _may_rewrite(action: Action, path: str) -> bool:
    if action.has_failed:
        return False
    if action.command:
        is_shown = re.fullmatch(r"\s*(cat|ls|head|tail|wc)\s[^>;&\n]*", action.command)
        return not is_shown and mentions(action.arguments, path)
    return any(_is_same_file(path, written) for written in action.written_paths)


def _is_same_file(first: str, second: str) -> bool:
    return posixpath.basename(first) == posixpath.basename(second)
