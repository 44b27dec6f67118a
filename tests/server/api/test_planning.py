"""What a run will be: reruns, dry runs and default concurrency."""

import pytest

from pawbench_mcp.sandbox.harnesses import HARNESSES
from pawbench_mcp.sandbox.runtime.backends.base import Machine
from pawbench_mcp.server.api.runs import preflight
from pawbench_mcp.server.api.runs.planning import default_concurrency, draft_run
from pawbench_mcp.server.api.runs.request import RunRequest
from pawbench_mcp.server.core.context import open_context
from pawbench_mcp.server.core.isolation import SERVICE_MEMORY_MB
from pawbench_mcp.store.runs import PlannedCell
from tests.support.harbor import write_dataset
from tests.support.marks import isolated, on
from tests.support.suites import returning

SKILL = {"labels": {"capabilities": ["Skill_Use"]}}


async def planned(mcp, **arguments):
    preview = await mcp.call("start_run", dry_run=True, **arguments)
    return [(cell["task"], cell["model"], cell["harness"]) for cell in preview["cells"]]


@pytest.mark.slow
async def test_part_of_an_earlier_run_is_rerun(mcp):
    await mcp.add(
        passes=SKILL | {"checks": returning("{'a': 1}")}, fails=SKILL, breaks={"checks": returning("{}")}
    )
    like = (await mcp.run(suite="small", models=["openai/a"], timeout_multiplier=2))["run_id"]

    assert await planned(mcp, like=like, only="errored") == [("breaks", "openai/a", "builtin")]
    assert await planned(mcp, like=like, only="failed", models=["openai/b"]) == [
        ("breaks", "openai/b", "builtin"),
        ("fails", "openai/b", "builtin"),
    ]
    assert await planned(mcp, like=like, slice="skill", harnesses=["QwenPaw@2.2.1+Skills"]) == [
        ("fails", "openai/a", "qwenpaw@2.2.1+skills"),
        ("passes", "openai/a", "qwenpaw@2.2.1+skills"),
    ]
    assert "Last used: openai/a" in await mcp.error("start_run", suite="small", harnesses=["qwenpaw"])

    rerun = await mcp.only_cell(await mcp.run(like=like, tasks=["passes"], harnesses=["noop"]))
    assert (rerun["model"], rerun["environment"]["timeout_seconds"]) == ("none", 240)


@pytest.mark.slow
async def test_a_dry_run_shows_installs_and_starts_nothing(mcp):
    await mcp.add(one={}, two={"rubric": "Tidy?"})
    unknown = await mcp.call(
        "start_run",
        suite="small",
        models=["openai/a"],
        harnesses=["hermes@0.1.0"],
        dry_run=True,
    )

    assert (unknown["run_id"], unknown["to_install"], unknown["estimate"]["seconds"]) == (
        None,
        ["hermes 0.1.0"],
        None,
    )
    assert "1 of the 2 tasks need one" in unknown["warnings"][0]
    assert (await mcp.call("list_runs"))["total"] == 0


async def test_the_matrix_has_no_twins_and_no_model_for_a_harness_that_needs_none(mcp):
    cells = await planned(
        mcp,
        tasks=["seat-holds", "SEAT-HOLDS"],
        models=["openai/a", "openai/b", "openai/a"],
        harnesses=["builtin", "noop", "Builtin"],
    )

    assert [cell[1:] for cell in cells] == [
        ("openai/a", "builtin"),
        ("openai/b", "builtin"),
        ("none", "noop"),
    ]


@pytest.mark.parametrize(
    ("memory_mb", "harness", "cells"), [(8000, "openclaw", 3), (1000, "openclaw", 1), (8000, "hermes", 8)]
)
def test_default_concurrency_fits_the_sandboxes_memory(memory_mb, harness, cells):
    machine = Machine(identity="", platform="", cpus=16, memory_mb=memory_mb)

    assert (
        default_concurrency(machine, [PlannedCell(None, "", "", memory_mb=HARNESSES[harness].memory_mb)])
        == cells
    )


@on("docker")
async def test_a_cells_memory_includes_its_tasks_services(mcp, environment, tmp_path):
    compose = "services: {main: {}, db: {image: db, mem_limit: 100g}, cache: {image: cache}}"
    task = {"toml": "[environment]\nmemory_mb = 512", "files": {"environment/docker-compose.yaml": compose}}
    await mcp.call("add_suite", source=str(write_dataset(tmp_path / "shop", one=task)))
    async with open_context(environment) as context:
        draft = await draft_run(context, RunRequest(suite="shop", harnesses=["noop"]))
        warnings = preflight.warnings(context, draft)

    assert [cell.memory_mb for cell in draft.cells] == [100 + 100 * 1024 + SERVICE_MEMORY_MB]
    assert draft.plan.concurrency == 1
    assert warnings == []


async def test_a_run_is_refused_if_a_verifier_needs_the_judge_and_there_is_none(mcp, tmp_path):
    judged = {"toml": '[verifier.env]\nOPENAI_API_KEY = "${OPENAI_API_KEY}"'}
    await mcp.call("add_suite", source=str(write_dataset(tmp_path / "mixed", judged=judged, plain={})))
    refusal = await mcp.error("start_run", suite="mixed", models=["openai/a"])

    assert refusal.startswith("judged: The verifier calls a model with OPENAI_API_KEY, and no judge is set.")
    assert (await mcp.call("list_runs"))["total"] == 0


async def test_a_misspelt_provider_gets_a_warning_and_a_rare_one_does_not(mcp):
    await mcp.add(one={})

    planned = await mcp.call("start_run", suite="small", models=["opnai/a", "hosted_vllm/b"], dry_run=True)

    [warning] = [warning for warning in planned["warnings"] if "provider" in warning]
    assert warning == "The model opnai/a has an unknown provider, 'opnai'. Did you mean 'openai'?"


@isolated
async def test_a_dry_run_names_what_skills_import_and_the_sandbox_lacks(mcp):
    skill = {"skills/merge/run.py": "import nltk, pandas\nfrom tqdm import tqdm"}
    await mcp.add(full={"files": skill, "runtime": "full"}, stock={"files": skill}, plain={})
    planned = await mcp.call("start_run", suite="small", harnesses=["noop"], dry_run=True)

    assert planned["warnings"] == [
        "full: The task's skills import Python packages that its sandbox lacks: nltk.",
        "stock: The task's skills import Python packages that its sandbox lacks: nltk, pandas, tqdm.",
    ]
