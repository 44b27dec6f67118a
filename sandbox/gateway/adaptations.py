"""Learns from a provider's refusals what to leave out, for models that LiteLLM's table does not describe."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, combinations, islice

from pawbench_mcp.sandbox.gateway.chat import (
    EXTENSION_PARAMETERS,
    SHAPING_PARAMETERS,
    attachments_of,
    text_part,
)
from pawbench_mcp.sandbox.gateway.fitting import map_parts
from pawbench_mcp.sandbox.gateway.notes import Notes
from pawbench_mcp.sandbox.gateway.prompt_cache import MARK, without_marks
from pawbench_mcp.tasks.common.json_values import Json, only_keys, without_keys

MAX_GUESSES = 15
"""How many sets of a request's new images are left out on trial, before all of them are."""

_WANTS_STREAM = re.compile(r"non-streaming|only supports? stream", re.IGNORECASE)
_ABOUT_ATTACHMENTS = re.compile(
    r"image|\bvision|multi-?modal|\bpdf\b|file content|Unexpected item type in content", re.IGNORECASE
)


@dataclass
class Guess:
    """What one call leaves out on trial, because a refusal did not say which parameter or image it meant."""

    refusal: str = ""
    parameters: tuple[str, ...] = ()
    attachments: frozenset[int] = frozenset()
    other_attachments: Iterator[frozenset[int]] | None = None


@dataclass
class Adaptations:
    """What one cell has learned so far."""

    notes: Notes
    must_stream: bool = False
    _parameters: set[str] = field(default_factory=set[str])
    _refused_attachments: set[int] = field(default_factory=set[int])
    _accepted_attachments: set[int] = field(default_factory=set[int])

    def apply(self, request: Json, guess: Guess) -> Json:
        request = without_keys(request, *self._parameters, *guess.parameters)
        if MARK in self._parameters:
            request = without_marks(request)
        left_out = self._refused_attachments | guess.attachments

        def unless_left_out(part: Json) -> Json:
            if part.get("type") != "text" and _fingerprint(part) in left_out:
                return text_part("[An image or a file was left out, because the provider refused it.]")
            return part

        return map_parts(request, unless_left_out) if left_out else request

    def learn(self, request: Json, refusal: str, guess: Guess) -> bool:
        """Find what the provider refused in this request. Returns whether another try would be different."""
        if _WANTS_STREAM.search(refusal) and not self.must_stream:
            self.must_stream = True
            return True

        if _ABOUT_ATTACHMENTS.search(refusal):
            guess.other_attachments = guess.other_attachments or self._suspects(request)
            guess.attachments = next(guess.other_attachments, frozenset[int]())
            if guess.attachments:
                guess.refusal = refusal
                return True

        candidates = [*only_keys(self.apply(request, guess), SHAPING_PARAMETERS), MARK]
        sent = [name for name in candidates if name not in self._parameters]
        if named := _first_named(sent, refusal):
            self._drop(named, refusal)
            return True

        if unusual := [name for name in sent if name in EXTENSION_PARAMETERS]:
            guess.refusal, guess.parameters = refusal, tuple(unusual)
        return bool(unusual)

    def confirm(self, request: Json, guess: Guess) -> None:
        """The call has worked, so its guess holds for the cell's later calls."""
        for name in guess.parameters:
            self._drop(name, guess.refusal)
        if guess.attachments:
            self.notes.add(
                f"Images or files were replaced by a note, because the provider said: {guess.refusal[:200]}"
            )
        self._refused_attachments |= guess.attachments
        self._accepted_attachments.update(_attachments_in(request))

    def _suspects(self, request: Json) -> Iterator[frozenset[int]]:
        """The sets of attachments to leave out in turn. Small ones come first, so that the model loses the least."""
        sent = [item for item in _attachments_in(request) if item not in self._refused_attachments]
        old = [item for item in sent if item in self._accepted_attachments]
        new = [item for item in sent if item not in self._accepted_attachments]
        of_the_new = chain.from_iterable(combinations(new, size) for size in range(1, len(new)))

        # The oldest go first, in case the provider limits their number.
        sets = [old[: len(new)], *islice(of_the_new, MAX_GUESSES), new, old, sent]
        return iter(dict.fromkeys(frozenset(items) for items in sets if items))

    def _drop(self, parameter: str, refusal: str) -> None:
        self._parameters.add(parameter)
        self.notes.dropped([parameter], f"the provider said: {refusal[:200].rstrip('.')}")


def _first_named(names: list[str], text: str) -> str:
    """The name that comes first in the text, if any. Providers name the parameter at fault before the others."""
    if not names:
        return ""
    found = re.search(rf"\b({'|'.join(names)})\b", text, re.IGNORECASE | re.ASCII)
    return found[1].lower() if found else ""


def _attachments_in(request: Json) -> list[int]:
    parts = [part for message in request["messages"] for part in attachments_of(message)]
    return list(dict.fromkeys(map(_fingerprint, parts)))


def _fingerprint(part: Json) -> int:
    return hash(str(part.get("image_url") or part.get("file")))
