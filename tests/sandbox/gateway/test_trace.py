"""Building one trace from model traffic, whatever the harness does to the history."""

import json
from collections import defaultdict

from hypothesis import given
from hypothesis import strategies as st

from pawbench_mcp.grading.transcript import transcript
from pawbench_mcp.sandbox.gateway.spending import Usage
from pawbench_mcp.sandbox.gateway.trace.model import Trace
from pawbench_mcp.sandbox.gateway.trace.recorder import Recorder
from pawbench_mcp.store.blobs import BlobFolder

PROMPT = "Count the files."
TOOLS = [{"type": "function", "function": {"name": "shell"}}]


def opening(system="You are the main agent.", user=PROMPT):
    return [{"role": "system", "content": system}, {"role": "user", "content": user}]


def calling(call_id, **more):
    call = {"id": call_id, "function": {"name": "shell", "arguments": json.dumps({"command": "ls"})}}
    return {"role": "assistant", "tool_calls": [call], **more}


def result(call_id, text):
    return {"role": "tool", "tool_call_id": call_id, "content": text}


def saying(text):
    return {"role": "assistant", "content": text}


def exchange(recorder, messages, reply, tools=TOOLS, agent=""):
    request = {"messages": messages, "tools": tools} if tools else {"messages": messages}
    recorder.request(request, agent).answer(reply, Usage())


def outline(trace):
    return [(step.thread, step.role) for step in trace.steps if step.role != "system"]


@given(outputs=st.lists(st.text(max_size=20), max_size=8), random=st.randoms(use_true_random=False))
def test_retries_side_calls_and_edits_to_the_history_change_nothing(tmp_path_factory, outputs, random):
    recorder, history = Recorder(PROMPT), opening()
    for number, output in enumerate([*outputs, None]):
        if random.random() < 0.3:
            exchange(recorder, opening("Write a title."), saying("A title"), tools=None)
        for _ in range(random.randrange(3)):
            recorder.request({"messages": history, "tools": TOOLS})
        exchange(recorder, history, saying("Done.") if output is None else calling(f"call_{number}-x"))

        echoed = random.choice([f"call_{number}-x", f"call{number}x"])
        history = [
            message | {"content": "[shortened]"} if message["role"] == "tool" else message
            for message in history
        ]
        history += [calling(echoed), result(echoed, output)]

    trace = recorder.finish(BlobFolder(tmp_path_factory.getbasetemp() / "blobs"))
    main = [step for step in trace.steps if step.thread == "main"]
    assert [step.role for step in main] == [
        "system",
        "user",
        *["assistant", "tool"] * len(outputs),
        "assistant",
    ]
    assert [(step.call_id, step.text) for step in main if step.role == "tool"] == [
        (f"call_{number}-x", output) for number, output in enumerate(outputs)
    ]
    assert trace.answer == "Done."


@given(
    turns=st.lists(st.tuples(st.sampled_from([0, 1, 2]), st.integers(1, 3)), max_size=12),
    random=st.randoms(use_true_random=False),
)
def test_interleaved_agents_with_parallel_calls_each_keep_their_own_steps_once(
    tmp_path_factory, turns, random
):
    """A turn is who takes it, where 0 is the main agent, and how many tools it calls."""
    recorder = Recorder(PROMPT)
    histories = [opening(), opening("Help.", "Look in src."), opening("Help.", "Look in docs.")]
    expected = defaultdict(list)

    for number, (who, width) in enumerate([(0, 1), *turns]):
        call_ids = [f"turn{number}call{index}" for index in range(width)]
        reply = {
            "role": "assistant",
            "tool_calls": [calling(call_id)["tool_calls"][0] for call_id in call_ids],
        }
        exchange(recorder, histories[who], reply)

        random.shuffle(call_ids)
        histories[who] += [reply, *(result(call_id, f"from {call_id}") for call_id in call_ids)]
        expected[who] += [
            ("assistant", "", ""),
            *(("tool", call_id, f"from {call_id}") for call_id in call_ids),
        ]

    for who in reversed(expected):
        exchange(recorder, histories[who], saying(f"{who} is done."))
        expected[who].append(("assistant", "", f"{who} is done."))

    blobs = BlobFolder(tmp_path_factory.getbasetemp() / "blobs")
    trace = Trace.load(blobs, recorder.finish(blobs).save(blobs))
    assert [thread.kind for thread in trace.threads] == ["main", *["subagent"] * (len(expected) - 1)]
    assert [
        [(step.role, step.call_id, step.text) for step in trace.steps if step.thread == thread.id][2:]
        for thread in trace.threads
    ] == list(expected.values())
    assert trace.answer == "0 is done."


def test_sub_agents_and_side_calls_are_told_apart(blobs):
    recorder, helper = Recorder(PROMPT), opening("Help with one part, and report back.", "Look in src.")
    exchange(recorder, opening("Give this a title."), saying("Counting"))  # A side call may have tools too.
    exchange(recorder, opening(), calling("a"))
    exchange(recorder, helper, calling("b"))
    exchange(recorder, [*helper, calling("b"), result("b", "x.py")], saying("One file."))
    exchange(recorder, opening(user="Look in docs."), saying("None."), agent="agent-7")
    exchange(recorder, [*opening(), calling("a"), result("a", "One file.")], saying("There is one."))
    trace = recorder.finish(blobs)

    assert [thread.id for thread in trace.threads] == ["side-1", "main", "subagent-1", "subagent-2"]
    assert trace.answer == "There is one."
    assert [event["message"]["role"] for event in transcript(trace)] == [
        *("user", "assistant", "assistant", "toolResult", "toolResult", "assistant")
    ]


def test_a_clock_in_the_system_prompt_does_not_split_the_thread(blobs):
    recorder = Recorder(PROMPT)
    exchange(recorder, opening("You are the agent. It is 10:59. Be brief."), calling("a"))
    exchange(
        recorder,
        [*opening("You are the agent. It is 11:00. Be brief."), calling("a"), result("a", "")],
        saying("0"),
    )

    assert {step.thread for step in recorder.finish(blobs).steps} == {"main"}


def test_the_main_thread_goes_on_after_its_history_is_summarised(blobs):
    recorder = Recorder(PROMPT)
    history = [*opening(), calling("a"), result("a", "many files")]
    exchange(recorder, opening(), calling("a"))
    exchange(recorder, history, calling("b"))
    exchange(recorder, [*opening("Summarise this chat."), *history[2:]], saying("Listed files."), tools=None)
    exchange(recorder, opening(user="So far: listed files."), saying("There are 9."))
    trace = recorder.finish(blobs)

    assert (trace.answer, [thread.kind for thread in trace.threads]) == ("There are 9.", ["main", "side"])


def test_a_provider_that_reuses_call_ids_loses_no_result(blobs):
    recorder, history = Recorder(PROMPT), opening()
    for output in ("first", "second", ""):
        exchange(recorder, history, calling("call_0"))
        history = [*history, calling("call_0"), result("call_0", output)]

    assert [step.text for step in recorder.finish(blobs).steps if step.role == "tool"] == ["first", "second"]


def test_graders_get_pawbenchs_shape(blobs):
    recorder = Recorder(PROMPT)
    exchange(recorder, opening(), calling("a", content="Looking.", reasoning_content="Use ls."))
    exchange(recorder, [*opening(), calling("a"), result("a", "x.py")], saying("One."))

    def event(role, text, *more):
        return {
            "type": "message",
            "message": {"role": role, "content": [{"type": "text", "text": text}, *more]},
        }

    assert transcript(recorder.finish(blobs)) == [
        event("user", PROMPT),
        event(
            "assistant",
            "[thinking]\nUse ls.\n\nLooking.",
            {
                "type": "toolCall",
                "name": "shell",
                "arguments": {"command": "ls"},
                "params": {"command": "ls"},
            },
        ),
        event("toolResult", "x.py"),
        event("assistant", "One."),
    ]


def test_a_trace_grows_with_its_turns_and_not_with_their_square(blobs):
    def stored_size(turns):
        recorder, history = Recorder(PROMPT), opening()
        for number in range(turns):
            exchange(recorder, history, calling(f"call{number}"))
            history = [*history, calling(f"call{number}"), result(f"call{number}", f"{number:04} " * 200)]
        return blobs.path(recorder.finish(blobs).save(blobs)).stat().st_size

    assert stored_size(200) <= 11 * stored_size(20)
