"""Harbor tasks with steps, in real containers."""

import pytest

from pawbench_mcp.grading.audit.solutions import harness_for
from pawbench_mcp.sandbox.episode.cell import CellSpec
from pawbench_mcp.sandbox.episode.run import run_agent
from pawbench_mcp.sandbox.harnesses.choice import choose_harness
from pawbench_mcp.tasks.model.task import WrongSolution
from tests.support.harbor import load_harbor_task, reward_if
from tests.support.marks import on
from tests.support.model import Say, shell

pytestmark = [pytest.mark.slow, on("docker")]

TOML = """
[[steps]]
name = "serve"
min_reward = 1

[[steps]]
name = "copy"
healthcheck = {command = "test -e one", retries = 1, interval_sec = 0.5, timeout_sec = 0.5}
verifier.env = {WANTED = "given and set up"}

[[steps]]
name = "polish"
artifacts = ["/app/two"]
verifier.environment_mode = "separate"
"""
FILES = {
    "instruction.md": None,
    "tests/shared.txt": "",
    "steps/serve/instruction.md": "Serve.",
    "steps/serve/solution/solve.sh": "touch one; setsid sleep 600 >/dev/null 2>&1 &",
    "steps/serve/tests/test.sh": reward_if("[ -e one ] && [ -e /tests/shared.txt ] && [ ! -e seen ]"),
    "steps/copy/instruction.md": "Copy.",
    "steps/copy/workdir/given": "given",
    "steps/copy/workdir/setup.sh": 'echo " and set up" >> given; rm "$0"',
    "steps/copy/solution/solve.sh": "cp given two; find /tests /logs/verifier -type f > seen",
    "steps/copy/tests/test.sh": reward_if('[ "$(cat two)" = "$WANTED" ] && pgrep -f "sleep 60[0]" >&2'),
    "steps/polish/instruction.md": "Polish.",
    "steps/polish/solution/solve.sh": "true",
    "steps/polish/tests/test.sh": "[ -s two ] && [ ! -e one ] && "
    """echo '{"reward": 0.4, "style": 1}' > /logs/verifier/reward.json""",
}


@pytest.fixture
def task(tmp_path, blobs):
    def load(toml=TOML, **changes):
        files = FILES | {f"steps/{step}/tests/test.sh": test for step, test in changes.items()}
        return load_harbor_task(tmp_path / "steps", blobs, toml=toml, solve=None, files=files)

    return load


async def graded(cell_runner, task, harness):
    episode = await cell_runner.play(task, harness)
    assert not episode.failure, episode.failure
    return episode, await cell_runner.grade(task, episode)


async def test_each_step_is_set_up_solved_and_verified_in_one_container(cell_runner, task):
    episode, grade = await graded(cell_runner, task(), "oracle")

    assert grade.checks == {"serve": 1, "copy": 1, "polish": 0.4, "polish/style": 1}
    assert grade.score == pytest.approx(0.8)
    assert cell_runner.files(episode.workspace)["seen"] == b""
    assert cell_runner.files(grade.records)["steps/copy/reward.txt"] == b"1\n"
    assert not episode.can_be_regraded

    only_the_last = await cell_runner.grade(task('multi_step_reward_strategy = "final"\n' + TOML), episode)
    assert only_the_last.score == 0.4


async def test_a_missed_min_reward_ends_the_task_with_a_warning(cell_runner, task):
    _, grade = await graded(cell_runner, task(), "noop")

    assert (grade.score, grade.checks) == (0, {"serve": 0, "copy": 0, "polish": 0})
    [warning] = grade.warnings
    assert "2 of 3 steps were not reached: copy, polish" in warning
    assert "below its min_reward of 1" in warning


async def test_a_step_that_cannot_be_set_up_ends_the_task_and_the_earlier_ones_count(cell_runner, task):
    _, grade = await graded(cell_runner, task(serve=reward_if("true")), "noop")

    assert grade.checks == {"serve": 1, "copy": 0, "polish": 0}
    assert (grade.score, grade.harbor_score) == (pytest.approx(1 / 3), 1)
    assert "The health check of the step copy did not pass" in grade.warnings[0]


async def test_a_step_is_a_new_conversation_and_running_out_of_time_in_one_does_not_end_the_task(
    cell_runner, model, task
):
    def agent(request):
        said = [message for message in request["messages"] if message["role"] != "system"]
        if "Serve." in str(said[0]):
            return shell("touch one; sleep 600")(request)
        return Say(f"I have {len(said)} message.")

    model.agent = agent
    toml = 'steps = [{name = "serve", agent.timeout_sec = 2}, {name = "copy"}]'
    trajectory = "/logs/agent/trajectory.json"
    sees_its_own_step = reward_if(f"grep -q 'I have 1 message' {trajectory} && ! grep -q Serve. {trajectory}")
    _, grade = await graded(cell_runner, task(toml, copy=sees_its_own_step), "builtin")

    assert grade.checks == {"serve": 1, "copy": 1}


async def test_the_control_for_a_step_has_the_files_that_the_steps_bring(cell_runner, tmp_path, blobs):
    files = {
        "steps/a/instruction.md": "A.",
        "steps/a/workdir/input": "",
        "steps/b/instruction.md": "B.",
        "steps/b/workdir/setup.sh": "cp input copy",
        "steps/b/solution/solve.sh": "rm copy",
        "steps/b/tests/test.sh": "[ -e copy ] && echo 0.5 > /logs/verifier/reward.txt",
    }
    task = load_harbor_task(tmp_path, blobs, toml='steps = [{name = "a"}, {name = "b"}]', files=files)
    _, grade = await graded(cell_runner, task, "oracle")

    assert not grade.error
    assert grade.checks == {"a": 1, "b": 0}


async def test_a_wrong_solution_finds_the_reference_solution_of_each_step(cell_runner, task, blobs):
    stepped = task()
    harness = harness_for(
        WrongSolution(name="same", script='bash "$REFERENCE_SOLUTION"; ls /solution >> found')
    )
    spec = CellSpec(task=stepped, harness=choose_harness("oracle", {}, blobs), model=None, seconds=60)
    episode = await run_agent(spec, cell_runner.resources, harness)

    assert cell_runner.files(episode.workspace)["found"] == b"solve.sh\n" * 3
