"""Resources, prompts and completions."""

import base64
import json
import re

import pytest
from mcp import MCPError
from mcp.types import PromptReference, ResourceTemplateReference

from tests.support.results import Work, record
from tests.support.suites import PROMPT, png

ARTIFACT = "pawbench://cells/{cell_id}/artifacts/{+path}"


@pytest.fixture(autouse=True)
async def results(mcp, home):
    await mcp.add(sum={}, total={})
    await record(home, {"sum": Work(1, files=(("out/answer.txt", b"42"), ("chart.png", png())))})


async def read(mcp, address):
    return (await mcp.client.read_resource(f"pawbench://{address}")).contents[0]


async def test_resources_mirror_the_reading_tools(mcp):
    task = json.loads((await read(mcp, "suites/small/tasks/sum")).text)
    picture = await read(mcp, "cells/run-1.sum.1/artifacts/chart.png")

    assert (task["prompt"], task["checks"]) == (PROMPT, None)
    assert json.loads((await read(mcp, "runs/run-1")).text) == await mcp.call("get_run", run_id="run-1")
    assert json.loads((await read(mcp, "cells/run-1.sum.1/trace")).text) == await mcp.call(
        "get_trace", cell_id="run-1.sum.1"
    )
    assert json.loads((await read(mcp, "cells/run-1.sum.1/artifacts/out/answer.txt")).text)["text"] == "42"
    assert (base64.b64decode(picture.blob), picture.mime_type) == (png(), "image/png")


@pytest.mark.parametrize(
    ("address", "advice"),
    [
        ("runs/run-9", "run-1"),
        ("suites/small/tasks/sun", "sum"),
        ("cells/run-1.sum.1/artifacts/chart.jpg", "chart.png"),
    ],
)
async def test_an_unknown_resource_is_answered_with_the_candidates(mcp, address, advice):
    with pytest.raises(MCPError, match=advice):
        await read(mcp, address)


async def test_prompts_carry_their_arguments_and_call_only_tools_and_arguments_that_exist(mcp):
    tools = {tool.name: tool.input_schema["properties"] for tool in (await mcp.client.list_tools()).tools}
    prompts = (await mcp.client.list_prompts()).prompts
    assert len(prompts) == 6

    for prompt in prompts:
        arguments = {argument.name: f"<{argument.name}>" for argument in prompt.arguments}
        text = (await mcp.client.get_prompt(prompt.name, arguments)).messages[0].content.text
        assert all(value in text for value in arguments.values())
        for tool, given in re.findall(r"[Cc]all (\w+)(\(.*?\))?", text):
            assert set(re.findall(r"[( ](\w+)=", given)) <= tools[tool].keys()


@pytest.mark.parametrize(
    ("name", "typed", "given", "values"),
    [
        ("suite", "sm", {}, ["small"]),
        ("task", "t", {"suite": "small"}, ["total"]),
        ("task", "", {"suite": "nothing"}, []),
        ("run_id", "", {}, ["run-1"]),
        ("cell_id", "RUN-1.s", {}, ["run-1.sum.1"]),
        ("cell_id", "%", {}, []),
        ("path", "ans", {"cell_id": "run-1.sum.1"}, ["out/answer.txt"]),
    ],
)
async def test_ids_complete(mcp, name, typed, given, values):
    reference = ResourceTemplateReference(uri=ARTIFACT)
    result = await mcp.client.complete(reference, {"name": name, "value": typed}, given)

    assert result.completion.values == values


async def test_a_prompts_slice_and_sides_complete(mcp):
    slices = await mcp.client.complete(
        PromptReference(name="rerun_slice"), {"name": "slice", "value": "text"}, {"run_id": "run-1"}
    )
    sides = await mcp.client.complete(PromptReference(name="explain_gap"), {"name": "baseline", "value": ""})

    assert slices.completion.values == ["modality=text"]
    assert sides.completion.values == ["run-1", "model=a, harness=builtin"]
