"""The task environment is built on first use, and has what PawBench's agents and graders need."""

import pytest

from pawbench_mcp.grading.checkers.python_checks import PACKAGES
from pawbench_mcp.sandbox.runtime.sandboxes import Sandboxes
from tests.support.marks import on_both_isolating


@pytest.mark.slow
@on_both_isolating
async def test_it_is_built_once_with_progress_and_has_the_tools(sandboxes):
    progress = []
    watched = Sandboxes(sandboxes.name, sandboxes.settings, sandboxes.blobs, progress.append)
    was_built = await watched.has_environment("full")
    programs = [
        "git",
        "node",
        "npm",
        "curl",
        "jq",
        "sqlite3",
        *["chromium"] * (sandboxes.name == "docker"),
    ]

    async with watched.open(await watched.environment("full"), seconds=300) as sandbox:
        imports = await sandbox.run(["python3", "-c", f"import {', '.join(PACKAGES)}"])
        found = await sandbox.run(["which", *programs])
        fonts = await sandbox.run("fc-list :lang=zh")

    assert (imports.exit_code, found.exit_code) == (0, 0), imports.text + found.text
    assert fonts.stdout
    assert any(progress) != was_built
    assert await sandboxes.has_environment("full")
