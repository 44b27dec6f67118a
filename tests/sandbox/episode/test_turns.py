"""One loop gives an agent the user's messages, in one session or in several."""

from pawbench_mcp.tasks.conversation import Turn
from tests.support.suites import PROMPT


def user_messages(request):
    return [message["content"] for message in request["messages"] if message["role"] == "user"]


async def test_a_further_message_continues_the_conversation_and_a_new_session_does_not(studio, model):
    later = (Turn(message="And again?"), Turn(message="Who are you?", new_session=True))
    episode = await studio.play(studio.task(), "builtin+no-verify", later_turns=later)
    said = [step.text for step in studio.trace(episode).steps if step.role == "user"]

    assert episode.ended_by == "finished"
    assert [user_messages(request) for request in model.requests] == [
        [PROMPT],
        [PROMPT, "And again?"],
        ["Who are you?"],
    ]
    assert said == [PROMPT, "And again?", "Who are you?"]


async def test_a_one_turn_harness_takes_a_new_session_over_the_same_files(studio):
    own = {"command": "cat >> heard.txt"}
    episode = await studio.play(
        studio.task(), "mine", own, later_turns=(Turn(message=" More.", new_session=True),)
    )

    assert studio.files(episode.workspace)["heard.txt"].decode() == f"{PROMPT} More."


async def test_a_one_turn_harness_cannot_continue_and_that_is_not_its_score(studio):
    episode = await studio.play(
        studio.task(), "mine", {"command": "true"}, later_turns=(Turn(message="More."),)
    )

    assert episode.failure.kind == "task"
    assert "cannot continue a conversation" in episode.failure.message
