"""The worker's log, `logs/RUN_ID.log` in the home folder. Each line names the cell that it is about."""

import logging
from collections.abc import Generator
from contextlib import contextmanager
from contextvars import ContextVar

from pawbench_mcp.tasks.model.masking import Secrets

_cell_id = ContextVar("cell_id", default="")


@contextmanager
def logging_for_cell(cell_id: str) -> Generator[None]:
    """Put a cell's id on what is logged in the block, and in the tasks and threads that it starts."""
    token = _cell_id.set(cell_id)
    try:
        yield
    finally:
        _cell_id.reset(token)


def log_to_stderr(secrets: Secrets) -> None:
    """Write this package's log to standard error, which the server has pointed at the run's file."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(secrets))
    logging.basicConfig(handlers=[handler], force=True)
    logging.getLogger("pawbench_mcp").setLevel(logging.INFO)


class _Formatter(logging.Formatter):
    def __init__(self, secrets: Secrets) -> None:
        super().__init__("%(asctime)s %(levelname)s %(cell)s%(message)s")
        self._secrets = secrets

    def format(self, record: logging.LogRecord) -> str:
        cell_id = _cell_id.get()
        record.cell = f"{cell_id}: " if cell_id else ""
        return self._secrets.mask_text(super().format(record))
