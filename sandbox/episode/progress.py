"""What a running cell has done so far, as it is published for others to read."""

from collections.abc import Mapping
from typing import Protocol

from ...tasks.common.files import TreeRef
from ...tasks.common.frozen import Frozen
from ..gateway.spending import Usage
from ..gateway.trace.model import Step, Thread


class Progress(Frozen):
    """Everything but the steps. Those are published one by one, so that each is stored once."""

    threads: tuple[Thread, ...] = ()
    trace_length: int = 0
    steps: int = 0
    """How many tool calls the agent has made."""
    usage: Usage = Usage()
    seconds: float = 0
    activity: str = ""
    active_at: float = 0
    """When the trace last grew, as a Unix time."""
    staged: TreeRef = ""
    workspace: TreeRef = ""
    """The files as they were when a reader last asked for them."""
    workspace_path: str = "/workspace"
    saw_grading: bool = False


class ProgressBoard(Protocol):
    """Where the cells of a run publish their progress."""

    async def publish(
        self, cell_id: str, progress: Progress, steps: Mapping[int, Step], *, has_files: bool
    ) -> None:
        """`steps` holds the new and changed steps by number. `has_files` answers a request for the files."""
        ...

    async def are_files_wanted(self, cell_id: str) -> bool: ...
