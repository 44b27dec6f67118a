"""A harness gives a model the same limits whether or not it knows the model's name."""

import json

import pytest

from pawbench_mcp.sandbox.harnesses.skills import description_warnings
from tests.support.marks import on, on_request
from tests.support.model import Say, shell, turns

DESCRIPTION = "How we write sums & products: use it whenever a number has to be put in a file for <others>."
SKILL = {
    "skills/tally-marks/SKILL.md": f'---\nname: tally-marks\ndescription: "{DESCRIPTION}"\n---\nUse digits.\n'
}
KNOWN_NAMES = {
    "claude-code": "claude-sonnet-4-6",
    "codex": "gpt-5.5",
    "gemini-cli": "gemini-3.5-flash",
    "hermes": "qwen3.6-plus",
    "openclaw": "claude-sonnet-4-6",
    "opencode": "claude-sonnet-4-6",
    "pi": "claude-sonnet-4-6",
    "qwen-code": "qwen3.6-plus",
    "qwenpaw": "qwen3.6-plus",
}
OWN_FAULTS = {"codex": "left out", "hermes": "cut short"}


def skill_warnings(episode):
    return [warning for warning in episode.warnings if "descriptions of these skills" in warning]


@pytest.mark.parametrize(
    ("listed", "warning"),
    [
        ("tally: How we write sums &amp; products: use it whenever a number has to be", "cut short"),
        ("tally", "left out"),
        (json.dumps(DESCRIPTION.replace("&", "&amp;").replace("<", "&lt;").replace(": ", ":\n")), None),
    ],
)
def test_a_description_that_does_not_reach_the_model_whole_is_named(listed, warning):
    found = description_warnings({"tally": DESCRIPTION, "bare": ""}, {"messages": [{"content": listed}]})

    assert [warning in text and text.endswith(": tally.") for text in found] == [True] * bool(warning)


@pytest.mark.slow
@pytest.mark.parametrize("harness", [*list(KNOWN_NAMES)[:3], *on_request(*list(KNOWN_NAMES)[3:])])
@on("docker")
async def test_limits_on_replies_tool_output_and_skills_are_the_same(cell_runner, model, harness):
    model.agent = turns(shell("seq 100000 130000"), Say("Done."))
    task = cell_runner.task(files=SKILL, timeout_seconds=600)
    limits, outputs = [], []
    for name in ("house-model", KNOWN_NAMES[harness]):
        chosen = cell_runner.model(context_tokens=200_000).model_copy(update={"model": f"hosted_vllm/{name}"})
        episode = await cell_runner.play(
            task, harness if harness == "openclaw" else f"{harness}+skills", model=chosen
        )
        last = [request for request in model.requests if request.get("tools")][-1]

        assert episode.ended_by == "finished", (episode.failure, cell_runner.log(episode))
        assert [OWN_FAULTS[harness] in text for text in skill_warnings(episode)] == [True] * (
            harness in OWN_FAULTS
        )
        limits.append(last.get("max_tokens") or last.get("max_completion_tokens"))
        outputs += [len(message["content"]) for message in last["messages"] if message["role"] == "tool"]

    assert limits[0] == limits[1]
    assert outputs[0] == pytest.approx(outputs[1], rel=0.1)


@pytest.mark.slow
@on("docker")
async def test_a_variant_gives_codex_its_skills_descriptions(cell_runner, model):
    episode = await cell_runner.play(
        cell_runner.task(files=SKILL, timeout_seconds=600), "codex+skills+skill-descriptions"
    )

    assert DESCRIPTION in json.dumps(model.requests[0])
    assert not skill_warnings(episode)
