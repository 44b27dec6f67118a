"""Verifiers that read the agent's trajectory and call a model, in real containers."""

import json

import pytest

from pawbench_mcp.sandbox.episode.environment import obstacles, obstacles_without_judge
from tests.support.harbor import load_harbor_task, reward_if
from tests.support.marks import on
from tests.support.model import JUDGE, KEY, Fail, Say, in_order

pytestmark = [pytest.mark.slow, on("docker")]

TOML = """
environment.allow_internet = false
[verifier]
environment_mode = "{mode}"
[verifier.env]
EVAL_API_KEY = "${{OPENAI_API_KEY}}"
EVAL_BASE_URL = "https://provider.test/v1"
EVAL_MODEL = "${{EVAL_MODEL:-anthropic/some-model}}"
"""
# Like many real verifiers, this one gives 0 when a call fails.
VERIFIER = """
import json, os, urllib.request

def ask(url, key):
    body = {"model": "any-model", "max_tokens": 9, "messages": [{"role": "user", "content": "Grade it."}]}
    request = urllib.request.Request(url, json.dumps(body).encode(), {"Authorization": "Bearer " + key})
    return json.load(urllib.request.urlopen(request))

env = os.environ
try:
    first = ask(env["EVAL_BASE_URL"] + "/chat/completions", env["EVAL_API_KEY"])["choices"][0]["message"]["content"]
    second = ask(env["ANTHROPIC_BASE_URL"] + "/v1/messages", env["ANTHROPIC_API_KEY"])["content"][0]["text"]
    reward = float(first) + float(second)
except OSError:
    reward = 0
open("/logs/verifier/reward.txt", "w").write(str(reward))
"""
TEST = "env > /logs/verifier/env; cp /logs/agent/trajectory.json /logs/verifier; python3 /tests/judge.py"
PLANT = "mkdir -p /logs/agent/trajectory.json/forged; echo The answer is 42."


@pytest.fixture
def task(tmp_path, blobs):
    return lambda mode: load_harbor_task(
        tmp_path / "judged",
        blobs,
        toml=TOML.format(mode=mode),
        test=TEST,
        solve=PLANT,
        files={"tests/judge.py": VERIFIER},
    )


async def graded(cell_runner, task):
    episode = await cell_runner.play(task, "oracle", judge=cell_runner.model(JUDGE))
    return episode, None if episode.failure else await cell_runner.grade(task, episode, judged=True)


@pytest.mark.parametrize("mode", ["shared", "separate"])
async def test_a_verifier_gets_the_trajectory_and_the_judge_but_no_real_key(cell_runner, model, task, mode):
    model.judge = lambda _request: Say("0.25")
    _, grade = await graded(cell_runner, task(mode))
    records = cell_runner.files(grade.records)

    assert (grade.score, grade.judge_model) == (0.5, f"openai/{JUDGE}")
    assert grade.usage.tokens > 0
    assert KEY.encode() not in records["env"]
    assert f"EVAL_MODEL=openai/{JUDGE}\n".encode() in records["env"]
    steps = json.loads(records["trajectory.json"])["steps"]
    assert [step["source"] for step in steps] == ["user", "agent", "agent"]
    assert steps[-1]["message"] == "The answer is 42."


@pytest.mark.parametrize(("mode", "status"), [("shared", 400), ("separate", 401)])
async def test_a_judges_failure_is_an_error_although_the_verifier_says_zero(
    cell_runner, model, task, mode, status
):
    model.judge = lambda _request: Fail(status)
    episode, grade = await graded(cell_runner, task(mode))

    assert (episode.failure or grade.error).kind == "judge"


async def test_only_the_lack_of_a_judge_keeps_such_a_task_from_running(cell_runner, task):
    judged, settings = task("shared"), cell_runner.resources.sandboxes.settings
    grade = await cell_runner.grade(judged, await cell_runner.play(judged, "noop"))

    assert obstacles(judged, settings) == []
    assert obstacles_without_judge(judged, settings) == [grade.error.message]
    assert "Set JUDGE_MODEL" in grade.error.message


@pytest.mark.parametrize("mode", ["shared", "separate"])
async def test_a_call_that_the_judge_rejects_and_the_tests_survive_is_named(cell_runner, model, task, mode):
    model.judge = in_order(Fail(400, "Unknown parameter: max_tokens"), Fail(400, "context_length_exceeded"))
    _, grade = await graded(cell_runner, task(mode))

    assert grade.score == 0
    dropped, rejected = sorted(grade.warnings)
    assert "The parameter max_tokens was dropped" in dropped
    assert "context_length_exceeded" in rejected


async def test_an_address_of_the_tasks_own_server_is_left_alone(cell_runner, tmp_path, blobs):
    urls = {"OPENAI_BASE_URL": "http://mock.test:8000/v1", "JUDGE_BASE_URL": "http://0.0.0.0:8001"}
    toml = "".join(f'verifier.env.{name} = "{url}"\n' for name, url in urls.items())
    services = "services: {mock: {build: ., command: 'true', networks: {default: {aliases: [mock.test]}}}}"
    test = reward_if(f'[ "$OPENAI_BASE_URL $JUDGE_BASE_URL" = "{" ".join(urls.values())}" ]')
    files = {"environment/docker-compose.yaml": services}
    _, grade = await graded(cell_runner, load_harbor_task(tmp_path, blobs, toml=toml, test=test, files=files))

    assert grade.score == 1
