"""The checks on every HTTP request, whatever its path: first the Host and Origin headers, then the token.

The token is required even on loopback, which other users and web pages can reach.
"""

import os
import re
import secrets
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from mcp.server.transport_security import TransportSecurityMiddleware, TransportSecuritySettings
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from pawbench_mcp.server.core.settings import TOKEN_VARIABLE, Settings
from pawbench_mcp.server.viewer.live import DATA_PATHS, PAGE_PATH
from pawbench_mcp.tasks.common.errors import InputError

LEAST_CHARACTERS = 16

LOOPBACK = ("127.0.0.1", "localhost", "[::1]")

_HOST = r"([\w.-]+|\[[\da-fA-F:.]+\])(:\d+)?"
_REFUSALS = {
    421: "This server does not go by that name. Add it to PAWBENCH_ALLOWED_HOSTS, and restart the server.",
    403: "That origin is not allowed. Add it to PAWBENCH_ALLOWED_ORIGINS, and restart the server.",
    401: "Send the header 'Authorization: Bearer TOKEN'. The server says where its token is when it starts.",
}


def allowed_callers(settings: Settings, own_name: str) -> TransportSecuritySettings:
    """List the accepted Host and Origin headers. Raises InputError if a setting is malformed.

    Loopback, the name that the server listens on, and the names in the settings are accepted.
    """
    for host in settings.allowed_hosts:
        if not re.fullmatch(_HOST, host):
            raise InputError(
                f"PAWBENCH_ALLOWED_HOSTS has {host!r}. Write each name in full and with no scheme, "
                "as in bench.example.com or 10.0.0.5:8765."
            )
    for origin in settings.allowed_origins:
        if not re.fullmatch(rf"[\w+.-]+://{_HOST}/?", origin):
            raise InputError(
                f"PAWBENCH_ALLOWED_ORIGINS has {origin!r}. Write each origin in full and with no path, "
                "as in https://ide.example.com."
            )

    return loopback_callers([own_name, *settings.allowed_hosts], settings.allowed_origins)


def loopback_callers(
    more_hosts: Sequence[str] = (), more_origins: Sequence[str] = ()
) -> TransportSecuritySettings:
    """Accept the Host and Origin headers of loopback, and any others that are given."""
    hosts: list[str] = []
    for host in [*LOOPBACK, *more_hosts]:
        hosts += [host, f"{host}:*"]
    origins: list[str] = []
    for host in LOOPBACK:
        origins += [f"http://{host}", f"http://{host}:*"]
    origins += [origin.removesuffix("/") for origin in more_origins]
    return TransportSecuritySettings(allowed_hosts=hosts, allowed_origins=origins)


@dataclass(frozen=True, repr=False)
class Guard:
    """ASGI middleware that rejects a request with the wrong Host, Origin or bearer token.

    The SDK's own bearer check is not used: it is made for OAuth and needs an issuer, which a fixed token lacks.
    """

    app: ASGIApp
    callers: TransportSecuritySettings
    token: str
    viewer_token: str = ""
    """Also accepted for the viewer's data. The viewer's page holds no data, so it needs no token."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan":
            refusal = await self._refusal(Request(scope))
            if refusal:
                await refusal(scope, receive, send)
                return
        await self.app(scope, receive, send)

    async def _refusal(self, request: Request) -> Response | None:
        path = request.scope["path"]
        is_for_viewer = bool(self.viewer_token) and path in (PAGE_PATH, *DATA_PATHS)
        callers = _with_own_origin(self.callers, request) if is_for_viewer else self.callers
        if refused := await TransportSecurityMiddleware(callers).validate_request(request):
            return PlainTextResponse(_REFUSALS[refused.status_code], refused.status_code)

        if _has_token(request, self.token):
            return None
        if is_for_viewer and (path == PAGE_PATH or _has_token(request, self.viewer_token)):
            return None
        return PlainTextResponse(_REFUSALS[401], 401, {"WWW-Authenticate": 'Bearer realm="pawbench"'})


def _with_own_origin(callers: TransportSecuritySettings, request: Request) -> TransportSecuritySettings:
    """Also accept the page that this server served. The Host header is checked first, so it can be trusted here."""
    host = request.headers.get("host", "")
    origins = [*callers.allowed_origins, f"http://{host}", f"https://{host}"]
    return callers.model_copy(update={"allowed_origins": origins})


def _has_token(request: Request, token: str) -> bool:
    """Check the bearer token. No cookie is accepted, so a browser adds nothing to another site's request."""
    scheme, _, offered = request.headers.get("authorization", "").partition(" ")
    is_right_token = secrets.compare_digest(offered.strip().encode(), token.encode())
    return scheme.lower() == "bearer" and is_right_token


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
