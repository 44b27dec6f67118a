"""A study tells a new client what was tried, what was concluded and what to do next."""

import json

import pytest

from tests.support.client import connect
from tests.support.model import Say, shell, turns
from tests.support.results import command, follow_advice, play, split_tasks
from tests.support.suites import SOLVE

DEV, TEST = split_tasks(12)


def gain_of(name):
    return lambda harness, task: float(harness.endswith(name))


@pytest.fixture(autouse=True)
async def suite(mcp):
    await mcp.add(**{task: {} for task in DEV + TEST[:7]})


async def add_variants(mcp, *names):
    for name in names:
        await mcp.call("add_variant", name=name, instructions=f"Follow the {name} rule.")
    return ["builtin", *(f"builtin+{name}" for name in names)]


async def test_a_results_verdict_is_about_the_same_tasks_as_its_figures(mcp):
    sides = await add_variants(mcp, "tuned")
    await play(mcp, lambda harness, task: float("tuned" in harness and task in DEV), harnesses=sides)
    [result] = (await mcp.call("get_study", harness="builtin"))["runs"][0]["results"]

    assert (await mcp.call("compare", baseline="builtin", candidate="builtin+tuned", suite="small"))[
        "verdict"
    ] == "better"
    assert (result["verdict"], result["task_count"], result["difference"]) == ("inconclusive", 7, 0)


async def test_a_new_client_can_say_what_was_tried_what_was_concluded_and_what_to_do_next(mcp, environment):
    await play(mcp, gain_of("good"), slice="split=dev", harnesses=await add_variants(mcp, "good", "idle"))
    await mcp.call("add_note", run_id="run-1", text="Only the good rule helps.")

    async with connect(environment) as newcomer:
        [listed] = (await newcomer.call("get_study"))["studies"]
        study = await newcomer.call(
            "get_study", **{key: listed[key] for key in ("suite", "model", "harness")}
        )

    assert {
        one["name"]: (one["content"][one["name"]]["instructions"], one["outcome"])
        for one in study["variants"]
    } == {
        "good": ("Follow the good rule.", "better"),
        "idle": ("Follow the idle rule.", "inconclusive"),
    }
    assert [(run["run_id"], run["verdict"]) for run in study["runs"]] == [("run-1", "better")]
    assert [note["text"] for note in study["notes"]] == ["Only the good rule helps."]
    assert (study["confirmed"], study["looks"], study["cost_usd"]) == (None, 0, 9)
    assert "slice='split=test', models=['openai/a'], harnesses=['builtin', 'builtin+good']" in study["next"]


@pytest.mark.slow
async def test_a_race_drops_its_losers_and_its_study_leads_a_new_client_to_a_confirmation(
    mcp, model, environment
):
    model.agent = lambda request: (
        turns(shell(SOLVE)) if "good rule" in json.dumps(request) else turns(Say())
    )(request)
    harnesses = await add_variants(mcp, "idle", "good", "vain")
    arguments = {"suite": "small", "models": ["openai/a"], "concurrency": 4}
    run = await mcp.run(**arguments, slice="split=dev", harnesses=harnesses, until="settled")
    sizes = [len(await mcp.every("list_cells", "cells", run_id="run-1", harness=name)) for name in harnesses]

    assert (run["status"], sizes) == ("finished", [12, 12, 12, 10])
    assert [entry["dropped_after"] for entry in run["race"]["candidates"]] == [None, None, 10]
    assert run["summary"].startswith("builtin+good leads the 3 candidates, at +100.0 points")
    assert "builtin+good" in run["comparison"]["candidate"]
    assert "not proven" in run["comparison"]["summary"]
    assert "split=test" in run["next"]

    async with connect(environment) as newcomer:
        before = await newcomer.call("get_study", suite="small")
        await newcomer.ended((await follow_advice(newcomer, before["next"], "start_run"))["run_id"])
    assert (await command(environment, "note", "run-2", "Ship [it]."))[0] == 0
    after = await mcp.call("get_study", suite="small")
    _, printed = await command(environment, "study", "--suite", "small")
    _, comment = await command(environment, "compare", "run-2, builtin", "run-2, builtin+good", "--markdown")

    assert [one["outcome"] for one in before["variants"]] == [
        "behind the leader",
        "leads the race",
        "dropped after 10 tasks",
    ]
    assert (before["confirmed"], after["confirmed"], after["looks"]) == (None, "good", 1)
    pooled = await mcp.call("compare", baseline="builtin", candidate="builtin+good", suite="small")
    assert pooled["summary"].startswith("Confirmed: +100.0 points on 7 held-out tasks")
    assert "not proven" not in pooled["summary"]
    assert "dropped it" in (await mcp.call("get_leaderboard", run_ids=["run-1"]))["next"]
    assert after["next"].startswith("Use builtin+good.")
    assert printed.startswith("good is confirmed against builtin by run-2: +100.0 points on 7 held-out tasks")
    assert "Note on run-2: Ship [it]." in printed
    assert comment.startswith("### small: better, and confirmed on held-out tasks")


@pytest.mark.slow
async def test_a_deleted_run_leaves_its_variant_its_note_its_cost_and_its_look(mcp):
    await play(mcp, gain_of("good"), slice="split=test", harnesses=await add_variants(mcp, "good"))
    for _ in range(2):
        await mcp.call("add_note", run_id="run-1", text="It worked.")
    await mcp.call("delete_run", run_id="run-1")
    study = await mcp.call("get_study", suite="small")

    assert (study["runs"][0]["status"], study["looks"], study["cost_usd"]) == ("deleted", 1, 3.5)
    assert study["variants"][0]["content"]["good"]["instructions"] == "Follow the good rule."
    assert ([note["text"] for note in study["notes"]], study["confirmed"]) == (["It worked."], None)


@pytest.mark.slow
async def test_a_name_that_is_used_again_is_two_variants_and_the_advice_pins_the_right_one(mcp):
    harnesses = await add_variants(mcp, "rule")
    await play(mcp, gain_of("rule"), slice="split=dev")
    await play(mcp, gain_of("rule"), slice="split=dev", harnesses=harnesses[1:])
    await mcp.call("add_variant", name="rule", instructions="Something else.")
    await play(mcp, gain_of("nothing"), slice="split=dev", harnesses=harnesses)
    study = await mcp.call("get_study", model="a")
    second, first = study["variants"]

    assert (first["outcome"], second["outcome"]) == ("better", "inconclusive")
    assert first["name"] != second["name"]
    assert f"'builtin+rule@{first['content']['rule']['version']}'" in study["next"]


@pytest.mark.slow
async def test_a_bundle_carries_a_studys_notes_and_the_number_of_its_looks(mcp, environment, tmp_path):
    for name in ("idle", "good"):
        await play(mcp, gain_of("good"), slice="split=test", harnesses=await add_variants(mcp, name))
    await mcp.call("add_note", run_id="run-2", text="It worked.")
    exported = await mcp.call("export_results", format="bundle", run_id="run-2")

    async with connect(environment | {"PAWBENCH_HOME": str(tmp_path / "elsewhere")}) as other:
        await other.call("import_results", path=exported["paths"][0])
        study = await other.call("get_study", suite="small")

    assert (study["confirmed"], study["looks"]) == ("good", 2)
    assert [(note["run_id"], note["text"]) for note in study["notes"]] == [("run-1", "It worked.")]


@pytest.mark.slow
async def test_a_long_study_is_paged_and_shows_no_token(mcp):
    token = "sk-9fQ2xLm7Vt4Rb8Zc1Kd6Wp3Hs5Ny0"
    for number in range(6):
        harnesses = ["builtin"]
        for name in (f"v{number}-{part}" for part in range(4)):
            server = {"name": "notes", "command": f"serve --token {token}"}
            files = [{"path": "AGENTS.md", "content": "é" * 20_000}]
            await mcp.call(
                "add_variant", name=name, instructions=name * 5000, files=files, mcp_servers=[server]
            )
            harnesses.append(f"builtin+{name}")
        await play(mcp, gain_of("-1"), tasks=DEV[:2], harnesses=harnesses)
        await mcp.call("add_note", run_id=f"run-{number + 1}", text="é" * 4000)
    variants = await mcp.every("get_study", "variants", suite="small")

    assert len({variant["name"] for variant in variants}) == 24
    assert token not in json.dumps(variants)


async def test_a_wrong_name_or_an_empty_note_is_explained(mcp):
    assert (await mcp.call("get_study"))["studies"] == []
    await play(mcp, gain_of("nothing"), tasks=DEV[:1])

    assert "Did you mean 'builtin'" in await mcp.error("get_study", harness="biltin")
    assert "The note is empty" in await mcp.error("add_note", run_id="run-1", text=" ")
    assert "add_variant" in (await mcp.call("get_study", harness="builtin+verify"))["next"]


@pytest.mark.slow
async def test_a_change_on_top_of_a_first_run_with_a_switch_has_that_run_as_its_control(mcp):
    await add_variants(mcp, "good")
    await play(mcp, gain_of("nothing"), harnesses=["builtin+no-verify"])
    changed = await play(mcp, lambda harness, task: 1, harnesses=["builtin+no-verify+good"])
    found = await follow_advice(mcp, (await mcp.ended(changed["run_id"]))["next"], "compare")

    assert found["confirmation"]["confirmed"]
    assert (await mcp.call("get_study", suite="small"))["confirmed"] == "good+no-verify"


async def test_with_no_arguments_it_says_where_the_latest_study_stands(mcp):
    await play(mcp, gain_of("good"), slice="split=dev", harnesses=await add_variants(mcp, "good"))
    await mcp.call("add_note", run_id="run-1", text="The good rule helps.")
    listed, study = await mcp.call("get_study"), await mcp.call("get_study", suite="small")

    assert study["summary"] in listed["summary"]
    assert listed["summary"].endswith("The good rule helps.")
    assert listed["next"].startswith(study["next"])
