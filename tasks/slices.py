"""Slices: selections of tasks by label, written as `capability=Skill_Use, complexity=L2|L3` or just `skill`."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence

from .common.errors import InputError, some_of, unknown
from .common.frozen import Frozen
from .model import Labels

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

EVERYTHING = "all tasks"

Vocabulary = Mapping[str, Iterable[str]]
"""The values that each dimension takes in some set of tasks."""


class Slice(Frozen):
    """A task belongs when, for each term, it has one of the term's values in the term's dimension."""

    terms: tuple[tuple[str, tuple[str, ...]], ...] = ()

    def holds(self, labels: Labels) -> bool:
        return all(
            {fold(value) for value in wanted} & {fold(value) for value in values_of(labels, dimension)}
            for dimension, wanted in self.terms
        )

    def __str__(self) -> str:
        written = (f"{name}={'|'.join(map(_writable, values))}" for name, values in self.terms)
        return ", ".join(written) or EVERYTHING


def fold(text: str) -> str:
    """The form in which names are compared: case, separators and how accents are stored do not matter."""
    levels = unicodedata.normalize("NFKC", text).casefold().split("/")
    return "/".join(" ".join(re.split(r"[\s_,|=-]+", level)).strip() for level in levels)


def values_of(labels: Labels, dimension: str) -> list[str]:
    return [value for value in dict.fromkeys(DIMENSIONS[dimension](labels)) if value]


def count_slices(labelled: Iterable[Labels]) -> dict[str, Counter[str]]:
    """How many tasks have each value. Spellings that fold alike are counted under the first one seen."""
    counts = {dimension: Counter[str]() for dimension in DIMENSIONS}
    spellings: dict[tuple[str, str], str] = {}
    for labels in labelled:
        for dimension, count in counts.items():
            values = values_of(labels, dimension)
            count.update({spellings.setdefault((dimension, fold(value)), value) for value in values})
    return counts


def read_dimension(name: str) -> str:
    dimension = {"capabilities": "capability", "tags": "tag"}.get(fold(name), fold(name))
    if dimension not in DIMENSIONS:
        raise unknown("slice dimension", name.strip(), DIMENSIONS)
    return dimension


def read_slice(text: str, vocabulary: Vocabulary) -> Slice:
    """Read `text` against the values that exist. Raises InputError, with candidates, if a word fits none."""
    if fold(text) in ("", "all", "overall", EVERYTHING):
        return Slice()
    return Slice(terms=tuple(_read_term(term, vocabulary) for term in text.split(",") if term.strip()))


def _read_term(term: str, vocabulary: Vocabulary) -> tuple[str, tuple[str, ...]]:
    name, equals, alternatives = term.partition("=")
    words = (alternatives if equals else term).split("|")
    dimension = read_dimension(name) if equals else _dimension_of(words[0], vocabulary)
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
    return dimension, tuple(dict.fromkeys(chosen))


def _dimension_of(word: str, vocabulary: Vocabulary) -> str:
    for dimension in DIMENSIONS:
        if _fitting(word, list(vocabulary.get(dimension, ()))):
            return dimension
    raise unknown("slice", word.strip(), (value for name in DIMENSIONS for value in vocabulary.get(name, ())))


def _fitting(word: str, values: Sequence[str]) -> list[str]:
    """The values that `word` names. A whole name beats a first word, and a top level beats a second one."""
    readings: list[Callable[[str], str]] = [
        lambda value: value,
        lambda value: "" if "/" in value else value.partition(" ")[0],
        lambda value: value.partition("/")[2],
        lambda value: value.partition("/")[2].partition(" ")[0],
    ]
    wanted = fold(word).replace(" ", "")
    for reading in readings:
        if wanted and (
            found := [value for value in values if reading(fold(value)).replace(" ", "") == wanted]
        ):
            return found
    return []


def _writable(value: str) -> str:
    return re.sub(r"[,|=]", " ", value)
