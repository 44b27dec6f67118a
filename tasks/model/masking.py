"""Keeping keys and passwords out of what is stored and exported."""

import hashlib
import io
import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import IO, TypeVar
from urllib.parse import quote

from pydantic import BaseModel

from pawbench_mcp.tasks.common.limits import MEGABYTE
from pawbench_mcp.tasks.model.files import Blobs

M = TypeVar("M", bound=BaseModel)

_RANDOM_TOKEN = re.compile(r"(?=\S*\d)[\w.=+-]*[a-zA-Z\d]{20}[\w.=+-]*")
_NAMED_IN_COMMAND = re.compile(
    r"""(key|token|secret|passw\w*|bearer)["']?[=: ]+["']?(?!bearer)([^\s"'&;]+)""", re.I
)
_PASSWORD_IN_URL = re.compile(r"://[^\s/:@]*:([^\s/@]+)@")
_KNOWN_TOKEN = re.compile(r"\b(?:sk|ghp|github_pat|xox[bp]|tvly|hf)[-_](?=[\w-]*\d)[\w-]{16,}")
_OTHER_TOKEN = re.compile(
    r"\b(?:(?:AKIA|ASIA)[A-Z\d]{16}|AIza[\w-]{35}|(?:gh[ousr]|glpat|npm|pypi|[rs]k_live)[-_](?=[\w-]*\d)[\w-]{20,}"
    r"|eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{8,})"
)
_PRIVATE_KEY = re.compile(r"-BEGIN [A-Z ]*PRIVATE KEY-+(.{0,20000}?)-+END", re.DOTALL)
_NAMED_IN_TEXT = re.compile(
    r"""(key|token|secret|passw(?:or)?d|bearer|basic)["']?(?: is | ?[=:] ?| )["']?"""
    r"""([\w+/=@!%^*.~#-]{8,200})(?![\w(\[])""",
    re.I,
)
_NOT_A_VALUE = re.compile(r"[$~./-].*|[A-Z][A-Z\d]*(_[A-Z\d]+)+|.*\.[a-z]{2,4}")
"""An option, a path, or the name of a variable or a file."""


def could_be_secret(value: str, *, is_password: bool = False) -> bool:
    """Rule out paths, and stand-ins such as `postgres` or `not-needed`, which any file might contain."""
    if len(value) < 8 or value.startswith(("/", "~/")):
        return False
    is_words = re.fullmatch(r"[a-z]+([-_ ][a-z]+)*|[A-Z]+(_[A-Z]+)*|\d+", value)
    return not is_words or len(value) >= (12 if is_password else 24)


def is_random_token(value: str) -> bool:
    return bool(_RANDOM_TOKEN.fullmatch(value))


def secrets_in_command(command: str) -> list[str]:
    """Find the tokens and passwords in a line for a shell. A token has a digit, unlike the `name` in `--key name`."""
    found = _PASSWORD_IN_URL.findall(command) + _KNOWN_TOKEN.findall(command)
    for name, value in _NAMED_IN_COMMAND.findall(command):
        if name.lower().startswith("passw") or re.search(r"\d", value):
            found.append(value)
    values = [value for value in dict.fromkeys(found) if not _NOT_A_VALUE.fullmatch(value)]
    return [value for value in values if could_be_secret(value, is_password=True)]


def secrets_in_text(text: str) -> list[str]:
    """Find the likely tokens, passwords and private keys in prose or code.

    Code is full of words after `key =`, so a value that is known only by its name must mix letters and digits.
    """
    found = _PASSWORD_IN_URL.findall(text) + _KNOWN_TOKEN.findall(text) + _OTHER_TOKEN.findall(text)
    for body in _PRIVATE_KEY.findall(text):
        found += re.findall(r"[A-Za-z\d+/=]{16,}", body)
    for name, written in _NAMED_IN_TEXT.findall(text):
        value = written.rstrip(".")
        is_long_enough = len(value) >= 16 or name.lower().startswith(("passw", "secret"))
        if is_long_enough and re.search(r"\d", value) and re.search(r"[A-Za-z]", value):
            found.append(value)
    values = [value for value in dict.fromkeys(found) if not _NOT_A_VALUE.fullmatch(value)]
    return [value for value in values if could_be_secret(value, is_password=True)]


class Secrets:
    """Replaces known secrets by marks that name them. A mark is as long as its secret, so no size changes."""

    def __init__(self, names: Mapping[str, str]) -> None:
        """`names` maps each secret to a name that can be shown."""
        marks: dict[bytes, tuple[str, bytes]] = {}
        counts = Counter[str]()
        for secret, name in sorted(names.items()):
            for form in _spellings(secret):
                counts[name] += 1
                marks.setdefault(form, (name, _mark(name, counts[name], len(form))))
        self._marks = dict(sorted(marks.items(), key=lambda item: -len(item[0])))  # One may hold another.

    def __bool__(self) -> bool:
        return bool(self._marks)

    def names_in(self, stream: IO[bytes]) -> set[str]:
        names: set[str] = set()
        overlap, tail = max(map(len, self._marks), default=0), b""
        while self._marks and (chunk := stream.read(MEGABYTE)):
            window = tail + chunk
            names.update(name for form, (name, _) in self._marks.items() if form in window)
            tail = window[-overlap:]
        return names

    def mask(self, content: bytes) -> bytes:
        for form, (_, mark) in self._marks.items():
            content = content.replace(form, mark)
        return content

    def mask_text(self, text: str) -> str:
        return self.mask(text.encode(errors="surrogatepass")).decode(errors="surrogatepass")

    def mask_model(self, model: M) -> M:
        if not self._marks:
            return model
        written = model.model_dump_json().encode()
        masked = self.mask(written)
        return model if masked == written else model.model_validate_json(masked)

    def unmask(self, content: bytes, names: Collection[str]) -> bytes:
        for form, (name, mark) in self._marks.items():
            if name in names:
                content = content.replace(mark, form)
        return content


class MaskedBlobs:
    """One cell's view of the store. Secrets are masked on the way in, and put back on the way out.

    So checks see what the agent left. Only a secret that this cell's sandbox has had is put back, since a task could
    otherwise obtain any key by writing its mark.
    """

    def __init__(self, blobs: Blobs, secrets: Secrets, had: Iterable[str], given: Collection[str]) -> None:
        """`had` names the secrets that the sandbox has had. `given` has the hashes of the task's own files."""
        self.masked: set[str] = set()
        self._blobs, self._secrets, self._had, self._given = blobs, secrets, set(had), given

    def put(self, content: IO[bytes]) -> str:
        names = self._secrets.names_in(content)
        content.seek(0)
        if not names:
            return self._blobs.put(content)

        whole = content.read()
        if hashlib.sha256(whole).hexdigest() not in self._given:
            self.masked |= names
            whole = self._secrets.mask(whole)
        return self._blobs.put(io.BytesIO(whole))

    def open(self, digest: str) -> IO[bytes]:
        names = self._had | self.masked
        if not names:
            return self._blobs.open(digest)
        with self._blobs.open(digest) as content:
            return io.BytesIO(self._secrets.unmask(content.read(), names))


def _spellings(secret: str) -> list[bytes]:
    """A secret may stand in a URL, in JSON, or in a tool call's JSON inside a trace's."""
    spellings = [secret, quote(secret, safe="", errors="replace")]
    for is_ascii in (False, True):
        once = json.dumps(secret, ensure_ascii=is_ascii)[1:-1]
        spellings += [once, json.dumps(once, ensure_ascii=False)[1:-1]]
    return [spelling.encode(errors="replace") for spelling in dict.fromkeys(spellings)]


def _mark(name: str, number: int, length: int) -> bytes:
    """Write a mark such as `[SEARCH_KEY***3f2a]`. Nothing in it comes from the secret but its length."""
    tag = hashlib.sha256(f"{name} {number}".encode()).hexdigest()[:4]
    word = re.sub(r"\W+", "_", name, flags=re.ASCII)[: length - 7]
    return f"[{word:*<{length - 6}}{tag}]".encode()
