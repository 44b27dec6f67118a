"""Each refusal names the cause and the fix, and starts nothing."""

import json
import re
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from pawbench_mcp.store.database import open_store
from pawbench_mcp.tasks.common.errors import InputError
from tests.support.client import connect
from tests.support.http import COMMAND

NOOP = {"harnesses": ["noop"]}
REFUSALS = [
    ("start_run", NOOP | {"slise": "skill"}, "Did you mean 'slice'"),
    ("start_run", NOOP | {"slice": "skil_use"}, "Did you mean 'Skill_Use'"),
    ("start_run", NOOP | {"slice": "L1, L2"}, "No task of starter is in the slice"),
    ("start_run", NOOP | {"tasks": ["seat-hold"]}, "Did you mean 'seat-holds'"),
    ("start_run", NOOP | {"suite": "pawbench"}, "add_suite(source='pawbench')"),
    ("start_run", NOOP | {"repeats": 0}, "repeats: Input should be greater than or equal to 1"),
    ("start_run", NOOP | {"repeats": 10**9}, "a run may have 100000"),
    ("start_run", NOOP | {"only": "failed"}, "Name that run in like"),
    ("start_run", NOOP | {"judge": "anthropic/claude-opus-4-6"}, "ANTHROPIC_API_KEY is not set"),
    ("start_run", NOOP | {"tasks": []}, "Leave it out"),
    ("start_run", {"harnesses": ["qwenpow"]}, "Did you mean 'qwenpaw'"),
    ("start_run", {"harnesses": ["builtin+no-verfy"]}, "Did you mean 'no-verify'"),
    ("start_run", {"harnesses": ["hermes@latest"]}, "exact version"),
    ("start_run", {}, "set PAWBENCH_MODEL"),
    ("start_run", {"models": ["dashscope/qwen3.6-plus"]}, "DASHSCOPE_API_KEY is not set"),
    ("start_run", {"models": ["my-model"]}, "Use a LiteLLM name"),
    ("get_run", {"run_id": "run-9"}, "Unknown run"),
    ("get_run", {}, "run_id: Field required"),
    ("get_cell", {"cell_id": "'; DROP TABLE cells; --"}, "list_cells"),
    ("list_tasks", {"cursor": "-1"}, "not a cursor"),
    ("grade_output", {"task": "seat-holds", "files": [{"path": "../x", "content": ""}]}, "leaves its folder"),
    ("run_in_attempt", {"attempt_id": "nope", "command": "ls"}, "start_attempt"),
    ("start_runs", {}, "Did you mean 'start_run'"),
]


@pytest.mark.slow
async def test_bad_arguments_are_refused(mcp):
    for tool, arguments, message in REFUSALS:
        assert message in await mcp.error(tool, **arguments)

    assert (await mcp.call("list_runs"))["total"] == 0


async def test_every_whole_number_has_a_bound(mcp):
    checked = 0
    for tool in (await mcp.client.list_tools()).tools:
        for name, schema in tool.input_schema["properties"].items():
            if schema.get("type") == "integer" and "maximum" not in schema and name != "seed":
                assert f"{name}: the number is too large" in await mcp.error(tool.name, **{name: 2**63})
                checked += 1

    assert checked > 20


@pytest.mark.slow
async def test_the_largest_numbers_work_and_a_huge_cursor_is_refused(mcp):
    largest = 2**53 - 1
    await mcp.add(one={})
    counts = dict.fromkeys(["max_tokens", "max_cell_tokens", "max_steps", "sample"], largest)
    run = await mcp.run(suite="small", harnesses=["oracle"], seed=2**64, **counts)
    [cell] = await mcp.cells(run)
    pages = {
        "list_runs": {},
        "list_cells": {"run_id": run["run_id"]},
        "search_traces": {"suite": "small", "query": "42"},
        "diagnose": {"run_id": run["run_id"]},
        **{tool: {"suite": "small"} for tool in ("list_tasks", "list_slices", "get_leaderboard")},
        **{tool: {"cell_id": cell["cell_id"]} for tool in ("get_trace", "get_artifact")},
    }

    for tool, arguments in pages.items():
        assert (await mcp.call(tool, limit=largest, **arguments))["next_cursor"] is None
        assert "not a cursor" in await mcp.error(tool, cursor=str(2**63), **arguments)
    past_the_end = await mcp.call("get_artifact", cell_id=cell["cell_id"], path="answer.txt", offset=largest)
    assert (run["score"], past_the_end["text"]) == (1, "")
    assert "Unknown run" in await mcp.error("get_run", run_id=f"run-{2**63}")


@pytest.mark.slow
@pytest.mark.slow
def test_a_host_that_stops_reading_ends_the_server_quietly(environment):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(COMMAND, env=environment, **pipes) as server:
        server.stdout.close()
        _, errors = server.communicate(b'{"jsonrpc": "2.0", "id": 1, "method": "ping"}\n', timeout=60)

    assert (server.returncode, errors) == (0, b"")


async def test_without_an_engine_only_our_own_solutions_run_unisolated(environment, tmp_path):
    bare = environment | {
        "DOCKER_HOST": f"unix://{tmp_path}/no.sock",
        "PATH": str(tmp_path),
        "PAWBENCH_SANDBOX": "auto",
    }
    async with connect(bare, stdio=True) as mcp:
        refusal = await mcp.error("start_run", models=["openai/agent"])
        setup = await mcp.call("describe_setup")
        run = await mcp.run(tasks=["seat-holds"], harnesses=["oracle"])
        await mcp.add(theirs={})

        assert "No sandbox works" in await mcp.error("start_run", suite="small", harnesses=["oracle"])
        assert "No sandbox works" in await mcp.error("start_attempt", task="seat-holds")

    assert "No Docker engine answers. Start Docker" in refusal
    assert "apt install bubblewrap" in refusal
    assert setup["sandbox"] is None
    assert (run["sandbox"], run["score"]) == ("local", 1)


async def test_a_store_that_is_damaged_or_newer_is_refused_and_left_as_it_is(home):
    file = home / "pawbench.db"
    with closing(sqlite3.connect(file)) as newer:
        newer.execute("PRAGMA user_version = 999")

    for content, message in [
        (file.read_bytes(), "newer release"),
        (b"not a database" * 100, "cannot be opened"),
    ]:
        file.write_bytes(content)
        with pytest.raises(InputError, match=message):
            async with open_store(home):
                pass
        assert file.read_bytes() == content


async def test_the_tools_are_flat_small_and_documented(mcp):
    tools = (await mcp.client.list_tools()).tools
    inputs = json.dumps(
        [[tool.name, tool.description, tool.input_schema] for tool in tools], separators=(",", ":")
    )
    manual = (Path(__file__).parents[3] / "docs" / "reference.md").read_text()

    assert not re.search(r'"(anyOf|\$ref)"', inputs)
    assert len(inputs) <= 24_000
    assert sum(len(tool.model_dump_json(exclude_none=True)) for tool in tools) <= 90_000
    for tool in tools:
        [row] = [line for line in manual.splitlines() if line.startswith(f"| [`{tool.name}`]")]
        assert [name for name in tool.input_schema["properties"] if f"`{name}`" not in row] == [], tool.name
