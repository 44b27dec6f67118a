"""Building one trace from model traffic, whatever the harness does to the history."""

import json
from collections import defaultdict

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pawbench_mcp.grading.transcript import transcript
from pawbench_mcp.sandbox.gateway.trace.recorder import Recorder
from pawbench_mcp.server.api.traces import step_views
from pawbench_mcp.store.blobs import BlobFolder
from pawbench_mcp.tasks.model.trace import Step, Trace
from pawbench_mcp.tasks.model.usage import Usage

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


def user(text):
    return {"role": "user", "content": text}


def marked(trace, mark):
    return [(step.turn, step.text) for step in trace.steps if getattr(step, mark)]


def threads_of(trace):
    return {step.text: step.thread for step in trace.steps if step.role == "assistant" and step.text}


MADE_UP = [*opening(user="This is the workspace."), saying("Got it.")]


def test_a_made_up_opening_exchange_is_not_the_models_and_does_not_join_threads(blobs):
    recorder = Recorder(PROMPT)
    exchange(recorder, [*MADE_UP, user(PROMPT)], calling("a"))
    exchange(recorder, [*MADE_UP, user("Look in src.")], saying("One in src."))
    exchange(recorder, [*MADE_UP, user("Look in docs.")], saying("None in docs."))
    exchange(recorder, [*MADE_UP, user(PROMPT), calling("a"), result("a", "1")], saying("One."))
    trace = recorder.finish(blobs)

    assert threads_of(trace) == {"One in src.": "subagent-1", "None in docs.": "subagent-2", "One.": "main"}
    assert marked(trace, "is_users_message") == [(1, PROMPT)]


def test_titles_are_side_calls_whenever_they_come(blobs):
    recorder = Recorder(PROMPT)
    exchange(recorder, [*opening("Write a title.", "Name this:"), user(PROMPT)], saying("Before"), tools=None)
    exchange(recorder, opening(), saying("One."))
    exchange(recorder, [*opening(), saying("One."), user("Name this chat.")], saying("After"), tools=None)

    assert threads_of(recorder.finish(blobs)) == {"Before": "side-1", "One.": "main", "After": "side-2"}
    assert recorder.last_reply() == "One."


def test_notes_that_a_harness_takes_after_the_answer_are_not_the_answer(blobs):
    recorder = Recorder(PROMPT)
    exchange(recorder, opening(), saying("Three."))
    taking_notes = [
        *opening(system="Update your memory."),
        saying("Three."),
        {"role": "user", "content": "Go."},
    ]
    exchange(recorder, taking_notes, saying("Nothing to keep."))

    assert recorder.finish(blobs).answer == "Three."


def test_a_last_call_without_tools_for_the_answer_stays_in_the_main_thread():
    recorder = Recorder(PROMPT)
    exchange(recorder, opening(), calling("a"))
    exchange(
        recorder,
        [*opening(), calling("a"), result("a", "x"), user("Answer now.")],
        saying("One."),
        tools=None,
    )

    assert recorder.last_reply() == "One."


@pytest.mark.parametrize("calls", [1, 3])
@pytest.mark.parametrize(
    "compacted",
    [
        lambda _: opening(user="Summary"),
        lambda _: [*opening(), user("Summary")],
        lambda _: [*opening(user="Summary"), saying("Got it."), user("Go on.")],
        lambda history: [*opening(user="Summary"), *history[4:]],
    ],
    ids=["summary only", "prompt kept", "made-up reply", "end kept"],
)
def test_the_first_step_after_a_compaction_is_marked(blobs, compacted, calls):
    recorder, history = Recorder(PROMPT), opening()
    for number in range(calls):
        exchange(recorder, history, calling(f"call{number}"))
        history = [*history, calling(f"call{number}"), result(f"call{number}", "old")]
    exchange(recorder, opening("Summarise this chat.", "The chat"), saying("Summary"), tools=None)
    history = compacted(history)
    exchange(recorder, history, calling("call0"))
    exchange(recorder, [*history, calling("call0"), result("call0", "new")], saying("One."))
    trace = recorder.finish(blobs)

    [position] = [index for index, step in enumerate(trace.steps) if step.follows_compaction]
    assert trace.steps[position - 1].thread == "side-1"
    assert {step.thread for step in trace.steps[position:]} == {"main"}
    assert [step.text for step in trace.steps[-2:]] == ["new", "One."]
    assert marked(trace, "is_users_message") == [(1, PROMPT)]
    assert [view.follows_compaction for view in step_views(trace, "", "brief")].index(True) == position


def test_rewritten_ids_and_a_discarded_reply_are_no_compaction(blobs):
    recorder = Recorder(PROMPT)
    exchange(recorder, opening(), calling("a"))
    for _ in range(2):
        exchange(recorder, [*opening(), calling("a"), result("a", "x")], calling("b"))
    renamed = [calling("shell-a"), result("shell-a", "x"), calling("shell-b"), result("shell-b", "y")]
    exchange(recorder, [*opening(), *renamed], saying("One."))

    assert marked(recorder.finish(blobs), "follows_compaction") == []


@pytest.mark.slow
@given(
    script=st.lists(
        st.tuples(
            st.sampled_from(["Go on.", "Yes", PROMPT]), st.sampled_from(["same", "fresh", "compacted"])
        ),
        min_size=1,
        max_size=5,
    ),
    wraps=st.booleans(),
    changes_system=st.booleans(),
)
def test_every_turn_is_in_the_main_thread_with_its_marks(tmp_path_factory, script, wraps, changes_system):
    """A turn is the user's message, and what has become of the history before it."""
    blobs = BlobFolder(tmp_path_factory.getbasetemp() / "blobs")
    recorder, history, expected = Recorder(PROMPT), [], defaultdict(list)
    for number, (message, start) in enumerate(script, start=1):
        recorder.begin_turn(message, new_session=start == "fresh")
        assert recorder.last_reply() == ""
        if start != "same" and number > 1:
            history = [] if start == "fresh" else [user(f"Summary {number}. The user said: {message}")]
            expected["starts_session" if start == "fresh" else "follows_compaction"].append(number)

        system = {"role": "system", "content": str(number) * 30 if changes_system else "You are the agent."}
        said = f"<u>{message}</u>" if wraps else message
        expected["said"].append((number, said))
        exchange(recorder, opening("Write a title.", message), saying("A title"), tools=None)
        exchange(recorder, [system, *history, user(said)], calling(f"call{number}"))
        acted = [calling(f"call{number}"), result(f"call{number}", "x")]
        exchange(recorder, [system, *history, user(said), *acted], saying("Done."))
        history += [user(message), *acted, saying("Done.")]  # The wrapping is gone in later turns.

        assert recorder.last_reply() == "Done."
        assert recorder.finish(blobs) == recorder.finish(blobs)

    trace = recorder.finish(blobs)
    main = [step for step in trace.steps if step.thread == "main"]
    assert marked(trace, "is_users_message") == expected["said"]
    assert [step.turn for step in main if step.role == "tool"] == list(range(1, len(script) + 1))
    assert sum(step.role == "user" for step in main) == len(script) + len(expected["follows_compaction"])
    assert {step.text for step in trace.steps if step.role == "assistant" and step not in main} == {"A title"}
    for mark in ("starts_session", "follows_compaction"):
        assert [turn for turn, _ in marked(trace, mark)] == expected[mark]


def test_an_agent_without_a_model_has_turns_and_an_unanswered_turn_keeps_its_message(blobs):
    recorder = Recorder(PROMPT)
    for message, new_session in (("First", True), ("Again", False), ("Again", True)):
        recorder.begin_turn(message, new_session=new_session)
        recorder.add(Step(role="assistant", text=f"After {message}"))
        assert recorder.last_reply() == f"After {message}"
    recorder.begin_turn("Last", new_session=False)
    trace = recorder.finish(blobs)

    assert marked(trace, "is_users_message") == [(1, "First"), (2, "Again"), (3, "Again"), (4, "Last")]
    assert marked(trace, "starts_session") == [(3, "Again")]
    assert marked(trace, "follows_compaction") == []
    assert [thread.id for thread in trace.threads] == ["main"]


def test_a_message_that_the_harness_has_reworded_is_still_the_users(blobs):
    recorder = Recorder("/review")
    exchange(recorder, [*MADE_UP, user("Review the code.")], saying("Fine."))

    assert marked(recorder.finish(blobs), "is_users_message") == [(1, "Review the code.")]


def test_a_harnesss_message_that_comes_again_after_a_compaction_is_recorded_again(blobs):
    recorder, history = Recorder(PROMPT), opening()
    for number in "12":
        exchange(recorder, history, calling(number))
        history = [*history, calling(number), result(number, "x"), user("Summarise this chat.")]
        exchange(recorder, history, saying(f"Summary {number}"))
        history = [*opening(), user(f"Summary {number}")]
    exchange(recorder, history, saying("One."))
    trace = recorder.finish(blobs)

    assert [step.text for step in trace.steps].count("Summarise this chat.") == 2
    assert marked(trace, "follows_compaction") == [(1, "Summary 1"), (1, "Summary 2")]
