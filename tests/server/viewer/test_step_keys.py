"""Two cells' steps are lined up by keys, which leave out what a harness adds."""

import json

import pytest

from pawbench_mcp.server.viewer.steps import shown_step
from pawbench_mcp.tasks.model.trace import Step, Trace


def key_of(role, text, messages=()):
    return shown_step(Trace(steps=(Step(role=role, text=text),)), 1, 1000, messages)["key"]


def as_each_harness_reports(output, code, number):
    """`number` stands for the ids and times that differ in every call."""

    def if_failed(text):
        return text if code else ""

    shown = output or "(empty)"
    by_qwenpaw = output or "Command executed successfully (no output)."
    return [
        output + f"\n\n[exit code {code}]" if code else output or "[no output]",
        f"Chunk ID: a{number}f\nWall time: 0.{number} seconds\nProcess exited with code {code}\n"
        f"Original token count: {number}\nOutput:\n{output}\n",
        f"Exit code {code}\n{output}" if code else output or "(Bash completed with no output)",
        (output or "(no output)") + if_failed(f"\n\nCommand exited with code {code}"),
        (output or "(no output)") + if_failed(f"\n\n(Command exited with code {code})"),
        f"<untrusted_context>\nOutput: {shown}\n"
        + if_failed(f"Exit Code: {code}\n")
        + f"Process Group PGID: {number}\n</untrusted_context>",
        f"Command: ls\nDirectory: (root)\nOutput: {shown}\nError: (none)\nExit Code: {code}\nSignal: (none)\n"
        "Process Group PGID: (none)",
        f"Command failed with exit code {code}.\n[stderr]\n{output}" if code else by_qwenpaw,
        json.dumps({"output": output, "exit_code": code, "error": None}),
    ]


def test_a_result_has_one_key_in_every_harness_and_another_result_has_another():
    results = [("one\ntwo", 0), ("two\none", 0), ("", 0), ("", 1), ("", 3), ("one\nno such file", 2)]
    keys = set()
    for output, code in results:
        reports = as_each_harness_reports(output, code, 17) + as_each_harness_reports(output, code, 58)
        [key] = {key_of("tool", report) for report in reports}
        keys.add(key)

    assert len(keys) == len(results)


@pytest.mark.parametrize(
    "wrapped", ["<context>It is Friday.</context>\nSave 42.", "[09:30] Save 42.\n\nos=Linux"]
)
def test_a_users_message_matches_whatever_is_around_it_and_another_message_does_not(wrapped):
    messages = ["Save", "Save 42.", "Save 41."]

    assert key_of("user", wrapped, messages) == key_of("user", "Save 42.", messages)
    assert key_of("user", wrapped, messages) != key_of("user", wrapped.replace("42", "41"), messages)
