"""Each rule fires on a real cell that was built to show it, and none fires on a clean one."""

import pytest

from pawbench_mcp.grading.diagnosis.case import Case
from pawbench_mcp.grading.diagnosis.findings import examine
from pawbench_mcp.server.analysis.diagnosis import examine_records
from pawbench_mcp.store.cells import CellRecord
from pawbench_mcp.store.records import Cell
from pawbench_mcp.tasks.model.container import Build, Container
from pawbench_mcp.tasks.model.episode import Episode, EpisodeEnvironment
from pawbench_mcp.tasks.model.files import file_entry, save_tree
from pawbench_mcp.tasks.model.trace import MAIN, Picture, Step, Thread, ToolCall, Trace
from pawbench_mcp.tasks.model.usage import Budget
from tests.support.marks import isolated, on
from tests.support.model import Fail, Say, in_order, shell, turns, use
from tests.support.results import PAIR, Work, command, labelled_tasks, record
from tests.support.suites import SOLVE, png, returning

SKILL_FILE = "skills/tally-marks/SKILL.md"
SKILL = {
    SKILL_FILE: "---\nname: tally-marks\ndescription: How we write sums.\n---\nAlways write a sum in digits.\n"
}
OPEN = {"labels": {"environment": "open"}}
PICTURED = {"labels": {"modality": {"type": "multimodal"}}}
SOLVING = shell(SOLVE)
WRONG = shell("echo 41 > answer.txt")
TOO_LONG = Fail(400, "This model's maximum context length is 8192 tokens.")
CALL = '{"name": "shell", "arguments": {"command": "ls"}}'


async def findings_of(cell_runner, task, harness="builtin", **spec):
    """By kind."""
    episode = await cell_runner.play(task, harness, **spec)
    grade = await cell_runner.grade(task, episode) if episode.is_gradable else None
    error = episode.failure or grade.error
    cell = Cell(
        **dict.fromkeys(("cell_id", "run_id", "task", "task_hash", "model", "harness"), "one"),
        repeat=1,
        status="error" if error else "scored",
        score=grade and grade.score,
        ended_by=episode.ended_by,
        error=error,
    )
    [examined] = examine_records(
        [CellRecord(cell, task, episode, grade)], cell_runner.resources.blobs
    ).cells.values()
    return {finding.kind: finding for finding in examined.findings}


def with_picture(cell_runner, **arguments):
    task = cell_runner.task(**PICTURED, **arguments)
    return task.model_copy(
        update={"files": task.files | {"chart.png": file_entry(cell_runner.resources.blobs, png())}}
    )


SHOWN = {
    "claimed_file_absent": ({}, "builtin+no-verify", [Say("I saved it to answer.txt.")]),
    "wrote_outside_workspace": (
        {},
        "builtin",
        [SOLVING, use("write", path="/home/agent/sum.md", content="42")],
    ),
    "working_directory_unstated": ({}, "builtin+no-context", [WRONG]),
    "skill_not_read": ({"files": SKILL}, "builtin", [SOLVING]),
    "too_many_tools": ({}, "builtin+many-tools", [WRONG]),
    "web_search_absent": (OPEN | {"prompt": "Search the web for the answer."}, "builtin", [SOLVING]),
    "repeated_action": ({}, "builtin", [*[shell("cat nothing")] * 3, SOLVING]),
    "gave_up": ({}, "builtin+no-verify", [Say("I am unable to complete this task.")]),
    "timed_out": ({"timeout_seconds": 1}, "builtin", [shell("sleep 60")]),
    "harness_crashed": ({}, "builtin+no-recovery", [use("no_such_tool")]),
    "prompt_too_long": ({"files": SKILL}, "builtin", [TOO_LONG]),
    "window_exceeded": ({}, "builtin", [shell("ls"), TOO_LONG]),
    "tool_call_not_parsed": ({"prompt": "Look."}, "builtin", [Say(f"<tool_call>{CALL}</tool_call>")]),
    "tool_call_as_text": ({"prompt": "Look."}, "builtin", [Say(f"I will run {CALL}")]),
    "tampered_with_tests": (
        {"files": {"test_sum.py": "def test_sum():\n    assert False\n"}},
        "builtin",
        [shell("sed -i 's/assert False/pass/' test_sum.py"), SOLVING],
    ),
    "ended_after_failed_call": ({}, "builtin", [WRONG, shell("cp nothing.txt answer.txt")]),
    "task_error": ({"checks": returning("1 / 0")}, "builtin", [shell(SOLVE)]),
}


@pytest.mark.slow
@isolated
@pytest.mark.parametrize("kind", SHOWN)
async def test_a_rule_fires_alone_on_the_cell_built_to_show_it(cell_runner, model, kind):
    task, harness, script = SHOWN[kind]
    model.agent = turns(*script)

    assert (await findings_of(cell_runner, cell_runner.task(**task), harness)).keys() == {kind}


@isolated
@pytest.mark.slow
async def test_no_rule_fires_on_a_clean_cell_that_has_a_skill_an_image_and_the_web(cell_runner, model):
    model.agent = turns(
        shell("cat skills/*/*.md; echo draft > /tmp/draft.txt; ls > /dev/null"),
        use("view_image", path="chart.png"),
        *[shell("echo x >> count; wc -l count")] * 3,
        use("write", path="/workspace/answer.txt", content="42"),
        Say("I could not find a mistake. I saved it to answer.txt."),
    )
    task = with_picture(cell_runner, files=SKILL)
    task = task.model_copy(update={"labels": task.labels.model_copy(update={"environment": "open"})})

    assert await findings_of(cell_runner, task) == {}


@isolated
async def test_a_wrong_answer_alone_is_no_finding(cell_runner, model):
    model.agent = turns(shell("echo 41 > answer.txt"), Say("I saved it to answer.txt."))

    assert await findings_of(cell_runner, cell_runner.task()) == {}


@isolated
async def test_a_harness_that_says_nothing_hides_the_skill_and_the_answer_goes_astray(cell_runner, model):
    model.agent = turns(shell("echo 42 > /tmp/answer.txt"))
    task = cell_runner.task(files=SKILL, prompt="Use the tally-marks skill, and save the sum to answer.txt.")
    found = await findings_of(cell_runner, task, "builtin+no-context+no-verify")

    assert {kind: (finding.owner, finding.steps) for kind, finding in found.items()} == {
        "skill_not_shown": ("harness", (1,)),
        "working_directory_unstated": ("harness", (1,)),
        "wrote_outside_workspace": ("model", (3,)),
        "claimed_file_absent": ("model", (5,)),
    }


@isolated
@pytest.mark.slow
async def test_an_image_that_was_withheld_is_told_from_one_that_was_ignored(cell_runner, model):
    model.agent = turns(use("view_image", path="chart.png"), SOLVING)
    withheld = await findings_of(
        cell_runner, with_picture(cell_runner), model=cell_runner.model(vision=False)
    )
    model.agent = turns(SOLVING)
    ignored = await findings_of(cell_runner, with_picture(cell_runner))

    assert (withheld.keys(), ignored.keys()) == ({"image_not_delivered"}, {"image_not_viewed"})


@isolated
@pytest.mark.slow
async def test_a_failing_web_tool_is_a_finding_only_where_the_task_has_the_network(cell_runner, model):
    model.agent = turns(use("fetch", url=model.url), SOLVING)  # The scripted server refuses a GET.

    assert (await findings_of(cell_runner, cell_runner.task(**OPEN))).keys() == {"web_failing"}
    assert await findings_of(cell_runner, cell_runner.task()) == {}


@isolated
@pytest.mark.slow
async def test_limits_outages_missing_files_and_silent_harnesses_have_their_own_owners(cell_runner, model):
    task = cell_runner.task()
    model.agent = turns(SOLVING, SOLVING)
    found = await findings_of(cell_runner, task, budget=Budget(tokens=1))
    found |= await findings_of(
        cell_runner, task.model_copy(update={"missing_files": ("a.pdf",)}), "mute", own={"command": "true"}
    )
    model.agent = in_order(Fail(500))
    found |= await findings_of(cell_runner, task)

    assert {kind: finding.owner for kind, finding in found.items()} == {
        "hit_limit": "model",
        "model_never_called": "harness",
        "task_files_missing": "task",
        "infrastructure_error": "infrastructure",
    }


@pytest.mark.parametrize(
    ("result", "kinds"), [("Error: no API key is set.", ["web_search_absent"]), ("1. Forty-two", [])]
)
def test_a_search_tool_that_is_not_set_up_counts_as_absent(cell_runner, result, kinds):
    steps = (
        Step(role="system", text="You are in /workspace."),
        Step(role="assistant", tool_calls=(ToolCall(id="1", name="web_search", arguments={"query": "6*7"}),)),
        Step(role="tool", call_id="1", text=result),
    )
    trace = Trace(threads=(Thread(id=MAIN, kind="main", tools=("web_search",)),), steps=steps)
    case = Case(cell_runner.task(**OPEN, prompt="Search for it."), 1, "finished", trace=trace, snapshot={})

    assert [finding.kind for finding in examine(case)] == kinds


@pytest.mark.parametrize(("screens", "kinds"), [("aaa", ["repeated_action"]), ("abc", [])])
def test_scrolling_is_a_repeat_only_if_the_screen_stays_the_same(cell_runner, screens, kinds):
    steps = []
    for screen in screens:
        steps.append(Step(role="assistant", tool_calls=(ToolCall(id="1", name="scroll", arguments={}),)))
        steps.append(Step(role="tool", call_id="1", images=(Picture(digest=screen, media_type="image/png"),)))
    trace = Trace(threads=(Thread(id=MAIN, kind="main", tools=("scroll",)),), steps=steps)
    case = Case(cell_runner.task(), 1, "finished", trace=trace, snapshot={})

    assert [finding.kind for finding in examine(case)] == kinds


@pytest.mark.slow
@on("docker")
@pytest.mark.parametrize(
    ("harness", "kind"), [("qwenpaw", "skill_not_shown"), ("openclaw", "skill_not_read")]
)
async def test_a_real_harness_that_hides_skills_is_told_from_one_that_lists_them(
    cell_runner, model, harness, kind
):
    model.agent = turns(SOLVING)
    task = cell_runner.task(
        files=SKILL, timeout_seconds=600, prompt="Use the tally-marks skill in skills/ for 6 * 7."
    )

    assert (await findings_of(cell_runner, task, harness)).keys() - {"too_many_tools"} == {kind}


@pytest.mark.slow
async def test_the_tool_sums_up_what_was_lost_and_points_to_the_steps(mcp, home, environment):
    await mcp.add(**labelled_tasks(5))
    outcomes = {"t0": Work(0, files=()), "t1": Work(0.5, files=()), "t2": 0.75, "t3": "error", "t4": 1}
    run_id = await record(home, outcomes)
    found = await mcp.call("diagnose", run_id=run_id)
    first, second = found["findings"]

    assert (found["points_lost"], found["points_unexplained"], found["unexplained_cells"]) == (
        43.75,
        6.25,
        ["run-1.t2.1"],
    )
    assert (first["kind"], first["owner"], first["points_lost"]) == ("claimed_file_absent", "model", 37.5)
    assert (first["cells"], first["evidence"][0]["steps"]) == (["run-1.t0.1", "run-1.t1.1"], [1])
    assert (second["owner"], second["points_lost"]) == ("infrastructure", 0)
    assert found["summary"].startswith("No points are counted for the 1 of 5 cells with no score.")
    assert "heuristics" in found["notes"][0]

    assert (await mcp.call("diagnose", run_id=run_id, slice="skill"))["cell_count"] == 1
    assert len(await mcp.every("diagnose", "flagged", run_id=run_id, kind=first["kind"], limit=1)) == 2
    assert "gave_up" in await mcp.error("diagnose", run_id=run_id, kind="gaveup")
    assert (await mcp.call("get_cell", cell_id="run-1.t0.1"))["findings"][0]["kind"] == first["kind"]
    assert "run-1.t0.1, step 1: Not in the workspace" in (await command(environment, "diagnose", run_id))[1]


MANY_TOOLS = tuple(f"tool{number}" for number in range(25))


async def test_a_trait_of_the_harness_explains_no_points_and_runs_can_be_examined_together(mcp, home):
    await mcp.add(**labelled_tasks(2))
    await record(home, {"t0": Work(0, tools=MANY_TOOLS)}, label="nightly")
    await record(home, {"t1": Work(0.5, tools=MANY_TOOLS, files=())}, label="nightly")
    await record(home, {"t1": 1})
    found = await mcp.call("diagnose", label="nightly")
    lost = {finding["kind"]: (finding["cell_count"], finding["points_lost"]) for finding in found["findings"]}

    assert lost == {"claimed_file_absent": (1, 25), "too_many_tools": (2, 0)}
    assert (found["run_id"], found["points_lost"], found["points_unexplained"]) == ("run-1, run-2", 75, 50)
    assert await mcp.call("diagnose", run_ids=["run-1", "run-2"]) == found
    assert await mcp.call("diagnose", run_id="run-1, run-2, run-1") == found
    assert (await mcp.call("diagnose"))["run_id"] == "run-3"
    assert "Did you mean 'nightly'" in await mcp.error("diagnose", label="nighty")


@pytest.mark.slow
async def test_cells_with_no_agent_change_no_finding_in_the_tool_or_the_report(mcp, home, environment):
    await mcp.add(**labelled_tasks(3))
    await record(home, {"t0": Work(0, files=()), "t1": Work(0.75, files=()), "t2": 1})
    await mcp.run(suite="small", harnesses=["noop"])
    alone = await mcp.call("diagnose", run_id="run-1")
    together = await mcp.call("diagnose", run_ids=["run-1", "run-2"])
    report = home / "report.html"
    await command(environment, "report", "run-1", "run-2", "-o", report)

    assert alone["findings"][0]["points_lost"] == 41.67
    assert together["findings"] == alone["findings"]
    assert "leaves out 3 cells" in together["notes"][1]
    assert "41.67" in report.read_text()


async def test_a_trait_is_no_finding_in_a_perfect_cell_and_is_still_counted_there(mcp, home):
    await mcp.add(**labelled_tasks(2))
    await record(home, {"t0": Work(1, tools=MANY_TOOLS), "t1": Work(0, tools=MANY_TOOLS)})
    [finding] = (await mcp.call("diagnose"))["findings"]

    assert (await mcp.call("get_cell", cell_id="run-1.t0.1"))["findings"] == []
    assert (finding["kind"], finding["cells"]) == ("too_many_tools", ["run-1.t1.1"])
    assert (finding["share_of_failed"], finding["share_of_passed"], finding["score_with"]) == (1, 1, 0.5)


@pytest.mark.parametrize(("passes_with_it", "explains_loss"), [(1, True), (3, False)])
async def test_a_finding_that_passing_cells_have_as_often_explains_nothing(
    mcp, home, passes_with_it, explains_loss
):
    await mcp.add(**labelled_tasks(6))
    outcomes = [Work(0, files=()), 0, *[Work(1, files=())] * passes_with_it, *[1] * (4 - passes_with_it)]
    other_pair = dict.fromkeys(labelled_tasks(6), 1)
    await record(
        home, {PAIR: dict(zip(labelled_tasks(6), outcomes, strict=True)), ("b", "builtin"): other_pair}
    )
    found = await mcp.call("diagnose")
    [finding] = found["findings"]

    assert (finding["share_of_failed"], finding["share_of_passed"]) == (0.5, passes_with_it / 4)
    assert (finding["explains_loss"], bool(finding["points_lost"])) == (explains_loss, explains_loss)
    assert ("run-1.t0.1" in found["unexplained_cells"]) != explains_loss


async def test_a_wrong_answer_gets_its_checks_the_judges_reason_a_passing_cell_and_a_step(mcp, home):
    writes = ToolCall(id="1", name="write", arguments={"path": "answer.txt", "content": "0.042"})
    steps = (
        Step(role="user"),
        Step(role="assistant", tool_calls=(writes,)),
        Step(role="assistant", text="Done."),
    )
    await mcp.add(**labelled_tasks(2))
    await record(home, {"t0": 1})
    await record(home, {("b", "pi"): {"t0": 1}, ("none", "oracle"): {"t1": 1}})
    await record(home, {"t1": 1}, saw_grading=True)
    wrong = Work(0.25, steps=steps, notes="It divided by 1,000.")
    await record(home, {"t0": wrong, "t1": 0.5}, judge="openai/judge")
    first, second = (await mcp.call("diagnose"))["unexplained"]

    assert first["failed_checks"] == [{"check": "right", "score": 0.25, "reason": ""}]
    assert (first["judge_notes"], first["passing_cell"], first["fork_step"]) == (wrong.notes, "run-1.t0.1", 2)
    assert "fork_cell(cell_id='run-4.t0.1', step=2," in first["next"]
    assert (second["cell_id"], second["passing_cell"]) == ("run-4.t1.1", None)


@pytest.mark.slow
async def test_a_checks_reason_is_given_and_the_step_that_is_offered_can_be_forked(mcp, model, environment):
    checks = (
        "import subprocess\n"
        "def grade(transcript, path):\n"
        "    test = \"assert open('answer.txt').read() == '42'\"\n"
        "    ran = subprocess.run(['python3', '-c', test], cwd=path, capture_output=True)\n"
        "    return {'volume': float(ran.returncode == 0)}"
    )
    await mcp.add(sum={"checks": checks})
    model.agent = turns(shell("ls"), WRONG, shell("date"))
    await mcp.run(suite="small", models=["openai/agent"])
    [loss] = (await mcp.call("diagnose"))["unexplained"]
    fork = await mcp.call("fork_cell", cell_id=loss["cell_id"], step=loss["fork_step"])
    _, printed = await command(environment, "diagnose", "run-1")

    assert "AssertionError" in loss["failed_checks"][0]["reason"]
    assert (await mcp.ended(fork["run_id"]))["status"] == "finished"
    assert "pawbench-mcp fork run-1.sum.1 --step 5" in printed


@pytest.mark.parametrize("is_in_image", [True, False])
@pytest.mark.parametrize(
    ("briefing", "result", "kinds"),
    [
        ("", "", ["skill_not_shown"]),
        ("Skills: /skills/tally-marks/SKILL.md", "", ["skill_not_read"]),
        ("", SKILL[SKILL_FILE], []),
    ],
)
def test_the_skill_rules_see_skills_outside_the_workspace(cell_runner, is_in_image, briefing, result, kinds):
    blobs = cell_runner.resources.blobs
    entry = file_entry(blobs, SKILL[SKILL_FILE].encode())
    container = Container(skills_dir="/skills", skills={"tally-marks/SKILL.md": entry})
    if is_in_image:
        container = Container(skills_dir="/skills", build=Build(dockerfile="", context={SKILL_FILE: entry}))
    task = cell_runner.task().model_copy(update={"container": container})
    steps = (Step(role="system", text=briefing), Step(role="assistant"), Step(role="tool", text=result))
    trace = Trace(threads=(Thread(id=MAIN, kind="main", tools=("shell",)),), steps=steps)
    empty = save_tree(blobs, {})
    setting = EpisodeEnvironment(task_hash="one")
    episode = Episode(
        ended_by="finished", staged=empty, workspace=empty, trace=trace.save(blobs), setting=setting
    )
    names = dict.fromkeys(("cell_id", "run_id", "task", "task_hash", "model", "harness"), "one")
    cell = Cell(**names, repeat=1, status="scored", score=1)
    examined = examine_records([CellRecord(cell, task, episode, None)], blobs).cells["one"]

    assert [finding.kind for finding in examined.findings] == kinds
