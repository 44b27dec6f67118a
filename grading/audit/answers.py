"""Finding tasks' answers in a variant. It is a heuristic: it sees what was copied, and not what was reworded."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress

from pawbench_mcp.tasks.model.files import Blobs, Tree, read_bytes
from pawbench_mcp.tasks.model.harness import Variant
from pawbench_mcp.tasks.model.task import Task

PHRASE_WORDS = 12
MAX_TASKS_WITH_A_PHRASE = 2
"""A phrase that more tasks have is boilerplate."""
MAX_FILE_BYTES = 100_000
MAX_FILES = 200
"""Only the start of this many of a folder's files is read, the smallest first."""

_WORD = re.compile(r"\w+(?:[-.:/]\w+)*")
_COMMON_VALUE = re.compile(
    r"(19|20)\d\d|1024|2048|4096|8192|16384|32768|6553[56]|8601|86400|127\.0\.0\.1|1234\d*|"
    r"(iso|rfc|sha|aes|cp|windows|gb)-?[\d-]+|\d+x\d+|v?\d+\.\d+\.\d+"
)
_COMPARED = re.compile(r"""==\s*(?:["']([^"'\n]+)["']|(\d[\d.]+))""")


def tasks_answered_by(variants: Sequence[Variant], tasks: Iterable[Task], blobs: Blobs) -> list[str]:
    """List the tasks whose answer the variants hold. Does blocking I/O.

    An answer is something that the task hides and its prompt does not say: an unusual value, a long phrase, or a
    value that its checks compare with, if the variants also name the task.
    """
    texts: list[str] = []
    for variant in variants:
        texts += [variant.instructions, *(server.command for server in variant.mcp_servers)]
        texts += [*_texts_in(variant.files, blobs), *_texts_in(variant.skills, blobs)]
    words = _words(*texts)
    if not words:
        return []
    vocabulary, phrases = set(words), _phrases(words)
    values = set(filter(_is_unusual, vocabulary))

    answered: set[str] = set()
    tasks_by_phrase = defaultdict[tuple[str, ...], list[str]](list)
    for task in tasks:
        hidden_texts = _hidden_texts(task, blobs)
        hidden, given = _words(*hidden_texts), _words(task.written_messages)
        telling = values.intersection(hidden)
        if vocabulary.issuperset(_words(task.id)) and not task.id.isalpha():
            for compared in _COMPARED.findall("\n".join(hidden_texts)):
                telling |= vocabulary.intersection(["-".join(_words(*compared))])
        if telling.difference(given):
            answered.add(task.id)
        for phrase in (phrases & _phrases(hidden)) - _phrases(given):
            tasks_by_phrase[phrase].append(task.id)

    for task_ids in tasks_by_phrase.values():
        if len(task_ids) <= MAX_TASKS_WITH_A_PHRASE:
            answered.update(task_ids)
    return sorted(answered)


def _hidden_texts(task: Task, blobs: Blobs) -> list[str]:
    texts = [task.solution, task.expected_behavior, task.criteria, task.rubric, task.checks]
    trees = [task.answer_keys, *(tests.files for tests in task.all_tests)]
    for owner in (task, *task.turns):
        if owner.solution_folder:
            trees.append(owner.solution_folder.files)
    for tree in trees:
        texts += _texts_in(tree, blobs)
    return texts


def _texts_in(tree: Tree, blobs: Blobs) -> list[str]:
    texts: list[str] = []
    files = [entry for entry in tree.values() if entry.kind == "file"]
    for entry in sorted(files, key=lambda entry: entry.size)[:MAX_FILES]:
        with suppress(FileNotFoundError):  # The cell that needs the file reports it.
            content = read_bytes(blobs, entry.digest, MAX_FILE_BYTES)
            texts.append("" if b"\0" in content else content.decode(errors="replace"))
    return texts


def _words(*texts: str) -> list[str]:
    """Split texts into words, in which 1,250 and 1250 are the same."""
    return _WORD.findall(re.sub(r"(?<=\d),(?=\d{3}\b)", "", "\n".join(texts).casefold()))


def _phrases(words: Sequence[str]) -> set[tuple[str, ...]]:
    return set(zip(*(words[start:] for start in range(PHRASE_WORDS)), strict=False))


def _is_unusual(word: str) -> bool:
    """Tell whether a word has four significant digits, and is no year, size, version or standard."""
    return len(re.sub(r"\D", "", word).strip("0")) >= 4 and not _COMMON_VALUE.fullmatch(word)
