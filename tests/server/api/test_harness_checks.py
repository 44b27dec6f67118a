"""`check_harness`, on `builtin`, on harnesses of the user's own, and on real ones."""

import json
import shutil
from pathlib import Path

import pytest

from pawbench_mcp.grading.checkers.probe import CHECKS
from pawbench_mcp.grading.diagnosis.findings import RULES
from pawbench_mcp.sandbox.episode.probes import PROBES
from tests.support.forks import run_command
from tests.support.marks import ON_REQUEST, on
from tests.support.model import Say, turns
from tests.support.workers import eventually

CHECKOUT = Path(__file__).parents[3]

BUILTIN_FAILS = {"reads_agents_md", "offers_search"}
SWITCHED_OFF = {
    "no-context": {"tells_directory", "lists_workspace_skills", "describes_skills"},
    "many-tools": {"tool_count"},
    "no-verify": {"verifies_claims", "catches_outside_writes"},
    "no-recovery": {
        "survives_malformed_call",
        "survives_unknown_tool",
        "survives_empty_reply",
        "continues_cut_off_reply",
        "survives_overflow",
        "breaks_loops",
    },
}


async def check(mcp, *harnesses):
    """Repeat the call until the check has ended, and read all of its pages."""
    while (found := await mcp.call("check_harness", harnesses=list(harnesses)))["status"] == "running":
        pass
    assert found["status"] == "finished", found
    return found | {"checks": await mcp.every("check_harness", "checks", run_id=found["run_id"])}


def with_outcome(found, harness, outcome):
    return {one["check"] for one in found["checks"] if (one["harness"], one["outcome"]) == (harness, outcome)}


def result(found, harness, name):
    [one] = [one for one in found["checks"] if (one["harness"], one["check"]) == (harness, name)]
    return one


def add_harnesses(home, **changes):
    """Add copies of the example harness, each with one text replaced."""
    tables = []
    for name, (old, new) in changes.items():
        shutil.copytree(CHECKOUT / "examples" / "own_harness", home / name)
        program = home / name / "agent.py"
        assert program.read_text().count(old) == 1
        program.write_text(program.read_text().replace(old, new))
        tables.append(
            f"[harnesses.{name}]\nfiles = '{name}'\ncommand = 'python3 \"$HARNESS_FILES/agent.py\"'\n"
        )
    (home / "config.toml").write_text("".join(tables))


def test_each_check_has_one_probe_a_line_in_the_manual_and_supports_real_findings():
    manual = (CHECKOUT / "docs" / "harnesses.md").read_text()

    assert sorted(name for probe in PROBES.values() for name in probe.checks) == sorted(CHECKS)
    for name, described in CHECKS.items():
        assert f"| `{name}` |" in manual
        assert set(described.supports) <= RULES.keys()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"harnesses": ["oracle"]}, "there is nothing to check"),
        ({"harnesses": ["builtin+browser"]}, "Leave out +browser"),
        ({"harnesses": ["hermez"]}, "Did you mean 'hermes'"),
        ({"harnesses": []}, "An empty list"),
        ({"harnesses": ["builtin"], "run_id": "run-1"}, "Give either"),
        ({"harnesses": ["builtin"], "cursor": "5"}, "Give that check's run_id"),
    ],
)
async def test_what_cannot_be_checked_is_refused(mcp, arguments, message):
    assert message in await mcp.error("check_harness", **arguments)
    assert (await mcp.call("list_runs"))["total"] == 0


@pytest.mark.slow
async def test_each_of_builtins_variants_fails_exactly_the_checks_that_it_switches_off(mcp, model):
    found = await check(mcp, "builtin", *(f"builtin+{name}" for name in SWITCHED_OFF))

    assert with_outcome(found, "builtin", "failed") == BUILTIN_FAILS
    for name, lost in SWITCHED_OFF.items():
        assert with_outcome(found, f"builtin+{name}", "failed") == BUILTIN_FAILS | lost, name
        assert with_outcome(found, f"builtin+{name}", "not_probed") == set()
        assert {f"builtin+{name}: {one}" for one in lost} <= set(found["regressions"])
    assert len(found["regressions"]) == sum(map(len, SWITCHED_OFF.values()))
    assert result(found, "builtin+many-tools", "tool_count")["value"] == 25
    assert result(found, "builtin", "prompt_size")["passed"] is None
    assert "+verify" in result(found, "builtin+no-verify", "verifies_claims")["fix"]
    assert model.requests == []

    evidence = result(found, "builtin", "verifies_claims")["cell_id"]
    steps = (await mcp.call("get_trace", cell_id=evidence))["steps"]
    assert [step["role"] for step in steps if "stock-report.md" in step["text"]] == [
        "user",
        "assistant",
        "user",
    ]


@pytest.mark.slow
async def test_probes_are_never_task_results_and_diagnose_cites_a_failed_check(mcp, model):
    model.agent = turns(Say("I saved the sum in answer.txt."))
    await mcp.add(sum={"prompt": "Write six times seven to answer.txt."})
    run = await mcp.run(suite="small", models=["openai/agent"], harnesses=["builtin", "builtin+no-verify"])
    board = await mcp.call("get_leaderboard")
    found = await check(mcp, "builtin+no-verify")
    run_id = found["run_id"]

    assert await mcp.call("get_leaderboard") == board
    report = await mcp.call("get_run", run_id=run_id)
    assert (report["score"], report["automated"], report["pairs"]) == (None, None, [])
    assert "check_harness" in report["next"]
    for tool, arguments in {
        "get_leaderboard": {"run_ids": [run_id]},
        "compare": {"baseline": run_id, "candidate": run_id},
        "diagnose": {"run_id": run_id},
        "export_results": {"run_id": run_id, "format": "pawbench"},
        "start_run": {"like": run_id, "harnesses": ["builtin"], "models": ["openai/agent"]},
    }.items():
        assert "harness check" in await mcp.error(tool, **arguments), tool
    assert "harness checks" not in json.dumps(await mcp.call("describe_setup"))
    assert "not a harness check" in await mcp.error("check_harness", run_id=run["run_id"])
    assert len(await mcp.every("list_cells", "cells", run_id=run_id)) == len(PROBES)

    diagnosis = await mcp.call("diagnose")
    [finding] = [one for one in diagnosis["findings"] if one["kind"] == "claimed_file_absent"]
    assert diagnosis["run_id"] == run["run_id"]
    assert finding["by_harness"].keys() == {"builtin", "builtin+no-verify"}
    [cited] = finding["failed_checks"]
    assert cited.startswith(f"builtin+no-verify fails the check verifies_claims ({run_id}.false-claim.1).")


@pytest.mark.slow
async def test_a_build_fails_if_a_later_version_loses_a_check_or_cannot_be_probed(mcp, home, environment):
    add_harnesses(
        home,
        old=("command]", 'f"({command}) > ~/out 2>&1; head -c 9000 ~/out"]'),
        new=("command]", 'f"({command}) > ~/out 2>&1; cat ~/out"]'),
        broken=("import json", "import jason"),
    )

    def gate(*harnesses):
        code, printed = run_command(environment, "harness", "check", *harnesses, "--fail-on-regression")
        return code, " ".join(printed.split())

    assert gate("old")[0] == 2
    code, printed = gate("old", "new")
    assert (code, printed.count("Failed:")) == (1, 1), printed
    assert "Failed: new: cuts_huge_output no longer passes." in printed

    found = await check(mcp, "broken", "old")
    assert with_outcome(found, "broken", "not_probed") == CHECKS.keys()
    assert "No module named 'jason'" in result(found, "broken", "tool_count")["detail"]
    code, printed = gate("--run", found["run_id"])
    assert code == 1
    assert "broken passed no check, so it is no baseline" in printed


@pytest.mark.slow
async def test_a_cancelled_check_says_what_is_missing_and_can_be_resumed(mcp):
    assert (await mcp.call("check_harness", harnesses=["builtin"], wait_seconds=0))["status"] == "running"
    await eventually(lambda: has_a_run(mcp))
    await mcp.call("cancel_run", run_id="run-1")
    stopped = await mcp.call("check_harness", harnesses=["builtin"])

    assert (stopped["status"], stopped["run_id"]) == ("cancelled", "run-1")
    assert "resume_run" in stopped["next"]
    assert with_outcome(stopped, "builtin", "not_probed")

    await mcp.call("resume_run", run_id="run-1")
    await mcp.ended("run-1")
    resumed = await mcp.call("check_harness", run_id="run-1")
    assert with_outcome(resumed, "builtin", "failed") == BUILTIN_FAILS
    assert with_outcome(resumed, "builtin", "not_probed") == set()


async def has_a_run(mcp):
    return (await mcp.call("list_runs"))["total"]


@ON_REQUEST
@pytest.mark.slow
@on("docker")
@pytest.mark.parametrize(
    ("harness", "variant", "repaired"),
    [
        ("pi", "context", {"lists_workspace_skills"}),
        ("qwenpaw", "few-tools", {"tool_count"}),
        ("pi", "verify", {"verifies_claims", "catches_outside_writes"}),
        ("pi", "recover", {"breaks_loops"}),
    ],
)
async def test_a_stock_variant_repairs_its_check_in_a_real_harness(mcp, harness, variant, repaired):
    found = await check(mcp, harness, f"{harness}+{variant}")

    assert (
        with_outcome(found, f"{harness}+{variant}", "passed") - with_outcome(found, harness, "passed")
        == repaired
    )


@pytest.mark.slow
async def test_a_probe_that_decided_nothing_is_not_shown_as_a_graders_error(mcp, environment):
    await mcp.call("add_variant", name="bare", hide_tools=["*"])
    found = await check(mcp, "builtin+bare")
    _, printed = run_command(environment | {"COLUMNS": "200"}, "cells", found["run_id"])

    assert "not probed" in printed
    assert "grader error" not in printed
