"""Commands that connect the server to assistants: `serve` and `mcp-config`."""

import os
from typing import Annotated

import typer

from pawbench_mcp.server.core.settings import find_home
from pawbench_mcp.server.mcp import client_configs
from pawbench_mcp.server.mcp.http.guard import DEFAULT_HOST, DEFAULT_PORT, url_of
from pawbench_mcp.tasks.common.errors import InputError

commands = typer.Typer()


@commands.command()
def serve(
    http: Annotated[bool, typer.Option("--http", help="Streamable HTTP, with a bearer token.")] = False,
    host: Annotated[str | None, typer.Option(help=f"Default: {DEFAULT_HOST}.")] = None,
    port: Annotated[int | None, typer.Option(min=0, max=65535, help=f"Default: {DEFAULT_PORT}.")] = None,
) -> None:
    """Serve MCP on stdio, or over HTTP for a team."""
    # The SDK is slow to import, and the other commands do without it.
    if http:
        from pawbench_mcp.server.mcp.http.serving import serve_http

        serve_http(host or DEFAULT_HOST, DEFAULT_PORT if port is None else port, _tell)
    elif host is None and port is None:
        from pawbench_mcp.server.mcp.app import create_server

        create_server().run()
    else:
        raise InputError("--host and --port are for HTTP. Add --http.")


@commands.command()
def mcp_config(
    host: Annotated[str, typer.Argument(help=f"One of {', '.join(client_configs.HOSTS)}.")],
    http: Annotated[bool, typer.Option("--http", help="For `serve --http` on this machine.")] = False,
    url: Annotated[str, typer.Option(help="For a shared server at this address.")] = "",
) -> None:
    """Print the configuration that adds this server to an assistant. Where it goes is said on stderr."""
    chosen = client_configs.find_host(host)
    if http or url:
        text = client_configs.http_configuration(chosen, url or url_of(DEFAULT_HOST, DEFAULT_PORT))
        advice = chosen.token_advice
    else:
        text = client_configs.stdio_configuration(chosen, os.environ)
        advice = f"A host may not pass on your shell's keys and settings. Put them in {find_home(os.environ) / '.env'}."

    try:
        typer.echo(text.encode())  # UTF-8, as hosts read it, whatever the terminal's encoding.
    except UnicodeEncodeError:
        raise InputError("A path in this configuration is not valid UTF-8. Rename that folder.") from None
    _tell(f"{chosen.place}\n{advice}")


def _tell(text: str) -> None:
    typer.echo(text, err=True)
