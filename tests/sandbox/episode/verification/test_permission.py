"""A WorkBuddy package that would inflate a task's score is refused."""

import venv

import pytest

from pawbench_mcp.sandbox.episode.verification.composite import OUTDATED, SCORING_FIX, why_package_fails
from pawbench_mcp.sandbox.runtime.backends.base import SandboxSettings
from pawbench_mcp.tasks.formats import read_tasks
from tests.support.harbor import COMPOSITE, write_dataset, write_files


@pytest.mark.parametrize(
    ("test_file", "has_fix", "fault"),
    [("verifier.py", False, OUTDATED), ("verifier.py", True, ""), ("test_sums.py", False, "")],
)
async def test_a_script_verifier_needs_the_package_that_counts_its_unreached_checks(
    tmp_path, blobs, test_file, has_fix, fault
):
    shared = {"dataset.toml": COMPOSITE.format(id="ours"), "shared/verifier/plugin.py": ""}
    dataset = write_dataset(tmp_path / "set", shared, sums={"files": {f"tests/{test_file}": ""}})
    [task], _ = read_tasks(dataset, blobs)

    venv.create(tmp_path / "python", symlinks=True)
    [packages] = (tmp_path / "python").glob("lib/*/site-packages")
    fix = SCORING_FIX.replace(".", "/")
    write_files(packages, {f"{fix}.py" if has_fix else f"{fix.rpartition('/')[0]}/script.py": ""})
    settings = SandboxSettings(cache=tmp_path, workbuddy_python=str(tmp_path / "python/bin/python"))

    assert await why_package_fails([task.plugin], settings) == fault
