"""Suites as a server lists them. Each is kept in memory until it is saved again by any process."""

import re
from collections import Counter
from functools import cached_property

import anyio

from pawbench_mcp.store.database import Store
from pawbench_mcp.store.suites import SuiteHeader, load_suite
from pawbench_mcp.tasks.model.task import Suite, Task
from pawbench_mcp.tasks.slices import Slice, count_slices, labels_of, read_slice

GAP = "…"
NOTE = f"In a name, {GAP} stands for words that only the task's grading has. get_task(include_grading=true) shows them."

_UNSPACED = "\u3040-\u9fff"
# Chinese and Japanese have no spaces, so there any two neighbouring characters count as a word.
_WORD = re.compile(rf"(?=([{_UNSPACED}]{{2}}))|([^\W_{_UNSPACED}]+)")
_ENDING = re.compile(r"(?<=[a-z]{4})(ation|ion|ing|ed|es|s)$")
_PLAIN_WORD = re.compile("a|an|and|at|by|for|from|in|its|of|on|that|the|to|with")


class IndexedSuite:
    """A suite, with what its listings need. That is worked out on first use, and not again for each page."""

    def __init__(self, suite: Suite) -> None:
        self.suite = suite
        self._last_search: tuple[tuple[str, str], Slice, list[Task]] | None = None

    @cached_property
    def slice_counts(self) -> dict[str, Counter[str]]:
        return count_slices(map(labels_of, self.suite.tasks))

    def search(self, slice_text: str, query: str) -> tuple[Slice, list[Task]]:
        """Return how the slice was read, and its tasks that have `query` in their id, name, tags or prompt."""
        last = self._last_search
        if last and last[0] == (slice_text, query):
            return last[1], last[2]

        chosen = read_slice(slice_text, self.slice_counts)
        found: list[Task] = []
        for task in self.suite.tasks:
            # A match on a word that the name is shown without would give that word away.
            name = name_without_hints(task) if query and query.casefold() in task.name.casefold() else ""
            text = f"{task.stem} {name} {task.labels.tags} {task.prompt}"
            if query.casefold() in text.casefold() and chosen.holds(labels_of(task)):
                found.append(task)
        self._last_search = (slice_text, query), chosen, found
        return chosen, found


class SuiteCache:
    def __init__(self) -> None:
        self._stored: dict[str, tuple[SuiteHeader, Suite | None]] = {}
        self._indexed: dict[str, IndexedSuite] = {}
        self._loading = anyio.Lock()

    async def load(self, store: Store, header: SuiteHeader) -> Suite | None:
        """Return the stored suite. Calls that arrive while it is being parsed wait for that one parsing."""
        async with self._loading:
            known_header, suite = self._stored.get(header.name, (None, None))
            if known_header != header:
                suite = await load_suite(store, header.name)
                self._stored[header.name] = header, suite
        return suite

    def indexed(self, suite: Suite) -> IndexedSuite:
        known = self._indexed.get(suite.name)
        if not known or known.suite is not suite:
            known = self._indexed[suite.name] = IndexedSuite(suite)
        return known


def name_without_hints(task: Task) -> str:
    """Leave out each word of the name that the grading mentions, and that an agent is not given.

    A name is written for the task's author, and no agent in a run sees it. But a caller may be about to attempt it.
    """
    given = " ".join([task.id, task.prompt, *task.files, task.labels.model_dump_json()]).casefold()
    grading = " ".join([task.expected_behavior, task.criteria, task.rubric, task.checks, task.solution])
    grading = grading.casefold()
    characters = list(task.name)
    for match in _WORD.finditer(task.name):
        start, end = match.span(match.lastindex or 0)
        word = task.name[start:end].casefold()
        if (
            not _PLAIN_WORD.fullmatch(word)
            and _ENDING.sub("", word) not in given
            and _mentions(grading, word)
        ):
            characters[start:end] = "\0" * (end - start)
    return re.sub(r"\0+( \0+)*", GAP, "".join(characters))


def _mentions(text: str, word: str) -> bool:
    pattern = rf"(?<![a-z]){word}(?![a-z])" if word.isascii() else re.escape(word)
    return bool(re.search(pattern, text))
