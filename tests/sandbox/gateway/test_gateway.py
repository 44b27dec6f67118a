"""The gateway, called over HTTP from inside a sandbox, as a harness calls it."""

import base64
import json
from contextlib import asynccontextmanager
from dataclasses import dataclass

import pytest

from pawbench_mcp.sandbox.gateway import provider
from pawbench_mcp.sandbox.gateway.endpoint import Endpoint, serve_gateway
from pawbench_mcp.sandbox.gateway.gateway import Gateway
from pawbench_mcp.sandbox.gateway.spending import BudgetSpentError
from pawbench_mcp.sandbox.runtime.retries import Retries
from pawbench_mcp.sandbox.runtime.sandbox import Sandbox
from pawbench_mcp.tasks.model.failure import ProviderError
from pawbench_mcp.tasks.model.usage import Budget
from tests.support.model import KEY, Fail, Say, in_order
from tests.support.suites import png

POST = """
import sys, urllib.error, urllib.request
request = urllib.request.Request(sys.argv[1], sys.stdin.buffer.read(), {"x-api-key": sys.argv[2]})
try:
    response = urllib.request.urlopen(request)
except urllib.error.HTTPError as error:
    response = error
print(response.status, response.read().decode())
"""
HELLO = {"model": "anything", "max_tokens": 50, "messages": [{"role": "user", "content": "Hello"}]}
TWO_CALLS = Say(
    "On it now", [("read", {"path": "é.txt"}), ("read", {"path": "b.txt"})], reasoning="Two files."
)
TOO_LONG = Fail(400, "This model's maximum context length is 8192 tokens.")
CHAT, MESSAGES = "/v1/chat/completions", "/v1/messages?beta=true"


@dataclass
class Line:
    gateway: Gateway
    endpoint: Endpoint
    sandbox: Sandbox

    async def post(self, path, body, token=None):
        command = ["python3", "-c", POST, self.endpoint.origin + path, token or self.endpoint.token]
        result = await self.sandbox.run(
            command, stdin=body if isinstance(body, bytes) else json.dumps(body).encode()
        )
        status, text = result.text.split(" ", 1)
        return int(status), text

    async def json(self, path, body):
        return json.loads((await self.post(path, body))[1])

    async def events(self, path, body):
        _, text = await self.post(path, body | {"stream": True})
        return [json.loads(line[6:]) for line in text.splitlines() if line.startswith("data: {")]


@pytest.fixture
def open_line(cell_runner):
    @asynccontextmanager
    async def opened(model=None, **options):
        await provider.warm_up()
        sandboxes = cell_runner.resources.sandboxes
        gateway = Gateway(
            model or cell_runner.model(),
            cell_runner.resources.retries,
            cell_runner.resources.ledger,
            **options,
        )
        async with (
            sandboxes.open(await sandboxes.environment("stock"), seconds=120) as sandbox,
            serve_gateway(gateway, sandbox) as endpoint,
        ):
            yield Line(gateway, endpoint, sandbox)

    return opened


@pytest.fixture
async def line(open_line):
    async with open_line() as opened:
        yield opened


async def test_a_chat_call_reaches_the_cells_model_with_the_real_key(line, model):
    reply = await line.json(CHAT, HELLO)

    assert reply["choices"][0]["message"]["content"] == "Done."
    assert (model.requests[0]["model"], model.keys) == ("agent", [KEY])
    assert (line.gateway.usage.tokens, line.gateway.usage.cost_usd) == (120, None)


async def test_a_chat_stream_comes_in_pieces_and_is_counted(open_line, cell_runner, model):
    model.agent = in_order(Say("one two three"))
    async with open_line(cell_runner.model(input_price=2, output_price=10)) as line:
        events = await line.events(CHAT, HELLO)

    assert [text for event in events if (text := event["choices"][0]["delta"].get("content"))] == [
        "one",
        " two",
        " three",
    ]
    assert line.gateway.usage.cost_usd == pytest.approx(100 * 2e-6 + 20 * 10e-6)


async def test_a_model_in_litellms_table_is_priced_from_it(open_line, cell_runner):
    async with open_line(cell_runner.model("gpt-4o")) as line:
        await line.post(CHAT, HELLO)

    assert line.gateway.usage.cost_usd == pytest.approx(100 * 2.5e-6 + 20 * 10e-6)


async def test_a_wrong_token_path_or_body_is_refused_and_costs_nothing(line, model):
    assert (await line.post(CHAT, HELLO, token="sk-cell-other"))[0] == 401
    assert (await line.post("/v1/embeddings", HELLO))[0] == 404
    assert [(await line.post(CHAT, body))[0] for body in (b"{", b"[]", b'{"messages": 3}')] == [400] * 3
    assert (await line.post(MESSAGES, {"messages": [{"role": "user", "content": []}]}))[0] == 400
    assert not model.requests


async def test_a_caller_can_neither_redirect_the_key_nor_fetch_through_the_host(line, model):
    remote = {"type": "image_url", "image_url": {"url": f"{model.url}/picture.png"}}
    steering = {"api_base": f"{model.url}/elsewhere", "api_key": "theirs", "mock_response": "free", "n": 9}
    body = {
        "messages": [{"role": "user", "content": [remote]}],
        "tools": [{"type": "web_search"}],
        **steering,
    }

    assert (await line.json(CHAT, body))["choices"][0]["message"]["content"] == "Done."
    assert (model.keys, model.requests[0].keys()) == ([KEY], {"model", "messages"})
    assert "picture.png" not in json.dumps(model.requests)


async def test_half_a_surrogate_pair_does_not_break_a_call(line):
    assert (await line.post(CHAT, b'{"messages": [{"role": "user", "content": "cut \\ud83d"}]}'))[0] == 200


@pytest.mark.parametrize("status", [429, 500, 503])
async def test_a_passing_failure_is_retried_and_its_wait_is_given_back(open_line, model, status):
    model.agent = in_order(Fail(status, headers={"retry-after": "0.3"}), Fail(status), Say("At last"))
    delays = []
    async with open_line(on_delay=delays.append) as line:
        reply = await line.json(CHAT, HELLO)

    assert (reply["choices"][0]["message"]["content"], len(model.requests)) == ("At last", 3)
    assert 0.3 in delays
    line.gateway.check_provider()


def test_waits_double_up_to_a_cap_that_binds_retry_after_too():
    retries = Retries(first_seconds=1, most_seconds=60)

    assert 6 <= retries.wait(4) <= 8
    assert retries.wait(10_000) == retries.wait(1, retry_after=3600) == 60


async def test_a_rejected_key_stops_the_run_at_once_and_is_not_quoted(open_line, model):
    model.agent = in_order(Fail(401, f"Incorrect API key provided: {KEY}"))
    with pytest.raises(ProviderError) as raised:
        async with open_line() as line:
            await line.post(CHAT, HELLO)

    assert (raised.value.failure.stops_run, len(model.requests)) == (True, 1)
    assert KEY not in str(raised.value)


@pytest.mark.parametrize(
    ("path", "sign"), [(CHAT, "context_length_exceeded"), (MESSAGES, "prompt is too long")]
)
@pytest.mark.parametrize("stream", [False, True])
async def test_a_request_that_is_too_long_goes_back_to_the_harness_unretried(line, model, path, sign, stream):
    model.agent = in_order(TOO_LONG)
    status, text = await line.post(path, HELLO | {"stream": stream})

    assert (status, len(model.requests)) == (400, 1)
    assert sign in text
    line.gateway.check_provider()


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (CHAT, HELLO),
        (MESSAGES, HELLO),
        ("/v1/responses", {"input": "Hello"}),
        ("/v1beta/models/any:streamGenerateContent", {"contents": [{"parts": [{"text": "Hello"}]}]}),
    ],
)
async def test_a_harness_gets_events_while_the_provider_is_silent(line, model, monkeypatch, path, body):
    model.agent = in_order(Say("Hi"), Say("Hi", after_seconds=0.2))
    usual = await line.events(path, body)
    monkeypatch.setattr("pawbench_mcp.sandbox.gateway.endpoint.KEEP_ALIVE_SECONDS", 0.01)
    monkeypatch.setattr("pawbench_mcp.sandbox.gateway.endpoint.FIRST_EVENT_SECONDS", 0)
    kept_alive = await line.events(path, body)

    assert len(kept_alive) > len(usual)
    assert json.dumps(kept_alive).count('"Hi"') == json.dumps(usual).count('"Hi"')


async def test_a_stream_that_breaks_off_is_the_providers_fault_unless_a_later_call_works(line, model):
    model.agent = in_order(Say("half of it", breaks_off=True), Say("all of it"))

    assert "error" in (await line.events(CHAT, HELLO))[-1]
    with pytest.raises(ProviderError):
        line.gateway.check_provider()

    await line.events(CHAT, HELLO)
    line.gateway.check_provider()


async def test_a_side_call_neither_spoils_nor_excuses_the_agents_last_call(line, model):
    acting = HELLO | {"tools": [{"type": "function", "function": {"name": "shell"}}]}
    model.agent = in_order(Say("Done."), Fail(400), Fail(400), Say("A title"))

    await line.post(CHAT, acting)
    await line.post(CHAT, HELLO)
    line.gateway.check_provider()

    await line.post(CHAT, acting)
    await line.post(CHAT, HELLO)
    with pytest.raises(ProviderError):
        line.gateway.check_provider()


async def test_no_call_starts_once_the_cells_budget_is_spent(open_line, model):
    with pytest.raises(BudgetSpentError, match="cell"):
        async with open_line(budget=Budget(tokens=200)) as line:
            for _ in range(5):
                await line.post(CHAT, HELLO)

    assert len(model.requests) == 2


async def test_an_anthropic_request_keeps_its_images_reasoning_and_parallel_calls(line, model):
    data = base64.b64encode(png()).decode()
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}}
    uses = [{"type": "tool_use", "id": name, "name": "read", "input": {"path": name}} for name in "ab"]
    results = [
        {"type": "tool_result", "tool_use_id": "a", "content": [image]},
        {"type": "tool_result", "tool_use_id": "b", "content": "text of b"},
    ]
    body = HELLO | {
        "system": [{"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}],
        "thinking": {"type": "adaptive"},
        "tools": [{"name": "read", "input_schema": {"type": "object"}}],
        "messages": [
            *HELLO["messages"],
            {
                "role": "assistant",
                "content": [{"type": "thinking", "thinking": "Both.", "signature": ""}, *uses],
            },
            {"role": "user", "content": results},
        ],
    }
    await line.post(MESSAGES, body)
    system, _, assistant, first, second, pictures = model.requests[0]["messages"]

    assert system == {"role": "system", "content": "Be brief."}
    assert assistant["reasoning_content"] == "Both."
    assert [call["function"]["arguments"] for call in assistant["tool_calls"]] == [
        '{"path": "a"}',
        '{"path": "b"}',
    ]
    assert (first["tool_call_id"], second["tool_call_id"], second["content"]) == ("a", "b", "text of b")
    assert pictures["content"] == [
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}}
    ]
    assert model.requests[0]["tools"][0]["function"]["name"] == "read"


async def test_an_anthropic_reply_keeps_its_reasoning_and_parallel_calls(line, model):
    model.agent = in_order(TWO_CALLS)
    reply = await line.json(MESSAGES, HELLO)
    thinking, text, *uses = reply["content"]

    assert (thinking["thinking"], text["text"], reply["stop_reason"]) == (
        "Two files.",
        "On it now",
        "tool_use",
    )
    assert [(use["name"], use["input"]) for use in uses] == TWO_CALLS.calls
    assert reply["usage"] == {"input_tokens": 100, "output_tokens": 20}


async def test_an_anthropic_stream_has_one_block_open_at_a_time(line, model):
    model.agent = in_order(TWO_CALLS)
    events = await line.events(MESSAGES, HELLO)
    edges = [
        (event["type"], event["index"])
        for event in events
        if event["type"] in ("content_block_start", "content_block_stop")
    ]

    def joined(index, field):
        return "".join(
            event["delta"][field] for event in events if event.get("index") == index and "delta" in event
        )

    assert edges == [(f"content_block_{edge}", index) for index in range(4) for edge in ("start", "stop")]
    assert (joined(0, "thinking"), joined(1, "text")) == ("Two files.", "On it now")
    assert [json.loads(joined(index, "partial_json")) for index in (2, 3)] == [
        call[1] for call in TWO_CALLS.calls
    ]
    assert [events[0]["type"], events[-2]["delta"]["stop_reason"], events[-1]["type"]] == [
        "message_start",
        "tool_use",
        "message_stop",
    ]
