"""Which words of a recorded reply are replaced in a fork, and which are the model's own."""

import pytest

from pawbench_mcp.sandbox.gateway.replay import IdMap


def served(recorded, now, reply, said_before=""):
    ids = IdMap()
    ids.exclude(said_before)
    ids.learn(recorded, now)
    return ids.replace(reply)[0]


@pytest.mark.parametrize(
    ("result", "reply", "old", "new"),
    [
        ("Process running with session ID {}\nOutput:", '{{"session_id": {}, "chars": ""}}', "81204", "5117"),
        (
            "Running in background with ID: {0}. Output: /tmp/tasks/{0}.output",
            "cat {}.output",
            "bqxkzw",
            "b1x9",
        ),
        ("Command still running (session {}, pid 40).", '{{"sessionId": "{}"}}', "brisk-otter", "calm-reef"),
        ('{{"session_id": "{}", "exit_code": 0}}', '{{"session_id": "{}"}}', "proc_1a2b3c", "proc_ffeedd"),
        ("/tmp/tmp.{}", '{{"command": "cd /tmp/tmp.{}"}}', "aBcDeFgHiJ", "Zx81kQpLmn"),
        ("{}", '{{"content": "first\\n{}"}}', "9f1c2e7a-07b4-4c55", "03aa71de-9c1f-4d02"),
        ("Background PIDs: {}", "kill -9 {}; head -n 57 log", "57", "61"),
    ],
)
def test_an_id_is_replaced(result, reply, old, new):
    assert served(result.format(old), result.format(new), reply.format(old)) == reply.format(new)


@pytest.mark.parametrize(
    ("recorded", "now", "reply"),
    [
        ("The total is 104233", "The total is 104977", "echo 104233 > answer.txt"),
        ("session closed", "session opened", "It is closed."),
        ("a1b2c3\nd4e5f6", "d4e5f6\na1b2c3", "cat a1b2c3"),
        ("a1b2c3\nd4e5f6", "a7b8c9", "cat a1b2c3"),
        ("ID: 81204", "ID: 5117", "echo 812040 x81204"),
    ],
)
def test_a_figure_a_plain_word_and_a_doubtful_match_stay(recorded, now, reply):
    assert served(recorded, now, reply) == reply


def test_a_word_that_the_user_or_the_model_chose_stays():
    assert (
        served("saved report2026", "saved report2027", "cat report2026", "Make report2026.")
        == "cat report2026"
    )


def test_several_ids_in_one_result_keep_their_order():
    assert served("ID 1111\nID 2222", "ID 4444\nID 3333", "2222 1111") == "3333 4444"
