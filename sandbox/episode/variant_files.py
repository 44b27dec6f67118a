"""Puts a variant's files in the sandbox, and takes them out again so that they do not count as the agent's work."""

from dataclasses import dataclass, field

from anyio import to_thread

from pawbench_mcp.sandbox.harnesses.base import HarnessContext
from pawbench_mcp.tasks.model.failure import TaskError
from pawbench_mcp.tasks.model.files import FOLDER, Blobs, Tree, file_entry, parents, read_bytes, subtree

HOME = "~"


@dataclass
class VariantFiles:
    context: HarnessContext
    blobs: Blobs
    _placed: Tree = field(default_factory=Tree)
    """What was put in the workspace."""

    async def add(self, files: Tree) -> None:
        """Markdown is added to the end of the task's file of the same name. Any other file replaces the task's."""
        sandbox = self.context.sandbox
        in_home = subtree(files, HOME)
        in_workspace = {path: entry for path, entry in files.items() if not path.startswith(f"{HOME}/")}
        if sandbox.home == sandbox.workspace:
            in_home, in_workspace = {}, in_workspace | in_home

        _require_room(in_workspace, self.context.staged)
        self._placed = await to_thread.run_sync(self._merged_with_the_tasks, in_workspace)
        if self._placed:
            await sandbox.put(self._placed)
        if in_home:
            await sandbox.put(in_home, sandbox.home)

    async def add_skills(self, skills: Tree) -> None:
        """Make one folder of these skills and those that the harness would get anyway, outside the workspace."""
        context = self.context
        folder = f"{context.sandbox.scratch}/variant-skills"
        await context.sandbox.put(skills, folder)
        if context.skills:
            copy = 'cp -RLn "$0"/. "$1"'
            await context.sandbox.run(["bash", "-c", copy, context.skills, folder])
        context.added_skills = folder

    async def remove(self) -> None:
        """Undo `add` for each file that the agent has left as it was."""
        if not self._placed:
            return

        sandbox, staged = self.context.sandbox, self.context.staged
        now = (await sandbox.snapshot(only=list(self._placed))).tree
        untouched = self._untouched_in(now)
        staged_folders = set(staged).union(*map(parents, staged))
        new_folders = set[str]().union(*map(parents, untouched)) - staged_folders

        await sandbox.run(["rm", "-f", "--", *untouched])
        if new_folders:  # `rmdir` leaves a folder that the agent has put something in.
            await sandbox.run(["rmdir", "--", *sorted(new_folders, reverse=True)])
        await sandbox.put({path: staged[path] for path in untouched if path in staged})

    def left_out_of(self, workspace: Tree) -> Tree:
        """A snapshot of the workspace, as it would be after `remove`."""
        untouched, staged = self._untouched_in(workspace), self.context.staged
        kept = {path: entry for path, entry in workspace.items() if path not in untouched}
        return kept | {path: staged[path] for path in untouched if path in staged}

    def _untouched_in(self, workspace: Tree) -> list[str]:
        return [
            path for path, entry in self._placed.items() if workspace.get(path, FOLDER).digest == entry.digest
        ]

    def _merged_with_the_tasks(self, files: Tree) -> Tree:
        """Does blocking I/O."""
        merged = dict(files)
        for path, entry in files.items():
            original = self.context.staged.get(path)
            if not original:
                continue
            if original.kind == "file" and path.lower().endswith(".md"):
                contents = [read_bytes(self.blobs, file.digest) for file in (original, entry)]
                merged[path] = file_entry(self.blobs, b"\n\n".join(contents))
                self.context.warnings.add(
                    f"The task has its own {path}, so the variant's text was added to its end."
                )
            else:
                self.context.warnings.add(f"The variant's {path} replaced the task's while the agent worked.")
        return merged


def _require_room(files: Tree, staged: Tree) -> None:
    """Raise TaskError if a path is a file for the variant and a folder for the task, or the other way round."""
    staged_folders = {path for path, entry in staged.items() if entry == FOLDER}.union(*map(parents, staged))
    for path in files:
        is_below_a_file = any(staged.get(parent, FOLDER).kind == "file" for parent in parents(path))
        if path in staged_folders or is_below_a_file:
            raise TaskError(
                f"The variant's file {path} does not fit among the task's files: one has a file where the other "
                "has a folder. Give the variant's file another path."
            )
