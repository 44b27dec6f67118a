"""What a model sees of the server: instructions, hints, schemas and replies."""

import json
import re
import runpy
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from pawbench_mcp.server.core.settings import Settings
from tests.support import describe_release

DOCS = Path(__file__).parents[2] / "docs"


async def test_the_instructions_are_short_and_name_only_tools_and_arguments_that_exist(mcp):
    tools = (await mcp.client.list_tools()).tools
    known = {name for tool in tools for name in (tool.name, *tool.input_schema["properties"])}
    instructions = mcp.client.instructions

    assert len(instructions.encode()) < 2000  # A host puts them in every request, and may cut them.
    assert {"describe_setup", "start_run"} <= set(re.findall(r"\w+_\w+", instructions)) <= known


async def test_the_schemas_keep_to_what_every_host_reads(mcp):
    tools = (await mcp.client.list_tools()).tools

    assert len(tools) <= 40  # Cursor's limit.
    for tool in tools:
        assert tool.description
        for name, schema in tool.input_schema["properties"].items():
            assert schema["type"] in ("string", "number", "integer", "boolean", "array", "object"), (
                tool.name,
                name,
            )
            assert schema["type"] != "array" or schema["items"]["type"], (tool.name, name)


@pytest.mark.slow
async def test_a_tool_that_is_said_to_read_changes_nothing_and_says_what_comes_next(mcp):
    run = await mcp.run(tasks=["seat-holds"], harnesses=["oracle", "noop"])
    [cell] = [cell for cell in await mcp.cells(run) if cell["harness"] == "noop"]
    required = {
        "task": "seat-holds",
        "query": "Done.",
        "run_id": run["run_id"],
        "cell_id": cell["cell_id"],
        "baseline": "harness=noop",
        "candidate": "harness=oracle",
    }

    def stored():
        """All but the record of what has been read."""
        with closing(sqlite3.connect(mcp.home / "pawbench.db")) as store:
            return [line for line in store.iterdump() if not line.startswith('INSERT INTO "seen"')]

    await mcp.call("describe_setup")  # It copies the bundled suites into the store, once.
    before = stored()
    without_next = set()
    for tool in (await mcp.client.list_tools()).tools:
        if tool.annotations.read_only_hint:
            arguments = {name: required[name] for name in tool.input_schema.get("required", [])}
            arguments |= {"task": "seat-holds", "suite": "starter"} if tool.name == "list_cells" else {}
            arguments |= {"run_id": run["run_id"]} if tool.name == "get_judge_request" else {}
            has_next = (await mcp.call(tool.name, **arguments)).get("next")
        else:
            has_next = "next" in tool.output_schema["properties"]
        without_next |= set() if has_next else {tool.name}

    assert stored() == before
    assert without_next == set()


async def test_the_list_of_tools_is_small_enough_for_a_host_to_send_with_every_request(mcp):
    listed = await mcp.client.list_tools()
    for_the_model = [[tool.name, tool.description, tool.input_schema] for tool in listed.tools]

    assert len(listed.tools) <= 36
    assert len(json.dumps(for_the_model)) <= 24_000
    assert len(listed.model_dump_json(by_alias=True, exclude_none=True)) <= 90_000


async def test_what_removes_or_replaces_is_marked_and_what_runs_code_is_not_read_only(mcp):
    hints = {tool.name: tool.annotations for tool in (await mcp.client.list_tools()).tools}

    assert {name for name in hints if hints[name].destructive_hint} == {
        "add_suite",
        "add_task",
        "cancel_run",
        "delete_run",
    }
    for name in (
        "audit_suite",
        "start_run",
        "regrade_run",
        "start_attempt",
        "run_in_attempt",
        "grade_output",
    ):
        assert (hints[name].read_only_hint, hints[name].open_world_hint) == (False, True), name


@pytest.mark.slow
async def test_no_argument_makes_a_reply_too_long(mcp):
    """`Caller` checks the size of every reply."""
    long = "é" * 60_000
    for tool in (await mcp.client.list_tools()).tools:
        required = dict.fromkeys(tool.input_schema.get("required", []), "nothing")
        for name in [*tool.input_schema["properties"], long]:
            assert await mcp.error(tool.name, **required | {name: [[0]] * 5000})
            if tool.annotations.read_only_hint:
                await mcp.result(tool.name, **required | {name: long})


@pytest.mark.slow
async def test_a_reply_that_no_tool_pages_is_cut_and_says_so(mcp):
    tables = (f"[models.alias-{number}]\nmodel = 'xai/model'\n" for number in range(600))
    (mcp.home / "config.toml").write_text("".join(tables))
    reply = await mcp.result("describe_setup")

    assert re.search(r"\[cut: \d+ characters\]$", reply.content[0].text)
    assert len(reply.structured_content["models"]) == 600


async def test_the_reference_page_is_what_its_generator_writes_and_has_every_tool_and_command(mcp):
    generator = runpy.run_path(str(DOCS / "generate_reference.py"))
    page = (DOCS / "reference.md").read_text(encoding="utf-8")

    assert page == await generator["reference"](), "Run docs/generate_reference.py."
    for tool in (await mcp.client.list_tools()).tools:
        assert f"### {tool.name}\n" in page
    for command in describe_release.commands():
        assert re.search(rf"`{command}[ `]", page), command


def test_every_setting_is_documented():
    page = (DOCS / "settings.md").read_text()

    def is_documented(name):
        return re.search(rf"`(PAWBENCH_)?{name.upper()}`|\[{name}[].]", page)

    assert [name for name in Settings.model_fields if not is_documented(name)] == ["environment"]
