"""The data set that a task belongs to: its `dataset.toml`, and the WorkBuddy plug-in that it may declare."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from pydantic import BaseModel, Field

from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.folders import read_file, read_folder
from pawbench_mcp.tasks.formats.harbor.folder import Folder
from pawbench_mcp.tasks.formats.reading import Block, as_saved, folder_above_tasks
from pawbench_mcp.tasks.model.container import Plugin, fingerprint_of
from pawbench_mcp.tasks.model.files import Blobs, Tree

AGENT_USER = "dev"
"""The agent's account in WorkBuddy's tasks."""
COMPOSITE = ("workbuddy.verifier.v1", "composite")
PLUGIN_FILE = "shared/verifier/plugin.py"


@dataclass(frozen=True)
class Rules:
    """How WorkBuddy Bench runs one of its subsets. Its runner holds these settings; the archives do not."""

    subset: str
    verifier_user: str = "root"
    verifier_env: dict[str, str] = field(default_factory=dict[str, str])
    needs_judge: bool = False


_RULES = {
    "code": Rules("code", verifier_user=AGENT_USER),
    "web": Rules(
        "web",
        verifier_env={"WEB_BENCH_LLM_JUDGE_MODE": "full", "WEB_BENCH_LLM_TIMEOUT_SEC": "1200"},
        needs_judge=True,
    ),
    "office": Rules("office"),
    "sec": Rules("security"),
}


class Identity(Block):
    id: str = ""
    name: str = ""
    version: str = ""


class Contract(BaseModel):
    version: str = Field(default="", alias="schema")
    engine: str = ""
    plugin: str = ""


class DatasetToml(Block):
    dataset: Identity = Field(default_factory=Identity)
    verifier: Contract = Field(default_factory=Contract)


@dataclass(frozen=True)
class Dataset:
    root: Path
    file: Folder
    declared: DatasetToml

    @property
    def name(self) -> str:
        return self.declared.dataset.id or self.declared.dataset.name

    @property
    def rules(self) -> Rules | None:
        """WorkBuddy's rules, if the data set or its folder is named like one of its subsets."""
        for name in (self.name, self.root.name):
            found = re.match(r"wb-bench-([a-z]+)", name.lower())
            if found and found[1] in _RULES:
                return _RULES[found[1]]
        return None

    @property
    def is_composite(self) -> bool:
        return (self.declared.verifier.version, self.declared.verifier.engine) == COMPOSITE

    @property
    def lacking(self) -> list[str]:
        contract = self.declared.verifier
        is_plain = not contract.engine and not contract.version
        if is_plain or self.is_composite:
            return []
        return [f"the verifier {contract.engine!r} ({contract.version})"]

    def plugin(self, task_name: str, task_files: Tree) -> Plugin:
        if PLUGIN_FILE not in self._code and not self.declared.verifier.plugin:
            raise InputError(
                f"dataset.toml declares the composite verifier, but there is no {PLUGIN_FILE}. Add it."
            )
        return Plugin(
            fingerprint=self._fingerprint,
            files=self._code | {f"tasks/{task_name}/{path}": entry for path, entry in task_files.items()},
            task_folder=f"tasks/{task_name}",
            needs_judge=bool(self.rules and self.rules.needs_judge),
        )

    @cached_property
    def _code(self) -> Tree:
        """The files that every task's plug-in has."""
        shared = read_folder(self.root / "shared", self.file.blobs)
        return {f"shared/{path}": entry for path, entry in shared.items()} | self.file.mended("dataset.toml")

    @cached_property
    def _fingerprint(self) -> str:
        return fingerprint_of(self._code)


Datasets = dict[Path, Dataset]
"""The data sets that one reading of a suite has met, by their folder. Sharing it lets each be read only once."""


def find_dataset(task: Path, blobs: Blobs, known: Datasets | None = None) -> Dataset | None:
    """Look for dataset.toml in the two folders above a task, and then beside the `tasks` folder that holds it.

    This is done even if the user added only `tasks/` or one task, since the file may say that test.sh is a stub.
    """
    known = {} if known is None else known
    for root in filter(None, [*task.parents[:2], folder_above_tasks(task)]):
        if root in known:
            return known[root]
        file = as_saved(root, "dataset.toml")
        if file.exists():
            folder = Folder({file.name: read_file(file, blobs)}, blobs)
            known[root] = Dataset(root, folder, folder.toml("dataset.toml", DatasetToml))
            return known[root]
    return None
