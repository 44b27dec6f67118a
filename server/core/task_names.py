"""A task's name is written for its author, and no agent in a run sees it. A caller may be about to attempt it."""

import re

from pawbench_mcp.tasks.model.task import Task

GAP = "…"
NOTE = f"In a name, {GAP} stands for words that only the task's grading has. get_task(include_grading=true) shows them."

_UNSPACED = "\u3040-\u9fff"
# Chinese and Japanese have no spaces, so there any two neighbouring characters count as a word.
_WORD = re.compile(rf"(?=([{_UNSPACED}]{{2}}))|([^\W_{_UNSPACED}]+)")
_ENDING = re.compile(r"(?<=[a-z]{4})(ation|ion|ing|ed|es|s)$")
_PLAIN_WORDS = {
    "a",
    "an",
    "and",
    "at",
    "by",
    "for",
    "from",
    "in",
    "its",
    "of",
    "on",
    "that",
    "the",
    "to",
    "with",
}


def name_without_hints(task: Task) -> str:
    """Leave out each word of the name that the grading mentions, and that an agent is not given."""
    given = " ".join([task.id, task.prompt, *task.files, task.labels.model_dump_json()]).casefold()
    grading = " ".join([task.expected_behavior, task.criteria, task.rubric, task.checks, task.solution])
    grading = grading.casefold()
    characters = list(task.name)
    for match in _WORD.finditer(task.name):
        start, end = match.span(match.lastindex or 0)
        word = task.name[start:end].casefold()
        if word not in _PLAIN_WORDS and _ENDING.sub("", word) not in given and _mentions(grading, word):
            characters[start:end] = "\0" * (end - start)
    return re.sub(r"\0+( \0+)*", GAP, "".join(characters))


def _mentions(text: str, word: str) -> bool:
    pattern = rf"(?<![a-z]){word}(?![a-z])" if word.isascii() else re.escape(word)
    return bool(re.search(pattern, text))
