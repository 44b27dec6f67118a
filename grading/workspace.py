"""The copy of the agent's workspace that checks see."""

from pawbench_mcp.sandbox.runtime.sandbox import SandboxPaths
from pawbench_mcp.tasks.model.files import Entry, LinkResolver, Tree, folders_above, overlay, subtree, without
from pawbench_mcp.tasks.model.task import Task

PYTEST_FILES = ("conftest.py", "pytest.ini")
MAX_TARGET_BYTES = 4095
"""Linux makes no link whose target is longer."""


def for_checks(snapshot: Tree, task: Task) -> Tree:
    """Lay out a snapshot as PawBench's checks expect it, with the grader's own files put back."""
    tree = overlay(snapshot, _moved_to_root(snapshot, "output"))
    tree = _with_gaps_filled(tree)
    tree = _with_staged_pytest_files(tree, task)
    return _with_answer_keys(tree, task)


def _moved_to_root(tree: Tree, folder: str) -> Tree:
    """Return a folder's contents as they would be at the root. Links still lead where they did."""
    links = LinkResolver(tree, SandboxPaths.workspace)
    real_folder = links.resolve(folder) if folder in tree else folder
    if not real_folder:
        return {}

    moved: Tree = {}
    for path, entry in subtree(tree, real_folder).items():
        if entry.kind != "link":
            moved[path] = entry
            continue

        target = links.resolve(f"{real_folder}/{path}")
        if target is None:
            if path not in tree:  # A link that is broken or leads outside must not replace anything.
                moved[path] = entry
        elif not f"{target}/".startswith(f"{path}/"):  # Nor may a link replace its own target.
            relative = "../" * path.count("/") + (target or ".")
            if len(relative.encode()) <= MAX_TARGET_BYTES:
                moved[path] = Entry(kind="link", target=relative)
    return moved


def _with_gaps_filled(tree: Tree) -> Tree:
    """Copy each file of `workspace/` to the root, if the file there is absent or empty."""
    fillers: Tree = {}
    for path, entry in subtree(tree, "workspace").items():
        present = tree.get(path)
        is_gap = present is None or (present.kind == "file" and not present.size)
        if entry.kind == "file" and is_gap:
            fillers[path] = entry
    return overlay(tree, fillers)


def _with_staged_pytest_files(tree: Tree, task: Task) -> Tree:
    """Put back the files that configure pytest as the task staged them, unless the prompt asks for one."""
    guarded = [name for name in PYTEST_FILES if name not in task.written_messages]

    def is_guarded(path: str) -> bool:
        return path.rpartition("/")[2] in guarded

    staged = {path: entry for path, entry in task.files.items() if is_guarded(path)}
    return overlay(without(tree, is_guarded), staged)


def _with_answer_keys(tree: Tree, task: Task) -> Tree:
    """Add the answer keys. They replace whatever the agent put in a folder that holds only answer keys."""
    if not task.answer_keys:
        return tree
    shared = folders_above(task.files) | task.files.keys()
    own_folders = {path.rpartition("/")[0] for path in task.answer_keys} - shared
    tree = overlay(without(tree, own_folders.__contains__), task.answer_keys)
    return _without_links_to_answer_keys(tree, task)


def _without_links_to_answer_keys(tree: Tree, task: Task) -> Tree:
    """Drop the agent's links that could show the checks an answer key as the agent's own work.

    A link that leaves the workspace is dropped too, since it could come back in through /proc.
    """
    forbidden = {None, "", *task.answer_keys, *folders_above(task.answer_keys)}
    links = LinkResolver(tree, SandboxPaths.workspace)

    def is_forbidden(path: str, entry: Entry) -> bool:
        is_agents_link = entry.kind == "link" and entry != task.files.get(path)
        return is_agents_link and links.resolve(path) in forbidden

    return {path: entry for path, entry in tree.items() if not is_forbidden(path, entry)}
