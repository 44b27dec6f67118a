"""Variants: adding them, naming them in a run, and what the model and the store then show."""

import json
import subprocess

import pytest

from pawbench_mcp.sandbox.gateway.chat import SHAPING_PARAMETERS
from pawbench_mcp.server.core.variants import Parameters
from tests.support.model import Say, shell, tool_names, turns
from tests.support.suites import SOLVE, returning

pytestmark = pytest.mark.slow

MODEL = ["openai/agent"]
SKILL = "---\nname: tally-marks\ndescription: How we write sums.\n---\nUse digits.\n"


def solving_only_if_told(text):
    def respond(request):
        is_told = text in json.dumps(request["messages"])
        return turns(shell(SOLVE))(request) if is_told else Say("I cannot.")

    return respond


async def cells_by_harness(mcp, run):
    return {
        cell["harness"]: await mcp.call("get_cell", cell_id=cell["cell_id"]) for cell in await mcp.cells(run)
    }


async def test_a_variant_changes_the_score_and_each_version_is_its_own_configuration(mcp, model):
    await mcp.add(sum={})
    model.agent = solving_only_if_told("Use the shell")
    first = await mcp.call("add_variant", name="Nudge_Me", instructions="Use the shell.")
    again = await mcp.call("add_variant", name="nudge-me", instructions="Use the shell.")
    second = await mcp.call("add_variant", name="nudge-me", instructions="Be polite.")
    harnesses = ["builtin", "builtin+nudge-me", f"builtin+nudge-me@{first['version']}"]
    run = await mcp.run(suite="small", models=MODEL, harnesses=harnesses)
    cells = await cells_by_harness(mcp, run)

    assert (first["variant"], again["version"]) == ("nudge-me", first["version"])
    assert f"+nudge-me@{first['version']}" in second["note"]
    assert [cells[harness]["score"] for harness in harnesses] == [0, 0, 1]
    assert [cells[harness]["configuration"]["variants"] for harness in harnesses] == [
        {},
        {"nudge-me": second["version"]},
        {"nudge-me": first["version"]},
    ]
    assert len({cell["task_hash"] for cell in cells.values()}) == 1

    await mcp.call("add_variant", name="nudge-me", instructions="Use the shell, please.")
    rerun = await cells_by_harness(mcp, await mcp.run(like=run["run_id"]))
    assert rerun["builtin+nudge-me"]["score"] == 1


async def test_a_sweep_and_hidden_tools_show_in_the_providers_requests(mcp, model):
    await mcp.add(sum={})
    (mcp.home / "config.toml").write_text(
        "[models.warm]\nmodel = 'openai/agent'\nparameters = {temperature = 0.9, top_p = 0.5}\n"
        "[variants.cold]\nparameters = {temperature = 0}\n"
    )
    assert "config.toml already has" in await mcp.error("add_variant", name="+cold", instructions="Hi.")
    await mcp.call("add_variant", name="mild", parameters={"temperature": 0.4})
    await mcp.call("add_variant", name="blind", hide_tools=["view_*", "teleport"])
    harnesses = ["builtin+no-verify+cold", "builtin+no-verify+mild+blind"]
    run = await mcp.run(suite="small", models=["warm"], harnesses=harnesses, concurrency=1)
    cold, mild = model.requests
    [warning] = (await cells_by_harness(mcp, run))["builtin+blind+mild+no-verify"]["warnings"]

    assert [(request["temperature"], request["top_p"]) for request in (cold, mild)] == [(0, 0.5), (0.4, 0.5)]
    assert set(tool_names(cold)) - set(tool_names(mild)) == {"view_image"}
    assert "never reached the model: it hides teleport" in warning
    assert "both set the parameter temperature" in await mcp.error(
        "start_run", suite="small", models=MODEL, harnesses=["builtin+cold+mild"]
    )


async def test_its_files_are_there_for_the_agent_and_are_not_its_work(mcp, model):
    listing = "{'clean': not (here / 'docs').exists() and not (here / 'b.txt').exists()}"
    await mcp.add(sum={"files": {"AGENTS.md": "The task's rules."}, "checks": returning(listing)})
    files = {"AGENTS.md": "Our own rules.", "docs/deep/a.txt": "Deep.", "~/.notes": "At home."}
    await mcp.call("add_variant", name="docs", files=[{"path": p, "content": c} for p, c in files.items()])
    await mcp.call("add_variant", name="unread", files=[{"path": "b.txt", "content": "Nobody reads this."}])
    model.agent = turns(shell("cat AGENTS.md docs/deep/a.txt ~/.notes | tee seen.txt"))
    cell = await mcp.only_cell(await mcp.run(suite="small", models=MODEL, harnesses=["builtin+docs+unread"]))

    async def text_of(path):
        return (await mcp.call("get_artifact", cell_id=cell["cell_id"], path=path))["text"]

    assert cell["score"] == 1
    assert await text_of("seen.txt") == "The task's rules.\n\nOur own rules.Deep.At home."
    assert await text_of("AGENTS.md") == "The task's rules."
    assert [warning.split(":")[0].split(",")[0] for warning in sorted(cell["warnings"])] == [
        "The task has its own AGENTS.md",
        "The variant unread never reached the model",
    ]


async def test_skills_come_from_files_folders_and_git_and_outlive_a_deleted_run(mcp, model, tmp_path):
    for folder in ("one/tally-marks", "repository/skills/from-git"):
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "SKILL.md").write_text(SKILL, encoding="utf-8-sig")
    commit = "git init -q && git add . && git -c user.name=a -c user.email=a@example.com commit -qm skills"
    subprocess.run(commit, shell=True, cwd=tmp_path / "repository", check=True)

    await mcp.add(sum={})
    added = await mcp.call(
        "add_variant",
        name="skilled",
        skills=[str(tmp_path / "one/tally-marks"), f"file://{tmp_path}/repository"],
        files=[{"path": "skills/inline/SKILL.md", "content": SKILL}],
    )
    assert (added["skills"], added["files"]) == (["from-git", "inline", "tally-marks"], [])

    model.agent = solving_only_if_told("How we write sums")
    for _ in range(2):
        run = await mcp.run(suite="small", models=MODEL, harnesses=["builtin+skilled"])
        assert (run["score"], (await mcp.only_cell(run))["warnings"]) == (1, [])
        await mcp.call("delete_run", run_id=run["run_id"])


async def test_verify_gives_one_more_turn_and_a_new_session_to_a_harness_that_cannot_continue(mcp, model):
    await mcp.add(sum={})
    (mcp.home / "config.toml").write_text(
        f"[harnesses.mine]\ncommand = \"grep -q 'Not found' && {SOLVE}; true\"\n"
    )
    model.agent = lambda request: (
        turns(Say(), shell(SOLVE))(request) if "Not found" in json.dumps(request) else Say("Saved.")
    )
    harnesses = ["builtin+no-verify", "builtin+no-verify+verify", "mine", "mine+verify"]
    cells = await cells_by_harness(mcp, await mcp.run(suite="small", models=MODEL, harnesses=harnesses))

    assert [cells[harness]["score"] for harness in harnesses] == [0, 1, 0, 1]


async def test_max_steps_stops_any_harness_and_its_work_is_graded(mcp, model):
    await mcp.add(sum={})
    model.agent = turns(shell(SOLVE), *[shell("true")] * 10)
    cell = await mcp.only_cell(await mcp.run(suite="small", models=MODEL, max_steps=3))

    assert (cell["ended_by"], cell["steps"], cell["score"]) == ("step_limit", 3, 1)
    assert cell["configuration"]["max_steps"] == 3
    assert len(model.requests) == 3


async def test_a_variant_that_cannot_work_is_refused_with_the_cause(mcp, tmp_path):
    (tmp_path / "SKILL.md").touch()
    (tmp_path / "wide").mkdir()
    (tmp_path / "wide" / "SKILL.md").write_text(SKILL, encoding="utf-16")
    file = {"path": "a", "content": ""}
    refusals = {
        "would change nothing": {},
        "cannot name a variant": {"name": "a+b", "instructions": "x"},
        "+verify is a variant that comes with": {"name": "verify", "instructions": "x"},
        "+skills is a variant that comes with": {"name": "skills", "instructions": "x"},
        "cannot set a key, an endpoint or a model": {"parameters": {"api_base": "http://127.0.0.1:1"}},
        "Did you mean 'temperature'": {"parameters": {"temprature": 1}},
        "temperature: Input should be a valid number": {"parameters": {"temperature": "hot"}},
        "max_tokens: Input should be a valid integer": {"parameters": {"max_tokens": True}},
        "top_p: Input should be less than or equal to 1": {"parameters": {"top_p": 90}},
        "enable_thinking: Input should be a valid boolean": {"parameters": {"enable_thinking": "false"}},
        f"Give {tmp_path}.": {"skills": [str(tmp_path / "SKILL.md")]},
        "skill wide is not UTF-8 text": {"skills": [str(tmp_path / "wide")]},
        "skill blank is empty": {"files": [{"path": "skills/blank/SKILL.md", "content": "\n"}]},
        "leaves its folder": {"files": [{"path": "../a", "content": ""}]},
        "a path of its own": {"files": [file, file]},
        "both as a file and as the folder": {"files": [file, {"path": "a/b", "content": ""}]},
        "There is no folder at": {"skills": [str(tmp_path / "absent")]},
        "holds no SKILL.md": {"skills": [str(mcp.home)]},
        "other than 'apps'": {"mcp_servers": [{"name": "apps", "command": "true"}]},
        "needs a command": {"mcp_servers": [{"name": "notes", "command": " "}]},
    }
    for cause, arguments in refusals.items():
        assert cause in await mcp.error("add_variant", **{"name": "mine", **arguments})

    await mcp.call("add_variant", name="terse", instructions="Be brief.")
    harnesses = {
        "builtin+ters": "Did you mean 'terse'",
        "builtin+terse@abc": "Unknown version of the variant terse",
        "oracle+terse": "calls no model",
    }
    for harness, cause in harnesses.items():
        assert cause in await mcp.error("start_run", models=MODEL, harnesses=[harness])


async def test_variants_that_clash_with_the_task_or_each_other_are_named_as_the_cause(mcp, model):
    await mcp.add(sum={"files": {"data/n.txt": "six"}})
    await mcp.call(
        "add_variant", name="a", files=[{"path": "data", "content": "x"}], parameters={"max_tokens": 9}
    )
    await mcp.call(
        "add_variant",
        name="b",
        files=[{"path": "data/n.txt/more", "content": "x"}],
        parameters={"max_completion_tokens": 99},
    )
    run = await mcp.run(suite="small", models=MODEL, harnesses=["builtin+a", "builtin+b"])
    errors = [cell["error"]["message"] for cell in (await cells_by_harness(mcp, run)).values()]
    refusal = await mcp.error("start_run", suite="small", models=MODEL, harnesses=["builtin+a+b"])

    assert ["Give the variant's file another path" in error for error in errors] == [True, True]
    assert "both set the parameter max_tokens" in refusal


def test_every_parameter_that_a_variant_may_set_has_a_type():
    assert set(Parameters.model_fields) == set(SHAPING_PARAMETERS)
