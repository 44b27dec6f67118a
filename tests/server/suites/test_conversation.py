"""The bundled suite of conversations, through the tools. Its wrong solutions are run by its audit, in test_audit.py."""

import json

import pytest

from tests.support.marks import isolated
from tests.support.model import Say, in_order, shell
from tests.support.suites import returning

MODEL = "openai/agent"
QUESTION = "Is that Harlow Dental or Harlow & Finch, and at what rate?"
ANSWER = "The solicitors, at 83.50 an hour."
INVOICE = {"number": "INV-0418", "client": "Harlow & Finch", "hours": 12, "hourly_rate": 83.5, "total": 1002}


@pytest.mark.slow
async def test_the_reference_solutions_score_one_and_doing_nothing_scores_zero(mcp):
    run = await mcp.run(suite="conversation", harnesses=["oracle", "noop"])
    scores = [(cell["harness"], cell["error"] or cell["score"]) for cell in await mcp.cells(run)]

    assert sorted(scores) == [("noop", 0)] * 7 + [("oracle", 1)] * 7


def asks_and_then_invoices(request):
    """An agent that writes the invoice only if it hears the answer in the conversation in which it asked."""
    history = json.dumps(request["messages"])
    if not request.get("tools") or "invoice written" in history:
        return Say("The invoice is ready.")
    if QUESTION in history and ANSWER in history:
        return shell(f"echo '{json.dumps(INVOICE)}' > invoice.json; echo invoice written")(request)
    return Say(QUESTION)


@pytest.mark.slow
@isolated
@pytest.mark.parametrize("harness", ["qwenpaw", "claude-code"])
async def test_a_harness_asks_the_simulated_user_and_acts_on_the_answer(mcp, model, harness):
    model.agent = asks_and_then_invoices
    model.judge = in_order(Say(ANSWER), Say("[DONE]"))

    run = await mcp.run(
        suite="conversation",
        tasks=["harlow-invoice"],
        harnesses=[harness],
        models=[MODEL],
        user_model="openai/judge-user",
    )
    cell = await mcp.only_cell(run)

    assert (cell["error"], cell["ended_by"], cell["score"]) == (None, "finished", 1)
    assert "Noor" in json.dumps(model.judge_requests)
    assert "Noor" not in json.dumps(model.agent_requests)


async def test_later_turns_and_the_persona_are_shown_only_with_the_grading(mcp):
    invoice = {"suite": "conversation", "task": "harlow-invoice"}
    shown = await mcp.call("get_task", **invoice)
    revealed = await mcp.call("get_task", **invoice, include_grading=True)
    mileage = await mcp.call("get_task", suite="conversation", task="mileage-claim", include_grading=True)

    assert (len(shown["turns"]), shown["has_simulated_user"]) == (2, True)
    assert "83.5" not in json.dumps(shown)
    assert "83.50" in revealed["later_turns"]
    assert "83.50" in revealed["persona"]
    assert [turn["new_session"] for turn in mileage["turns"]] == [False, False, True]
    assert "Otley depot" in mileage["later_turns"]
    assert "a conversation of several turns" in await mcp.error("grade_output", **invoice, answer="Done.")


@pytest.mark.slow
async def test_the_audit_probes_what_a_later_turn_asks_for(mcp):
    sessions = ["Hello.", "Say which city is the capital, Lima or Cusco, and save it to city.txt."]
    reply = "[event['reply'] for event in transcript if event['turn'] == 2 and 'reply' in event][0]"
    file = "here / 'city.txt'"
    await mcp.add(
        by_reply={
            "sessions": sessions,
            "solution": "",
            "checks": returning(f"{{'said': 'Lima' in {reply}}}"),
        },
        by_file={
            "sessions": sessions,
            "solution": "",
            "checks": returning(f"{{'saved': ({file}).exists() and b'Lima' in ({file}).read_bytes()}}"),
        },
    )

    while (audit := await mcp.call("audit_suite", suite="small"))["status"] == "running":
        pass

    found = [(finding["task"], finding["kind"]) for finding in audit["findings"]]
    assert found == [("by_file", "gameable"), ("by_reply", "gameable")]
