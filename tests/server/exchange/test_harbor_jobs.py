"""Importing Harbor job folders."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.harbor_jobs import KEY, asks, calls, raised, says, trajectory, write, write_trial
from tests.support.suites import png

LOOPING = trajectory(
    asks("Count the rows."), *(calls(f"c{n}", "wc -l rows.csv", "No such file") for n in range(3))
)


def stored_bytes(home):
    return b"".join(file.read_bytes() for file in sorted(home.rglob("*")) if file.is_file())


async def steps_of(mcp, cell_id):
    return await mcp.every("get_trace", "steps", cell_id=cell_id, detail="full")


@pytest.mark.slow
async def test_jobs_can_be_read_compared_and_diagnosed_without_their_tasks(mcp, tmp_path):
    jobs = tmp_path / "jobs"
    failure = "FAILED tests/test_rows.py::test_total - AssertionError"
    files = {"agent/trajectory.json": LOOPING, "verifier/test-stdout.txt": failure, "artifacts/out.txt": "7"}
    write_trial(jobs / "before", "acme/rows", {"reward": 0.25, "style": 1}, files, source="acme/Tables")
    write_trial(jobs / "before", "acme/sum", {"reward": 1}, source="acme/Tables")
    for task in ("acme/rows", "acme/sum"):
        write_trial(jobs / "after", task, {"reward": 1}, options={"effort": "high"}, source="acme/Tables")

    imported = await mcp.call("import_results", path=str(jobs))
    assert (imported["suite"], imported["run_ids"]) == ("tables", ["run-1", "run-2"])
    assert (imported["cell_count"], imported["problems"]) == (4, [])

    cell = await mcp.call("get_cell", cell_id="run-2.rows.1")
    assert (cell["model"], cell["harness"], cell["score"]) == ("openai/m-7b", "terminus-2", 0.25)
    assert cell["checks"] == {"reward": 0.25, "style": 1}
    assert "test_total" in cell["reasons"]["reward"]
    assert (cell["input_tokens"], cell["cached_tokens"], cell["output_tokens"]) == (900, 600, 40)
    assert (cell["cost_usd"], cell["seconds"], cell["steps"], cell["can_regrade"]) == (0.25, 12.5, 3, False)
    for path, text in {"@grading/1/test-stdout.txt": failure, "@artifacts/out.txt": "7"}.items():
        assert text in str(await mcp.result("get_artifact", cell_id="run-2.rows.1", path=path))
    assert len(await mcp.cells({"run_id": "run-2"})) == 2

    rows = (await mcp.call("get_leaderboard", suite="tables"))["rows"]
    assert [row["score"] for row in rows] == [1, 0.625]
    assert "effort=high" in rows[0]["variation"]
    assert (await mcp.call("compare", baseline="before", candidate="after"))["difference"] == 0.375
    findings = (await mcp.call("diagnose", run_id="run-2"))["findings"]
    assert ["run-2.rows.1"] in [found["cells"] for found in findings if found["kind"] == "repeated_action"]
    assert (await mcp.call("search_traces", query="no such file", suite="tables"))["cell_count"] == 1
    assert "never run" in await mcp.error("start_run", suite="tables", harnesses=["noop"])


@pytest.mark.slow
async def test_each_trial_is_imported_once_however_its_folder_is_given(mcp, tmp_path):
    first = write_trial(tmp_path / "job", "rows", {"reward": 0}, {"agent/trajectory.json": LOOPING})
    assert (await mcp.call("import_results", path=str(first)))["cell_count"] == 1

    write_trial(tmp_path / "job", "rows", {"reward": 1}, suffix="b")
    write_trial(tmp_path / "job", "sum", {"reward": 1})
    grown = await mcp.call("import_results", path=str(tmp_path / "job"))
    assert (grown["run_ids"], grown["cell_count"]) == (["run-1", "run-2"], 2)

    before = stored_bytes(mcp.home / "blobs"), await mcp.call("list_runs")
    shutil.copytree(tmp_path / "job", tmp_path / "moved")
    again = await mcp.call("import_results", path=str(tmp_path / "moved"))
    assert again["problems"] == ["Skipped 3 trials, as they were imported before: run-1, run-2."]
    assert (stored_bytes(mcp.home / "blobs"), await mcp.call("list_runs")) == before
    assert (await mcp.call("get_leaderboard"))["rows"][0]["score"] == 0.75
    assert "Give its folder" in await mcp.error("import_results", path=str(first / "result.json"))


def write_unnamed(job, task, reward, files=None):
    """A trial of a custom agent, whose result.json has neither a model nor tokens."""
    write_trial(job, task, {"reward": reward}, files, config={}, agent_info={"name": "own"}, agent_result={})


async def test_a_trajectory_among_the_artifacts_gives_the_model_the_tokens_and_the_trace(mcp, tmp_path):
    step = calls("c1", "ls", "rows.csv")
    step["tool_calls"][0]["arguments"] = '{"command": "ls"}'
    totals = {"total_prompt_tokens": 70, "total_completion_tokens": 10, "total_cost_usd": 0}
    for job, model, reward in (("first", "small", 0), ("second", "large", 1)):
        written = trajectory(step, agent={"model_name": model}, final_metrics=totals)
        write_unnamed(tmp_path / "jobs" / job, "rows", reward, {"artifacts/app/trajectory.json": written})
        write_unnamed(tmp_path / "jobs" / job, "robot", reward, {"artifacts/trajectory.json": {"steps": [1]}})

    imported = await mcp.call("import_results", path=str(tmp_path / "jobs"))
    rows = (await mcp.call("get_leaderboard"))["rows"]
    cell = await mcp.call("get_cell", cell_id="run-1.rows.1")

    assert imported["problems"] == []
    assert [(row["model"], row["score"], row["tokens"]) for row in rows] == [
        ("large", 1, 80),
        ("small", 0, 80),
    ]
    assert (cell["steps"], cell["cost_usd"]) == (1, None)
    assert (await steps_of(mcp, "run-1.rows.1"))[0]["tool_calls"][0]["arguments"] == {"command": "ls"}
    assert await steps_of(mcp, "run-1.robot.1") == []


async def test_jobs_that_name_no_model_are_not_pooled(mcp, tmp_path):
    write_unnamed(tmp_path / "jobs/first", "rows", 0)
    write_unnamed(tmp_path / "jobs/second try", "rows", 1)

    imported = await mcp.call("import_results", path=str(tmp_path / "jobs"))
    rows = (await mcp.call("get_leaderboard"))["rows"]

    assert [(row["model"], row["score"]) for row in rows] == [("unknown-second-try", 1), ("unknown-first", 0)]
    assert [row.get("tokens") for row in rows] == [None, None]
    assert "unknown-first" in imported["problems"][0]


BLAME = [
    # The exception, the reward, and then the score, the kind of error and the ending.
    ("AgentTimeoutError", 0.5, 0.5, None, "timeout"),
    ("AgentTimeoutError", None, 0, None, "timeout"),
    ("NonZeroAgentExitCodeError", 1, 1, None, "harness_crash"),
    ("ContextLengthExceededError", 0, 0, None, "context_limit"),
    ("SomeAgentsOwnError", 0.5, 0.5, None, "harness_crash"),
    ("RuntimeError", None, None, "sandbox", None),
    ("EnvironmentStartTimeoutError", None, None, "sandbox", None),
    ("SandboxBuildFailedError", None, None, "task", None),
    ("ApiRateLimitError", 0, None, "provider", None),
    ("RewardFileNotFoundError", None, None, "grader", "finished"),
    (None, None, None, "grader", "finished"),
    (None, 7, None, "grader", "finished"),
]


async def test_the_agents_fault_gives_a_score_and_any_other_an_error(mcp, tmp_path):
    for number, (exception, reward, *_) in enumerate(BLAME):
        rewards = None if reward is None else {"reward": reward}
        write_trial(
            tmp_path / "job", f"t{number:02}", rewards, exception_info=exception and raised(exception)
        )
    await mcp.call("import_results", path=str(tmp_path / "job"))

    for number, (exception, _, *expected) in enumerate(BLAME):
        cell = await mcp.call("get_cell", cell_id=f"run-1.t{number:02}.1")
        assert [cell["score"], cell["error"] and cell["error"]["kind"], cell["ended_by"]] == expected
        assert (exception or "reward") in str(cell["error"] or cell["warnings"])


async def test_what_a_job_does_not_hold_gives_no_finding(mcp, tmp_path):
    claim = trajectory(asks("Count."), says("I saved the count to `total.txt`."))
    write_trial(tmp_path / "job", "claims", {"reward": 0}, {"agent/trajectory.json": claim})
    write_trial(tmp_path / "job", "untraced", {"reward": 0})
    await mcp.call("import_results", path=str(tmp_path / "job"))

    assert (await mcp.call("diagnose", run_id="run-1"))["findings"] == []


async def test_several_rewards_give_the_score_that_they_would_give_here(mcp, tmp_path):
    metrics = {"speed": 1, "style": 0.5, "_meta_runs": 3}
    write_trial(tmp_path / "job", "mean", metrics)
    write_trial(tmp_path / "job", "stated", metrics, {"verifier/reward.txt": "0.25"})
    write_trial(tmp_path / "job", "keyed", metrics | {"score": 0})
    await mcp.call("import_results", path=str(tmp_path / "job"))

    cells = await mcp.cells({"run_id": "run-1"})
    assert {cell["task"]: cell["score"] for cell in cells} == {"mean": 0.75, "stated": 0.25, "keyed": 0}
    assert "the mean of speed, style" in str((await mcp.call("get_cell", cell_id="run-1.mean.1"))["warnings"])


async def test_the_suites_settings_name_the_reward(mcp, tmp_path):
    write(mcp.home / "config.toml", '[suites.styled]\nreward_key = "style"')
    write_trial(tmp_path / "job", "rows", {"speed": 1, "style": 0.5})
    await mcp.call("import_results", path=str(tmp_path / "job"), suite="styled")

    assert (await mcp.call("get_run", run_id="run-1"))["score"] == 0.5


async def test_a_trace_has_the_sub_agents_images_continuations_and_steps(mcp, tmp_path):
    def picture(path):
        return {"type": "image", "source": {"media_type": "image/png", "path": path}}

    first = trajectory(
        asks([{"type": "text", "text": "Look."}, picture("images/a.png")], timestamp="2026-03-01T10:00:00Z"),
        calls("c1", "delegate", "Delegated.", subagent_trajectory_ref=[{"trajectory_id": "inner"}]),
        calls(
            "c2", "delegate", [picture("gone.png")], subagent_trajectory_ref=[{"trajectory_path": "sub.json"}]
        ),
        says("Inline.", extra={"is_sidechain": True, "agent_id": "x"}),
        subagent_trajectories=[trajectory(says("Embedded."), trajectory_id="inner")],
        continued_trajectory_ref="more.json",
    )
    more = trajectory(
        asks("Look.", is_copied_context=True),
        says("Seen.", reasoning_content="Hm.", timestamp="2026-03-01T10:00:09Z"),
        continued_trajectory_ref="trajectory.json",
    )
    files = {
        "steps/look/agent/trajectory.json": first,
        "steps/look/agent/more.json": more,
        "steps/look/agent/sub.json": trajectory(says("In a file.")),
        "steps/look/agent/images/a.png": png(),
        "steps/tell/agent/trajectory.json": trajectory(asks("Tell."), says("Told.")),
        "steps/tell/verifier/reward.txt": "0",
    }
    steps = [{"step_name": name, "agent_result": {"n_input_tokens": 10}} for name in ("look", "tell")]
    write_trial(tmp_path / "job", "two", {"reward": 0.5}, files, step_results=steps, agent_result=None)
    imported = await mcp.call("import_results", path=str(tmp_path / "job"))

    trace = await steps_of(mcp, "run-1.two.1")
    assert [(step["thread"], step["role"], step["text"]) for step in trace] == [
        ("main", "user", "Look."),
        ("main", "assistant", ""),
        ("subagent-1", "assistant", "Embedded."),
        ("main", "tool", "Delegated."),
        ("main", "assistant", ""),
        ("subagent-2", "assistant", "In a file."),
        ("main", "tool", "[image: gone.png]"),
        ("subagent-3", "assistant", "Inline."),
        ("main", "assistant", "Seen."),
        ("main", "user", "Tell."),
        ("main", "assistant", "Told."),
    ]
    assert (trace[8]["reasoning"], trace[8]["seconds"]) == ("Hm.", 9)
    image = await mcp.result("get_artifact", cell_id="run-1.two.1", path=trace[0]["images"][0])
    assert "image" in [block.type for block in image.content]

    cell = await mcp.call("get_cell", cell_id="run-1.two.1")
    assert (cell["score"], cell["input_tokens"], cell["cost_usd"]) == (0.5, 20, None)
    assert cell["warnings"] == ["An attachment was left out: steps/look/agent/gone.png is missing."]
    assert "imported in part" in imported["problems"][0]
    assert "@grading/1/steps/tell/reward.txt" in str(await mcp.result("get_artifact", cell_id="run-1.two.1"))


async def test_codexs_session_log_stands_in_for_a_trajectory(mcp, tmp_path):
    items = [
        {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "List it."}]},
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Use ls."}]},
        {"type": "function_call", "name": "exec", "arguments": '{"cmd": "ls"}', "call_id": "c1"},
        {"type": "custom_tool_call", "name": "apply_patch", "input": "+a", "call_id": "c2"},
        {"type": "function_call_output", "call_id": "c1", "output": "a.txt"},
        {"type": "ghost_snapshot"},
        {"type": "message", "role": "stranger", "content": "Not the agent's."},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "One file."}]},
    ]
    log = "\n".join(json.dumps({"type": "response_item", "payload": item}) for item in items) + '\n{"cut'
    write_trial(tmp_path / "job", "ls", {"reward": 1}, {"agent/sessions/2026/rollout-1.jsonl": log})
    await mcp.call("import_results", path=str(tmp_path / "job"))

    trace = await steps_of(mcp, "run-1.ls.1")
    assert [step["text"] or step["reasoning"] for step in trace] == [
        "List it.",
        "Use ls.",
        "a.txt",
        "One file.",
    ]
    assert [call["arguments"] for call in trace[1]["tool_calls"]] == [{"cmd": "ls"}, {"input": "+a"}]
    assert "2 lines of" in (await mcp.call("get_cell", cell_id="run-1.ls.1"))["warnings"][0]


async def test_no_key_and_nothing_from_outside_the_trial_is_stored(mcp, tmp_path):
    write(tmp_path / "outside" / "notes.txt", "private words")
    images = [
        {"type": "image", "source": {"media_type": "image/png", "path": path}}
        for path in ("../../../outside/notes.txt", str(tmp_path / "outside" / "notes.txt"), "../config.json")
    ]
    printed = trajectory(asks(images), calls("c1", "env", f"OPENAI_API_KEY={KEY}"))
    files = {
        "agent/trajectory.json": json.dumps(printed).replace("sk-", "sk\\u002d"),
        "agent/auth.json": {"token": "a-login-of-the-agents"},
        "agent/output.txt": f"Using {KEY}",
        "verifier/reward.txt": "1",
    }
    crash = raised("NonZeroAgentExitCodeError", f"KEY={KEY} agent --run")
    options = {"api_base": "https://me:password-in-a-url@example.com/v1"}
    trial = write_trial(tmp_path / "job", "env", {"reward": 1}, files, exception_info=crash, options=options)
    (trial / "verifier" / "file").symlink_to(tmp_path / "outside" / "notes.txt")
    (trial / "verifier" / "folder").symlink_to(tmp_path / "outside")
    (trial / "artifacts").symlink_to(tmp_path / "outside")
    os.mkfifo(trial / "verifier" / "pipe")
    await mcp.call("import_results", path=str(tmp_path / "job"))

    stored = stored_bytes(mcp.home)
    for secret in (KEY, "private words", "a-login-of-the-agents", "password-in-a-url"):
        assert secret.encode() not in stored
    assert (await steps_of(mcp, "run-1.env.1"))[-1]["text"] == "OPENAI_API_KEY=[key removed]"
    warnings = " ".join((await mcp.call("get_cell", cell_id="run-1.env.1"))["warnings"])
    assert "artifacts leads out" in warnings
    assert "verifier/pipe is not a plain file" in warnings


async def test_trials_that_cannot_be_read_are_named(mcp, tmp_path):
    job = tmp_path / "job"
    (write_trial(job, "unfinished", None) / "result.json").unlink()
    write_trial(job, "cut", None, {"result.json": '{"task_name": "cu'})
    write_trial(job, "nameless", None, agent_info=None)
    (job / "linked").symlink_to(write_trial(tmp_path / "other", "far", {"reward": 1}))
    write(job / "result.json", {"n_total_trials": 9})
    assert "nothing was imported" in await mcp.error("import_results", path=str(job))

    write_trial(job, "good", {"reward": 1}, {"agent/trajectory.json": {"steps": [{"source": "robot"}]}})
    imported = await mcp.call("import_results", path=str(job))
    assert imported["cell_count"] == 1
    for expected in (
        "cut__a: result.json is not valid JSON",
        "nameless__a: result.json: agent_info",
        "unfinished__a has no result.json",
        "planned 9 trials, and has folders for 4",
        "linked is a link",
        "get_cell says what is missing: good__a",
    ):
        assert expected in " ".join(imported["problems"])


@pytest.mark.slow
async def test_trials_are_matched_by_name_with_a_suite_that_was_added(mcp, tmp_path):
    await mcp.add(rows={}, sum={})
    suite = await mcp.call("list_tasks", suite="small")
    write_trial(tmp_path / "job", "acme/rows", {"reward": 1})
    write_trial(tmp_path / "job", "extra", {"reward": 1})
    assert "none of these" in await mcp.error(
        "import_results", path=str(tmp_path / "job/extra__a"), suite="small"
    )

    imported = await mcp.call("import_results", path=str(tmp_path / "job"), suite="small")
    assert "small lacks these tasks" in imported["problems"][1]
    board = await mcp.call("get_leaderboard", suite="small")
    assert (board["task_count"], board["rows"][0]["score"]) == (1, 1)
    assert await mcp.call("list_tasks", suite="small") == suite


@pytest.mark.real("PAWBENCH_TEST_HARBOR_JOBS")
async def test_published_jobs_keep_their_own_scores_and_tokens(mcp):
    folder = Path(os.environ["PAWBENCH_TEST_HARBOR_JOBS"])
    expected = []
    for file in folder.rglob("trial.log"):
        result = json.loads(file.with_name("result.json").read_text())
        reward = result["verifier_result"]["rewards"]["reward"]
        tokens = (result["agent_result"] or {}).get("n_input_tokens") or 0
        expected.append((file.parent.parent.name, result["task_name"], reward, tokens))

    found = []
    for run_id in (await mcp.call("import_results", path=str(folder)))["run_ids"]:
        run = await mcp.call("get_run", run_id=run_id)
        cell = await mcp.only_cell(run)
        found.append((run["label"], cell["task"], cell["score"], cell["input_tokens"]))
        assert (await mcp.call("get_trace", cell_id=cell["cell_id"]))["steps"]
    assert expected
    assert sorted(found) == sorted(expected)


@pytest.mark.real("PAWBENCH_TEST_HARBOR_PYTHON")
def test_harbor_accepts_our_fixture_and_blames_as_we_do(tmp_path):
    from pawbench_mcp.server.exchange.harbor.result import AGENTS_FAULTS, Raised

    trial = write_trial(tmp_path / "job", "rows", {"reward": 1}, {"agent/trajectory.json": LOOPING})
    program = """
import json, pathlib
from harbor.models.trajectories import Trajectory
from harbor.models.trial.error_policy import ERROR_POLICIES
from harbor.models.trial.result import TrialResult
TrialResult.model_validate_json(pathlib.Path("result.json").read_text())
Trajectory.model_validate_json(pathlib.Path("agent/trajectory.json").read_text())
print(json.dumps({name: policy.has_valid_reward for name, policy in ERROR_POLICIES.items()}))
"""
    command = [os.environ["PAWBENCH_TEST_HARBOR_PYTHON"], "-I", "-c", program]
    environment = {"HOME": str(tmp_path), "HARBOR_TELEMETRY": "0"}
    policies = json.loads(
        subprocess.run(command, cwd=trial, env=environment, check=True, capture_output=True).stdout
    )

    assert {name for name, is_valid in policies.items() if is_valid} == set(AGENTS_FAULTS)
    for name, is_valid in policies.items():
        assert (Raised(exception_type=name).failure_kind is None) == is_valid, name
