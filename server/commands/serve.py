"""Commands that serve: `serve` and `mcp-config` for assistants, and `view` for the live viewer."""

import os
import webbrowser
from contextlib import suppress
from typing import Annotated

import anyio
import typer
from anyio import to_thread

from pawbench_mcp.server.commands.terminal import errors, say, with_context
from pawbench_mcp.server.core.context import ServerContext
from pawbench_mcp.server.core.settings import find_home
from pawbench_mcp.server.mcp import client_configs
from pawbench_mcp.server.mcp.http import DEFAULT_HOST, DEFAULT_PORT, url_of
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


@commands.command()
def view(
    target: Annotated[
        str, typer.Argument(help="A run id, several with commas, or a cell id. Default: the list of runs.")
    ] = "",
    compare_with: Annotated[str, typer.Option(help="Another cell, or a run's baseline.")] = "",
    port: Annotated[int, typer.Option(min=0, max=65535, help="Default: a free one.")] = 0,
    browser: Annotated[bool, typer.Option(help="Open the page in your browser.")] = True,
) -> None:
    """Watch runs and read results in a browser. This serves on loopback until you press Ctrl-C."""
    # These import the MCP SDK, which is slow.
    from pawbench_mcp.server.mcp.http.serving import serve_on_loopback
    from pawbench_mcp.server.viewer.live import LiveViewer, link_to

    is_cell = "." in target

    async def serve(context: ServerContext) -> None:
        link = await link_to(context, "" if is_cell else target, target if is_cell else "", compare_with)
        viewer = LiveViewer()
        async with viewer.opened(context):
            url = link.url(serve_on_loopback(viewer, port), viewer.token)
            say(url)
            errors.print("Whoever has this link can read and review the results. Press Ctrl-C to stop.")
            if browser:
                await to_thread.run_sync(_open_in_browser, url, abandon_on_cancel=True)
            await anyio.sleep_forever()

    with suppress(KeyboardInterrupt):
        with_context(serve)


def _open_in_browser(url: str) -> None:
    """Open a graphical browser, if there is one. A text browser would take over the terminal, and runs no scripts."""
    with suppress(webbrowser.Error):
        if type(webbrowser.get()) is not webbrowser.GenericBrowser:
            webbrowser.open(url)
