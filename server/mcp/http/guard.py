"""The checks on every HTTP request, whatever its path: first the Host and Origin headers, then the token."""

import re
import secrets
from dataclasses import dataclass

from mcp.server.transport_security import TransportSecurityMiddleware, TransportSecuritySettings
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from ....tasks.common.errors import InputError
from ...core.settings import Settings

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

    hosts: list[str] = []
    for host in [*LOOPBACK, own_name, *settings.allowed_hosts]:
        hosts += [host, f"{host}:*"]
    origins: list[str] = []
    for host in LOOPBACK:
        origins += [f"http://{host}", f"http://{host}:*"]
    origins += [origin.removesuffix("/") for origin in settings.allowed_origins]
    return TransportSecuritySettings(allowed_hosts=hosts, allowed_origins=origins)


@dataclass(frozen=True, repr=False)
class Guard:
    """ASGI middleware that rejects a request with the wrong Host, Origin or bearer token.

    The SDK's own bearer check is not used: it is made for OAuth and needs an issuer, which a fixed token lacks.
    """

    app: ASGIApp
    callers: TransportSecuritySettings
    token: str

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan":
            refusal = await self._refusal(Request(scope))
            if refusal:
                await refusal(scope, receive, send)
                return
        await self.app(scope, receive, send)

    async def _refusal(self, request: Request) -> Response | None:
        if refused := await TransportSecurityMiddleware(self.callers).validate_request(request):
            return PlainTextResponse(_REFUSALS[refused.status_code], refused.status_code)

        scheme, _, offered = request.headers.get("authorization", "").partition(" ")
        is_right_token = secrets.compare_digest(offered.strip().encode(), self.token.encode())
        if scheme.lower() == "bearer" and is_right_token:
            return None
        return PlainTextResponse(_REFUSALS[401], 401, {"WWW-Authenticate": 'Bearer realm="pawbench"'})
