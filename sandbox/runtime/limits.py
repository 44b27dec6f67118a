"""What one sandbox may use."""

from pydantic import PositiveFloat, PositiveInt

from ...tasks.common.frozen import Frozen


class Limits(Frozen):
    """The `[limits]` table of `config.toml`. Each default is well above what PawBench's tasks need."""

    memory_mb: PositiveInt = 4096
    cpus: PositiveFloat | None = None
    processes: PositiveInt = 2048
    file_mb: PositiveInt = 1024
    disk_mb: PositiveInt = 4096
    output_kb: PositiveInt = 1024
    snapshot_mb: PositiveInt = 512
    snapshot_files: PositiveInt = 50_000
    check_seconds: PositiveInt = 600


FOR_INSTALLS = Limits(memory_mb=16_384, disk_mb=16_384)
