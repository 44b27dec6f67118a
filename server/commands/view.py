"""The `view` command, which serves the live viewer."""

import webbrowser
from contextlib import suppress
from typing import Annotated

import anyio
import typer
from anyio import to_thread

from pawbench_mcp.server.commands.terminal import errors, say, with_context
from pawbench_mcp.server.core.context import ServerContext

commands = typer.Typer()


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
