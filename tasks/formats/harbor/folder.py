"""A task's folder once it is in the blob store. Names match in any letter case, and no link is followed."""

import tomllib
from dataclasses import dataclass
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from ...errors import InputError, describe_invalid
from ...files import Blobs, Tree, file_entry, read_bytes, subtree
from ...limits import MEGABYTE, TASK_FILE_BYTES

M = TypeVar("M", bound=BaseModel)


@dataclass(frozen=True)
class Folder:
    tree: Tree
    blobs: Blobs
    prefix: str = ""
    """Where it lies, for messages."""

    def find(self, *names: str) -> str:
        """The first of these paths that is here, as it is spelt here. Empty if none is."""
        spellings = {path.lower(): path for path in self.tree}
        found = (name if name in self.tree else spellings.get(name.lower()) for name in names)
        return next(filter(None, found), "")

    def below(self, name: str) -> "Folder":
        if (found := self.find(name)) and self.tree[found].kind == "link":
            raise self._linked(name)
        return Folder(subtree(self.tree, found or name), self.blobs, f"{self.prefix}{name}/")

    def text(self, name: str) -> str:
        entry = self.tree.get(self.find(name))
        if not entry or entry.kind == "folder":
            raise InputError(f"There is no {self.prefix}{name}. Add one.")
        if entry.kind == "link":
            raise self._linked(name)
        if entry.size > TASK_FILE_BYTES:
            raise InputError(
                f"{self.prefix}{name} is larger than {TASK_FILE_BYTES // MEGABYTE} MB. Shorten it."
            )

        try:
            return read_bytes(self.blobs, entry.digest).decode("utf-8-sig").replace("\r\n", "\n")
        except UnicodeDecodeError:
            raise InputError(f"{self.prefix}{name} is not UTF-8 text. Save it as UTF-8.") from None

    def toml(self, name: str, model: type[M]) -> M:
        try:
            return model.model_validate(tomllib.loads(self.text(name)))
        except tomllib.TOMLDecodeError as error:
            raise InputError(f"{self.prefix}{name} is not valid TOML: {error}.") from None
        except ValidationError as error:
            raise InputError(f"In {self.prefix}{name}, {describe_invalid(error)}") from None

    def mended(self, *names: str, executable: bool = False) -> Tree:
        """The tree with these files under these names, and without the marks of a Windows editor."""
        present = {name: found for name in names if (found := self.find(name))}
        others = {path: entry for path, entry in self.tree.items() if path not in present.values()}
        return others | {
            name: file_entry(self.blobs, self.text(name).encode(), executable=executable) for name in present
        }

    def runnable(self, script: str) -> Tree:
        """Where `script` has Windows line ends, an editor or git gave them to the scripts beside it too."""
        entry = self.tree.get(self.find(script))
        is_from_windows = entry and entry.digest and b"\r\n" in read_bytes(self.blobs, entry.digest, 4096)
        others = [path for path in self.tree if path.endswith(".sh")] if is_from_windows else []
        return self.mended(script, *others, executable=True)

    def _linked(self, name: str) -> InputError:
        return InputError(
            f"{self.prefix}{name} is a link, and links are not followed. Put a copy in its place."
        )
