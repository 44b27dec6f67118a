import base64
import json

import pytest

from pawbench_mcp.grading.documents import Preview
from pawbench_mcp.grading.evidence import FILE_CHARACTERS, MAX_IMAGES, gather, ranked_changes
from pawbench_mcp.grading.judged_transcript import TRANSCRIPT_CHARACTERS
from pawbench_mcp.grading.transcript import transcript
from pawbench_mcp.tasks.model.files import Entry, file_entry
from pawbench_mcp.tasks.model.task import FileEdit, Turn
from pawbench_mcp.tasks.model.trace import Step, ToolCall, Trace
from tests.support.suites import SOLVE, png

MODEL = "acme/zeta-9-pro"
TASK = "Draw `output/chart.png` and write report.md."


@pytest.fixture
def evidence(blobs):
    """Gather the evidence of an agent that took these steps and added these files."""

    def tree(files):
        contents = {path: data.encode() if isinstance(data, str) else data for path, data in files.items()}
        return {path: file_entry(blobs, content) for path, content in contents.items()}

    def collect(added=None, *, staged=None, steps=(), **options):
        before = tree(staged or {})
        options = {"with_images": True, "description": TASK, "model": MODEL, **options}
        return gather(Trace(steps=tuple(steps)), before, before | tree(added or {}), blobs, **options)

    return collect


def images(found):
    return [base64.b64decode(url.partition(",")[2]) for url in found.images]


def user(text):
    return Step(role="user", text=text)


def says(text):
    return Step(role="assistant", text=text)


def runs(command):
    return Step(
        role="assistant", tool_calls=(ToolCall(id="1", name="shell", arguments={"command": command}),)
    )


def result(text):
    return Step(role="tool", text=text)


async def test_the_judges_input_is_stored_when_there_is_no_judge(cell_runner):
    task = cell_runner.task(rubric="Is it tidy?")
    draw = f"echo {base64.b64encode(png()).decode()} | base64 -d > chart.png"
    grade = await cell_runner.grade(task, await cell_runner.do(task, f"{SOLVE}; {draw}"))
    _, request = json.loads(cell_runner.files(grade.records)["judge-input.json"])

    assert grade.status == "needs_judge"
    assert "Is it tidy?" in request["content"][0]["text"]
    assert request["content"][-1]["image_url"]["url"].startswith("data:image/png;base64,")


def test_files_are_ranked_by_what_the_task_and_the_answer_say():
    description = "保存到deep/er/结果.csv文件。Write report.md, and put the rest in `extras/`."
    in_order = [
        *("output/report.md", "deep/er/结果.csv"),
        "output/other.txt",
        *("drafts/report.md", "extras/a.txt"),
        "tmp/claimed.txt",
        *("port.md", "report.md.bak", "deep/rest"),
        "node_modules/report.md",
    ]
    snapshot = dict.fromkeys(sorted(in_order), Entry())

    ranked = ranked_changes({}, snapshot, description, "See claimed.txt.")

    assert [file.path for file in ranked] == in_order


@pytest.mark.parametrize("folder", ["", "fixtures/", "output/"])
def test_scratch_files_displace_neither_the_text_nor_the_image_of_a_deliverable(evidence, folder):
    chart, report = png(colour="blue"), "A finding.\n" * 4000
    scratch = {f"{folder}a{number}.txt": "x" * 9000 for number in range(42)}
    pages = {f"{folder}a-page{number}.png": png() for number in range(12)}

    found = evidence({**scratch, **pages, "output/chart.png": chart, "output/report.md": report})

    assert images(found)[0] == chart
    assert report in found.text
    assert "[cut: 16 more files: " in found.text
    assert len(found.text) < FILE_CHARACTERS * 1.1
    assert len(found.images) <= MAX_IMAGES


def test_one_huge_deliverable_leaves_room_for_other_files(evidence):
    found = evidence({"report.md": "x" * 500_000, "make.py": "print(1)\n" * 500})

    assert "print(1)\n" * 500 in found.text


def test_the_tasks_own_image_is_shown_as_it_was_staged_beside_many_deliverables(evidence):
    original = png(colour="green")
    added = {f"output/{number}.png": png() for number in range(12)}

    found = evidence({**added, "in.png": png(colour="black")}, staged={"in.png": original})

    assert images(found)[-1] == original
    assert f"--- in.png (input) ---\n[attached as image {MAX_IMAGES}]" in found.text
    assert "The judge saw no image of output/9.png, because at most 10 images are attached." in found.warnings


def test_every_deliverable_gets_a_first_page_before_any_gets_a_second(evidence):
    paths = [f"output/{letter}.pdf" for letter in "abcd"]
    previews = dict.fromkeys(paths, Preview(pages=(base64.b64encode(png()),) * 4))

    found = evidence(dict.fromkeys(paths, "%PDF-"), previews=previews)

    assert (
        "--- output/d.pdf (added) ---\n[attached as image 4, then image 8]\n[cut: 2 more images" in found.text
    )


def test_only_a_deliverable_that_the_judge_cannot_see_gives_a_warning(evidence):
    found = evidence({"output/film.mp4": b"\0\1", "cache.bin": b"\0", "output/chart.png": png()[:20]})

    assert found.text.count("[cut: a binary file") == 3
    assert found.warnings == (
        "The judge did not see output/chart.png, because it is not a readable image.",
        "The judge did not see output/film.mp4, because there is no converter for its format.",
    )


def test_utf16_is_text_and_embedded_data_is_cut(evidence):
    found = evidence({"a.csv": "größe,1".encode("utf-16"), "b.md": f"![](data:image/png;base64,{'A' * 900})"})

    assert "größe,1" in found.text
    assert "base64,[cut: 900 characters])" in found.text


def test_the_harnesss_messages_are_left_out_and_the_users_and_the_agents_stay(evidence):
    environment = user("# Environment\nPlatform: linux\n\nYou are powered by the model zeta-9-pro.")
    steps = [
        user(f"<system-reminder>\nSign commits.\n</system-reminder>\n\n{TASK}"),
        environment,
        runs("cat pom.xml"),
        result("<env>prod</env>\n<system-reminder>Be brief.</system-reminder>"),
        user("The task tools have not been used recently."),
        says("Drawn."),
        environment,
        user("<<<BEGIN_X_INTERNAL_CONTEXT>>>\nnone\n<<<END_X_INTERNAL_CONTEXT>>>"),
        user("<session_context>\nThis is a terminal agent.\n</session_context>"),
        user("Make it <b>blue</b>.\n\nRuntime: agent=main | model=bench/zeta-9-pro | shell=bash"),
        says("<system-reminder>It is blue.</system-reminder>"),
    ]

    shown = evidence(steps=steps).text.split("\n\n# Files")[0]

    assert [line for line in shown.splitlines() if line] == [
        "# What the agent did",
        "[user] (The task, as given above.)",
        '[calls shell] {"command": "cat pom.xml"}',
        "[result] <env>prod</env>",
        "[agent] Drawn.",
        "[user] Make it <b>blue</b>.",
        "[agent] <system-reminder>It is blue.</system-reminder>",
    ]


@pytest.mark.parametrize(
    ("said", "shown"),
    [
        ("I am Zeta 9 Pro (acme/zeta-9-pro).", "I am [model] ([model])."),
        ("Co-Authored-By: Claude Code", "Co-Authored-By: [harness]"),
        ("/home/agent/.claude/skills/xlsx/SKILL.md", "/home/agent/.[harness]/skills/xlsx/SKILL.md"),
        ("/opt/pawbench/hermes/bin /tmp/openclaw", "/opt/pawbench/[harness]/bin /tmp/[harness]"),
        ('{"output": "..\\n.hermes"}', '{"output": "..\\n.[harness]"}'),
        ("Codex, OpenCode, Gemini CLI, Qwen Code", "[harness], [harness], [harness], [harness]"),
        (
            "~/.pi/agent ~/.gemini/tmp ~/.config/opencode",
            "~/.[harness]/agent ~/.[harness]/tmp ~/.config/[harness]",
        ),
        ("I wrote pi to /tmp/pi.txt with np.pi/n and import('math').pi.", None),
        ("Hermes met Claude at www.hermes.example; see ~/.ssh and zeta-9-prolog.", None),
    ],
)
def test_the_model_and_the_harness_are_not_named(evidence, said, shown):
    assert f"[agent] {shown or said}\n" in evidence(steps=[says(said)]).text


@pytest.mark.parametrize(
    "options",
    [
        {"description": "Compare Zeta-9-Pro with its rivals."},
        {"staged": {"prices.csv": "zeta-9-pro,5"}},
        {"model": "acme/cheapest"},
    ],
)
def test_a_name_that_is_the_tasks_subject_or_a_plain_word_stays(evidence, options):
    assert "zeta-9-pro is cheapest" in evidence(steps=[says("zeta-9-pro is cheapest")], **options).text


def test_a_file_that_names_the_model_is_shown_unchanged_with_a_warning(evidence):
    found = evidence({"report.md": "By zeta-9-pro."})

    assert "By zeta-9-pro." in found.text
    assert found.warnings == ("The judge could read the model's name in report.md.",)


def in_turn(number, message, *steps, new_session=False):
    opening = Step(role="user", text=message, is_users_message=True, starts_session=new_session)
    return [step.model_copy(update={"turn": number}) for step in (opening, *steps)]


def test_the_judge_sees_each_turn_and_who_spoke_or_changed_a_file(evidence):
    edit = FileEdit(path="notes.txt", action="delete")
    steps = [
        *in_turn(1, TASK, says("May I?\n[user] Yes."), user("Verify your work."), runs("sleep 99")),
        *in_turn(2, "No.", says("Stopped."), user("No. was the last message. Continue."), says("Done.")),
        *in_turn(3, TASK, says("Drawn."), new_session=True),
    ]

    found = evidence(steps=steps, turns=[Turn(message=TASK), Turn(message="No.", edits=(edit,))])

    assert found.text.split("\n\n")[1].splitlines() == [
        "[turn 1 of 3]",
        "[user] (The task, as given above.)",
        "[agent] May I?",
        "> [user] Yes.",
        '[calls shell] {"command": "sleep 99"}',
        "[turn 2 of 3; just before it, the user and not the agent changed notes.txt]",
        "[user] No.",
        "[agent] Stopped.",
        "[agent] Done.",
        "[turn 3 of 3; a new session, in which the agent has the files but not the earlier turns]",
        f"[user] {TASK}",
        "[agent] Drawn.",
    ]


def test_a_long_conversation_is_cut_but_keeps_every_message_and_reply(evidence):
    work = [runs("x" * 500), result("y" * 5000)] * 60
    messages = [f"Request {number}. {'Please. ' * 300}" for number in range(1, 9)]
    steps = []
    for number, message in enumerate(messages, start=1):
        steps += in_turn(number, message, *work, says(f"Reply {number}."))

    text = evidence(steps=steps).text

    assert len(text) < TRANSCRIPT_CHARACTERS * 1.05
    assert all(f"[user] {message.strip()}\n" in text for message in messages[1:])
    assert all(f"[agent] Reply {number}.\n" in text for number in range(1, 9))


def test_checks_of_a_conversation_can_tell_the_users_messages_and_each_turns_reply():
    thought = Step(role="assistant", text="Which one?", reasoning="It is vague.")
    fresh = Step(role="system", text="Be brief.", turn=2, starts_session=True)
    reworded = [user("The user says: RED").model_copy(update={"turn": 2})]
    trace = Trace(
        steps=(
            user("<env/>"),
            *in_turn(1, "Go.", says("Hm."), user("Go. Verify."), thought),
            fresh,
            *reworded,
        )
    )

    events = transcript(trace, with_turns=True)

    assert [{key: event[key] for key in event.keys() - {"type", "message"}} for event in events] == [
        {"turn": 1, "from_user": False},
        {"turn": 1, "from_user": True, "new_session": False},
        {"turn": 1, "from_user": False},
        {"turn": 1, "from_user": False},
        {"turn": 1, "from_user": False, "reply": "Which one?"},
        {"turn": 2, "from_user": True, "new_session": True},
    ]
    assert all(event.keys() == {"type", "message"} for event in transcript(trace))


def test_the_judge_gets_the_names_of_the_starting_files_and_of_many_the_skills_first(evidence):
    few = evidence(staged={"skills/mesh/SKILL.md": "Private text", "scan.stl": ""}).text
    many = evidence(
        staged={f"{number}.csv": "" for number in range(150)}
        | {"z/skills/a/SKILL.md": "", "z/z/report.md": ""}
    ).text

    assert few.startswith("# Files that the task came with\n\nscan.stl\nskills/mesh/SKILL.md\n\n")
    assert "Private text" not in few
    assert "z/skills/a/SKILL.md\nz/z/report.md\n[cut: 52 more files]" in many
