import pytest

from pawbench_mcp.tasks.formats import read_tasks
from pawbench_mcp.tasks.model.task import FileEdit, Persona, Turn
from tests.support.suites import load_task, task_text, write_suite


def test_sessions_become_turns_and_the_first_is_the_prompt(tmp_path, blobs):
    edit = {"path": "./notes.txt", "action": "Edit", "old": "one", "new": 2}
    sessions = [
        {"id": "ask", "prompt": "Remember 42.\n", "new_session": True},
        "Thanks.",
        {"prompt": "What was it?", "new_session": True, "edits": [edit], "timeout_seconds": 30},
    ]

    task = load_task(tmp_path, blobs, prompt="See the front matter.", sessions=sessions)

    assert task.prompt == "Remember 42."
    assert task.persona is None
    assert task.turns == (
        Turn(message="Remember 42."),
        Turn(message="Thanks."),
        Turn(
            message="What was it?",
            new_session=True,
            edits=(FileEdit(path="notes.txt", action="edit", old="one", new="2"),),
            seconds=30,
        ),
    )


def test_one_plain_session_is_the_same_task_as_a_prompt(tmp_path, blobs):
    session = load_task(tmp_path, blobs, prompt="", sessions=[{"prompt": "Hello."}])

    assert session == load_task(tmp_path, blobs, prompt="Hello.")


def test_a_persona_is_kept_out_of_the_prompt(tmp_path, blobs):
    task = load_task(tmp_path, blobs, prompt="Book it.", persona="You want Friday.", max_turns=4)

    assert task.prompt == "Book it."
    assert task.persona == Persona(description="You want Friday.", max_turns=4)


def test_a_folder_that_a_later_turn_names_is_not_an_answer_key(tmp_path, blobs):
    task = load_task(tmp_path, blobs, files={"gt/a.txt": "1"}, sessions=["Hello.", "Now read gt/a.txt."])

    assert "gt/a.txt" in task.files


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ("{id: two}", "add 'prompt:'"),
        ("{promt: Hi}", "did you mean 'prompt'"),
        ("{prompt: Hi, new_session: later}", "valid boolean"),
        ("{prompt: Hi, edits: [{path: ../a, action: delete}]}", "Use a relative path"),
        ("{prompt: Hi, edits: [{path: a, action: rename}]}", "'create', 'overwrite'"),
        ("{prompt: Hi, edits: [{path: a, action: edit, content: b}]}", "give old and new"),
        ("{prompt: Hi, edits: [{path: a, action: append, new: b}]}", "remove them, or use edit"),
        ("{prompt: Hi, edits: [{path: a, action: delete, content: b}]}", "remove it, or use overwrite"),
    ],
)
def test_a_bad_session_is_a_problem_at_its_line(tmp_path, blobs, entry, cause):
    text = task_text().replace("---\n", f"---\nsessions:\n  - Hello.\n  - {entry}\n", 1)

    tasks, [problem] = read_tasks(write_suite(tmp_path, bad=text), blobs)

    assert not tasks
    assert (problem.file, problem.line) == ("bad.md", 4)
    assert cause in problem.message


def test_an_empty_persona_is_a_problem(tmp_path, blobs):
    text = task_text() + "\n## User Persona\n"

    _, [problem] = read_tasks(write_suite(tmp_path, bad=text), blobs)

    assert text.split("\n")[problem.line - 1] == "## User Persona"
    assert "Describe the user" in problem.message
