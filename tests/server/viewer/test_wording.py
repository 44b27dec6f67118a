"""The page names commands where the tools name tools, and those commands are real."""

import re
import shlex

import pytest
import typer

from pawbench_mcp.grading.diagnosis.findings import RULES
from pawbench_mcp.server.api.spelling import command_for
from pawbench_mcp.server.commands import app
from pawbench_mcp.server.mcp.tools import TOOLS
from pawbench_mcp.server.viewer.wording import for_people

TOOL_LANGUAGE = re.compile("|".join(tool.__name__ for tool, _ in TOOLS if "_" in tool.__name__))


def parsed(command_line):
    """The arguments that the real command line takes from a command. Those that are not given are left out."""
    program, *words = shlex.split(command_line)
    assert program == "pawbench-mcp"
    command = typer.main.get_command(app)
    while hasattr(command, "commands"):
        command = command.commands[words.pop(0)]
    context = command.make_context(command.name, words)
    given = [name for name in context.params if context.get_parameter_source(name).name == "COMMANDLINE"]
    return [context.params[name] for name in given]


def test_no_fix_or_meaning_of_a_finding_names_a_tool():
    for rule in RULES.values():
        assert not TOOL_LANGUAGE.search(for_people(f"{rule.meaning} {rule.fix}")), rule.kind


@pytest.mark.parametrize(
    ("call", "values"),
    [
        ("start_run(like='run-3', harnesses=['pi', 'pi+act'], repeats=2)", ["run-3", ["pi", "pi+act"], 2]),
        ("start_run(slice='split=test, modality=text')", ["split=test, modality=text"]),
        (
            "fork_cell(cell_id='run-1.a.1', step=5, hint=\"Don't (yet).\", control=true)",
            [5, "Don't (yet).", True, "run-1.a.1"],
        ),
        (
            "add_variant(name='one', parameters={'parallel_tool_calls': false})",
            [["parallel_tool_calls=false"], "one"],
        ),
        ("get_run(run_id='run-3', wait_seconds=45)", ["run-3"]),
        ("check_harness(run_id='run-3')", ["run-3"]),
        ("compare(baseline='run-1, harness=pi', candidate='run-2')", ["run-1, harness=pi", "run-2"]),
    ],
)
def test_a_call_becomes_a_command_with_the_same_values(call, values):
    before, command, after = for_people(f"Call {call}, and compare the two.").split("`")

    assert (before, after) == ("Call ", ", and compare the two.")
    assert parsed(command) == values


def test_a_users_text_in_an_experiment_stays_one_argument():
    label = "it's; $(late) `x`"
    command = command_for("start_run", {"label": label, "tasks": ["a b", "c"], "timeout_multiplier": 2})

    assert parsed(command) == [label, ["a b", "c"], 2]
