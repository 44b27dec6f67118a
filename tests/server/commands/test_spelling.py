"""A terminal gets commands where an assistant gets calls of tools."""

import re
import shlex

import pytest
from typer.main import get_command

from pawbench_mcp.server.api.spelling import COMMANDS, as_commands
from pawbench_mcp.server.commands import app
from pawbench_mcp.tasks.model.trace import Step
from tests.support.results import Work, command, record

ADVICE = {
    "start_run(like='run-1', only='errored')": "run --like run-1 --only errored",
    "start_run(slice='split=dev, skill', harnesses=['pi', 'pi+x'], repeats=2)": (
        "run --slice 'split=dev, skill' --harness pi --harness pi+x --repeats 2"
    ),
    "regrade_run(run_id='run-2', only_ungraded=true)": "regrade run-2 --only-ungraded",
    "get_run(run_id='run-2', wait_seconds=45)": "resume run-2",
    "get_leaderboard(run_ids=['run-1', 'run-2'])": "leaderboard run-1 run-2",
    "check_harness(run_id='run-3')": "harness check --run run-3",
    "add_suite(source='/my tasks (new)', name='mine')": "suite add '/my tasks (new)' --name mine",
    "add_note(run_id='run-1', text=...)": "note run-1 ...",
    "add_variant(name='x', skills=[FOLDER])": "variant add x --skill FOLDER",
    "add_variant(name='x', parameters={'parallel_tool_calls': false})": (
        "variant add x --parameter parallel_tool_calls=false"
    ),
    "fork_cell(cell_id='run-1.a.1', step=3, hint=<the guess>, control=true)": (
        "fork run-1.a.1 --step 3 --hint '<the guess>' --control"
    ),
    "compare(baseline='run-1, harness=pi', candidate='run-2')": "compare 'run-1, harness=pi' run-2",
}


def find_command(words):
    found = get_command(app)
    while hasattr(found, "commands"):
        found, words = found.commands[words[0]], words[1:]
    return found, words


@pytest.mark.parametrize("call", ADVICE)
def test_a_call_becomes_a_command_that_parses(call):
    assert as_commands(f"Use {call}, once.") == f"Use `pawbench-mcp {ADVICE[call]}`, once."
    found, words = find_command(shlex.split(ADVICE[call]))
    assert found.make_context("command", words).params


async def test_every_tool_in_the_table_exists_with_its_arguments_and_its_command(mcp):
    tools = {tool.name: tool for tool in (await mcp.client.list_tools()).tools}
    for tool, (name, *positional) in COMMANDS.items():
        found, _ = find_command(name.split())
        assert set(positional) <= tools[tool].input_schema["properties"].keys()
        assert len(positional) <= sum(one.param_type_name == "argument" for one in found.params), tool


def test_a_bare_name_and_a_lone_argument_are_rewritten_and_other_words_are_not():
    assert as_commands("list_slices shows them. Or compare on slice='automated'.") == (
        "`pawbench-mcp slices` shows them. Or compare on --slice automated."
    )
    untouched = (
        "Unknown task 'get_task'. /srv/add_task/x is no folder, nor is get_tasks. diagnose counts all."
    )
    unclosed = "start_run(" + "a=[]aa=aaa" * 200
    assert (as_commands(untouched), as_commands(unclosed)) == (untouched, unclosed)


@pytest.mark.slow
async def test_commands_name_no_tool_in_their_advice_and_leave_an_agents_words_alone(mcp, environment):
    await mcp.add(a={}, b={})
    said = "I will call start_run(like='run-9')."
    await record(mcp.home, {"a": Work(0, steps=(Step(role="assistant", text=said),)), "b": "error"})
    await record(mcp.home, {"a": 1, "b": 1}, version="2")

    for arguments in (
        ["leaderboard", "run-1"],
        ["compare", "run-1", "run-2", "--fail-on-regression"],
        ["compare", "run-1", "run-2", "--markdown"],
        ["diagnose", "run-1"],
        ["study", "--suite", "small"],
        ["cell", "run-7.a.1"],
    ):
        _, printed = await command(environment, *arguments)
        assert "pawbench-mcp " in printed, arguments
        assert not re.search("|".join(tool for tool in COMMANDS if "_" in tool), printed.replace("\\", ""))
    assert said in (await command(environment, "trace", "run-1.a.1"))[1]
