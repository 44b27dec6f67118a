"""The page's HTML. The report file, the live viewer and the MCP App differ only in where it gets its data."""

import base64
import hashlib
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Literal

from pawbench_mcp.server.viewer.scripts import joined_script

ASSETS = Path(__file__).parent / "assets"

Source = Literal["file", "server", "host"]


def render(source: Source, **embedded: object) -> Iterator[str]:
    """Yield the page in pieces. `embedded` is the data of a report file. Does blocking I/O."""
    from jinja2 import Environment, FileSystemLoader

    script = joined_script(ASSETS / "scripts", "main.js")
    template = Environment(loader=FileSystemLoader(ASSETS), autoescape=True).get_template("page.html")
    return template.generate(source=source, script=script, policy=_policy(source, script), **embedded)


@cache
def empty_page(source: Source) -> str:
    """Return the page for a source that it asks for all of its data. Does blocking I/O."""
    return "".join(render(source))


def _policy(source: Source, script: str) -> str:
    """Write a content security policy under which only our script runs, and no string can become markup.

    The host of an MCP App sets the policy itself, and may add scripts that ours would block.
    """
    if source == "host":
        return ""

    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    rules = [
        "default-src 'none'",
        f"script-src 'sha256-{script_hash}'",
        "require-trusted-types-for 'script'",
        "style-src 'unsafe-inline'",
        "img-src data:",
        "base-uri 'none'",
        "form-action 'none'",
    ]
    if source == "server":
        rules.append("connect-src 'self'")
    return "; ".join(rules)
