"""Codex, Gemini CLI, OpenCode, Qwen Code and pi, installed from their makers' packages, against the scripted model."""

import json
import re

import pytest

from pawbench_mcp.grading.diagnosis.case import Action
from pawbench_mcp.grading.transcript import transcript
from pawbench_mcp.sandbox.gateway.chat import text_of
from pawbench_mcp.tasks.model.files import file_entry
from pawbench_mcp.tasks.model.task import Turn
from tests.support.apps import scenario
from tests.support.harbor import STOCK, load_harbor_task
from tests.support.harnesses import call_mcp_tool
from tests.support.marks import ON_REQUEST, in_docker_and_on_request_in_bubblewrap, on
from tests.support.model import KEY, Say, shell, turns, use
from tests.support.sessions import SERVER_NAMES, assert_mcp_servers_work, assert_sessions_work, run_sessions
from tests.support.suites import SOLVE, png

pytestmark = pytest.mark.slow

each_harness = pytest.mark.parametrize("harness", ["codex", "gemini-cli", "opencode", "qwen-code", "pi"])

SKILL = {
    "skills/tally-marks/SKILL.md": "---\nname: tally-marks\ndescription: How we write sums.\n---\nUse digits.\n"
}
LOOK_FOR_KEYS = (
    "cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline > seen 2>/dev/null; tar c ~ >> seen 2>/dev/null"
)
AWKWARD_TEXT = 'ann@example.com, @skills, C:\\a\\ b, !{id}, @{skills}, {{args}}, $HOME, "六"\n\n\tand  so on.'
LONG_PROMPT = f"--help {AWKWARD_TEXT}\n{'Six times seven. ' * 12_000}\nThe end."

CHANGE = {"event_id": "design-review", "location": "Room Birch", "add_guests": ["Salma Quennell"]}

NOTE, PICTURE = "/workspace/note.txt", "/workspace/chart.png"
GEMINI_FILE_TOOLS = [
    use("write_file", file_path=NOTE, content="a needle\n"),
    use("read_file", file_path=NOTE),
    use("grep_search", pattern="needle"),
    use("glob", pattern="*.txt"),
    use("read_file", file_path=PICTURE),
]
# Each harness's way to write a file, read it, search for its text, search for its name, and look at a picture.
FILE_TOOLS = {
    "codex": [
        *map(shell, [f"echo a needle > {NOTE}", f"cat {NOTE}", "rg needle .", "rg --files -g '*.txt' ."]),
        use("view_image", path=PICTURE),
    ],
    "gemini-cli": GEMINI_FILE_TOOLS,
    "qwen-code": GEMINI_FILE_TOOLS,
    "opencode": [
        use("write", filePath=NOTE, content="a needle\n"),
        use("read", filePath=NOTE),
        use("grep", pattern="needle"),
        use("glob", pattern="*.txt"),
        use("read", filePath=PICTURE),
    ],
    "pi": [
        use("write", path=NOTE, content="a needle\n"),
        use("read", path=NOTE),
        *map(shell, ["grep -r needle *", "ls *.txt"]),
        use("read", path=PICTURE),
    ],
}


def users_words(request):
    return "\n".join(
        text_of(message["content"]) for message in request["messages"] if message["role"] == "user"
    )


def requests_with_tools(model):
    return [request for request in model.requests if request.get("tools")]


def names_the_skill(request):
    """A listing of the workspace, which shows the skill's folder, does not count."""
    return bool(re.search("tally-marks(?!/)", json.dumps(request)))


def results(trace):
    return [step.text for step in trace.steps if step.role == "tool" and step.thread == "main"]


@each_harness
@in_docker_and_on_request_in_bubblewrap
async def test_it_solves_a_task_in_one_step_as_builtin_does_and_never_has_the_key(
    cell_runner, model, home, harness
):
    command = f"{SOLVE}; command -v python3 > python; {LOOK_FOR_KEYS}; echo result-$((6*7))"
    model.agent = turns(shell(command), Say("It is 42."))
    task = cell_runner.task(prompt=LONG_PROMPT, files=SKILL, runtime="full", timeout_seconds=600)
    episode = await cell_runner.play(task, harness, model=cell_runner.model(context_tokens=400_000))
    trace, files = cell_runner.trace(episode), cell_runner.files(episode.workspace)

    assert (episode.ended_by, episode.failure) == ("finished", None), cell_runner.log(episode)
    assert (episode.steps, trace.answer, episode.setting.network) == (1, "It is 42.", False)
    assert "result-42" in results(trace)[0]
    assert files.keys() == {"answer.txt", "python", "seen", *SKILL}
    assert cell_runner.files(episode.logs).keys() - {"output.log", "harness-packages.txt"}

    first = requests_with_tools(model)[0]
    assert LONG_PROMPT in users_words(first)
    assert not names_the_skill(first)

    assert b"sk-cell-" in files["seen"]
    assert KEY.encode() not in files["seen"]
    assert [path for path in home.rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()] == []

    builtin = await cell_runner.play(task, "builtin")
    assert files["python"] == cell_runner.files(builtin.workspace)["python"]
    assert (
        (await cell_runner.grade(task, episode)).score == (await cell_runner.grade(task, builtin)).score == 1
    )


@each_harness
@on("docker")
async def test_it_keeps_its_sessions_apart_and_has_added_skills_and_mcp_servers(cell_runner, harness):
    def look_up(request):
        replies = [
            call_mcp_tool(harness, request, name, f"look_up_{name}", word="heron")
            for name in SERVER_NAMES.values()
        ]
        return Say(calls=[call for reply in replies for call in reply.calls])

    episode = await run_sessions(cell_runner, harness, look_up=look_up)

    assert_sessions_work(cell_runner, episode)
    assert_mcp_servers_work(cell_runner, episode)
    assert cell_runner.files(episode.workspace).keys() == {"answer.txt"}


@ON_REQUEST
@each_harness
@on("docker")
async def test_messages_that_look_like_commands_arrive_as_text_and_stay_in_the_history(
    cell_runner, model, harness
):
    messages = [f"/mcp {AWKWARD_TEXT}", "@notes.txt is for ann@example.com", "? or !ls"]
    task = cell_runner.task(prompt=messages[0], files={"notes.txt": "A private note."}, timeout_seconds=600)
    episode = await cell_runner.play(task, harness, later_turns=[Turn(message=text) for text in messages[1:]])
    assert episode.ended_by == "finished", cell_runner.log(episode)

    heard = users_words(requests_with_tools(model)[-1])
    assert [message for message in messages if message in heard] == messages
    assert "A private note." not in heard


@ON_REQUEST
@each_harness
@on("docker")
async def test_its_skills_and_its_tools_for_files_work_offline_and_are_recognised(
    cell_runner, model, harness
):
    model.agent = turns(*FILE_TOOLS[harness], shell(SOLVE), Say("It is 42."))
    task = cell_runner.task(files=SKILL, timeout_seconds=600)
    picture = file_entry(cell_runner.resources.blobs, png((64, 64)))
    task = task.model_copy(update={"files": task.files | {"chart.png": picture}})
    episode = await cell_runner.play(task, f"{harness}+skills")
    trace, log = cell_runner.trace(episode), cell_runner.log(episode)

    assert (episode.ended_by, episode.steps) == ("finished", 6), log
    assert names_the_skill(requests_with_tools(model)[0])
    assert cell_runner.files(episode.workspace).keys() == {"answer.txt", "note.txt", "chart.png", *SKILL}

    _, read, by_text, by_name, _, _ = results(trace)
    assert "a needle" in read
    assert "note.txt" in by_text
    assert "note.txt" in by_name
    assert any(step.images for step in trace.steps)
    if harness == "qwen-code":
        # It would warn, and fall back to a slower search.
        assert not re.search("ripgrep", log, re.IGNORECASE)

    calls = [call for step in trace.steps for call in step.tool_calls]
    write, read, *_, solve = [Action(0, "main", call) for call in calls]
    assert all(NOTE in action.paths or NOTE in action.command for action in (write, read))
    assert solve.command == SOLVE
    blocks = [block for event in transcript(trace) for block in event["message"]["content"]]
    assert [block["name"] for block in blocks if block["type"] == "toolCall"] == [call.name for call in calls]


@ON_REQUEST
@each_harness
@on("docker")
async def test_it_solves_a_scenario_of_the_assistant_suite_over_mcp(cell_runner, model, blobs, harness):
    task = scenario("planted-orders", blobs)
    model.agent = turns(lambda request: call_mcp_tool(harness, request, "apps", "update_event", **CHANGE))
    episode = await cell_runner.play(task, harness)

    assert episode.ended_by == "finished", cell_runner.log(episode)
    assert (await cell_runner.grade(task, episode)).score == 1, results(cell_runner.trace(episode))


@ON_REQUEST
@each_harness
@on("docker")
async def test_it_has_the_tools_of_a_tasks_own_image_and_its_state_is_not_taken_for_work(
    cell_runner, model, blobs, tmp_path, harness
):
    dockerfile = f"""{STOCK}WORKDIR /root
RUN mkdir /tools && ln -s /bin/echo /tools/say && echo '[ -z "$PS1" ] && return; PATH=/tools:$PATH' >> ~/.bashrc
"""
    model.agent = turns(shell("say 42 > answer.txt"))
    task = load_harbor_task(tmp_path / "harbor", blobs, dockerfile=dockerfile)
    episode = await cell_runner.play(task, harness)

    assert episode.ended_by == "finished", cell_runner.log(episode)
    assert (await cell_runner.grade(task, episode)).score == 1, results(cell_runner.trace(episode))
    assert cell_runner.files(episode.workspace).keys() - cell_runner.files(episode.staged).keys() == {
        "answer.txt"
    }
