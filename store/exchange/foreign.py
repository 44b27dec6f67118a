"""The types that the readers of other programs' files share."""

from typing import Annotated

from pydantic import ConfigDict, Field, StringConstraints

from ...tasks.common.frozen import Frozen

Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]
Tokens = Annotated[int, Field(ge=0, lt=10**12)]


class Foreign(Frozen):
    """A part of a file that another program wrote. Fields that we do not use are ignored."""

    model_config = ConfigDict(extra="ignore")
