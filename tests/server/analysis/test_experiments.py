"""From a finding, through its experiment, to a verdict."""

import re
import shlex

import pytest

from pawbench_mcp.grading.diagnosis.findings import RULES
from pawbench_mcp.tasks.model.trace import Step
from tests.support.model import Say, shell, turns
from tests.support.results import Work, command, labelled_tasks, record
from tests.support.suites import SOLVE

AGENT = {"suite": "small", "models": ["openai/agent"]}


async def findings_of(mcp, run_id):
    findings = await mcp.every("diagnose", "findings", run_id=run_id)
    return {finding["kind"]: finding for finding in findings}


def counts_in(comparison):
    return {count["kind"]: (count["baseline"], count["candidate"]) for count in comparison["findings"]}


@pytest.mark.slow
async def test_a_planted_fault_goes_through_its_experiment_to_better_and_a_count_of_zero(
    mcp, model, environment
):
    def forgets_until_reminded(request):
        is_easy = "easy" in request["messages"][1]["content"]
        script = [shell(SOLVE)] if is_easy else [Say("I saved it to answer.txt."), shell(SOLVE)]
        return turns(*script)(request)

    model.agent = forgets_until_reminded
    await mcp.add(**labelled_tasks(6), easy={"prompt": "An easy one: save 42 to answer.txt."})
    run = await mcp.run(**AGENT, harnesses=["builtin+no-verify"], timeout_multiplier=2)
    finding = (await findings_of(mcp, run["run_id"]))["claimed_file_absent"]
    experiment = await mcp.run(**finding["experiment"])
    found = await mcp.call("compare", **finding["compare"])

    assert finding["experiment"]["tasks"] == list(labelled_tasks(6))
    assert finding["experiment"]["timeout_multiplier"] == 2
    assert experiment["counts"]["scored"] == 12
    assert experiment["run_id"] in found["baseline"]
    assert (found["verdict"], found["difference"], found["provisional"]) == ("better", 1, False)
    assert counts_in(found) == {"claimed_file_absent": (6, 0)}

    _, printed = await command(environment, "compare", *finding["compare"].values())
    assert "claimed_file_absent 6 0" in " ".join(printed.split())


@pytest.mark.slow
async def test_a_stock_variant_is_the_treatment_for_a_harness_of_the_users(mcp, model, home):
    (home / "agent").mkdir()
    (home / "agent" / "agent.py").write_text(OWN_AGENT)
    with (home / "config.toml").open("a") as config:
        config.write(
            f"[harnesses.mine]\nfiles = '{home / 'agent'}'\ncommand = 'python3 $HARNESS_FILES/agent.py'\n"
        )
    await mcp.add(one={})
    run = await mcp.run(**AGENT, harnesses=["mine"])
    findings = await findings_of(mcp, run["run_id"])

    for kind, variant in (("too_many_tools", "few-tools"), ("working_directory_unstated", "context")):
        await mcp.run(**findings[kind]["experiment"])

        assert findings[kind]["experiment"]["harnesses"] == ["mine", f"mine+{variant}"]
        assert "a verdict needs 6" in findings[kind]["experiment_note"]
        assert counts_in(await mcp.call("compare", **findings[kind]["compare"]))[kind] == (1, 0)


OWN_AGENT = """
import json, os, urllib.request

names = ["shell", *(f"spare{number}" for number in range(25))]
body = {
    "model": "any",
    "messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Say done."}],
    "tools": [{"type": "function", "function": {"name": name, "parameters": {"type": "object"}}} for name in names],
}
headers = {"content-type": "application/json", "authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers)).read()
"""


@pytest.mark.slow
async def test_a_limit_is_tested_by_two_runs_whose_commands_the_terminal_prints(mcp, model, environment):
    model.agent = turns(shell("ls"), shell("pwd"), shell(SOLVE))
    await mcp.add(one={})
    run = await mcp.run(**AGENT, max_steps=2)
    finding = (await findings_of(mcp, run["run_id"]))["hit_limit"]
    _, printed = await command(environment, "diagnose", run["run_id"])
    control, treatment, _ = (
        shlex.split(line) for line in printed.splitlines() if line.startswith("    pawbench")
    )
    exit_code, planned = await command(environment, *treatment[1:], "--dry-run")
    await mcp.run(**finding["control"])
    await mcp.run(**finding["experiment"])
    found = await mcp.call("compare", **finding["compare"])

    assert (finding["control"]["max_steps"], finding["experiment"]["max_steps"]) == (2, 4)
    assert exit_code == 0, planned
    assert "--max-steps 2" in shlex.join(control)
    assert (found["difference"], counts_in(found)) == (1, {"hit_limit": (1, 0)})
    assert [difference["setting"] for difference in found["differences"]] == ["max_steps"]


@pytest.mark.slow
async def test_a_fork_is_compared_with_its_origin_even_if_its_model_also_ran_there(mcp, model):
    def only_the_strong_model_is_right(request):
        return turns(shell(SOLVE if request["model"] == "strong" else "echo 41 > answer.txt"))(request)

    model.agent = only_the_strong_model_is_right
    await mcp.add(one={}, two={})
    run = await mcp.run(suite="small", models=["openai/weak", "openai/strong"])
    fork = await mcp.call("fork_cell", cell_id="run-1.one.1", step=3, model="openai/strong", repeats=2)
    await mcp.ended(fork["run_id"])
    found = await mcp.call("compare", baseline=run["run_id"], candidate=fork["run_id"])
    backwards = await mcp.call("compare", baseline=fork["run_id"], candidate=run["run_id"])
    board = await mcp.call("get_leaderboard", suite="small")

    assert (found["difference"], backwards["difference"], found["is_complete"]) == (0.5, -0.5, True)
    assert found["moved_most"][0]["baseline_cell"] == "run-1.one.1"
    assert [warning[:34] for warning in found["warnings"]] == ["A fork is compared with its origin"]
    assert [row["run_ids"] for row in board["rows"]] == [["run-1"], ["run-1"]]


async def test_a_finding_that_no_stock_variant_tests_says_what_to_call(mcp, home):
    summary = Step(role="user", text="A summary.", follows_compaction=True)
    gave_up = Work(0, steps=(summary, Step(role="assistant", text="I give up.")))
    await mcp.add(**labelled_tasks(2))
    findings = await findings_of(mcp, await record(home, {"t0": gave_up, "t1": "error"}))
    attempted = await findings_of(mcp, await record(home, {"t0": gave_up}, kind="attempt"))

    assert findings["gave_up"]["experiment"] is None
    assert "add_variant(name='fix-gave-up', instructions=" in findings["gave_up"]["experiment_note"]
    assert "harnesses=['builtin', 'builtin+fix-gave-up']" in findings["gave_up"]["experiment_note"]
    assert "fork_cell(cell_id='run-1.t0.1', step=2," in findings["context_compacted"]["experiment_note"]
    assert findings["infrastructure_error"]["experiment"] == {"like": "run-1", "only": "errored"}
    assert "nothing to rerun" in attempted["gave_up"]["experiment_note"]


def test_every_rule_is_in_the_manual(request):
    page = (request.config.rootpath / "docs" / "experiments.md").read_text()

    for kind, rule in RULES.items():
        assert re.search(rf"^\| `{rule.owner}` \|.*`{kind}`", page, re.MULTILINE), kind
