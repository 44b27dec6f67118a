"""Joining the page's JavaScript modules into one script, because the page has to work as a single file.

Each module keeps a scope of its own. A module may use `import { a, b } from "./other.js";`, and may put `export` in
front of a function, a class or a constant. No other form is understood, and imports must not form a cycle.
"""

import posixpath
import re
from pathlib import Path

_IMPORT = re.compile(r'^import (\{[\w\s,]*\}) from "([\w./-]+)";$', re.MULTILINE)
_EXPORT = re.compile(r"^export ((?:async function|function|class|const) (\w+))", re.MULTILINE)


def joined_script(folder: Path, entry: str) -> str:
    """Return one script that runs the module `entry` after all that it imports. Does blocking I/O."""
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
