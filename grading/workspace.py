"""The copy of the agent's workspace that checks see."""

from ..tasks.common.files import Tree, overlay, parents, subtree, without
from ..tasks.model import Task

PYTEST_FILES = ("conftest.py", "pytest.ini")


def for_checks(snapshot: Tree, task: Task) -> Tree:
    return _with_answer_keys(_with_staged_pytest_files(_flattened(snapshot), task), task)


def _flattened(snapshot: Tree) -> Tree:
    """As in PawBench: `output/` is copied over the root, and then `workspace/` fills in what is absent or empty."""
    tree = overlay(snapshot, subtree(snapshot, "output"))
    gaps = {
        path: entry
        for path, entry in subtree(tree, "workspace").items()
        if entry.kind == "file" and (path not in tree or (tree[path].kind == "file" and not tree[path].size))
    }
    return overlay(tree, gaps)


def _with_staged_pytest_files(tree: Tree, task: Task) -> Tree:
    """pytest obeys these files, so they are put back as the task staged them, unless it asks for one."""
    guarded = [name for name in PYTEST_FILES if name not in task.prompt]

    def is_guarded(path: str) -> bool:
        return path.rpartition("/")[2] in guarded

    return overlay(
        without(tree, is_guarded), {path: entry for path, entry in task.files.items() if is_guarded(path)}
    )


def _with_answer_keys(tree: Tree, task: Task) -> Tree:
    """Whatever the agent put in an answer key's folder is replaced, not merged."""
    shared = {folder for path in task.files for folder in parents(path)} | task.files.keys()
    own_folders = {path.rpartition("/")[0] for path in task.answer_keys} - shared
    return overlay(without(tree, own_folders.__contains__), task.answer_keys)
