"""Results that were produced in different ways are never pooled."""

import csv
import json
from pathlib import Path

import pytest

from pawbench_mcp.store.redaction import redact_parameters, redact_url
from tests.support.client import connect
from tests.support.marks import on
from tests.support.model import KEY
from tests.support.results import command, labelled_tasks, record, write_json
from tests.support.stores import KEPT_STORES, restore_store
from tests.support.workers import query


def define_alias(home, name="agent", extra=""):
    (home / "config.toml").write_text(f'[models.mine]\nmodel = "openai/{name}"\n{extra}\n')


async def rows_of(mcp, **arguments):
    return await mcp.every("get_leaderboard", "rows", suite="small", **arguments)


async def exported(mcp, form):
    return [Path(path) for path in (await mcp.call("export_results", suite="small", format=form))["paths"]]


@pytest.mark.slow
async def test_an_alias_that_is_edited_before_a_resume_gives_two_rows_and_stores_no_secret(mcp, home):
    await mcp.add(a={}, b={})
    secrets = f'api_key = "{KEY}", extra_headers = {{ X-Team = "private-team" }}'
    define_alias(home, extra=f"parameters = {{ temperature = 0.2, {secrets} }}")
    first = await mcp.run(suite="small", models=["mine"], concurrency=1, max_tokens=200)
    assert first["status"] == "over_budget"

    define_alias(home, "other", "parameters = { temperature = 0.9 }")
    await mcp.call("resume_run", run_id="run-1", max_tokens=10_000)
    run = await mcp.ended("run-1")
    cells = [await mcp.call("get_cell", cell_id=f"run-1.{task}.1") for task in "ab"]
    rows = await rows_of(mcp)

    assert [(cell["configuration"]["model"], cell["configuration"]["parameters"]) for cell in cells] == [
        ("openai/agent", {"temperature": 0.2}),
        ("openai/other", {"temperature": 0.9}),
    ]
    assert run["score"] is None
    assert "never pooled" in run["note"]
    assert [(row["variation"], row["counts"]["scored"]) for row in rows] == [
        ("model=openai/agent, temperature=0.2", 1),
        ("model=openai/other, temperature=0.9", 1),
    ]
    assert len(await rows_of(mcp, group_by="model")) == 2
    assert "was asked to run 1 of 2 tasks" in await mcp.error(
        "export_results", suite="small", format="pawbench"
    )

    [table] = await exported(mcp, "csv")
    [page] = await exported(mcp, "html")
    lines = list(csv.DictReader(table.read_text(encoding="utf-8-sig").splitlines()))
    assert [line["configuration_id"] for line in lines] == [row["configuration_id"] for row in rows]
    assert json.loads(lines[0]["configuration"])["parameters"] == {"temperature": 0.2}
    assert "mine [model=openai/other, temperature=0.9]" in page.read_text()

    stored = str(query(home, "SELECT * FROM configurations"))
    assert KEY not in stored
    assert "private-team" not in stored


@pytest.mark.slow
async def test_prices_do_not_split_a_row_but_a_cell_budget_does_and_compare_names_it(mcp, home):
    await mcp.add(a={})
    define_alias(home)
    await mcp.run(suite="small", models=["mine"])
    define_alias(home, extra='input_price = 1\noutput_price = 2\nmax_concurrency = 3\nsize = "7B"')
    await mcp.run(suite="small", models=["mine"])
    await mcp.run(suite="small", models=["mine"], max_cell_tokens=5000)
    rows = {row["variation"]: row for row in await rows_of(mcp)}
    found = await mcp.call("compare", baseline="run-1", candidate="run-3")

    assert {name: row["run_ids"] for name, row in rows.items()} == {
        "cell_budget.tokens=unset": ["run-1", "run-2"],
        "cell_budget.tokens=5000": ["run-3"],
    }
    assert found["differences"] == [{"setting": "cell_budget.tokens", "baseline": None, "candidate": 5000}]


@pytest.mark.slow
async def test_time_limits_are_kept_apart_and_a_side_stands_for_its_latest_configuration(mcp):
    await mcp.add(a={})
    await mcp.run(suite="small", harnesses=["oracle", "noop"])
    await mcp.run(suite="small", harnesses=["oracle"], timeout_multiplier=2)
    rows = {(row["harness"], row["variation"]): row for row in await rows_of(mcp)}
    latest = await mcp.call("compare", baseline="noop", candidate="oracle")
    first_id = rows["oracle", "timeout_multiplier=1"]["configuration_id"]
    chosen = await mcp.call("compare", baseline="run-1, harness=noop", candidate=f"configuration={first_id}")

    assert len(rows) == len(await rows_of(mcp, group_by="harness")) == 3
    assert [difference["setting"] for difference in latest["differences"]] == [
        "harness",
        "timeout_multiplier",
    ]
    assert "Left out: none on oracle [timeout_multiplier=1] (run-1)" in latest["warnings"][0]
    assert [difference["setting"] for difference in chosen["differences"]] == ["harness"]
    assert "get_leaderboard" in await mcp.error("compare", baseline="noop", candidate="configuration=nope")


async def test_two_versions_of_a_harness_both_get_a_row_when_their_runs_are_named(mcp, home):
    await mcp.add(t0={})
    run_ids = [await record(home, {"t0": 0.2}), await record(home, {"t0": 0.8}, version="2")]
    rows = await rows_of(mcp, run_ids=run_ids)

    assert [(row["variation"], row["score"]) for row in rows] == [
        ("harness_version=2", 0.8),
        ("harness_version=1", 0.2),
    ]


@on("docker")
async def test_attempts_with_different_minutes_share_a_row_with_those_of_the_first_release(home, environment):
    restore_store(KEPT_STORES / "0.1.0", home)
    async with connect(environment) as mcp:
        run_ids = [run["run_id"] for run in (await mcp.call("list_runs", query="mine"))["runs"]]
        for minutes in (5, 30):
            attempt = await mcp.call(
                "start_attempt", suite="small", task="sum", label="mine", minutes=minutes
            )
            run_ids.append((await mcp.call("submit_attempt", attempt_id=attempt["attempt_id"]))["run_id"])
        [row] = await rows_of(mcp, run_ids=run_ids)
        old = await mcp.call("get_cell", cell_id="run-1.sum.1")

    assert row["counts"]["scored"] == 3
    assert old["configuration"]["is_partial"]
    assert old["cached_tokens"] is None


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        (
            {"max_tokens": 10, "stop_token_ids": [1], "top_p": 1.0},
            {"max_tokens": 10, "stop_token_ids": [1], "top_p": 1},
        ),
        ({"api_key": "x", "aws_secret_access_key": "x", "extra_body": {"auth": {"user": "x"}}}, {}),
        ({"headers": {"X-Key": "x", "anthropic-beta": "long"}}, {"headers": {"anthropic-beta": "long"}}),
        ({"api_base": "https://me:pw@host.example/v1?key=x"}, {"api_base": "https://host.example/v1"}),
        (
            {"thinking": {"type": "enabled", "budget_tokens": 9}},
            {"thinking": {"type": "enabled", "budget_tokens": 9}},
        ),
    ],
)
def test_credentials_are_dropped_from_parameters_and_settings_are_kept(given, kept):
    assert redact_parameters(given) == kept


def test_text_that_may_be_a_secret_is_hidden_but_still_tells_configurations_apart():
    urls = {redact_url(f"http://host.example:8000/{token}/v1/") for token in ("abc", "abd")}

    assert KEY not in str(redact_parameters({"extra_body": {"unusual": [KEY]}}))
    assert len(urls) == 2
    assert all(url.startswith("http://host.example:8000/hash-") and url.endswith("/v1") for url in urls)


async def test_a_submission_that_lacks_most_tasks_has_no_rank_or_verdict_in_a_slice(mcp, tmp_path):
    await mcp.add(**labelled_tasks(4))
    for name, missing, overall, mean in (("whole", 11, 0.7, 0.7), ("thin", 149, 0.0066, 0.99)):
        submission = {"model": name, "harness": "x", "overall": overall, "by_modality": {"text": mean}}
        write_json(
            tmp_path / "in" / f"{name}.json", submission | {"tasks_total": 150, "tasks_missing": missing}
        )
    await mcp.call("import_results", path=str(tmp_path / "in"), suite="small")
    whole, thin = await rows_of(mcp, slice="text")

    assert (whole["model"], whole["rank"], thin["rank"]) == ("whole", 1, None)
    assert "lacks 149 of its 150 tasks" in thin["note"]
    assert [row["rank"] for row in await rows_of(mcp)] == [1, 2]
    assert "lacks 149" in await mcp.error(
        "compare", baseline="whole", candidate="thin", slice="text", suite="small"
    )


async def test_five_tasks_that_all_improve_are_not_significant_and_six_are(mcp, home):
    tasks = labelled_tasks(6)
    await mcp.add(**tasks)
    await record(home, dict.fromkeys(tasks, 0))
    await record(home, dict.fromkeys(list(tasks)[:5], 1))
    await record(home, dict.fromkeys(tasks, 1))
    five, six = [await mcp.call("compare", baseline="run-1", candidate=run) for run in ("run-2", "run-3")]

    assert (five["p_value"], five["verdict"], five["ci_low"]) == (0.0625, "inconclusive", 0)
    assert five["needed"]["more_tasks"] == 1
    assert (six["p_value"], six["verdict"]) == (0.0312, "better")


@pytest.mark.slow
async def test_an_outage_does_not_make_a_harness_look_weak(mcp, home, environment):
    await mcp.add(t0={}, t1={})
    strong, weak, hit = {"t0": 1, "t1": 1}, {"t0": 0.5, "t1": 0.5}, {"t0": 1, "t1": "error"}
    pairs = {("a", "x"): strong, ("b", "x"): weak, ("a", "y"): strong, ("b", "y"): weak}
    await record(home, pairs | {("a", "z"): hit, ("b", "z"): hit})
    board = await mcp.call("get_leaderboard")
    _, printed = await command(environment, "leaderboard")

    assert (board["mean"], board["variance"]["harness"], board["variance"]["harnesses"]) == (
        0.75,
        0,
        ["x", "y"],
    )
    assert {spread["spread"] for spread in board["spreads"]} == {0}
    assert "a on z, b on z" in board["variance"]["warning"]
    assert "harness 0%" in printed
    assert "Cache hits" in printed
