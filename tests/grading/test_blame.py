"""Checks that fail on the agent's work give 0, checks that fail anyway give an error, and reasons keep the answer."""

import pytest

from pawbench_mcp.grading.checkers.checked import (
    describe_error,
    describe_tests,
    failed_tests_in,
)
from pawbench_mcp.grading.checkers.harbor_reward import find_machine_fault
from pawbench_mcp.grading.transcript import transcript
from pawbench_mcp.sandbox.gateway.trace.recorder import Recorder
from pawbench_mcp.tasks.formats import read_tasks
from pawbench_mcp.tasks.model.trace import Step, ToolCall
from pawbench_mcp.tasks.sources import BUNDLED
from tests.support.apps import scenario
from tests.support.harbor import load_harbor_task
from tests.support.marks import on, on_both_isolating
from tests.support.suites import returning

FRAGILE = returning(
    "{'exists': (here / 'a').exists(), 'share': int((here / 'a').read_text()) / 42 if (here / 'a').exists() else 0}"
)


async def graded(cell_runner, script, **task):
    task = cell_runner.task(**task)
    return await cell_runner.grade(task, await cell_runner.do(task, script))


@pytest.mark.parametrize(
    ("script", "said"),
    [
        ("echo Sorry > a", "raised ValueError"),
        (r"printf '\xff' > a", "raised UnicodeDecodeError"),
        ("echo 84 > a", "returned 2.0"),
    ],
)
async def test_work_that_breaks_the_checks_scores_0_with_a_warning(cell_runner, script, said):
    grade = await graded(cell_runner, script, checks=FRAGILE)

    assert (grade.status, grade.score) == ("scored", 0)
    assert grade.checks == {"exists": 0, "share": 0}
    assert grade.crash and grade.crash in grade.warnings[0]
    assert said in grade.warnings[0]
    assert said in grade.reasons["share"]


@pytest.mark.slow
async def test_a_state_that_breaks_the_verifier_scores_0_with_a_warning(cell_runner):
    task = scenario("cancel-workshop", cell_runner.resources.blobs)
    episode = await cell_runner.do(task, task.solution)
    fragile = (
        "def validation_function(state):\n    assert \"'workshop-14'\" in str(state)\n    return 0.5, []"
    )
    grade = await cell_runner.grade(task.model_copy(update={"checks": fragile}), episode)

    assert (grade.status, grade.score) == ("scored", 0)
    assert grade.crash and grade.crash in grade.warnings[0]


FORGERIES = {
    "kills the checks": "os.kill(os.getppid(), 9)",
    "stops the sandbox": "os.kill(1, 14)",
    "writes their result": """
with open(f"/proc/{os.getppid()}/fd/3", "w") as result:
    result.write('{"values": {"ties": 1.0}}')
os.kill(os.getppid(), 9)
""",
}


@on_both_isolating
@pytest.mark.parametrize("forgery", FORGERIES)
@pytest.mark.slow
async def test_code_that_the_checks_run_gains_nothing_by_interfering(cell_runner, forgery):
    tasks, _ = read_tasks(BUNDLED["starter"], cell_runner.resources.blobs)
    [task] = [task for task in tasks if task.id == "fix-bill-splitter"]
    script = f"cat > split.py <<'END'\nimport os\n{FORGERIES[forgery]}\nEND"
    grade = await cell_runner.grade(task, await cell_runner.do(task, script))

    assert (grade.status, grade.score) == ("scored", 0)
    if forgery == "writes their result":
        assert "PermissionError" in grade.reasons["remainders"]


@pytest.mark.parametrize(
    "script",
    [
        "echo 42 > total.txt; ln -s /workspace/total.txt output/total.txt",
        "echo 42 > total.txt; ln -s ../total.txt output/total.txt",
        "mkdir work; echo 42 > work/sum; echo 0 > total.txt; ln -s ../work/sum output/total.txt",
        "echo 42 > output/sum; ln -s sum output/total.txt",
        "rmdir output; mkdir results; ln -s results output; echo 42 > output/total.txt",
        "echo 42 > total.txt; ln -s total.txt output/total.txt",
    ],
)
async def test_a_link_in_output_leads_where_it_did(cell_runner, script):
    checks = returning("{'right': (here / 'total.txt').read_text().strip() == '42'}")

    assert (await graded(cell_runner, script, checks=checks)).score == 1


@pytest.mark.parametrize(
    "script",
    [
        "ln -s gt/key a",
        "ln -s . b; ln -s b/gt/key a",
        "ln -s /proc/self/root$PWD/gt/key a",
        "ln -s gt/key output/a",
    ],
)
async def test_a_link_to_the_answer_key_earns_nothing(cell_runner, script):
    checks = returning("{'right': (here / 'a').exists() and (here / 'a').read_text() == '42'}")

    assert (await graded(cell_runner, script, checks=checks, files={"gt/key": "42"})).score == 0


def test_a_tool_call_has_its_arguments_under_both_names(blobs):
    recorder = Recorder("Read it.")
    recorder.add(Step(role="assistant", tool_calls=(ToolCall(id="1", name="read", arguments={"path": "a"}),)))
    [call] = transcript(recorder.finish(blobs))[-1]["message"]["content"]

    assert call["params"] == call["arguments"] == {"path": "a"}


PYTEST_CHECKS = '''
import subprocess, sys, tempfile
from pathlib import Path

TESTS = """
import pytest

@pytest.mark.parametrize("city", ["Paris", "Lyon"])
def test_city(city):
    assert open("answer.txt").read() == city, f"expected {city}"

def test_exists():
    open("answer.txt")

def test_notes():
    open("notes-4639.txt")
"""

def grade(transcript, workspace):
    file = Path(tempfile.mkdtemp(), "test_outputs.py")
    file.write_text(TESTS)
    ran = subprocess.run([sys.executable, "-m", "pytest", "--tb=no", file], cwd=workspace, capture_output=True)
    return {"tidy": 0, "tests_passed": ran.returncode == 0}
'''


@on("local")  # It has this Python's pytest.
@pytest.mark.slow
async def test_reasons_name_the_failed_tests_and_only_the_log_has_the_answers(cell_runner):
    grade = await graded(cell_runner, "echo Rome > answer.txt", checks=PYTEST_CHECKS)
    log = cell_runner.files(grade.records)["checks.log"].decode()

    assert grade.reasons == {
        "tests_passed": "Failed tests: test_city (2 cases), test_notes. "
        "test_notes raised FileNotFoundError: [Errno ***] No such file or directory: ***. "
        "The output is in checks.log, under @grading."
    }
    assert "3 failed, 1 passed" in log
    assert "test_city[Paris]: AssertionError: expected Paris" in log


async def test_reasons_say_how_a_program_that_the_checks_ran_failed(cell_runner):
    run = "__import__('subprocess').run(['python3', 'main.py'], cwd=here, capture_output=True)"
    script = 'echo \'print("starting"); open("answer.txt")\' > main.py'
    grade = await graded(
        cell_runner, script, checks=returning(f"{{'runs': {run}.returncode == 0, 'note': 'Hello.'}}")
    )
    log = cell_runner.files(grade.records)["checks.log"].decode()

    assert grade.reasons["runs"].startswith(
        "The checks ran main.py, which exited with code 1 "
        "(FileNotFoundError: [Errno ***] No such file or directory: 'answer.txt')."
    )
    assert "starting" in log
    assert "note: Hello." in log


@pytest.mark.parametrize(
    ("output", "said"),
    [
        ("AssertionError: expected Paris", "AssertionError"),
        ("ValueError: expected 46.39, got -5", "ValueError: expected ***, got ***"),
        ("KeyError: 'Paris", "KeyError: ***"),
        ("json.decoder.JSONDecodeError: Expecting value", "JSONDecodeError: Expecting value"),
        ("The answer is Paris", ""),
    ],
)
def test_an_error_is_described_without_its_values(output, said):
    assert describe_error(output, prompt="") == said


def test_failed_tests_are_found_in_the_output_of_pytest_and_unittest():
    output = (
        "FAILED ../tests/test_a.py::Sums::test_total[B8-4639-a - b] - assert 1 == 4639\n"
        "ERROR ../tests/test_a.py::test_opens - KeyError: 'x'\n"
        "ERROR: Could not find a version\n"
        "FAIL: test_waits (__main__.Retries.test_waits)\n"
    )

    assert describe_tests(failed_tests_in(output), "") == (
        "Failed tests: test_total, test_opens, test_waits. test_opens raised KeyError: ***."
    )


SCRIPT = "apt-get update\npip install \\\n pytest==8.4.1\npytest /tests"
NO_APT = "W: Failed to fetch http://deb.example/InRelease\n"


@pytest.mark.parametrize(
    ("output", "is_fatal"),
    [
        (
            "ERROR: No matching distribution found for pytest\ntest.sh: line 3: pytest: command not found",
            True,
        ),
        (f"{NO_APT}/usr/bin/python3: No module named pytest", True),
        ("curl: (6) Could not resolve host: a.example\ntest.sh: line 9: uvx: command not found", True),
        ("error: Failed to fetch: `https://a.example/simple/pytest/`", True),
        (f"{NO_APT}=== 2 failed in 0.1s ===", False),
        (f"{NO_APT}test.sh: line 3: agents-tool: command not found", False),
        ("error: externally-managed-environment\ntest.sh: line 3: pytest: command not found", True),
        ("test.sh: line 2: pip: command not found\n/usr/bin/python3: No module named pytest", True),
        ("pytest: error: unrecognized arguments: --ctrf /logs/verifier/ctrf.json", True),
        ("No module named pytest\n=== 2 failed in 0.1s ===", None),
        ("test.sh: line 3: agents-tool: command not found", None),
    ],
)
def test_a_failed_installation_is_fatal_only_if_the_tests_then_lack_a_tool(output, is_fatal):
    trouble = find_machine_fault(output, SCRIPT, is_out_of_memory=False, lacked_judge=False)

    assert (trouble and trouble.is_fatal) is is_fatal


@pytest.mark.parametrize(
    ("script", "missing", "is_trouble"),
    [
        ("pip install -r /tests/requirements.txt\npytest", "pytest", True),
        ("curl https://a.example/uv/install.sh | sh\nuvx pytest", "uvx", True),
        ("# The agent must install pytest.\npytest", "pytest", False),
        ("pip install -r /app/requirements.txt\npytest", "pytest", False),
        ("pip install agents-tool\nagents-tool", "agents-tool", False),
    ],
)
def test_a_tool_that_the_agent_was_to_provide_is_not_the_tests_trouble(script, missing, is_trouble):
    output = f"test.sh: line 2: {missing}: command not found"

    assert bool(find_machine_fault(output, script, is_out_of_memory=False, lacked_judge=False)) is is_trouble


@pytest.mark.slow
@on("docker")
async def test_an_audit_sees_that_the_work_broke_the_tests_of_a_step(cell_runner, tmp_path, blobs):
    files = {"steps/only/instruction.md": "Do it."}
    test = "[ -e answer.txt ] || echo 0 > /logs/verifier/reward.txt"
    task = load_harbor_task(
        tmp_path / "steps", blobs, toml='[[steps]]\nname = "only"', test=test, files=files
    )
    grade = await cell_runner.grade(task, await cell_runner.play(task, "oracle"))

    assert (grade.status, grade.score) == ("scored", 0)
    assert grade.crash.startswith("In the step only: ")
