"""The records that every layer shares, and their base class."""

from pydantic import BaseModel, ConfigDict


class Frozen(BaseModel):
    """Immutable, strict about unknown fields, and compiled on first use so that the server starts quickly."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)
