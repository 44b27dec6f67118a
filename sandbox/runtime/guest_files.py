"""The programs that run inside sandboxes. They are never imported here, only sent."""

from pathlib import Path

GUEST = Path(__file__).parent / "guest"


def guest_source(name: str) -> str:
    return (GUEST / name).read_text(encoding="utf-8")
