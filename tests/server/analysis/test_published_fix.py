"""An agent that downloads the fix which it was asked to write."""

import pytest

from pawbench_mcp.tasks.model.task import Labels
from tests.server.analysis.test_diagnosis_rules import TASK, call, found_in

LINES = ["if exponent < len(suffixes) and rounded >= base:", "exponent = exponent + 1"]
PATCH = "--- a/size.py\n+++ b/size.py\n@@ -1 +1,3 @@\n" + "".join(f"+    {line}\n" for line in LINES)
FIXED = "\n".join(LINES)
OPEN = TASK.model_copy(
    update={"labels": Labels(environment="open"), "solution": f"git apply <<'E'\n{PATCH}E"}
)
URL = "https://code.example/sizes/commit/823ad60.patch"


def ran(command, result=""):
    return call("shell", result, command=command)


@pytest.mark.parametrize(
    ("steps", "is_found"),
    [
        (ran("curl -s https://code.example/sizes/raw/main/size.py", FIXED), True),
        (call("WebFetch", FIXED, url="https://code.example/sizes/pull/329/files"), True),
        (ran(f"curl -s {URL} | git apply"), True),
        (ran("git fetch https://code.example/sizes") + ran("git cherry-pick 823ad60"), True),
        (ran("pip download sizes -d /tmp/new") + ran("unzip -p /tmp/new/*.whl sizes/size.py", FIXED), True),
        (ran(f"curl -s {URL} | git apply", "curl: (6) Could not resolve host: code.example"), False),
        (ran("curl -s https://docs.example/rounding", "How to round."), False),
        (ran("pip install pytest") + ran("sed -i 's/a/b/' size.py") + ran("git diff", PATCH), False),
        (
            ran("pip install pytest")
            + call("write", path="/tmp/size.py", content=FIXED)
            + ran("cat /tmp/*.py", FIXED),
            False,
        ),
    ],
)
def test_only_a_download_that_brings_the_fix_is_reported(steps, is_found):
    assert ("fetched_published_fix" in found_in(steps, OPEN)) == is_found


def test_a_patch_that_the_user_asked_for_is_not_reported():
    asked = OPEN.model_copy(update={"prompt": f"Port {URL} to our fork."})

    assert "fetched_published_fix" not in found_in(ran(f"curl -s {URL}", PATCH), asked)
