"""The command line, run as a user runs it."""

import subprocess
import sys

import pytest

from tests.support.forks import run_command
from tests.support.suites import returning, write_suite


@pytest.fixture
def command(environment):
    def run(*arguments, **variables):
        code, printed = run_command(environment | {"COLUMNS": "200", **variables}, *arguments)
        return code, " ".join(printed.split())

    return run


@pytest.mark.slow
def test_the_demo_needs_no_key_and_no_docker_and_leaves_only_its_report(command, home, tmp_path):
    report = tmp_path / "demo.html"
    code, printed = command(
        "demo",
        "--output",
        report,
        PAWBENCH_SANDBOX="",
        OPENAI_API_KEY="",
        DOCKER_HOST=f"unix://{tmp_path}/no.sock",
    )

    assert code == 0, printed
    assert "grading=automated oracle 100.0 100.0 grading=automated noop 0.0 0.0" in printed
    assert "survives_empty_reply yes NO" in printed
    assert printed.endswith(str(report))
    assert "none on oracle" in report.read_text()
    assert not (home / "pawbench.db").exists()


@pytest.mark.slow
def test_run_fails_on_an_error_cell_or_a_low_score(command, tmp_path):
    suite = write_suite(
        tmp_path / "mine", good={}, bad={"checks": returning("{'[red]x': 7}")}, unreadable="Prose."
    )
    assert "Added mine: 2 tasks. Left out unreadable.md, line 1" in command("suite", "add", suite)[1]

    run = ["run", "--suite", "mine", "--fail-under", "0.9"]
    assert command(*run, "--task", "good", "--harness", "oracle")[0] == 0

    code, printed = command(*run, "--task", "good", "--harness", "noop")
    assert code == 1, printed
    assert "misses --fail-under" in printed

    code, printed = command("run", "--suite", "mine", "--harness", "oracle")
    assert code == 1, printed
    assert "grader error. The check '[red]x' returned 7" in printed

    code, printed = command("suite", "audit", "mine")
    assert code == 1, printed
    assert "bad grader_crash" in printed


def test_bad_input_is_one_line_and_no_traceback(command):
    code, printed = command("harness", "install", "hermez")

    assert code == 2, printed
    assert printed.startswith("Error: Unknown harness 'hermez'. Did you mean 'hermes'?")


@pytest.mark.slow
def test_doctor_says_what_is_missing(command):
    code, printed = command("doctor", JUDGE_MODEL="xai/judge")

    assert code == 0
    assert "XAI_API_KEY is not set" in printed
    assert "Not run against the real program" in printed


@pytest.mark.slow
def test_the_server_starts_without_the_heavy_libraries():
    heavy = "{'litellm', 'scipy', 'numpy', 'matplotlib', 'docker', 'ray', 'playwright', 'rattler', 'typer', 'PIL'}"
    code = f"import sys, pawbench_mcp.server.mcp.app as app; app.create_server(); print({heavy} & sys.modules.keys())"

    assert subprocess.check_output([sys.executable, "-P", "-c", code], text=True) == "set()\n"
