"""The bearer token. It is required even on loopback, which other users and web pages can reach."""

import os
import re
import secrets
from contextlib import suppress
from pathlib import Path

from pawbench_mcp.server.core.settings import TOKEN_VARIABLE, Settings
from pawbench_mcp.tasks.common.errors import InputError

LEAST_CHARACTERS = 16


def find_token(settings: Settings) -> tuple[str, str]:
    """Return the token and where it is kept, creating one on first use. Raises InputError if it is unsafe."""
    if given := settings.token.get_secret_value():
        return _checked(given, TOKEN_VARIABLE), TOKEN_VARIABLE

    file = settings.home / "token"
    with suppress(FileExistsError), open(file, "x", opener=_privately) as new:
        new.write(secrets.token_urlsafe(32) + "\n")
    return _checked(_read(file), str(file)), str(file)


def _privately(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _read(file: Path) -> str:
    if file.stat().st_mode & 0o077:
        raise InputError(f"Other users have access to {file}. Delete it for a new token, or chmod it to 600.")
    return file.read_text(encoding="utf-8-sig", errors="replace")


def _checked(token: str, place: str) -> str:
    if not re.fullmatch(rf"[!-~]{{{LEAST_CHARACTERS},}}", token.strip()):
        raise InputError(
            f"The token in {place} must be at least {LEAST_CHARACTERS} ASCII characters, with no spaces. "
            "Correct it, or remove it to have one made."
        )
    return token.strip()
