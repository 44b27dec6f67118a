import json

import pytest

from pawbench_mcp.grading.checkers.harbor_reward import read
from pawbench_mcp.tasks.model.failure import GraderError
from pawbench_mcp.tasks.model.files import Entry, file_entry


@pytest.fixture
def reward(blobs):
    def of(is_composite=False, key="", **files):
        tree = {name.replace("_", "."): file_entry(blobs, text.encode()) for name, text in files.items()}
        return read(tree, blobs, is_composite, key)

    return of


@pytest.mark.parametrize(
    ("files", "score"),
    [
        ({"reward_txt": "\ufeff 0.25\r\n"}, 0.25),
        ({"reward_txt": "0", "reward_json": '{"reward": 1}'}, 1),
        ({"reward_json": '{"accuracy": 0.5}'}, 0.5),
        ({"reward_json": '{"style": 1, "overall": 0.5, "tests_total": 8}'}, 0.5),
    ],
)
def test_the_reward_is_the_score(reward, files, score):
    assert reward(**files).score == score


@pytest.mark.parametrize(("text", "count"), [("0", 1), ("passed", 1), ("0.67\n", 0)])
def test_reward_files_that_disagree_give_a_warning(reward, text, count):
    checked = reward(reward_json='{"reward": 0.6667}', reward_txt=text)

    assert checked.score == 0.6667
    assert ["reward.txt holds" in warning for warning in checked.warnings] == [True] * count


@pytest.mark.parametrize(
    ("written", "others", "score", "rule"),
    [
        ({"reward": 0.5, "_meta_found": 1, "_meta_": {"a": 1}, "why": "text", "late": None}, {}, 0.5, None),
        ({"right": 0.5, "_meta_found": 1}, {}, 0.5, None),
        ({"right": 1, "fast": 0, "reward": 0.2}, {"key": "right", "reward_txt": "0.2"}, 1, None),
        ({"score": 0.25, "style": 1}, {}, 0.25, "its key 'score'"),
        ({"reward": 0.25, "style": 1}, {"key": "right"}, 0.25, "no key 'right'"),
        ({"right": 1, "fast": 0}, {"reward_txt": "0.8"}, 0.8, "the number in reward.txt"),
        ({"right": 1, "fast": 0, "lines": 80, "tests_failed": 0}, {}, 0.5, "the mean of right, fast."),
    ],
)
def test_notes_are_ignored_and_a_rule_that_chose_the_score_is_stated(reward, written, others, score, rule):
    checked = reward(reward_json=json.dumps(written), **others)

    assert checked.score == score
    assert [rule in warning for warning in checked.warnings] == ([True] if rule else [])
    assert "_meta_found" not in checked.values


def test_other_fractions_are_checks_and_counts_are_not(reward):
    checked = reward(reward_json='{"reward": 0.5, "style": true, "lines": 80, "tests_passed": 1}')

    assert checked.values == {"reward": 0.5, "style": 1}


@pytest.mark.parametrize(
    "files",
    [
        {},
        *({"reward_txt": text} for text in ("", "7", "-1", "nan", "inf", "passed")),
        *({"reward_json": text, "reward_txt": "1"} for text in ("", "{", "{}", "[1]", '{"reward": "1"}')),
        *(
            {"reward_json": text}
            for text in (
                '{"reward": NaN}',
                '{"a": 2, "b": 3}',
                '{"a": 1, "b": null}',
                '{"score": "1", "b": 1}',
                f'{{"reward": {"9" * 400}}}',
            )
        ),
    ],
)
def test_anything_else_is_the_graders_error(reward, files):
    with pytest.raises(GraderError):
        reward(**files)


def test_a_reward_that_is_a_link_is_not_followed(blobs):
    with pytest.raises(GraderError):
        read({"reward.txt": Entry(kind="link", target="/app/mine")}, blobs)


def test_a_judge_that_failed_is_an_error_although_its_verifier_says_zero(reward):
    report = {"test_status": "judge_error", "verdicts": [{"status": "judge_error", "reason": "timed out"}]}

    with pytest.raises(GraderError, match="timed out"):
        reward(is_composite=True, reward_json='{"reward": 0}', score_json=json.dumps(report))
    assert reward(reward_txt="0.8", score_json=json.dumps(report)).score == 0.8
