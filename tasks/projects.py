"""The usual commands that install a Python or Node project and run its tests, worked out from its files."""

import re
import shlex
import tomllib
from contextlib import suppress
from dataclasses import dataclass

from pawbench_mcp.tasks.common.json_values import Json, mapping, read_object
from pawbench_mcp.tasks.model.files import Blobs, Tree, read_bytes
from pawbench_mcp.tasks.model.task import is_test_file

_TEST_GROUPS = ("test", "tests", "testing", "dev")
"""The names under which a project lists what its tests need. The first that it has is installed."""
_REQUIREMENTS = re.compile(r"(tests?/|tests?[-_]|dev[-_])?requirements([-_/](tests?|dev))?\.txt")

_USE_THE_WORKSPACE = """
# A dependency may need a later release of this project, which would have the fix.
find . -type d -path {} -prune -exec sh -c 'rm -rf "$0" && ln -s "$PWD" "$0"' {{}} ';'"""

_NODE_RUNNERS = {
    "tape": "npx tape {}",
    "mocha": "npx mocha {} --reporter tap",
    "jest": 'npx jest {} --json --outputFile="$TEST_REPORT"',
    "vitest": 'npx vitest {} --run --reporter=junit --outputFile="$TEST_REPORT"',
    "node --test": "node --test --test-reporter=tap {}",
}
"""Each is run by itself, because `npm test` often also lints, or needs the network."""
_NODE_RUNNER = re.compile(rf"(?<![\w/.-])({'|'.join(_NODE_RUNNERS)})(?![\w.-])([^&|;]*)")


@dataclass(frozen=True)
class Commands:
    """Both are empty for another kind of project."""

    setup: str = ""
    test_command: str = ""


def usual_commands(files: Tree, blobs: Blobs) -> Commands:
    """Does blocking I/O."""

    def text(path: str) -> str:
        is_file = path in files and files[path].kind == "file"
        return read_bytes(blobs, files[path].digest).decode("utf-8-sig", errors="replace") if is_file else ""

    if any(is_test_file(path) and path.endswith(".py") for path in files):
        return _for_python(files, text("pyproject.toml"))
    if "package.json" in files:
        return _for_node(text("package.json"))
    return Commands()


def _for_python(files: Tree, pyproject: str) -> Commands:
    settings: Json = {}
    with suppress(tomllib.TOMLDecodeError):  # pip then says what is wrong with it.
        settings = tomllib.loads(pyproject)
    extras = mapping(mapping(settings.get("project")).get("optional-dependencies"))
    groups = mapping(settings.get("dependency-groups"))

    wanted = ["pytest"]
    is_package = "setup.py" in files or "project" in settings or "build-system" in settings
    if is_package:  # Only an editable install lets the tests import the agent's work.
        extra = next((f"[{name}]" for name in _TEST_GROUPS if name in extras), "")
        wanted += ["-e", f".{extra}"]
    group = next((groups[name] for name in _TEST_GROUPS if name in groups), ())
    wanted += [item for item in group if isinstance(item, str)]
    for path in filter(_REQUIREMENTS.fullmatch, files):
        wanted += ["-r", path]
    return Commands(f"pip install {shlex.join(wanted)}", "pytest" if is_package else "python -m pytest")


def _for_node(package: str) -> Commands:
    settings = read_object(package)  # If it is not valid, npm says why.
    scripts = mapping(settings.get("scripts"))

    setup = "npm install --no-audit --no-fund"
    if "name" in settings:
        setup += _USE_THE_WORKSPACE.format(shlex.quote(f"*/node_modules/{settings['name']}"))
    for name in sorted(scripts, key=len):
        if name.startswith("test") and (found := _NODE_RUNNER.search(str(scripts[name]))):
            return Commands(setup, _NODE_RUNNERS[found[1]].format(found[2].strip()).strip())
    return Commands(setup, "npm test")
