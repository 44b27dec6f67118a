"""The configuration that connects each MCP host to this server. It never contains an API key or the token."""

import json
import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pawbench_mcp.server.core.settings import TOKEN_VARIABLE, find_home
from pawbench_mcp.server.mcp.http import PATH
from pawbench_mcp.tasks.common.errors import InputError, unknown

NAME = "pawbench"

# These cannot come from the home folder's files: they are needed earlier, or Docker's SDK reads them itself.
_PATH_VARIABLES = ("PAWBENCH_CACHE", "DOCKER_CONFIG", "DOCKER_CERT_PATH")
_PLAIN_VARIABLES = ("DOCKER_HOST", "DOCKER_CONTEXT", "DOCKER_TLS_VERIFY")
_PASSWORD = re.compile(r"://[^/@]*:[^/@]*@")

Table = dict[str, Any]


def _json(document: Table) -> str:
    return json.dumps(document, indent=2, ensure_ascii=False)


def _toml(document: Table) -> str:
    """Write the server's entry as TOML.

    Values are written as JSON, which is valid TOML provided that no character is escaped as a surrogate pair.
    """

    def value(item: Any) -> str:
        return json.dumps(item, ensure_ascii=False).replace("\x7f", "\\u007f")

    [(table, servers)] = document.items()
    entry: Table = servers[NAME]
    lines = [f"[{table}.{NAME}]"]
    for key, item in entry.items():
        if key != "env":
            lines.append(f"{key} = {value(item)}")
    if "env" in entry:
        lines += ["", f"[{table}.{NAME}.env]"]
        for key, item in entry["env"].items():
            lines.append(f"{key} = {value(item)}")
    return "\n".join(lines)


def _bearer(placeholder: str) -> Table:
    return {"headers": {"Authorization": f"Bearer {placeholder}"}}


@dataclass(frozen=True)
class Host:
    place: str
    """Where the configuration goes."""
    table: str = "mcpServers"
    write: Callable[[Table], str] = _json
    stdio: Table = field(default_factory=Table)
    """The fields of a stdio entry other than its command."""
    http: Table | None = None
    """The fields of an HTTP entry other than its URL. None if the host cannot send a token."""
    beside_http: Table = field(default_factory=Table)
    token_advice: str = f"Set {TOKEN_VARIABLE} to the server's token in the environment that starts the host."


HOSTS = {
    "claude-code": Host(
        "Save this as .mcp.json in your project, or give the file to claude --mcp-config.",
        stdio={"type": "stdio"},
        http={"type": "http", **_bearer(f"${{{TOKEN_VARIABLE}}}")},
    ),
    "claude-desktop": Host(
        "Merge this into claude_desktop_config.json (Settings > Developer > Edit Config), and restart Claude."
    ),
    "cursor": Host(
        "Merge this into ~/.cursor/mcp.json, or into .cursor/mcp.json in your project.",
        stdio={"type": "stdio"},
        http=_bearer(f"${{env:{TOKEN_VARIABLE}}}"),
    ),
    "vscode": Host(
        "Merge this into .vscode/mcp.json in your project, or into the file of 'MCP: Open User Configuration'.",
        table="servers",
        stdio={"type": "stdio"},
        http={"type": "http", **_bearer("${input:pawbench-token}")},
        beside_http={
            "inputs": [
                {
                    "type": "promptString",
                    "id": "pawbench-token",
                    "description": "PawBench token",
                    "password": True,
                }
            ]
        },
        token_advice="VS Code asks for the server's token when it first connects.",
    ),
    "codex": Host(
        "Add this to ~/.codex/config.toml.",
        table="mcp_servers",
        write=_toml,
        http={"bearer_token_env_var": TOKEN_VARIABLE},
    ),
}


def find_host(name: str) -> Host:
    by_letters = {known.replace("-", ""): host for known, host in HOSTS.items()}
    if host := by_letters.get(re.sub(r"[\s_-]", "", name.lower())):
        return host
    raise unknown("host", name, HOSTS)


def stdio_configuration(host: Host, environment: Mapping[str, str]) -> str:
    """Return the configuration with which the host starts this server as a subprocess."""
    command, *arguments = _own_command()
    entry = {**host.stdio, "command": command, "args": arguments}
    if variables := _carried_variables(environment):
        entry["env"] = variables
    return host.write({host.table: {NAME: entry}})


def http_configuration(host: Host, url: str) -> str:
    """Return the configuration with which the host connects to a running server.

    Raises InputError if the URL is invalid or the host cannot use HTTP.
    """
    if host.http is None:
        raise InputError(
            "This host's configuration file takes only local servers. Leave out --http and --url."
        )

    parts = re.fullmatch(r"(https?://[^\s/@?#]+)(/[^\s?#]*)?", url.strip(), re.IGNORECASE)
    if not parts:
        raise InputError(
            f"--url must be like https://bench.example.com{PATH}, with no password, token or query in it."
        )
    origin, path = parts.groups(default="")
    entry = {"url": origin + (path.rstrip("/") or PATH), **host.http}
    return host.write({host.table: {NAME: entry}, **host.beside_http})


def _carried_variables(environment: Mapping[str, str]) -> dict[str, str]:
    """Return the environment variables to write into the configuration, with absolute paths.

    A host starts the server in another folder and with few variables, so the server would not inherit them.
    """
    carried: dict[str, str] = {}
    if environment.get("PAWBENCH_HOME") or environment.get("XDG_DATA_HOME"):
        carried["PAWBENCH_HOME"] = str(find_home(environment))
    for name in filter(environment.get, _PATH_VARIABLES):
        carried[name] = str(Path(environment[name]).expanduser().absolute())
    for name in filter(environment.get, _PLAIN_VARIABLES):
        if not _PASSWORD.search(environment[name]):
            carried[name] = environment[name]
    return carried


def _own_command() -> list[str]:
    """Return the command that starts this server.

    Symbolic links are not resolved, because a virtual environment's Python is a link and works only by that path.
    """
    script = Path(sys.argv[0]).absolute()
    if script.name == "pawbench-mcp":
        return [str(script)]
    return [sys.executable, "-P", "-m", "pawbench_mcp.server"]
