"""The builtin agent, and what each of its variants switches off."""

import pytest

from pawbench_mcp.sandbox.harnesses.builtin import agent
from pawbench_mcp.sandbox.harnesses.promised_files import absent_files, promised_files
from tests.support.marks import isolated
from tests.support.model import Fail, Say, in_order, shell, tool_names, turns, use
from tests.support.providers import Answer, OpenAIChat
from tests.support.suites import SOLVE

SKILL = {"skills/sums/SKILL.md": "---\nname: sums\ndescription: >\n  How we\n  write sums.\n---\nUse digits."}
TOO_LONG = Fail(400, "This model's maximum context length is 8192 tokens.")


def results(cell_runner, episode):
    return [step.text for step in cell_runner.trace(episode).steps if step.role == "tool"]


async def test_its_tools_write_read_and_report_failure(cell_runner, model):
    awkward = "a dir/it's $(here).txt"
    model.agent = turns(
        use("write", path=awkward, content="é\n"),
        Say(calls=[("read", {"path": awkward}), ("shell", {"command": "echo no >&2; exit 2"})]),
        use("view_image", path=awkward),
    )
    episode = await cell_runner.play(cell_runner.task(prompt="Look around."))

    assert cell_runner.files(episode.workspace) == {awkward: "é\n".encode()}
    assert results(cell_runner, episode)[1:3] == ["é\n", "no\n\n[exit code 2]"]
    assert "is not a PNG" in results(cell_runner, episode)[3]


@isolated
@pytest.mark.slow
async def test_fetch_runs_in_the_sandbox_and_gives_a_pages_text(cell_runner, model):
    serve = """python3 -m http.server 8123 -b 127.0.0.1 &
        until (: > /dev/tcp/127.0.0.1/8123) 2>/dev/null; do sleep 0.1; done"""
    model.agent = turns(
        shell(serve), use("fetch", url="http://127.0.0.1:8123/page.html"), use("fetch", url=model.url)
    )
    episode = await cell_runner.play(
        cell_runner.task(prompt="Look.", files={"page.html": "<script>x()</script><p>Hello</p>"})
    )

    assert results(cell_runner, episode)[1] == "Hello\n"
    assert "Connection refused" in results(cell_runner, episode)[2]


@pytest.mark.parametrize(("harness", "is_told"), [("builtin", True), ("builtin+no-context", False)])
async def test_the_model_is_told_where_it_is_and_which_skills_exist(cell_runner, model, harness, is_told):
    await cell_runner.play(cell_runner.task(files=SKILL), harness)
    system = model.requests[0]["messages"][0]["content"]

    assert ("/workspace." in system, "skills/sums/SKILL.md: How we write sums." in system) == (
        is_told,
        is_told,
    )


async def test_five_tools_are_offered_or_twenty_five_that_all_work(cell_runner, model):
    await cell_runner.play(cell_runner.task())
    assert tool_names(model.requests[0]) == ["shell", "read", "write", "view_image", "fetch"]

    model.agent = turns(use("copy", source="a", destination="b"))
    episode = await cell_runner.play(cell_runner.task(files={"a": "x"}), "builtin+many-tools")
    assert len(tool_names(model.requests[-1])) == 25
    assert cell_runner.files(episode.workspace) == {"a": b"x", "b": b"x"}


@pytest.mark.parametrize(("harness", "score"), [("builtin", 1), ("builtin+no-verify", 0)])
async def test_a_promised_file_that_is_absent_is_pointed_out(cell_runner, model, harness, score):
    model.agent = turns(Say("I saved it."), shell(SOLVE))
    task = cell_runner.task()

    assert (await cell_runner.grade(task, await cell_runner.play(task, harness))).score == score


@pytest.mark.parametrize(
    "slip", [Say(), use("bash", command="ls"), Say(calls=[("shell", '{"command": ')]), TOO_LONG]
)
@pytest.mark.parametrize(
    ("harness", "ending"), [("builtin", "finished"), ("builtin+no-recovery", "harness_crash")]
)
async def test_it_recovers_from_a_slip(cell_runner, model, slip, harness, ending):
    model.agent = in_order(slip, shell(SOLVE), Say("Done."))
    episode = await cell_runner.play(cell_runner.task(), harness)

    if slip is TOO_LONG and ending != "finished":
        ending = "prompt_too_long"
    assert (episode.ended_by, episode.failure) == (ending, None)
    assert ("answer.txt" in cell_runner.files(episode.workspace)) == (ending == "finished")


async def test_an_agent_that_never_stops_meets_the_step_limit(cell_runner, model, monkeypatch):
    monkeypatch.setattr(agent, "MAX_STEPS", 3)
    model.agent = in_order(shell("true"))

    assert (await cell_runner.play(cell_runner.task())).ended_by == "step_limit"


@pytest.mark.parametrize(
    ("text", "files"),
    [
        ("Read in.csv. Save the totals to `output/totals.json`.", ["output/totals.json"]),
        ("I wrote /workspace/report.md and ./a.py", ["report.md", "a.py"]),
        ("请把结果保存到result.txt。", ["result.txt"]),
        ("I could not create report.md.", []),
        ("Write a Node.js tool as in https://example.com/a.html, named <name>.txt", []),
    ],
)
def test_promised_files_are_those_that_follow_a_verb_of_making(text, files):
    assert promised_files(text) == files


def test_a_promise_is_kept_by_a_file_in_any_folder():
    assert absent_files(["a.md", "out/b.md"], ["./output/a.md", "./b.md", "./about/b.md"]) == ["out/b.md"]


@pytest.mark.parametrize(
    ("harness", "commands", "told"),
    [
        ("builtin", ["cat absent", "true", "true", "cat absent"], "failed in this same way 2 times"),
        ("builtin", ["echo 5 | cat absent", "echo 6 | cat absent"], "failed in this same way 2 times"),
        ("builtin", ["ls /"] * 3, "same shell call 3 times in a row"),
        ("builtin", ["echo a | grep b", "echo a | grep c"], None),
        ("builtin+no-recovery", ["cat absent"] * 3, None),
    ],
)
async def test_the_model_is_told_when_it_repeats_itself(cell_runner, model, harness, commands, told):
    model.agent = turns(*map(shell, commands))
    trace = cell_runner.trace(await cell_runner.play(cell_runner.task(prompt="Look."), harness))
    reminders = [step.text for step in trace.steps if step.role == "user"][1:]

    assert len(reminders) == bool(told)
    assert all(told in reminder for reminder in reminders)


@pytest.mark.parametrize(
    ("harness", "answer"), [("builtin", "The answer is 42."), ("builtin+no-recovery", "The answer ")]
)
async def test_a_reply_that_is_cut_off_is_marked_and_continued(cell_runner, simulate, harness, answer):
    simulator = simulate(OpenAIChat)
    simulator.agent = turns(Answer("The answer ", finish="length"), Say("is 42."))
    trace = cell_runner.trace(
        await cell_runner.play(cell_runner.task(prompt="Say it."), harness, model=simulator.model())
    )

    assert trace.answer == answer
    assert trace.steps[2].is_cut_off
    assert simulator.requests[0]["max_completion_tokens"] == 16_000


async def test_a_skills_whole_description_comes_before_the_list_of_files(cell_runner, model):
    description = "Use this for sums. " * 40 + "And for products."
    files = {"skills/sums/SKILL.md": f"---\ndescription: {description}\n---\n", "data.csv": ""}
    await cell_runner.play(cell_runner.task(files=files))
    system = model.requests[0]["messages"][0]["content"]

    assert system.index(description) < system.index("data.csv")


@pytest.mark.parametrize(
    ("as_text", "is_the_servers_fault"),
    [
        ('<tool_response>[{"name": "shell", "arguments": {"command": "ls"}}]</tool_response>', False),
        ("I will look.\n{'name': 'shell', 'arguments': {'command': 'ls'}}", False),
        ('I will look.\n<tool_call>\n{"name": "shell", "arguments": {"command": "ls"}}\n</tool_call>', True),
    ],
)
async def test_a_tool_call_that_is_written_as_text_is_named_and_not_taken_as_the_answer(
    cell_runner, model, as_text, is_the_servers_fault
):
    model.agent = turns(Say(as_text), Say("There is nothing here."))
    episode = await cell_runner.play(cell_runner.task(prompt="Look."))
    [warning] = episode.warnings

    assert cell_runner.trace(episode).answer == "There is nothing here."
    assert warning.startswith("A call of shell arrived as text")
    assert ("chat template" in warning) == is_the_servers_fault


async def test_an_answer_that_looks_like_a_call_of_some_other_tool_is_accepted(cell_runner, model):
    answer = '{"name": "get_weather", "arguments": {"city": "Oslo"}}'
    model.agent = turns(Say(answer))

    assert (
        cell_runner.trace(await cell_runner.play(cell_runner.task(prompt="Write the call."))).answer == answer
    )
