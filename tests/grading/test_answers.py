"""Telling a variant that holds a task's answer from one that gives a general rule."""

import pytest

from pawbench_mcp.grading.audit.answers import tasks_answered_by
from pawbench_mcp.tasks.model.files import file_entry
from pawbench_mcp.tasks.model.harness import Variant
from tests.support.suites import load_task, returning

EXPECTED = (
    "The late invoices all come from the northern office, whose clerk keyed each date the wrong way round."
)


@pytest.mark.parametrize(
    ("text", "is_answer"),
    [
        ("The total is 48,213.50, so write that.", True),
        (f"Remember: {EXPECTED.upper()}", True),
        ("In ledger-7, say marmalade.", True),
        ("Marmalade is not a number.", False),
        ("Look up order 77123 first.", False),
        ("Use ISO-8601 dates such as in 2025, and keep lines under 1000 characters.", False),
    ],
)
def test_an_answer_is_what_the_task_hides_and_its_prompt_does_not_say(tmp_path, blobs, text, is_answer):
    task = load_task(
        tmp_path,
        blobs,
        prompt="Total the order 77123.",
        solution="echo 48213.50 > total-2025.txt  # order 77123, ISO-8601, 1000",
        expected=EXPECTED,
        checks=returning("{'right': (here / 'word').read_text() == 'marmalade'}"),
    ).model_copy(update={"id": "ledger-7"})
    in_a_skill = {"notes/SKILL.md": file_entry(blobs, text.encode())}

    for variant in (Variant(name="v", instructions=text), Variant(name="v", skills=in_a_skill)):
        assert tasks_answered_by([variant], [task], blobs) == ["ledger-7"] * is_answer
