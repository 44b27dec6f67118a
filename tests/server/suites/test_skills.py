"""Testing a skill through the tools and the command: its rates, its effect on the score, and what the agent sees."""

import json

import pytest
from mcp import Client

from pawbench_mcp.server.mcp.app import create_server
from pawbench_mcp.server.mcp.http.admission import OnlyAllowed
from pawbench_mcp.tasks.model.skills import TRIGGER_REPLIES
from tests.support.client import Caller, connect
from tests.support.forks import run_command
from tests.support.marks import on
from tests.support.model import Fail, Say, shell, turns, verdict
from tests.support.results import follow_advice
from tests.support.skills import NAME, open_skill, opening_on_request, said_to, write_files, write_skill

pytestmark = pytest.mark.slow

SHOULD = ("[at once] What does this cost to post?", "[later] Price my parcel.", "How dear is postage?")
SHOULD_NOT = ("[at once] Rate this poem.", "What is 2 + 2?")
JOBS = [
    {
        "id": number,
        "prompt": f"[at once] Price parcel {number}.",
        "assertions": ["The price is the SECRET one."],
    }
    for number in range(3)
]


async def add(mcp, folder):
    await mcp.call("add_variant", name="mine", skills=[str(folder)])
    return await mcp.call("add_suite", source=str(folder), name="evals")


async def run_with_skill(mcp, harnesses=("builtin+mine",), **arguments):
    return await mcp.run(suite="evals", models=["openai/agent"], harnesses=list(harnesses), **arguments)


def judging_the_price(request):
    return verdict(float("It costs 7 crowns" in json.dumps(request["messages"])))


def plugin_case(tmp_path, *graders, files=None, **context):
    case = {"execution": {"prompt": "Price it."}, "graders": graders, "context": context}
    return write_skill(tmp_path, files={"evals/one/case.yaml": case, **(files or {})})


async def test_repeats_give_the_same_rates_and_no_narrower_intervals(mcp, model, tmp_path):
    model.agent = opening_on_request()
    await add(mcp, write_skill(tmp_path, SHOULD, SHOULD_NOT))
    [once] = (await run_with_skill(mcp))["skills"]
    [twice] = (await run_with_skill(mcp, repeats=2))["skills"]

    assert (once["hit_rate"], once["false_alarm_rate"]) == (pytest.approx(2 / 3), 1 / 2)
    assert (once["hit_prompts"], len(once["missed"]), len(once["false_alarms"])) == (3, 1, 1)
    assert "Too few prompts" in once["notes"][0]
    assert twice == once
    assert (await mcp.call("get_study"))["studies"][0]["looks"] == 0


async def test_a_cell_with_no_fair_chance_is_a_gap_and_not_a_miss(mcp, model, tmp_path):
    def unlucky(request):
        if "[later]" in said_to(request):
            return shell("true")(request)
        return Fail(500) if "postage" in said_to(request) else opening_on_request()(request)

    model.agent = unlucky
    await add(mcp, write_skill(tmp_path, SHOULD, SHOULD_NOT))
    run = await run_with_skill(mcp, max_steps=4)
    [result] = run["skills"]

    assert sorted(cell["error"]["kind"] for cell in await mcp.cells(run) if cell["error"]) == [
        "provider",
        "task",
    ]
    assert (result["hit_rate"], result["gaps"], result["missed"]) == (None, 2, [])
    assert result["false_alarm_rate"] == 1 / 2


async def test_a_skill_that_is_not_listed_has_no_rate(mcp, tmp_path):
    await add(mcp, write_skill(tmp_path, [f"Use {NAME}:"], ["Sing."]))
    run = await run_with_skill(mcp, ["builtin+no-context+mine"])
    [result] = run["skills"]

    assert (result["listed"], result["hit_rate"], result["false_alarm_rate"]) == (False, None, None)
    assert run["score"] is None
    assert all("did not list" in cell["error"]["message"] for cell in await mcp.cells(run))


async def test_an_agent_that_works_on_without_the_skill_is_stopped(mcp, model, tmp_path):
    model.agent = shell("true")
    await add(mcp, write_skill(tmp_path, should_not=["Sing."]))
    cell = await mcp.only_cell(await run_with_skill(mcp))

    assert (cell["ended_by"], cell["score"], cell["skills_used"]) == ("outcome_known", 1, [])
    assert len(model.requests) == TRIGGER_REPLIES


async def test_trigger_cases_are_refused_without_their_skill(mcp, tmp_path):
    await add(mcp, write_skill(tmp_path, SHOULD))

    assert "add_variant" in await mcp.error("start_run", suite="evals", models=["openai/agent"])
    assert (await mcp.call("audit_suite", suite="evals"))["findings"] == []


async def test_any_task_records_the_skills_that_were_opened(mcp, model, tmp_path):
    model.agent = turns(shell("cat -n skills/tally/SKILL.md; head -4 skills/unread/SKILL.md"))
    files = {
        "skills/tally/SKILL.md": "---\nname: tally\n---\nWrite every sum in plain digits.\nNever round a total.",
        "skills/unread/SKILL.md": "---\nname: unread\ndescription: For letters.\n---\nBegin each letter with the date.",
    }
    await mcp.add("evals", one={"files": files})
    await mcp.call("add_variant", name="mine", skills=[str(write_skill(tmp_path))])
    run = await run_with_skill(mcp)
    [result] = run["skills"]

    assert (await mcp.only_cell(run))["skills_used"] == ["tally"]
    assert (result["skill"], result["listed"], result["use_rate"], result["hit_rate"]) == (
        NAME,
        True,
        0,
        None,
    )


async def test_the_agent_gets_the_skill_without_its_evals(mcp, model, tmp_path):
    files = {
        "evals/answers.txt": "SECRET",
        "benchmark/evals.json": JOBS[:1],
        "evaluations/one/prompt.md": "SECRET",
        "when.json": [{"query": "SECRET", "should_trigger": True}],
        "workspace/iteration-1/eval-0/grading.json": {"expectations": ["SECRET"]},
        "eval/score.py": "print('kept')",
    }
    folder = write_skill(tmp_path, evals=JOBS, files=files)
    model.agent = lambda request: turns(
        shell(f"cd $(dirname {open_skill('builtin', request).calls[0][1]['path']}); find . -type f | sort")
    )(request)
    await mcp.add("evals", one={})
    await mcp.call("add_variant", name="mine", skills=[str(folder)])
    await run_with_skill(mcp)

    assert model.requests[1]["messages"][-1]["content"].split()[:3] == ["./SKILL.md", "./eval/score.py"]


async def test_a_shared_server_reads_skills_only_from_allowed_places(environment, home, tmp_path):
    inside, outside = write_skill(tmp_path / "in", SHOULD), write_skill(tmp_path / "out", SHOULD)
    (home / ".env").write_text(f"PAWBENCH_ALLOWED_FOLDERS={inside}\n")
    write_files(tmp_path / "in", {"evals/evals.json": JOBS})

    async with Client(create_server(environment, OnlyAllowed())) as client:
        shared = Caller(client, environment)
        assert (await add(shared, inside))["task_count"] == 3

        (inside / "evals/more.json").symlink_to(outside / "evals/triggers.json")
        for source in (str(outside), str(inside), f"file://{outside}", "git://127.0.0.1:9/skills"):
            assert (
                "Over HTTP" in (said := await shared.error("add_suite", source=source)) or "ALLOWED" in said
            )
            assert await shared.error("add_variant", name="other", skills=[source])


@on("docker")
async def test_graders_and_a_scaffold_run_in_sandboxes(mcp, model, tmp_path):
    price = {"source": "file", "path": "out/price.txt"}
    passing = [
        {"type": "regex", "pattern": r"(?<=costs\s+)(?<sum>7) CROWNS", "flags": "i", "weight": 2},
        {"type": "regex", "pattern": "^1 kg$", "flags": "m", "target": price, "match": "count:2"},
        {"type": "regex", "pattern": "parcel.txt", "target": "files", "match": "not_contains"},
        {"type": "regex", "pattern": '"command":"mkdir', "target": "trace"},
        {"type": "file_exists", "path": "**/*.txt"},
        {"type": "tool_used", "tool": "Bash", "min": 2, "max": 2},
        {
            "type": "tool_order",
            "before": {"tool": "Bash", "input_match": "mkdir"},
            "after": {"tool": "Bash", "input_match": "cat"},
        },
    ]
    failing = [
        {"type": "file_exists", "path": "parcel.txt", "weight": 4},
        {
            "type": "regex",
            "pattern": "x",
            "match": "not_contains",
            "target": {"source": "file", "path": "absent"},
        },
        {"type": "tool_used", "tool": "Bash", "input_match": "mkdir", "min": 0, "max": 0},
    ]
    judged = {"type": "llm", "criteria": "It is polite.", "weight": 6}
    script = {"evals/one/fill.sh": 'cp "$(dirname "$0")/seed" parcel.txt', "evals/one/seed": "1 kg\n"}
    model.agent = turns(
        shell("mkdir out"), shell("cat parcel.txt parcel.txt > out/price.txt"), Say("It costs  7 crowns.")
    )
    model.judge = lambda _: verdict(1)
    await add(mcp, plugin_case(tmp_path, *passing, *failing, judged, files=script, scaffold_script="fill.sh"))
    cell = await mcp.only_cell(await run_with_skill(mcp, judge="openai/judge"))

    assert list(cell["checks"].values()) == [1] * len(passing) + [0] * len(failing), cell["reasons"]
    assert cell["score"] == pytest.approx((8 + 6) / 20)
    assert not list(tmp_path.rglob("parcel.txt"))


@pytest.mark.parametrize(
    ("pattern", "cause"), [("(a+)+$", "ran for over 2 s"), ("(a", "not valid JavaScript")]
)
@on("docker")
async def test_a_bad_pattern_is_an_error_that_names_its_grader(
    home, environment, model, tmp_path, pattern, cause
):
    (home / "config.toml").write_text("[limits]\ncheck_seconds = 2\n")
    model.agent = turns(Say("a" * 80 + "!"))
    graders = [{"type": "regex", "pattern": "a"}, {"type": "regex", "name": "bad", "pattern": pattern}]
    async with connect(environment) as mcp:
        await add(mcp, plugin_case(tmp_path, *graders))
        cell = await mcp.only_cell(await run_with_skill(mcp))

    assert (cell["score"], cell["error"]["kind"]) == (None, "grader")
    assert f"grader bad {cause}" in cell["error"]["message"].replace(" is not", " not")


@on("docker")
def test_the_command_reports_rates_and_effects_and_changes_no_file(environment, model, tmp_path):
    model.agent, model.judge = opening_on_request(), judging_the_price
    folder = write_skill(tmp_path, SHOULD[:1], SHOULD_NOT[:1], JOBS)
    before = {file: file.stat().st_mtime_ns for file in folder.rglob("*")}
    arguments = ("skill", "test", folder, "--model", "openai/agent")

    code, printed = run_command(environment, *arguments)
    assert (code, model.requests) == (2, [])
    assert "--judge" in printed

    code, printed = run_command(environment | {"COLUMNS": "200"}, *arguments, "--judge", "openai/judge")
    printed = " ".join(printed.split())
    assert code == 0, printed
    assert "8 cells" in printed
    assert "builtin yes yes 100% (0 to 100) 100% (0 to 100)" in printed
    assert "builtin 0.0 100.0 +100.0" in printed
    assert "+120 (+100%)" in printed
    assert "3 output cases are too few" in printed
    assert "False alarm in" in printed
    assert not any("SECRET" in said_to(request) for request in model.agent_requests)
    assert {file: file.stat().st_mtime_ns for file in folder.rglob("*")} == before


async def test_following_the_advice_leads_to_the_rates_in_the_first_sentence(mcp, model, tmp_path):
    model.agent = opening_on_request()
    added = await mcp.call("add_suite", source=str(write_skill(tmp_path, SHOULD, SHOULD_NOT)))
    await follow_advice(mcp, added["next"], "add_variant")
    advice = added["next"].replace("HARNESS", "builtin")
    advice = advice.replace("start_run(", "start_run(models=['openai/agent'], wait_seconds=45, ")
    started = await follow_advice(mcp, advice, "start_run")

    assert "for 67% of the 3 prompts that should open it, and 50% of the 2" in started["summary"]
    assert started["skills"] == (await mcp.ended(started["run_id"]))["skills"]
