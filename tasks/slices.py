"""Slices: selections of tasks by label, written as `capability=Skill_Use, complexity=L2|L3` or just `skill`."""

import hashlib
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache

from pawbench_mcp.tasks.common.errors import InputError, some_of, unknown
from pawbench_mcp.tasks.model import Frozen
from pawbench_mcp.tasks.model.task import Labels, Task

# In the order that a bare word tries them.
DIMENSIONS: dict[str, Callable[[Labels], Iterable[str]]] = {
    "capability": lambda labels: labels.capabilities,
    "modality": lambda labels: [labels.modality],
    "complexity": lambda labels: [labels.complexity],
    "environment": lambda labels: [labels.environment],
    "source": lambda labels: [labels.source],
    "grading": lambda labels: [labels.grading],
    "scenario": lambda labels: [labels.scenario.partition("/")[0], labels.scenario],
    "category": lambda labels: [labels.category],
    "subset": lambda labels: [labels.subset],
    "tag": lambda labels: labels.tags,
}

ALL_DIMENSIONS = (*DIMENSIONS, "split", "task")

NOT = "!"
EVERYTHING = "all tasks"
UNLABELLED = "unlabelled"

Vocabulary = Mapping[str, Iterable[str]]
"""The values that each dimension takes in some set of tasks."""


class TaskLabels(Labels):
    """A task's labels with its id, from which the dimensions `task` and `split` follow."""

    task: str


class Slice(Frozen):
    """A task belongs when, for each term, it has one of the term's values in the term's dimension.

    If the term's name ends in `!`, as in `modality!=text`, the task must have none of them.
    """

    terms: tuple[tuple[str, tuple[str, ...]], ...] = ()

    def holds(self, labels: Labels) -> bool:
        for name, values in self.terms:
            present = set(map(fold, values_of(labels, name.removesuffix(NOT))))
            has_none = present.isdisjoint(map(fold, values))
            if has_none != name.endswith(NOT):
                return False
        return True

    def __str__(self) -> str:
        written: list[str] = []
        for name, values in self.terms:
            writable = [re.sub(r"[,|=]", " ", value) for value in values]
            written.append(f"{name}={'|'.join(writable)}")
        return ", ".join(written) or EVERYTHING


def labels_of(task: Task) -> TaskLabels:
    return TaskLabels.model_construct(**dict(task.labels), task=task.id)


def split_of(task_id: str) -> str:
    """About half of all tasks are `dev`, for trying changes, and the rest are `test`, for confirming them."""
    return "test" if hashlib.sha256(task_id.encode()).digest()[0] % 2 else "dev"


@lru_cache(maxsize=4096)
def fold(text: str) -> str:
    """Normalise a name for comparison, so that case, separators and the encoding of accents do not matter."""
    levels = unicodedata.normalize("NFKC", text).casefold().split("/")
    return "/".join(" ".join(re.split(r"[\s_,|=-]+", level)).strip() for level in levels)


def values_of(labels: Labels, dimension: str) -> list[str]:
    if dimension in DIMENSIONS:
        return [value for value in dict.fromkeys(DIMENSIONS[dimension](labels)) if value]
    if isinstance(labels, TaskLabels):
        by_id = {"split": split_of(labels.task), "task": labels.task}
        return [by_id[dimension]]
    return []


def count_slices(labelled: Iterable[Labels]) -> dict[str, Counter[str]]:
    """Count the tasks that have each value. Equivalent spellings are counted under the first one seen."""
    counts = {dimension: Counter[str]() for dimension in ALL_DIMENSIONS}
    spellings: dict[tuple[str, str], str] = {}
    for labels in labelled:
        for dimension, count in counts.items():
            values: list[str] = []
            for value in values_of(labels, dimension):
                first_spelling = spellings.setdefault((dimension, fold(value)), value)
                if first_spelling not in values:
                    values.append(first_spelling)
            count.update(values)
    return counts


def with_subsets_named(labels: Mapping[str, Labels]) -> dict[str, Labels]:
    """Return the labels with one spelling for each subset.

    If only some tasks have a subset, the others are put in the subset `unlabelled`.
    """
    names = sorted({task_labels.subset for task_labels in labels.values()})
    spellings = {fold(name): name for name in names if name}
    if not spellings:
        return dict(labels)

    named: dict[str, Labels] = {}
    for key, task_labels in labels.items():
        subset = spellings.get(fold(task_labels.subset), UNLABELLED)
        named[key] = task_labels.model_copy(update={"subset": subset})
    return named


def by_subset(labels: Mapping[str, Labels]) -> dict[str, list[str]]:
    """Group the keys of `labels` by subset, in order of name. The result is empty if no task has a subset."""
    members = defaultdict[str, list[str]](list)
    for key, task_labels in with_subsets_named(labels).items():
        members[task_labels.subset].append(key)
    return {name: members[name] for name in sorted(members) if name}


def read_dimension(name: str) -> str:
    dimension = {"capabilities": "capability", "tags": "tag", "tasks": "task"}.get(fold(name), fold(name))
    if dimension not in ALL_DIMENSIONS:
        raise unknown("slice dimension", name.strip(), ALL_DIMENSIONS)
    return dimension


def read_slice(text: str, vocabulary: Vocabulary) -> Slice:
    """Read `text` against the values that exist. Raises InputError, with candidates, if a word fits none."""
    if fold(text) in ("", "all", "overall", EVERYTHING):
        return Slice()
    return Slice(terms=tuple(_read_term(term, vocabulary) for term in text.split(",") if term.strip()))


def _read_term(term: str, vocabulary: Vocabulary) -> tuple[str, tuple[str, ...]]:
    name, equals, alternatives = term.partition("=")
    negation = NOT if equals and name.endswith(NOT) else ""
    if equals:
        words = alternatives.split("|")
        dimension = read_dimension(name.removesuffix(NOT))
    else:
        words = term.split("|")
        dimension = _dimension_of(words[0], vocabulary)
    values = sorted(vocabulary.get(dimension, ()))

    chosen: list[str] = []
    for word in words:
        fitting = _fitting(word, values)
        if not fitting:
            raise unknown(dimension, word.strip(), sorted(values, key=lambda value: "/" in value))
        if len(fitting) > 1:
            raise InputError(
                f"{word.strip()!r} fits several values of {dimension}. Name one of: {some_of(fitting)}."
            )
        chosen += fitting
    return dimension + negation, tuple(dict.fromkeys(chosen))


def _dimension_of(word: str, vocabulary: Vocabulary) -> str:
    all_values: list[str] = []
    for dimension in (*DIMENSIONS, "split"):
        values = list(vocabulary.get(dimension, ()))
        if _fitting(word, values):
            return dimension
        all_values += values
    raise unknown("slice", word.strip(), all_values)


def _fitting(word: str, values: Sequence[str]) -> list[str]:
    """Return the values that `word` names. A whole name beats a first word, and a top level beats a second one."""
    wanted = fold(word).replace(" ", "")
    if not wanted:
        return []

    by_closeness = defaultdict[int, list[str]](list)
    for value in values:
        whole = fold(value)
        second_level = whole.partition("/")[2]
        first_word = "" if "/" in whole else whole.partition(" ")[0]
        names = [whole, first_word, second_level, second_level.partition(" ")[0]]
        names = [name.replace(" ", "") for name in names]
        if wanted in names:
            by_closeness[names.index(wanted)].append(value)
    return by_closeness[min(by_closeness)] if by_closeness else []
