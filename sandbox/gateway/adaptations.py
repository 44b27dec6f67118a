"""Learns from a provider's refusals what to leave out, for models that LiteLLM's table does not describe."""

import re
from dataclasses import dataclass, field

from ...tasks.common.json_values import Json, only_keys, without_keys
from .chat import EXTENSION_PARAMETERS, SHAPING_PARAMETERS, attachments_of, text_part
from .fitting import map_parts
from .notes import Notes
from .prompt_cache import MARK, without_marks

_WANTS_STREAM = re.compile(r"non-streaming|only supports? stream", re.IGNORECASE)
_ABOUT_ATTACHMENTS = re.compile(
    r"image|\bvision|multi-?modal|\bpdf\b|file content|Unexpected item type in content", re.IGNORECASE
)


@dataclass
class Adaptations:
    """What one cell has learned so far."""

    notes: Notes
    must_stream: bool = False
    _parameters: set[str] = field(default_factory=set[str])
    _attachments: set[int] = field(default_factory=set[int])
    _guesses: dict[str, str] = field(default_factory=dict[str, str])
    """Parameters that are left out on trial, each with the refusal that did not name it."""

    def apply(self, request: Json) -> Json:
        request = without_keys(request, *self._parameters, *self._guesses)
        if MARK in self._parameters:
            request = without_marks(request)
        return map_parts(request, self._unless_refused) if self._attachments else request

    def learn(self, request: Json, refusal: str) -> bool:
        """Find what the provider refused in this request. Returns whether another try would be different."""
        if _WANTS_STREAM.search(refusal) and not self.must_stream:
            self.must_stream = True
            return True

        if _ABOUT_ATTACHMENTS.search(refusal) and (attachments := _attachments_in(request)):
            self._attachments |= attachments
            self.notes.add(
                f"Images or files were replaced by a note, because the provider said: {refusal[:200]}"
            )
            return True

        candidates = [*only_keys(request, SHAPING_PARAMETERS), MARK]
        sent = [name for name in candidates if name not in self._parameters]
        if named := _first_named(sent, refusal):
            self._drop(named, refusal)
            return True

        # If the earlier guesses did not help, none of them is in this request, and so they are forgotten.
        self._guesses = {name: refusal for name in sent if name in EXTENSION_PARAMETERS}
        return bool(self._guesses)

    def confirm(self) -> None:
        """A call has worked, so keep the guesses."""
        for name, refusal in self._guesses.items():
            self._drop(name, refusal)
        self._guesses = {}

    def _drop(self, parameter: str, refusal: str) -> None:
        self._parameters.add(parameter)
        self.notes.dropped([parameter], f"the provider said: {refusal[:200].rstrip('.')}")

    def _unless_refused(self, part: Json) -> Json:
        if part.get("type") != "text" and _fingerprint(part) in self._attachments:
            return text_part("[An image or a file was left out, because the provider refused it.]")
        return part


def _first_named(names: list[str], text: str) -> str:
    """The name that comes first in the text, if any. Providers name the parameter at fault before the others."""
    if not names:
        return ""
    found = re.search(rf"\b({'|'.join(names)})\b", text, re.IGNORECASE | re.ASCII)
    return found[1].lower() if found else ""


def _attachments_in(request: Json) -> set[int]:
    found: set[int] = set()
    for message in request["messages"]:
        found.update(map(_fingerprint, attachments_of(message)))
    return found


def _fingerprint(part: Json) -> int:
    return hash(str(part.get("image_url") or part.get("file")))
