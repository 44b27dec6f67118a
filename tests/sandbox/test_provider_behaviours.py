"""One table of things that providers do, which must have the same outcome in every harness.

By default every harness meets the passing failures together in one cell, and three meet each quick row.
PAWBENCH_TEST_EVERY_HARNESS runs the whole table.
"""

import base64
import io
import json
import re
from collections.abc import Callable
from dataclasses import dataclass, replace

import pytest
from PIL import Image

from pawbench_mcp.tasks.model.container import McpServer
from pawbench_mcp.tasks.model.files import file_entry
from tests.support.harnesses import INSTALLABLE, look_at
from tests.support.marks import ON_REQUEST, on
from tests.support.model import Fail, Say, in_order, shell, tool_names, turns, use
from tests.support.providers import (
    FAILURES,
    Answer,
    Anthropic,
    DashScope,
    Gemini,
    LocalServer,
    OpenAIResponses,
    Raw,
)
from tests.support.sessions import LOOKUP_SERVER, equipped
from tests.support.suites import PROMPT, SOLVE, png

pytestmark = pytest.mark.slow

QUICK_HARNESSES = ("builtin", "claude-code", "codex")
# Gemini CLI always sends temperature, top_p and top_k. Claude refuses that mix, so the gateway repeats the call.
REFUSED_PARAMETERS = {"gemini-cli": {"temperature", "top_k"}}
PICTURES = {"chart.png": (64, 64), "dot.png": (1, 1)}
LONG_NAME = "in_the_unabridged_dictionary_of_wading_birds_and_waterfowl"
ODD_SERVERS = [
    McpServer(name=server, command="python3", args=("-c", LOOKUP_SERVER, tool, "stdio"))
    for server, tool in [("birds", "field.guide"), ("reference-library", LONG_NAME)]
]


@dataclass(frozen=True)
class Behaviour:
    simulator: type
    script: Callable
    """Takes the harness's name, and returns the agent."""
    outcome: object = 1
    """The score, or the cause of the cell's error."""
    ending: str | None = "finished"
    """None if that is the harness's own choice, as when it is told of a refusal."""
    is_quick: bool = True
    servers: tuple = ()


def heard(request):
    return json.dumps([message for message in request["messages"] if message["role"] != "assistant"])


def solving(*steps):
    """An agent that takes each step until a request shows that it has worked, and then solves the task."""
    steps = (*steps, (shell(f"{SOLVE}; echo solved-$((6*7))"), "solved-42"))

    def respond(request):
        if PROMPT not in heard(request):
            return Say("What is the task?")
        for turn, sign in steps:
            if not (sign(request) if callable(sign) else sign in heard(request)):
                return turn(request) if callable(turn) else turn
        return Say("It is 42.")

    return respond


def echo(number):
    return shell(f"echo step-$(({number}+0))"), f"step-{number}"


def altered(agent, **changes):
    return lambda request: replace(Answer(**vars(agent(request))), **changes)


def first_altered(**changes):
    return lambda _: in_order(altered(solving(), text="Let me work that out first.", **changes), solving())


def once(name):
    failure = FAILURES[name]
    return Behaviour(failure.simulator, lambda _: in_order(failure.reply, solving()))


def always(name, outcome, ending=None):
    failure = FAILURES[name]
    return Behaviour(failure.simulator, lambda _: in_order(failure.reply), outcome, ending)


def once_solved(name, outcome=1):
    """The provider fails every request that shows that the task has been solved."""
    failure, agent = FAILURES[name], solving()

    def respond(request):
        return failure.reply if "solved-42" in heard(request) else agent(request)

    return Behaviour(failure.simulator, lambda _: respond, outcome, ending=None)


def passing_failures(_harness):
    failures = iter(["dashscope_token_limit", "finish_abort", "finish_malformed_tool_use"])
    agent = altered(solving(echo(1), echo(2)), call_id="call_0")

    def respond(request):
        """Each of the first three calls fails once."""
        respond.has_failed = not respond.has_failed
        name = next(failures, None) if respond.has_failed else None
        return FAILURES[name].reply if name else agent(request)

    respond.has_failed = False
    return respond


def broken_arguments(_harness):
    def break_off(request):
        [(tool, arguments)] = shell("ls")(request).calls
        return Say(calls=[(tool, json.dumps(arguments)[:-4])])

    return in_order(break_off, solving())


def picture_sizes(request):
    found = re.findall(r"data:image/\w+;base64,([\w+/=]+)", json.dumps(request["messages"]))
    return [Image.open(io.BytesIO(base64.b64decode(data))).size for data in found]


def refusing_images(harness):
    refusal = Raw(500, {"error": {"code": 500, "message": "image input is not supported"}})
    agent = solving((look_at(harness, "/workspace/chart.png"), "was left out"))
    return lambda request: refusal if picture_sizes(request) else agent(request)


def refusing_one_image(harness):
    both = Say(calls=[look_at(harness, f"/workspace/{name}").calls[0] for name in PICTURES])
    agent = solving((both, lambda request: (64, 64) in picture_sizes(request)))
    refusal = Fail(400, "The image length and width do not meet the model restrictions.")
    return lambda request: refusal if (1, 1) in picture_sizes(request) else agent(request)


def image_and_parallel_calls(harness):
    def two_at_once(request):
        return Say("Two at once.", echo(1)[0](request).calls + echo(2)[0](request).calls)

    return solving((look_at(harness, "/workspace/chart.png"), picture_sizes), (two_at_once, "step-2"))


def odd_tool_names(harness):
    def look_up(request):
        if harness == "pi":
            names = "ALL_TOOLS.map((tool) => tool.name).filter((name) => name.startsWith('mcp'))"
            return use(
                "codemode", code=f"return Promise.all({names}.map((name) => tools[name]({{word: 'heron'}})))"
            )
        if harness == "qwen-code":
            names = dict.fromkeys(re.findall(r"mcp__(?:birds|reference)[\w.-]+", heard(request)))
            return Say(
                calls=[("tool_call", {"name": name, "arguments": {"word": "heron"}}) for name in names]
            )
        functions = [tool["function"] for tool in request["tools"]]
        names = [function["name"] for function in functions if "Look up a word." in function["description"]]
        return Say(calls=[(name, {"word": "heron"}) for name in names])

    return solving((look_up, "field.guide knows heron"), (look_up, f"{LONG_NAME} knows heron"))


TABLE = {
    "passing_failures": Behaviour(LocalServer, passing_failures),
    # The agent gets past these.
    "repeated_call_id": Behaviour(DashScope, lambda _: altered(solving(echo(1), echo(2)), call_id="call_0")),
    "broken_arguments": Behaviour(DashScope, broken_arguments),
    "odd_tool_names": Behaviour(DashScope, odd_tool_names, servers=ODD_SERVERS),
    "images_refused_with_a_500": Behaviour(LocalServer, refusing_images),
    "one_image_refused": Behaviour(DashScope, refusing_one_image),
    "reply_breaks_off": Behaviour(DashScope, first_altered(breaks_off=True)),
    "no_token_counts": Behaviour(LocalServer, lambda _: altered(solving(), usage="missing")),
    "malformed_call": once("gemini_malformed_call"),
    "malformed_call_after_text": once("gemini_malformed_call_after_text"),
    "pause_in_a_reply": Behaviour(DashScope, first_altered(pause_seconds=330), is_quick=False),
    "silence_before_a_reply": Behaviour(DashScope, first_altered(after_seconds=330), is_quick=False),
    **{
        f"image_and_parallel_calls_{kind.__name__}": Behaviour(kind, image_and_parallel_calls)
        for kind in (Anthropic, DashScope, Gemini, OpenAIResponses)
    },
    # These are the agent's own doing, so what it left is graded.
    "loop_refused": once_solved("dashscope_repetitive"),
    "loop_refused_in_a_200": once_solved("dashscope_repetitive_in_200"),
    "history_refused_in_new_words": once_solved("unheard_of_refusal"),
    "reply_filtered": once_solved("finish_content_filter"),
    "calls_stay_malformed": always("gemini_malformed_call", 0),
    "request_stays_too_long": always("dashscope_too_long", 0),
    # These are not.
    "outage": always("bad_gateway", "passing"),
    "error_in_a_200": always("json_error_in_200", "passing"),
    "rate_limit": always("rate_limit", "rate_limit"),
    "task_filtered": always("data_inspection_failed", "content_filter"),
    "usage_limit": once_solved("anthropic_usage_limit", "no_credit"),
    "wrong_region": always("openai_region", "setup"),
}


def cases():
    for name, behaviour in TABLE.items():
        for harness in ("builtin", *INSTALLABLE):
            is_usual = name == "passing_failures" or (behaviour.is_quick and harness in QUICK_HARNESSES)
            yield pytest.param(name, harness, marks=() if is_usual else ON_REQUEST)


def task_with_pictures(cell_runner):
    task = cell_runner.task(timeout_seconds=900)
    pictures = {name: file_entry(cell_runner.resources.blobs, png(size)) for name, size in PICTURES.items()}
    return task.model_copy(update={"files": task.files | pictures})


@pytest.mark.parametrize(("name", "harness"), list(cases()))
@on("docker")
async def test_the_outcome_is_the_same_in_every_harness(cell_runner, simulate, name, harness):
    behaviour, task = TABLE[name], task_with_pictures(cell_runner)
    simulator, agent = simulate(behaviour.simulator), behaviour.script(harness)
    simulator.agent = lambda request: agent(request) if request["tools"] else Say("A title")

    variant = "+all-tools" if harness == "openclaw" and behaviour.servers else ""
    with equipped(*behaviour.servers, transports=()):
        episode = await cell_runner.play(task, harness + variant, model=simulator.model(), max_steps=12)
    failure = episode.failure
    outcome = failure.cause if failure else (await cell_runner.grade(task, episode)).score

    assert outcome == behaviour.outcome, (failure, episode.warnings, cell_runner.log(episode)[-3000:])
    if behaviour.ending:
        assert episode.ended_by == behaviour.ending, (episode.warnings, cell_runner.log(episode)[-3000:])
        assert {refusal.rule for refusal in simulator.refusals} <= REFUSED_PARAMETERS.get(harness, set())
        assert not simulator.lost_reasoning


@on("docker")
async def test_claude_code_is_fitted_to_a_text_only_model(cell_runner, simulate):
    simulator = simulate(DashScope)
    simulator.agent = turns(
        look_at("claude-code", "/workspace/chart.png"), shell("echo window-$CLAUDE_CODE_MAX_CONTEXT_TOKENS")
    )
    model = simulator.model("qwen-max", context_tokens=200_000)
    episode = await cell_runner.play(task_with_pictures(cell_runner), "claude-code", model=model)
    last_request = json.dumps(simulator.requests[-1])

    assert (episode.ended_by, simulator.refusals) == ("finished", []), cell_runner.log(episode)
    assert "you cannot see images" in last_request
    assert "window-200000" in last_request
    assert "WebSearch" not in tool_names(simulator.chats[-1])


@pytest.mark.parametrize("harness", ["builtin", "claude-code"])
@on("docker")
async def test_a_harness_that_goes_on_after_a_cut_off_reply_gets_its_score(cell_runner, simulate, harness):
    simulator = simulate(DashScope)
    simulator.agent = in_order(Answer("The first step is to", finish="length"), shell(SOLVE), Say("Done."))
    task = cell_runner.task(timeout_seconds=600)
    episode = await cell_runner.play(task, harness, model=simulator.model())

    assert (episode.ended_by, episode.failure) == ("finished", None), cell_runner.log(episode)
    assert (await cell_runner.grade(task, episode)).score == 1
    assert sum(step.is_cut_off for step in cell_runner.trace(episode).steps) == 1
