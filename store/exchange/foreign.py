"""What the readers of other programs' files share."""

import hashlib
import os
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

from pydantic import ConfigDict, Field, StringConstraints

from pawbench_mcp.tasks.model import Frozen
from pawbench_mcp.tasks.model.files import FileVersion

Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]
Tokens = Annotated[int, Field(ge=0, lt=10**12)]


class ExternalModel(Frozen):
    """A part of a file that another program wrote. Fields that we do not use are ignored."""

    model_config = ConfigDict(extra="ignore")


def stated_time(stated: object) -> float | None:
    """Read an ISO date or time, as UTC if it has no zone. Returns None for anything else."""
    for text in (str(stated), str(stated)[:10]):
        with suppress(ValueError):
            moment = datetime.fromisoformat(text)
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return None


def file_version(file: Path, digest: str, stated: object, position: int = 0) -> FileVersion:
    """Describe a file as it is now. `position` tells apart a pair's runs in one file. Does blocking I/O."""
    place = hashlib.sha256(os.fsencode(f"{position}:{file.resolve()}")).hexdigest()[:16]
    return FileVersion(
        digest=digest, modified_at=file.stat().st_mtime, stated_at=stated_time(stated), place=place
    )
