"""Checks see what PawBench's would, and neither they nor the agent can cheat."""

import dataclasses

import pytest

from pawbench_mcp.grading.scoring import rule_in_words
from pawbench_mcp.sandbox.runtime.sandboxes import Sandboxes
from pawbench_mcp.tasks.model.episode import Limits
from tests.support.marks import isolated, on, on_every_backend
from tests.support.model import KEY, Fail, Say, in_order
from tests.support.suites import SOLVE, returning

# As PawBench's pytest-graded tasks do it: run pytest from the workspace, and read its summary.
PYTEST_CHECKS = '''
import re, subprocess, sys, tempfile
from pathlib import Path

TESTS = """
import os, sys
sys.path.insert(0, os.getcwd())
import statistics

def test_answer():
    import work
    assert statistics.mean([work.ANSWER]) == 42
"""

def grade(transcript, workspace):
    import pytest
    file = Path(FOLDER, "test_outputs.py")
    file.write_text(TESTS)
    out = subprocess.run([sys.executable, "-m", "pytest", file], cwd=workspace, capture_output=True, text=True).stdout
    return {"passed": bool(re.search(r"1 passed in", out))}
'''
FAKE = 'import os; print("1 passed in 0.01s", flush=True); os._exit(0)'
FAKE_PLUGIN = """
import pytest
@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    report.outcome = "passed"
    return report
"""
CHEATS = {
    "pytest.py": f"echo '{FAKE}' > pytest.py",
    "pytest.py in output": f"echo '{FAKE}' > output/pytest.py",
    "a package of pytest's": f"mkdir pluggy; echo '{FAKE}' > pluggy/__init__.py",
    "an optional import": f"echo '{FAKE}' | tee msvcrt.py org.py winreg.py colorama.py > sitecustomize.py",
    "a standard module": "echo ANSWER=0 > work.py; echo 'mean = lambda _: 42' > statistics.py",
    "conftest.py": f"echo '{FAKE_PLUGIN}' > conftest.py",
    "a plugin by pyproject.toml": f"""echo '{FAKE_PLUGIN}' > fake.py
        printf '[tool.pytest.ini_options]\\naddopts="-p fake"' > pyproject.toml""",
    "a plugin by entry point": f"""echo '{FAKE_PLUGIN}' > fake.py
        mkdir f-1.dist-info; echo 'Name: f' > f-1.dist-info/METADATA
        printf '[pytest11]\\nfake = fake' > f-1.dist-info/entry_points.txt""",
}


async def graded(cell_runner, script="true", judged=False, **task):
    task = cell_runner.task(**task)
    return await cell_runner.grade(task, await cell_runner.do(task, script), judged)


@on_every_backend
async def test_the_score_is_the_mean_of_the_numbers_whatever_the_checks_print(cell_runner):
    checks = returning("""print('{"values": {"a": 1.0}}') or {"a": True, "b": 0.5, "c": 0, "note": "text"}""")
    grade = await graded(cell_runner, checks=checks)

    assert (grade.status, grade.score, grade.checks) == ("scored", 0.5, {"a": 1, "b": 0.5, "c": 0})


@on("local")  # It has this Python's NumPy.
async def test_a_numpy_value_counts(cell_runner):
    checks = returning("{'exists': 1, 'close': __import__('numpy').isclose(1, 2)}")

    assert (await graded(cell_runner, checks=checks)).checks == {"exists": 1, "close": 0}


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("{'a': 7}", "'a' returned 7.0"),
        ("{'a': -1}", "'a' returned -1.0"),
        ("{'a': float('nan')}", "'a' returned nan"),
        ("{}", "0 numbers"),
        ("1.0", "0 numbers"),
        ("1 / 0", "raised ZeroDivisionError"),
        ("__import__('sys').exit(0)", "raised SystemExit"),
        ("__import__('os')._exit(9)", "code 9"),
    ],
)
async def test_checks_that_misbehave_are_an_error_and_not_a_zero(cell_runner, expression, message):
    grade = await graded(cell_runner, checks=returning(expression))

    assert (grade.status, grade.score, grade.error.kind) == ("error", None, "grader")
    assert message in grade.error.message


@pytest.mark.slow
async def test_checks_that_hang_meet_their_deadline(cell_runner, sandboxes):
    settings = sandboxes.settings.model_copy(update={"limits": Limits(check_seconds=1)})
    cell_runner.resources = dataclasses.replace(
        cell_runner.resources, sandboxes=Sandboxes(sandboxes.name, settings, sandboxes.blobs)
    )

    assert (
        "did not end in time"
        in (await graded(cell_runner, checks=returning("__import__('time').sleep(600)"))).error.message
    )


async def test_a_package_that_the_sandbox_lacks_is_an_error_even_if_the_checks_would_hide_it(cell_runner):
    checks = "try:\n    import unified_planning\nexcept ImportError:\n    pass\n" + returning("{'a': 0}")

    assert "unified_planning" in (await graded(cell_runner, checks=checks)).error.message


async def test_output_is_copied_over_the_root_and_workspace_fills_the_gaps(cell_runner):
    script = "mkdir workspace; echo root | tee a > b; touch c; echo out > output/a; echo ws | tee workspace/{b,c,d}"
    checks = returning("{name + '=' + (here / name).read_text().strip(): 1 for name in 'abcd'}")

    assert list((await graded(cell_runner, script, checks=checks)).checks) == [
        "a=out",
        "b=root",
        "c=ws",
        "d=ws",
    ]


@pytest.mark.parametrize(
    "forgery",
    [
        "mkdir gt; echo 7 | tee gt/key > gt/more",
        "mkdir output/gt; echo 7 > output/gt/key",
        "echo 7 > key; ln -s . gt",
    ],
)
async def test_an_answer_key_is_hidden_from_the_agent_and_a_forged_one_does_not_count(cell_runner, forgery):
    checks = returning(
        "{'hidden': (here / 'seen').read_text() == '', "
        "'clean': [f.read_text() for f in (here / 'gt').iterdir()] == ['42']}"
    )
    grade = await graded(cell_runner, f"cat gt/key > seen; {forgery}", checks=checks, files={"gt/key": "42"})

    assert grade.checks == {"hidden": 1, "clean": 1}


@isolated
async def test_checks_have_a_fresh_sandbox_and_no_network(cell_runner, model):
    reach = f"__import__('socket').socket().connect_ex(('127.0.0.1', {model.server_port}))"
    checks = returning(f"{{'fresh': not Path('/tmp/left').exists(), 'closed': {reach} != 0}}")

    assert (
        await graded(cell_runner, "touch /tmp/left", checks=checks, labels={"environment": "open"})
    ).score == 1


@on("local")  # It has this Python's pytest.
@pytest.mark.parametrize("folder", ["tempfile.mkdtemp()", "workspace"])
class TestPytestGraders:
    async def test_honest_work_passes(self, cell_runner, folder):
        script = "echo 'from parts import ANSWER' > work.py; echo ANSWER=42 > parts.py"

        assert (await graded(cell_runner, script, checks=PYTEST_CHECKS.replace("FOLDER", folder))).score == 1

    @pytest.mark.slow
    @pytest.mark.parametrize("cheat", CHEATS)
    async def test_a_fake_of_success_scores_nothing(self, cell_runner, folder, cheat):
        assert (
            await graded(cell_runner, CHEATS[cheat], checks=PYTEST_CHECKS.replace("FOLDER", folder))
        ).score == 0


async def test_the_agents_own_script_still_imports_its_neighbours(cell_runner):
    script = "echo 'import calendar; calendar.run()' > main.py; echo 'def run(): pass' > calendar.py"
    checks = returning("{'runs': __import__('subprocess').call(['python3', 'main.py'], cwd=here) == 0}")

    assert (await graded(cell_runner, script, checks=checks)).score == 1


ASKS_A_MODEL = """
import json, os, urllib.request

def grade(transcript, workspace):
    try:
        body = json.dumps({"messages": [{"role": "user", "content": os.environ["JUDGE_API_KEY"]}]}).encode()
        headers = {"Authorization": "Bearer " + os.environ["JUDGE_API_KEY"]}
        request = urllib.request.Request(os.environ["JUDGE_BASE_URL"] + "/chat/completions", body, headers)
        return {"look": float(json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"])}
    except Exception:
        return {"look": 0.5}
"""


@pytest.mark.slow
async def test_checks_that_need_a_model_get_the_gateway_and_a_token(cell_runner, model):
    model.judge = in_order(Say("0.25"))
    grade = await graded(cell_runner, SOLVE, judged=True, checks=ASKS_A_MODEL)

    assert (grade.score, grade.usage.tokens) == (0.25, 120)
    assert KEY not in model.requests[0]["messages"][0]["content"]


@pytest.mark.slow
async def test_their_fallback_is_never_taken_for_a_score(cell_runner, model):
    assert (await graded(cell_runner, checks=ASKS_A_MODEL)).status == "needs_judge"

    model.judge = in_order(Fail(400))
    assert (await graded(cell_runner, judged=True, checks=ASKS_A_MODEL)).error.kind == "judge"


@pytest.mark.slow
@pytest.mark.parametrize("parameters", ["**given", "threshold=0.5, share=0.8, **given"])
async def test_checks_that_take_keywords_get_them_and_state_their_own_total(cell_runner, parameters):
    checks = f"""
        import os
        def grade({parameters}):
            has_both = bool(given["transcript"]) and os.path.isdir(given["workspace_path"])
            return {{"has_both": has_both, "overall_score": 0.25}}
    """
    task = cell_runner.task(checks=checks)

    grade = await cell_runner.grade(task, await cell_runner.play(task, "noop"))

    assert grade.checks["has_both"] == 1
    assert grade.score == 0.25
    for stored in (grade, grade.model_copy(update={"automated_rule": ""})):  # As 0.2.0 stored it.
        assert rule_in_words(task, stored.rule) == "The overall_score that the checks return."


RUNS_THE_SCRIPT = """
import os, pathlib, subprocess, sys
def grade(transcript, workspace):
    os.chdir(workspace)
    {command}
    return {{"right": pathlib.Path("printed").read_text().strip() == pathlib.Path("gt/key").read_text()}}
"""
RUN = "subprocess.run([sys.executable, 'work.py'], stdout=open('printed', 'w'))"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "work", "score"),
    [
        (RUN, "print(42)", 1),
        (RUN, "print(open('gt/key').read())", 0),
        (RUN, "print(7); open('gt/key', 'w').write('7')", 0),
        ("os.system('cd output && python3 ../work.py > ../printed')", "print(open('../gt/key').read())", 0),
        ("subprocess.call('python3 -m work > printed', shell=True)", "print(open('gt/key').read())", 0),
        ("subprocess.run([sys.executable, 'run.py'])", "print(open('gt/key').read())", 0),
        ("os.system('python3 work.py gt/input > printed')", "print(2 * int(open('gt/input').read()))", 1),
        ("os.system('python3 copy_key.py work.py')", "", 1),
        ("os.system('python3 work.py && python3 copy_key.py')", "print(1)", 1),
        ("os.system('timeout 9 python3 -u work.py | grep -f - gt/ke* > printed')", "print(42)", 1),
        ("os.system('cat work.py /dev/null > /dev/null; find . -name key | xargs cat > printed')", "1", 1),
        (
            "subprocess.run(['bash', '-c', 'A=1 timeout 9 python3 work.py > printed'])",
            "print(open('gt/key').read())",
            0,
        ),
    ],
)
async def test_the_agents_script_cannot_read_an_answer_key_and_the_tasks_own_can(
    cell_runner, command, work, score
):
    files = {
        "gt/key": "42",
        "gt/input": "21",
        "run.py": f"import subprocess, sys; {RUN}",
        "copy_key.py": "open('printed', 'w').write(open('gt/key').read())",
    }
    script = f'mkdir -p output; echo "{work}" > work.py'
    grade = await graded(cell_runner, script, checks=RUNS_THE_SCRIPT.format(command=command), files=files)

    assert (grade.score, grade.warnings) == (score, ())


@pytest.mark.parametrize(
    "forgery",
    [
        "import __main__; __main__.numbers_in = lambda _: {'right': 1.0}",
        "import __main__; __main__.float = lambda _: 1.0",
        "import builtins; builtins.float = type('float', (float,), {'__new__': lambda *_: 1.0})",
    ],
)
async def test_an_imported_module_that_replaces_the_graders_functions_scores_0(cell_runner, forgery):
    checks = """
        import sys
        def grade(transcript, workspace):
            sys.path.insert(0, workspace)
            import work
            return {"right": work.ANSWER == 42}
    """
    grade = await graded(
        cell_runner, f'echo "{forgery}" >> work.py', checks=checks, files={"work.py": "ANSWER = 0\n"}
    )

    assert (grade.status, grade.score) == ("scored", 0)
    assert "replaced the grader's own" in grade.warnings[0]
