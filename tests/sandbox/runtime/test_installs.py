"""What an install reports while it runs."""

from pawbench_mcp.sandbox.runtime.backends.base import SandboxSettings
from pawbench_mcp.sandbox.runtime.sandboxes import Sandboxes
from pawbench_mcp.sandbox.runtime.toolkit import Toolkit
from tests.support.model import KEY


async def test_progress_shows_whole_lines_and_no_secret(tmp_path, blobs):
    script = f"printf 'Using {KEY[:9]}'; sleep 0.2; echo {KEY[9:]}; install -D steps.sh $PREFIX/bin/demo"
    toolkit = Toolkit(name="demo", version="2", conda=(), texts={"steps.sh": script}, steps=("sh steps.sh",))
    settings, reports = SandboxSettings(cache=tmp_path, secrets={KEY: "MIRROR_KEY"}), []

    await Sandboxes("local", settings, blobs, reports.append).installed(toolkit)

    [line] = [report for report in reports if "Using" in report]
    assert "MIRROR_KEY" in line
    assert KEY[:9] not in line
