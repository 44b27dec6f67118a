"""How large a suite may be. Each limit is far above what the published suites need."""

from pathlib import Path

from pawbench_mcp.tasks.common.errors import InputError

MEGABYTE = 1024 * 1024

TASK_FILE_BYTES = 2 * MEGABYTE
ASSET_BYTES = 256 * MEGABYTE
ARCHIVE_BYTES = 4096 * MEGABYTE
ARCHIVE_MEMBERS = 200_000


def check_size(file: Path, most: int) -> int:
    """Return the file's size, without reading the file. Raises InputError if it is over `most` bytes."""
    size = file.stat().st_size
    if size > most:
        raise InputError(f"{file.name} is larger than the limit of {most // MEGABYTE} MB. Make it smaller.")
    return size
