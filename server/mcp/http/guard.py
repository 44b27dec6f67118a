"""What every request must pass, whatever its path: the Host and Origin checks, then the token."""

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
    """Loopback, the name that the server listens on, and what the settings add. Raises InputError."""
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

    hosts = [*LOOPBACK, own_name, *settings.allowed_hosts]
    return TransportSecuritySettings(
        allowed_hosts=[host + port for host in hosts for port in ("", ":*")],
        allowed_origins=[
            *(f"http://{host}{port}" for host in LOOPBACK for port in ("", ":*")),
            *(origin.removesuffix("/") for origin in settings.allowed_origins),
        ],
    )


@dataclass(frozen=True, repr=False)
class Guard:
    """The SDK's own bearer check belongs to OAuth, and needs an issuer, which a fixed token does not have."""

    app: ASGIApp
    callers: TransportSecuritySettings
    token: str

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = None if scope["type"] == "lifespan" else await self._refusal(Request(scope))
        await (refusal or self.app)(scope, receive, send)

    async def _refusal(self, request: Request) -> Response | None:
        if refused := await TransportSecurityMiddleware(self.callers).validate_request(request):
            return PlainTextResponse(_REFUSALS[refused.status_code], refused.status_code)

        scheme, _, offered = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and secrets.compare_digest(
            offered.strip().encode(), self.token.encode()
        ):
            return None
        return PlainTextResponse(_REFUSALS[401], 401, {"WWW-Authenticate": 'Bearer realm="pawbench"'})
