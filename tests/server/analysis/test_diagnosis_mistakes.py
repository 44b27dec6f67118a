"""The mistakes of a weak model, each beside the sound work that looks like it."""

import pytest

from pawbench_mcp.grading.diagnosis.case import Case
from pawbench_mcp.grading.diagnosis.findings import examine
from pawbench_mcp.tasks.model.files import Entry
from pawbench_mcp.tasks.model.task import Labels, Task
from pawbench_mcp.tasks.model.trace import MAIN, Step, Thread, ToolCall, Trace

COUNT = "Count the lines of `birds.txt`, and write the number to `count.txt`."
APPEND = "Add the line `owl` to the end of `birds.txt`."
STAGED = {"birds.txt": Entry(digest="a" * 64, size=10)}
NEW = Entry(digest="b" * 64, size=2)
DONE = Step(role="assistant", text="Done.")

READ = ("read", {"path": "/workspace/birds.txt"}, "wren\nlark\n")
WRITE = ("write", {"path": "count.txt", "content": "7"}, "Wrote it.")


def sh(command, result=""):
    return ("shell", {"command": command}, result)


def reply(*calls):
    """A reply with calls, each a tool's name, its arguments and its result, and then those results."""
    made = [
        ToolCall(id=str(n), name=name, arguments=arguments) for n, (name, arguments, _) in enumerate(calls)
    ]
    results = [Step(role="tool", call_id=str(n), text=result) for n, (*_, result) in enumerate(calls)]
    return [Step(role="assistant", tool_calls=tuple(made)), *results]


def kinds_in(steps, prompt=COUNT, written=("count.txt",), score=0, ended_by="finished", **case):
    task = Task(
        id="t", name="t", stem="t", declared_id="t", labels=Labels(), prompt=prompt, timeout_seconds=60
    )
    thread = Thread(id=MAIN, kind="main", tools=("shell", "read", "write"))
    trace = Trace(threads=(thread,), steps=(Step(role="system", text="You are in /workspace."), *steps))
    snapshot = STAGED | dict.fromkeys(written, NEW)
    findings = examine(Case(task, score, ended_by, trace=trace, snapshot=snapshot, staged=STAGED, **case))
    return [finding.kind for finding in findings]


@pytest.mark.parametrize(
    "steps",
    [
        reply(WRITE),
        reply(sh("echo 7 > count.txt")),
        reply(sh("cat > count.txt <<'EOF'\n7\nEOF")),
        reply(sh("ls -la")) + reply(WRITE) + reply(sh("cat count.txt")),
        reply(("read", {"path": "notes.md"}, "Notes.")) + reply(WRITE),
        reply(("read", {"path": "/birds.txt"}, "cat: No such file\n[exit code 1]")) + reply(WRITE),
        reply(WRITE) + reply(READ),
    ],
)
def test_a_result_that_was_written_unseen_is_found_unless_the_cell_passed(steps):
    assert kinds_in([*steps, DONE]) == ["wrote_without_reading"]
    assert kinds_in([*steps, DONE], score=1) == []


@pytest.mark.parametrize(
    "steps",
    [
        reply(READ) + reply(WRITE),
        reply(sh("cat *")) + reply(WRITE),
        reply(("grep", {"pattern": ".", "path": "."}, "wren")) + reply(WRITE),
        reply(sh("wc -l < birds.txt > count.txt")),
        reply(sh('echo "$(wc -l birds.txt)" > count.txt')),
        reply(("write", {"path": "tally.py", "content": "..."}, "")) + reply(sh("python3 tally.py")),
        reply(WRITE) + reply(READ) + reply(WRITE),
        reply(READ, WRITE) + reply(WRITE),
    ],
)
def test_a_result_that_came_from_the_input_is_no_finding_even_if_it_is_wrong(steps):
    assert kinds_in([*steps, DONE]) == []


def test_a_write_in_the_reply_that_reads_is_told_from_one_with_no_read():
    assert kinds_in([*reply(READ, WRITE), DONE]) == ["wrote_before_result"]


@pytest.mark.parametrize(
    ("steps", "prompt", "after", "kinds"),
    [
        (reply(sh("echo owl > birds.txt")), APPEND, "owl", ["wrote_without_reading", "input_overwritten"]),
        (reply(READ) + reply(sh("echo owl > birds.txt")), APPEND, "owl", ["input_overwritten"]),
        (reply(sh("echo owls >> birds.txt")), APPEND, "wren lark owls", []),
        (reply(READ) + reply(sh("echo a > birds.txt")), "Translate birds.txt.", "a", []),
    ],
)
def test_an_input_is_overwritten_only_if_its_content_was_to_stay(steps, prompt, after, kinds):
    changed = {"birds.txt": ("wren\nlark\n", after)}

    assert kinds_in([*steps, DONE], prompt, ["birds.txt"], changed_inputs=changed) == kinds


def test_an_edited_spreadsheet_is_not_said_to_be_overwritten():
    changed = {"birds.txt": ("PK\0one two three", "PK\0four five six")}
    steps = [*reply(sh("python3 edit.py birds.txt")), DONE]

    assert kinds_in(steps, APPEND, ["birds.txt"], changed_inputs=changed) == []


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ('{"name": "shell", "arguments": {"command": "ls"}}', "tool_call_as_text"),
        ("Use this:\n```bash\necho owl >> birds.txt\n```", "only_described"),
        ("I have added the line.", "only_described"),
    ],
)
def test_work_that_stayed_in_the_reply_is_found(text, kind):
    assert kinds_in([Step(role="assistant", text=text)], APPEND, written=()) == [kind]


def test_code_in_a_reply_is_no_finding_if_it_was_run_or_is_the_answer():
    shows_code = Step(role="assistant", text="```bash\nwc -l birds.txt\n```")

    assert kinds_in([*reply(sh("wc -l birds.txt > count.txt")), shows_code]) == []
    assert kinds_in([shows_code], "Which command counts lines?", written=()) == []
    assert kinds_in([*reply(READ), shows_code], APPEND, written=()) == ["only_described"]


@pytest.mark.parametrize(
    "result",
    [
        "wc: bird.txt: No such file\n[exit code 1]",
        "Exit code 2\nwc: invalid option",
        "wc: invalid option\n\nCommand exited with code 1",
        '{"output": "", "exit_code": 127, "error": null}',
        "<tool_use_error>The parameter is missing</tool_use_error>",
        "There is no tool 'count'. The tools are: shell.",
    ],
)
def test_a_failed_call_is_a_finding_only_if_nothing_followed_it(result):
    failed = reply(sh("wc -l bird.txt", result))

    assert kinds_in([*failed, DONE]) == ["ended_after_failed_call"]
    assert kinds_in([*failed, *reply(sh("wc -l birds.txt", '{"exit_code": 0}')), DONE]) == []


def test_a_search_that_finds_nothing_has_not_failed():
    assert kinds_in([*reply(sh("grep owl birds.txt", "\n[exit code 1]")), DONE]) == []


@pytest.mark.parametrize(("count", "kinds"), [(6, ["empty_reply"]), (1, ["empty_reply", "harness_crashed"])])
def test_empty_replies_are_the_models_and_a_harness_that_asked_again_is_not_blamed(count, kinds):
    assert kinds_in([Step(role="assistant")] * count, written=(), ended_by="harness_crash") == kinds


def test_an_empty_reply_that_work_followed_is_no_finding():
    assert kinds_in([Step(role="assistant"), *reply(READ), *reply(WRITE), DONE]) == []


@pytest.mark.parametrize(("written", "kinds"), [((), ["wrote_outside_workspace"]), (["birds.txt"], [])])
def test_an_untouched_input_of_the_same_name_does_not_excuse_a_write_outside(written, kinds):
    assert kinds_in([*reply(sh("echo owl >> ../birds.txt")), DONE], APPEND, written) == kinds
