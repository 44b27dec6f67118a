"""Keep the workspace that a task's setup has left, under the prefix that is given as the first argument.

The other arguments name folders of dependencies, such as node_modules. Those stay under the prefix, and the workspace
gets links to their entries. So no cell copies or stores them, and a tool can still write its cache there.
"""

from __future__ import annotations

import os
import shutil
import sys
from pathlib import Path


def link_entries(kept: Path, folder: Path) -> None:
    folder.mkdir()
    for entry in kept.iterdir():
        if entry.is_symlink():  # It may lead to a package of the project itself.
            (folder / entry.name).symlink_to(os.readlink(entry))
        elif entry.is_dir() and entry.name.startswith(("@", ".bin")):
            link_entries(entry, folder / entry.name)
        elif entry.name != ".cache":
            (folder / entry.name).symlink_to(entry)


def main(prefix: Path, dependency_folders: list[str]) -> None:
    for parent, folders, _ in os.walk("."):
        for name in set(folders).intersection(dependency_folders):
            folders.remove(name)
            folder = Path(parent, name)
            if not folder.is_symlink():
                kept = prefix / "dependencies" / folder
                shutil.copytree(folder, kept, symlinks=True)
                shutil.rmtree(folder)
                link_entries(kept, folder)
    shutil.copytree(".", prefix / "workspace", symlinks=True)

    # An empty virtual environment would only hide the packages of the task environment.
    packages = {folder.name.partition("-")[0] for folder in prefix.glob("lib/*/site-packages/*.dist-info")}
    if packages <= {"pip", "setuptools"}:
        for program in [*prefix.glob("bin/python*"), *prefix.glob("bin/pip*")]:
            program.unlink()


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
