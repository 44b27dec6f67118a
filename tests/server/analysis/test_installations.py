"""Two installations of one harness version are two configurations."""

import csv
import json
import shutil
from pathlib import Path

import pytest

from pawbench_mcp.sandbox.harnesses.choice import choose_harness, toolkit_of
from pawbench_mcp.sandbox.runtime.sandboxes import Sandboxes
from pawbench_mcp.server.core.settings import load_settings
from pawbench_mcp.store.configurations import configuration_of
from pawbench_mcp.store.database import KEEP_EXISTING, insert_rows, open_store
from pawbench_mcp.store.runs import load_run
from tests.support.harbor import write_files
from tests.support.marks import on
from tests.support.results import record
from tests.support.suites import SOLVE

pytestmark = on("local")

CALL_THE_MODEL = """
import json, os, urllib.request
body = json.dumps({"model": os.environ["MODEL"], "messages": [{"role": "user", "content": "Hello"}]})
headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"], "Content-Type": "application/json"}
url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
urllib.request.urlopen(urllib.request.Request(url, body.encode(), headers))
"""
RUN = {"suite": "small", "models": ["openai/a"], "harnesses": ["mine"]}


@pytest.fixture
def environment(environment, home, tmp_path):
    command = json.dumps(f'python3 "$PREFIX/bin/agent"; {SOLVE}')
    (home / "config.toml").write_text(
        f'[harnesses.mine]\npypi = "mine"\nversion = "1.0"\ncommand = {command}'
    )
    return environment | {"PAWBENCH_CACHE": str(tmp_path / "cache")}


@pytest.fixture
def install(environment, blobs):
    """Lay out the harness with this version of a dependency, and with the empty receipt of release 0.2.0."""
    settings = load_settings(environment)
    sandboxes = Sandboxes("local", settings.for_sandboxes(), blobs)
    cache = sandboxes.settings.cache

    async def lay_out(version):
        machine = await sandboxes.machine()
        toolkit = toolkit_of(choose_harness("mine", settings.harnesses, blobs), blobs)
        key = toolkit.key(f"{machine.identity} {cache}", machine.platform)
        shutil.rmtree(cache / "toolkits", ignore_errors=True)
        files = {
            "bin/agent": CALL_THE_MODEL,
            "conda-meta/ca-certificates-2026.1-h1_0.json": "{}",
            f"lib/python3.12/site-packages/Some_SDK-{version}.dist-info/METADATA": "",
            "lib/node_modules/@its/cli/package.json": '{"version": "3.0.0"}',
            "lib/node_modules/@its/cli/node_modules/ws/package.json": '{"version": "8.0.0"}',
            "lib/node_modules/ws/package.json": '{"version": "7.0.0"}',
        }
        write_files(cache / "toolkits" / key, files)
        write_files(cache, {f"receipts/{key}": ""})

    return lay_out


async def rows_of(mcp):
    return await mcp.every("get_leaderboard", "rows", suite="small")


@pytest.mark.slow
async def test_results_are_pooled_only_if_the_packages_are_the_same_and_compare_names_the_others(
    mcp, install
):
    await mcp.add(a={})
    for version in ("1.0", "1.0", "2.0"):
        await install(version)
        await mcp.run(**RUN)
    first, last = [(await mcp.call("get_cell", cell_id=f"run-{n}.a.1"))["configuration"] for n in (1, 3)]
    listed = await mcp.call("get_artifact", cell_id="run-1.a.1", path="@logs/harness-packages.txt")
    found = await mcp.call("compare", baseline="run-1", candidate="run-3")
    [table] = (await mcp.call("export_results", suite="small", format="csv"))["paths"]
    line = next(csv.DictReader(Path(table).read_text(encoding="utf-8-sig").splitlines()))

    assert listed["text"].splitlines() == [
        "conda:ca-certificates 2026.1=h1_0",
        "npm:@its/cli 3.0.0",
        "npm:ws 7.0.0 8.0.0",
        "pypi:some-sdk 1.0",
    ]
    assert {row["variation"]: row["run_ids"] for row in await rows_of(mcp)} == {
        f"installation={first['installation']}": ["run-1", "run-2"],
        f"installation={last['installation']}": ["run-3"],
    }
    assert found["differences"] == [
        {"setting": "installation", "baseline": first["installation"], "candidate": last["installation"]}
    ]
    assert any(warning.endswith("differs in pypi:some-sdk (1.0 to 2.0).") for warning in found["warnings"])
    assert json.loads(line["configuration"])["installation"] in (first["installation"], last["installation"])


@pytest.mark.slow
@pytest.mark.parametrize(("version", "score"), [("1.0", 1), ("2.0", None)])
async def test_a_run_that_is_resumed_on_other_packages_has_no_one_score(mcp, install, version, score):
    await mcp.add(a={}, b={})
    await install("1.0")
    stopped = await mcp.run(**RUN, concurrency=1, max_tokens=100)
    assert (stopped["status"], len(stopped["pairs"])) == ("over_budget", 1)

    await install(version)
    await mcp.call("resume_run", run_id="run-1", max_tokens=10_000)
    run = await mcp.ended("run-1")

    assert (run["counts"]["scored"], run["score"]) == (2, score)
    assert ("pypi:some-sdk (1.0 to 2.0)" in run["note"]) == (score is None)


async def record_with(home, results, packages, **options):
    """Store a run whose cells have a configuration with these packages."""
    run_id = await record(home, results, **options)
    async with open_store(home) as store:
        plan = (await load_run(store, run_id)).plan
        configuration = configuration_of(
            plan, "builtin", None, load_settings({"PAWBENCH_HOME": str(home)}).limits
        )
        stored = configuration.with_packages(packages).as_record()
        async with store.transaction() as transaction:
            await insert_rows(transaction, "configurations", [stored], KEEP_EXISTING)
            await transaction.execute(
                "UPDATE cells SET configuration_id = ? WHERE run_id = ?", [stored["id"], run_id]
            )
    return run_id


async def test_results_with_no_record_keep_their_row_and_are_not_pooled_with_recorded_ones(mcp, home):
    await mcp.add(t0={})
    for score in (0.2, 0.4):
        await record_with(home, {"t0": score}, {})
    [before] = await rows_of(mcp)
    await record_with(home, {"t0": 0.1}, {"pypi:sdk": "1"})
    old, new = await rows_of(mcp)
    found = await mcp.call("compare", baseline="run-1", candidate="run-3")

    assert "variation" not in before
    assert (old["rank"], old["score"], old["configuration_id"]) == (1, 0.3, before["configuration_id"])
    assert (old["variation"], new["score"]) == ("installation not recorded", 0.1)
    assert [(item["setting"], item["baseline"]) for item in found["differences"]] == [
        ("installation", "not recorded")
    ]


@pytest.mark.parametrize("gap", ["queued", "error"])
async def test_a_run_whose_agents_have_not_run_gets_no_row_of_its_own(mcp, home, gap):
    await mcp.add(t0={}, t1={})
    await record_with(home, {"t0": 0.2}, {"pypi:sdk": "1"})
    await record_with(home, {"t0": 0.4}, {"pypi:sdk": "2"})
    await record_with(home, {"t1": gap}, {}, status="queued" if gap == "queued" else "finished")

    assert sorted(row["run_ids"] for row in await rows_of(mcp)) == [["run-1"], ["run-2", "run-3"]]
