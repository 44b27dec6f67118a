"""Streamable HTTP, for a server that a team shares. This module has its address, and does not import the MCP SDK."""

import errno
import os
import socket

from pawbench_mcp.tasks.common.errors import InputError

DEFAULT_HOST = "127.0.0.1"
DEFAULT_PORT = 8765
PATH = "/mcp"
_FIXES = {
    errno.EADDRINUSE: "Stop the program that has that port, or give another --port.",
    errno.EACCES: "Give a --port above 1023.",
}


def listen(host: str, port: int) -> socket.socket:
    """Open a listening socket. Port 0 picks a free port. Raises InputError if the address cannot be used."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        address = socket.getaddrinfo(host.strip("[]"), port, family, socket.SOCK_STREAM)[0][4]
    except (socket.gaierror, UnicodeError):
        raise InputError(
            f"--host {host!r} is not an address or a known name. Give one such as 127.0.0.1, with no port."
        ) from None

    try:
        return socket.create_server(address, family=family)
    except OSError as error:
        code = error.errno or errno.EINVAL
        fix = _FIXES.get(code, "Give an address of this machine as --host.")
        raise InputError(f"Cannot listen on {host}, port {port}: {os.strerror(code)}. {fix}") from None


def as_in_url(host: str) -> str:
    return f"[{host.strip('[]')}]" if ":" in host else host


def url_of(host: str, port: int) -> str:
    return f"http://{as_in_url(host)}:{port}{PATH}"
