"""The page's HTML. The report file, the live viewer and the MCP App differ only in where it gets its data."""

import base64
import hashlib
import posixpath
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Literal

ASSETS = Path(__file__).parent / "assets"

Source = Literal["file", "server", "host"]

_IMPORT = re.compile(r'^import (\{[\w\s,]*\}) from "([\w./-]+)";$', re.MULTILINE)
_EXPORT = re.compile(r"^export ((?:async function|function|class|const) (\w+))", re.MULTILINE)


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


def joined_script(folder: Path, entry: str) -> str:
    """Return one script that runs the module `entry` after all that it imports. Does blocking I/O.

    The page has to work as a single file. Each module keeps a scope of its own. A module may use
    `import { a, b } from "./other.js";`, and may put `export` in front of a function, a class or a constant. No other
    form is understood, and imports must not form a cycle.
    """
    definitions: dict[str, str] = {}
    _define(folder, entry, definitions)
    return "\n".join(['"use strict";', "const modules = {};", *definitions.values()])


def _define(folder: Path, name: str, definitions: dict[str, str]) -> None:
    """Add a module's definition, after the definitions of the modules that it imports."""
    if name in definitions:
        return

    def replace_import(statement: re.Match[str]) -> str:
        imported = posixpath.normpath(posixpath.join(posixpath.dirname(name), statement[2]))
        _define(folder, imported, definitions)
        return f'const {statement[1]} = modules["{imported}"];'

    source = _IMPORT.sub(replace_import, (folder / name).read_text(encoding="utf-8"))
    exported = ", ".join(declaration[2] for declaration in _EXPORT.finditer(source))
    body = _EXPORT.sub(r"\1", source)
    definitions[name] = f'modules["{name}"] = (() => {{\n{body}return {{ {exported} }};\n}})();'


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
