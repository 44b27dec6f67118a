"""One thing that takes space, as it is found in the cache folder or on the Docker engine."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

Kind = Literal["folder", "downloads", "leftover", "volume", "image"]


@dataclass(frozen=True)
class Found:
    kind: Kind
    name: str
    size_bytes: int | None
    made_at: float
    remove: Callable[[], None]
    key: str = ""
    """Its key in the record of uses. It is empty for what only an install uses."""
    is_labelled: bool = False
    """A label says that it was made for this cache folder."""
    obstacle: str = ""
    """Why it must stay, whatever the record says."""
