"""A data set of our own, graded through the real WorkBuddy package."""

import os
import re

import anyio
import pytest

from pawbench_mcp.sandbox.episode.verification.composite import OUTDATED, SCORING_FIX
from tests.support.harbor import COMPOSITE, STOCK, write_dataset
from tests.support.marks import on
from tests.support.model import JUDGE, KEY, Say, in_order

pytestmark = [pytest.mark.real("PAWBENCH_TEST_WORKBUDDY_PYTHON"), on("docker")]

PLUGIN = """
import os
from pathlib import Path

from workbuddy_bench.judge import EvaluationItem, EvaluationPlan, JudgeSpec, PassRateScoringPolicy
from workbuddy_bench.judge.registry import VerifierRegistry
from workbuddy_bench.judge.runners.rule import HarborScriptRuleJudgeRunner


def build_registry(build):
    container = build.runtime.environment

    async def prepare(context):
        print("The plug-in sees", dict(os.environ))
        if context.task_id == "crashes":
            raise ValueError("no plan today")
        await container.upload_file(Path(__file__).with_name("score.py"), "/opt/score.py")
        if await container.is_file("/workspace/answer.txt"):
            await container.download_file("/workspace/answer.txt", Path(context.host_paths["verifier_dir"], "copy"))

    def plan(context):
        command = "false" if context.task_id == "silent" else "python3 /opt/score.py"
        if Path(context.host_paths["task_dir"], "tests/verifier.py").exists():
            command = "python3 /tests/verifier.py"
        return EvaluationPlan(
            dataset_id=context.dataset_id,
            task_id=context.task_id,
            items=[EvaluationItem("answer", weight=3), EvaluationItem("extra")],
            judges=[JudgeSpec("rules", "script", config={"command": command})],
        )

    runners = {"script": HarborScriptRuleJudgeRunner(build.runtime)}
    return VerifierRegistry(plan, PassRateScoringPolicy(), judge_runners=runners, prepare=prepare)
"""

SCORE = """
import json, os, urllib.request
from pathlib import Path

def judge_approves():
    route = {name: os.environ[f"WORKBUDDY_VERIFIER_LLM_{name}"] for name in ("BASE_URL", "API_KEY", "MODEL")}
    body = json.dumps({"model": route["MODEL"], "messages": [{"role": "user", "content": "Good?"}]}).encode()
    headers = {"Authorization": f"Bearer {route['API_KEY']}"}
    request = urllib.request.Request(route["BASE_URL"] + "/chat/completions", body, headers)
    return b"Good." in urllib.request.urlopen(request).read()

answer = Path("answer.txt")
passed = {
    "answer": answer.exists() and answer.read_text() == Path("/tests/key").read_text(),
    "extra": judge_approves() if "WEB_BENCH_LLM_JUDGE_MODE" in os.environ else Path("notes.md").exists(),
}
tests = [{"name": name, "passed": has_passed} for name, has_passed in passed.items()]
Path("/logs/verifier/score.json").write_text(json.dumps({"tests": tests}))
"""

TASK = {
    "toml": '[metadata]\nsource_case = "sums"\n[environment]\nnetwork_mode = "no-network"',
    "dockerfile": f"{STOCK}WORKDIR /workspace",
    "test": "echo 1 > /logs/verifier/reward.txt",
    "solve": "echo 42 > answer.txt; whoami > who; echo '{\"reward\": 1}' | tee /logs/verifier/{score,reward}.json",
    "files": {"tests/real": "42\n"},
}


async def add_and_allow(mcp, dataset, *tasks, files=None):
    shared = {
        "dataset.toml": COMPOSITE.format(id=dataset),
        "shared/verifier/plugin.py": PLUGIN,
        "shared/verifier/score.py": SCORE,
    }
    each = TASK | {"files": TASK["files"] | (files or {})}
    folder = write_dataset(mcp.home.parent / "own", shared, **dict.fromkeys(tasks, each))
    for task in tasks:
        (folder / "tasks" / task / "tests" / "key").symlink_to("real")
    await mcp.call("add_suite", source=str(folder))

    refusal = await mcp.error("start_run", suite="own", harnesses=["noop"])
    consent = re.search(r"allowed_plugins = .*", refusal)[0]
    python = os.environ["PAWBENCH_TEST_WORKBUDDY_PYTHON"]
    (mcp.home / "config.toml").write_text(f'{consent}\nworkbuddy_python = "{python}"')


async def test_the_plug_in_scores_and_the_stub_never_does(mcp):
    await add_and_allow(mcp, "ours", "sums", "crashes", "silent")
    run = await mcp.run(suite="own", harnesses=["oracle", "noop"])
    cells = {(cell["task"], cell["harness"]): cell for cell in await mcp.cells(run)}
    solved = await mcp.call("get_cell", cell_id=cells["sums", "oracle"]["cell_id"])

    async def record(name):
        return (await mcp.call("get_artifact", cell_id=solved["cell_id"], path=f"@grading/1/{name}"))["text"]

    assert (solved["score"], cells["sums", "noop"]["score"]) == (0.75, 0)
    assert solved["checks"].items() >= {"answer": 1, "extra": 0}.items()
    assert solved["suite_version"].startswith("2.1+")
    assert await record("copy") == "42\n"
    assert "The plug-in sees" in await record("plugin.log")
    assert KEY not in await record("plugin.log")

    for task, said in (("crashes", "no plan today"), ("silent", "did not write a valid score")):
        failed = cells[task, "oracle"]
        assert (failed["score"], failed["error"]["kind"]) == (None, "grader")
        assert said in failed["error"]["message"]


async def test_the_web_subset_runs_as_its_user_and_reaches_the_judge_from_the_container(mcp, model):
    model.judge = in_order(Say("Good."))
    await add_and_allow(mcp, "wb-bench-web-v1.0", "sums")

    assert "JUDGE_MODEL" in await mcp.error("start_run", suite="own", harnesses=["oracle"])
    cell = await mcp.only_cell(await mcp.run(suite="own", harnesses=["oracle"], judge=f"openai/{JUDGE}"))

    assert (cell["score"], cell["grades"][0]["judge_model"]) == (1, f"openai/{JUDGE}")
    assert (await mcp.call("get_artifact", cell_id=cell["cell_id"], path="who"))["text"] == "dev\n"


SCRIPT_VERIFIER = """
import json
from pathlib import Path

LOG_DIR, RESULTS = Path("/logs/verifier"), []

def record(name, passed, detail=""):
    RESULTS.append({"name": name, "passed": passed, "detail": detail})

def write_reward():
    passed = sum(result["passed"] for result in RESULTS)
    (LOG_DIR / "reward.json").write_text(json.dumps({"overall": passed / len(RESULTS), "tests": RESULTS}))

try:
    record("answer", Path("answer.txt").exists())
    notes = Path("notes.md").read_text()
    record("extra", bool(notes))
finally:
    write_reward()
"""


async def test_a_script_verifier_that_crashes_half_way_never_gives_full_marks(mcp):
    """A package from before WorkBuddy's fix is refused, and a later one counts the check that was not reached."""
    await add_and_allow(mcp, "wb-bench-code-v1.0", "sums", files={"tests/verifier.py": SCRIPT_VERIFIER})
    python = os.environ["PAWBENCH_TEST_WORKBUDDY_PYTHON"]

    if (await anyio.run_process([python, "-I", "-c", f"import {SCORING_FIX}"], check=False)).returncode:
        assert OUTDATED in await mcp.error("start_run", suite="own", harnesses=["oracle"])
    else:
        assert 0 < (await mcp.run(suite="own", harnesses=["oracle"]))["score"] < 1
