"""A task's folder once it is in the blob store, and its files as text, TOML or YAML.

Names match in any letter case, and no link is followed.
"""

import codecs
import re
import tomllib
from dataclasses import dataclass
from typing import Any

import yaml

from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.common.limits import MEGABYTE, TASK_FILE_BYTES
from pawbench_mcp.tasks.formats.reading import M, validated
from pawbench_mcp.tasks.model.files import Blobs, Entry, Tree, file_entry, read_bytes, subtree

# A mark against contamination of training data, which is not meant for the agent.
_CANARY = re.compile(r"\A(?:[ \t]*(?:<!--.*canary.*-->|#.*canary.*)[ \t]*\n)+\s*", re.IGNORECASE)


@dataclass(frozen=True)
class Folder:
    tree: Tree
    blobs: Blobs
    prefix: str = ""
    """This folder's path within the task, for error messages."""

    def find(self, *names: str) -> str:
        """Return the first of these paths that exists, in its actual letter case, or an empty string."""
        spellings = {path.lower(): path for path in self.tree}
        for name in names:
            if name in self.tree:
                return name
            if name.lower() in spellings:
                return spellings[name.lower()]
        return ""

    def below(self, name: str) -> "Folder":
        found = self.find(name)
        if found and self.tree[found].kind == "link":
            raise self._linked(name)
        return Folder(subtree(self.tree, found or name), self.blobs, f"{self.prefix}{name}/")

    def text(self, name: str) -> str:
        if self._file(name).size > TASK_FILE_BYTES:
            raise InputError(
                f"{self.prefix}{name} is larger than {TASK_FILE_BYTES // MEGABYTE} MB. Shorten it."
            )
        try:
            return self._content(name).decode().replace("\r\n", "\n")
        except UnicodeDecodeError:
            raise self._not_utf_8(name) from None

    def instruction(self) -> str:
        """Return the prompt in this folder's instruction.md."""
        instruction = _CANARY.sub("", self.text("instruction.md"))
        if not instruction.strip():
            raise InputError(f"{self.prefix}instruction.md is empty. Say in it what the agent is to do.")
        return instruction

    def shown(self, name: str) -> str:
        """Return the start of a script for display. Unlike `text`, this accepts bytes that are not UTF-8."""
        return self._content(name, TASK_FILE_BYTES).decode(errors="replace").replace("\r\n", "\n")

    def toml(self, name: str, model: type[M]) -> M:
        try:
            return validated(model, tomllib.loads(self.text(name)), self.prefix + name)
        except tomllib.TOMLDecodeError as error:
            raise InputError(f"{self.prefix}{name} is not valid TOML: {error}.") from None

    def mended(self, *names: str, executable: bool = False) -> Tree:
        """Return the tree with these files renamed to the given case, without a BOM or Windows line ends."""
        tree = dict(self.tree)
        present = [name for name in names if self.find(name)]
        for name in present:
            tree.pop(self.find(name), None)
        for name in present:
            content = self._content(name)
            if _is_from_windows(content):
                content = content.replace(b"\r\n", b"\n")
            tree[name] = file_entry(self.blobs, content, executable=executable)
        return tree

    def runnable(self, script: str) -> Tree:
        """Return the tree with `script` made executable and given Unix line ends.

        If it had Windows line ends, the other shell scripts are treated alike, since they will have them too.
        """
        scripts = [script]
        if self.find(script) and _is_from_windows(self._content(script, 4096)):
            for path, entry in self.tree.items():
                if path.endswith(".sh") and entry.kind == "file":
                    scripts.append(path)
        return self.mended(*scripts, executable=True)

    def _file(self, name: str) -> Entry:
        entry = self.tree.get(self.find(name))
        if not entry or entry.kind == "folder":
            raise InputError(f"There is no {self.prefix}{name}. Add one.")
        if entry.kind == "link":
            raise self._linked(name)
        return entry

    def _content(self, name: str, most: int = -1) -> bytes:
        content = read_bytes(self.blobs, self._file(name).digest, most)
        if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise self._not_utf_8(name)
        return content.removeprefix(codecs.BOM_UTF8)

    def _not_utf_8(self, name: str) -> InputError:
        return InputError(f"{self.prefix}{name} is not UTF-8 text. Save it as UTF-8.")

    def _linked(self, name: str) -> InputError:
        return InputError(
            f"{self.prefix}{name} is a link, and links are not followed. Put a copy in its place."
        )


def _is_from_windows(content: bytes) -> bool:
    return content.partition(b"\n")[0].endswith(b"\r")


class _TextLoader(yaml.SafeLoader):
    """Keeps numbers and booleans as they were written, since `DEBUG: true` must give the text `true`."""


for _kind in ("bool", "int", "float", "timestamp"):
    _TextLoader.add_constructor(f"tag:yaml.org,2002:{_kind}", lambda _loader, node: node.value)


def is_true(value: object) -> bool:
    """Whether a value from `read_yaml` is one of YAML's spellings of true."""
    return str(value).lower() in ("true", "yes", "y", "on")


def read_yaml(text: str, file: str) -> Any:
    """Parse YAML, with numbers and booleans left as text. `file` is named if that fails."""
    try:
        return yaml.load(text, _TextLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{file} is not valid YAML: {' '.join(str(error).split())}.") from None
