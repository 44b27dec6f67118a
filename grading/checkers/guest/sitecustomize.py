"""Keeps the agent's files from standing in for the grader's modules, in every Python that the checks start.

`python -m pytest` in the workspace puts the workspace first on the import path. With this finder in place, a
workspace module never hides an installed one, and a library that tries an optional import never gets one.
Tests can still import the agent's work, and the agent's own scripts run as they would anywhere.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder

WORKSPACE = os.path.realpath(os.environ["PAWBENCH_WORKSPACE"])
LIBRARY_PATH = [folder for folder in sys.path if os.path.isabs(folder) and not folder.startswith(WORKSPACE)]

# Library modules whose job is to load code that the caller names.
LOADERS = ("runpy", "_pytest.pathlib", "unittest.loader", "unittest.mock", "pkgutil", "doctest")


def is_in_workspace(folder: str) -> bool:
    return (os.path.realpath(folder) + "/").startswith(WORKSPACE + "/")


def is_running_a_workspace_script() -> bool:
    script = sys.argv[0]
    return not script.startswith("-") and os.path.isfile(script) and is_in_workspace(os.path.dirname(script))


def is_asked_for_by_a_library() -> bool:
    frame = sys._getframe(2)  # pyright: ignore[reportPrivateUsage]
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(("importlib", "_frozen_importlib")):
        frame = frame.f_back

    file = frame.f_globals.get("__file__") or ""
    return file.startswith(tuple(LIBRARY_PATH)) and frame.f_globals.get("__name__") not in LOADERS


class LibrariesFirst:
    @staticmethod
    def find_spec(name: str, path: object = None, _target: object = None) -> ModuleSpec | None:
        if path is not None:
            return None

        workspace_folders = [
            folder for folder in sys.path if folder not in LIBRARY_PATH and is_in_workspace(folder)
        ]
        if not PathFinder.find_spec(name, workspace_folders) or is_running_a_workspace_script():
            return None

        installed = PathFinder.find_spec(name, LIBRARY_PATH)
        if installed is None and is_asked_for_by_a_library():
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        return installed


sys.meta_path.insert(sys.meta_path.index(PathFinder), LibrariesFirst)

if os.path.exists(os.path.join(os.path.dirname(__file__), "answer_keys.json")):
    __import__("pawbench_answer_keys").install()
