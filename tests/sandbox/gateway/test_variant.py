"""The gateway's stage for variants, as a function of one request."""

import json

import pytest

from pawbench_mcp.sandbox.gateway.variant import CORE_TOOLS, RequestChanges, mcp_tool_pattern

USER = {"role": "user", "content": "Go."}


def offering(*names, **more):
    return {
        "messages": [USER],
        "tools": [{"type": "function", "function": {"name": name}} for name in names],
        **more,
    }


def names_in(request):
    return [tool["function"]["name"] for tool in request["tools"]]


def history(*exchanges):
    messages = [USER]
    for number, (command, result) in enumerate(exchanges):
        function = {
            "name": "Bash",
            "arguments": json.dumps({"command": command, "description": f"Try {number}"}),
        }
        messages.append({"role": "assistant", "tool_calls": [{"id": f"c{number}", "function": function}]})
        messages.append({"role": "tool", "tool_call_id": f"c{number}", "content": result})
    return {"messages": messages}


def reminded(request):
    changed = RequestChanges(points_out_repeats=True).apply(request)
    return [
        "Do not repeat it" in message["content"]
        for message in changed["messages"]
        if message["role"] == "tool"
    ]


@pytest.mark.parametrize(
    ("first", "expected"),
    [
        ([], ["Be brief."]),
        ([{"role": "system", "content": "You help."}], ["You help.\n\nBe brief."]),
        (
            [{"role": "developer", "content": [{"type": "text", "text": "You help."}]}],
            [[{"type": "text", "text": "You help."}, {"type": "text", "text": "Be brief."}]],
        ),
    ],
)
def test_instructions_end_the_one_system_prompt(first, expected):
    changed = RequestChanges(instructions=["Be brief."]).apply({"messages": [*first, USER]})

    assert [message["content"] for message in changed["messages"]] == [*expected, "Go."]


def test_tools_are_hidden_by_pattern_in_any_case_and_no_choice_is_left_pointing_at_one():
    choice = {"type": "function", "function": {"name": "WebFetch"}}
    request = offering("Bash", "WebFetch", "web_search", tool_choice=choice, parallel_tool_calls=True)

    some = RequestChanges(hidden_tools=["web*"]).apply(request)
    assert names_in(some) == ["Bash"]
    assert "tool_choice" not in some
    assert RequestChanges(hidden_tools=["*"]).apply(request) == {"messages": [USER]}
    assert names_in(request) == ["Bash", "WebFetch", "web_search"]


def test_keeping_the_core_tools_keeps_mcp_tools_and_never_leaves_an_agent_with_none():
    changes = RequestChanges(kept_tools=[*CORE_TOOLS, mcp_tool_pattern("send-mail")])

    assert names_in(changes.apply(offering("Bash", "Cron", "mcp__apps__send_mail"))) == [
        "Bash",
        "mcp__apps__send_mail",
    ]
    assert names_in(changes.apply(offering("click", "type"))) == ["click", "type"]


@pytest.mark.parametrize(
    "failure",
    [
        "cat: a: No such file or directory\n[exit code 1]",
        "Exit code 2",
        "Wall time: 0.01 seconds\nProcess exited with code 127",
        '{"output": "", "exit_code": 1, "error": null}',
        "<tool_use_error>File has not been read yet.</tool_use_error>",
        "Error: The file a does not exist.",
    ],
)
def test_a_call_is_pointed_out_from_its_second_failure_on(failure):
    assert reminded(history(("a", failure), ("b", failure), ("a", failure))) == [False, False, True]


def test_a_repeated_call_that_works_is_left_alone_and_a_success_starts_the_count_again():
    works = '{"output": "0 errors", "exit_code": 0, "error": null}'

    assert reminded(history(("a", works), ("a", works))) == [False, False]
    assert reminded(history(("a", "Exit code 1"), ("a", works), ("a", "Exit code 1"))) == [False] * 3
