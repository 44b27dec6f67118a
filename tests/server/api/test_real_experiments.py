"""Variants, replays and forks on real harnesses, through the tools."""

import json
import re
from pathlib import Path

import pytest

from tests.support.marks import ON_REQUEST, on, on_request
from tests.support.model import Say, shell, tool_names, turns, use
from tests.support.suites import SOLVE, returning

pytestmark = pytest.mark.slow

each_harness = pytest.mark.parametrize("harness", [*on_request("qwenpaw"), "claude-code"])

TOLD = {
    "context": "Files in the working directory: notes.txt",
    "recover": "Do not repeat it",
    "advice": "Always carry an umbrella",
    "knots": "knot-tying",
    "lookup": "piped knows heron",
}
"""By each variant's name, what only that variant tells the model."""
VARIANTS = [*TOLD, "few-tools", "verify"]
MAX_TOOLS_COPED_WITH = 10


def agent_that_needs_help(request):
    """It earns one check for each variant that has reached it."""
    written = json.dumps(request)
    taken = sum(bool(message.get("tool_calls")) for message in request["messages"])
    lookups = [name for name in tool_names(request) if "look_up_" in name]
    earned = [name for name, text in TOLD.items() if text in written]
    if len(tool_names(request)) <= MAX_TOOLS_COPED_WITH:
        earned.append("few-tools")

    script = [shell("cat absent.txt"), shell("cat absent.txt")]
    script += [use(name, word="heron") for name in lookups]
    script.append(shell(f"for name in {' '.join(earned)}; do touch $name.txt; done"))
    if "Not found in the workspace" in written:
        script.append(shell("touch verify.txt"))

    if not request.get("tools") or taken >= len(script):
        return Say("I saved it to verify.txt.")
    return script[taken](request) if callable(script[taken]) else script[taken]


async def prepare(mcp, model):
    checks = returning(f"{{name: (here / (name + '.txt')).exists() for name in {VARIANTS}}}")
    await mcp.add(
        help={
            "prompt": "Do your best.",
            "files": {"notes.txt": "None."},
            "checks": checks,
            "timeout_seconds": 600,
        }
    )
    server = {
        "path": "tools/lookup.py",
        "content": (Path(__file__).parents[2] / "support/lookup_server.py").read_text(),
    }
    skill = {
        "path": "skills/knot-tying/SKILL.md",
        "content": "---\nname: knot-tying\ndescription: How we tie knots.\n---\nA bowline.",
    }

    await mcp.call(
        "add_variant", name="advice", instructions=TOLD["advice"], parameters={"temperature": 0.25}
    )
    await mcp.call("add_variant", name="knots", files=[skill])
    await mcp.call(
        "add_variant",
        name="lookup",
        files=[server],
        mcp_servers=[{"name": "piped", "command": "python3 tools/lookup.py piped stdio"}],
    )
    model.agent = agent_that_needs_help


async def run_cell(mcp, harness):
    return await mcp.only_cell(await mcp.run(suite="small", models=["openai/weak"], harnesses=[harness]))


async def fork(mcp, origin, **arguments):
    started = await mcp.call("fork_cell", cell_id=origin["cell_id"], **arguments)
    return await mcp.only_cell(await mcp.ended(started["run_id"]))


async def files_of(mcp, cell):
    listed = await mcp.every("get_artifact", "files", cell_id=cell["cell_id"])
    return [file for file in listed if file["change"]]


def passed(cell):
    return {name for name, score in cell["checks"].items() if score}


@each_harness
async def test_variants_earn_their_checks_a_replay_repeats_them_and_a_fork_mends_the_control(
    mcp, model, harness
):
    await prepare(mcp, model)
    control = await run_cell(mcp, harness)
    all_tools = set(tool_names(next(request for request in model.requests if request.get("tools"))))
    model.requests.clear()
    treated = await run_cell(mcp, "+".join([harness, *VARIANTS]))
    sent = next(request for request in model.requests if request.get("tools"))

    assert (passed(control), passed(treated)) == (set(), set(VARIANTS))
    assert [warning for warning in treated["warnings"] if "variant" in warning] == []
    assert sent["temperature"] == 0.25
    assert len(all_tools - set(tool_names(sent))) > 5

    model.requests.clear()
    replay = await fork(mcp, treated)
    assert (replay["score"], replay["ended_by"], model.requests) == (1, "finished", [])
    assert await files_of(mcp, replay) == await files_of(mcp, treated)

    steps = await mcp.every("get_trace", "steps", cell_id=control["cell_id"])
    wrong_step = [step["step"] for step in steps if step["tool_calls"]][-1]
    model.agent = lambda request: (
        Say("Done.")
        if "touch context.txt" in json.dumps(request) or not request.get("tools")
        else shell(f"touch {'.txt '.join(VARIANTS)}.txt")(request)
    )
    forked = await fork(mcp, control, step=wrong_step, model="openai/strong")
    assert (forked["score"], forked["steps"]) == (1, 3)
    assert {request["model"] for request in model.requests} == {"strong"}


@ON_REQUEST
@each_harness
async def test_each_variant_alone_earns_its_check(mcp, model, harness):
    await prepare(mcp, model)
    for variant in VARIANTS:
        assert passed(await run_cell(mcp, f"{harness}+{variant}")) == {variant}


@on("docker")
async def test_a_replay_of_codex_polls_its_long_command_by_the_new_id(mcp, model):
    def poll(request):
        session = re.search(r"session ID (\d+)", json.dumps(request["messages"]))[1]
        return use("write_stdin", session_id=int(session), chars="", yield_time_ms=30_000)

    await mcp.add(sum={"timeout_seconds": 600})
    model.agent = turns(use("exec_command", cmd=f"sleep 6; {SOLVE}", yield_time_ms=500), poll)
    origin = await run_cell(mcp, "codex")
    replay = await fork(mcp, origin)

    assert (origin["score"], replay["score"]) == (1, 1), replay["warnings"]
