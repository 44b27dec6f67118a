"""What the gateway repairs, so that a provider's habits do not favour one harness."""

import base64
import json

import anyio
import pytest

from pawbench_mcp.sandbox.gateway.chat import Reply, image_part, text_part
from pawbench_mcp.sandbox.gateway.repairs import CallIds
from tests.support.gateways import ASK, SHELL, ask, gateway_to
from tests.support.model import Fail, Say, in_order, tool_names, use
from tests.support.providers import Answer, DashScope, LocalServer, OpenAIChat, OpenRouter, Raw
from tests.support.providers.prompts import chat_call, count_images
from tests.support.suites import png

both_ways = pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])


def picture(size):
    return image_part(f"data:image/png;base64,{base64.b64encode(png((size, size))).decode()}")


def showing(*pictures):
    return {"messages": [{"role": "user", "content": [text_part("Look."), *pictures]}]}


def sent_pictures(request):
    content = request["messages"][0]["content"]
    return [part for part in content if part["type"] == "image_url"] if isinstance(content, list) else []


@pytest.mark.parametrize(
    ("given", "made"),
    [
        (["call_0", "call_0", "call_1"], ["call_0", "call_1", "call_2"]),
        (["functions.read:0", "functions.read:0"], ["functions.read:0", "functions.read:1"]),
        (["", None, "a-b", "a_b"], ["call_0", "call_1", "a-b", "a_b3"]),
    ],
)
def test_repeated_and_missing_call_ids_become_unique_and_keep_their_form(given, made):
    ids, replies = CallIds(), [{"tool_calls": [{"id": call_id}]} for call_id in given]
    for reply in replies:
        ids.make_unique(reply)

    assert [reply["tool_calls"][0]["id"] for reply in replies] == made


@both_ways
async def test_the_provider_gets_names_that_it_takes_and_the_harness_gets_its_own(simulate, stream):
    names = ["files.read", "files_read", "3d", f"mcp__{'server' * 12}__one", f"mcp__{'server' * 13}__one"]
    tools = [{"type": "function", "function": SHELL["function"] | {"name": name}} for name in names]
    simulator = simulate(OpenAIChat)
    simulator.agent = lambda request: Say(calls=[(name, {}) for name in tool_names(request)])
    gateway = gateway_to(simulator)

    reply = await ask(gateway, ASK | {"tools": tools}, stream)
    calls = reply.message["tool_calls"]
    results = [{"role": "tool", "tool_call_id": call["id"], "content": "ok"} for call in calls]
    await ask(gateway, {"messages": [*ASK["messages"], reply.message, *results], "tools": tools}, stream)

    assert [call["function"]["name"] for call in calls] == names
    last = simulator.requests[-1]
    assert [call["function"]["name"] for call in last["messages"][1]["tool_calls"]] == tool_names(last)
    assert not simulator.refusals


@pytest.mark.parametrize(("written", "sent"), [('{"command": "ls', {"raw": '{"command": "ls'}), ("", {})])
async def test_broken_arguments_in_the_history_are_sent_as_json(simulate, written, sent):
    simulator = simulate(DashScope)
    call = {"role": "assistant", "tool_calls": [chat_call("a", "shell", written)]}
    result = {"role": "tool", "tool_call_id": "a", "content": "That is not JSON."}
    await ask(gateway_to(simulator), ASK | {"messages": [*ASK["messages"], call, result]})

    [request] = simulator.requests
    assert json.loads(request["messages"][1]["tool_calls"][0]["function"]["arguments"]) == sent


@pytest.mark.parametrize(
    ("again", "heard"), [("I will now write it.", "I will now write it."), ("Here.", "I will now\n\nHere.")]
)
async def test_a_reply_that_fails_after_its_first_words_is_asked_for_again(simulate, again, heard):
    simulator = simulate(LocalServer)
    calls = use("shell", command="ls").calls
    simulator.agent = in_order(Answer("I will now", calls, finish="error"), Say(again, calls))
    *deltas, reply = [event async for event in gateway_to(simulator).exchange(ASK, stream=True)]

    assert "".join(delta.get("content", "") for delta in deltas) == heard
    assert not any("tool_calls" in delta for delta in deltas)
    assert (reply.message["content"], len(reply.message["tool_calls"])) == (again, 1)


async def test_a_silent_call_that_the_harness_has_made_again_is_not_the_cells_last_failure(simulate):
    simulator = simulate(LocalServer)
    simulator.agent = in_order(Say("Too late.", after_seconds=5), Say("In time."))
    gateway = gateway_to(simulator)
    gateway.stall_seconds = 0

    async with anyio.create_task_group() as calls:
        calls.start_soon(ask, gateway, ASK, True)
        while not simulator.requests:
            await anyio.sleep(0.01)
        assert isinstance(await ask(gateway, stream=True), Reply)
        calls.cancel_scope.cancel()
    gateway.check_provider()


async def test_a_server_that_refuses_images_with_a_500_gets_a_note_as_plain_text(simulate):
    simulator = simulate(LocalServer)
    refusal = Raw(
        500, {"error": {"code": 500, "message": "image input is not supported", "type": "server_error"}}
    )
    simulator.agent = lambda request: refusal if sent_pictures(request) else Say("Hi")
    await ask(gateway_to(simulator), showing(picture(8)))

    assert len(simulator.requests) == 2
    assert simulator.requests[-1]["messages"][0]["content"].startswith(
        "Look.\n[An image or a file was left out"
    )


async def test_only_the_images_that_the_provider_refuses_are_left_out(simulate):
    tiny, small, *good = map(picture, [1, 2, 20, 30, 40])
    simulator = simulate(LocalServer)

    def respond(request):
        is_bad = tiny in sent_pictures(request) or small in sent_pictures(request)
        return (
            Fail(400, "The image length and width do not meet the model restrictions.")
            if is_bad
            else Say("Hi")
        )

    simulator.agent = respond
    gateway = gateway_to(simulator)
    await ask(gateway, showing(good[0]))
    await ask(gateway, showing(good[0], good[1], tiny, small))
    tries = len(simulator.requests)
    await ask(gateway, showing(good[0], good[1], tiny, small, good[2]))

    assert sent_pictures(simulator.requests[-1]) == good
    assert len(simulator.requests) == tries + 1


async def test_a_provider_that_takes_one_image_gets_the_newest(simulate):
    simulator = simulate(LocalServer)
    too_many = Fail(400, "At most 1 image(s) may be provided in one request.")
    simulator.agent = lambda request: too_many if count_images(request["messages"][0]) > 1 else Say("Hi")
    gateway, pictures = gateway_to(simulator), [picture(20), picture(30), picture(40)]

    for count in (1, 2, 3):
        await ask(gateway, showing(*pictures[:count]))
        assert sent_pictures(simulator.requests[-1]) == [pictures[count - 1]]


@both_ways
async def test_tokens_that_a_server_does_not_count_are_unknown(simulate, stream):
    gateway = gateway_to(simulate(LocalServer))
    for _ in range(2):
        await ask(gateway, stream=stream)

    assert gateway.usage.input_tokens > 0
    assert (gateway.usage.cached_tokens, gateway.usage.reasoning_tokens) == (None, None)


@both_ways
async def test_reasoning_that_is_counted_only_in_the_total_is_paid_for(simulate, stream):
    class CountingApart(LocalServer):
        def usage(self, reply):
            return {"prompt_tokens": 1000, "completion_tokens": 100, "total_tokens": 9100}

    gateway = gateway_to(simulate(CountingApart), input_price=2, output_price=10)
    usage = (await ask(gateway, stream=stream)).usage

    assert (usage.output_tokens, usage.reasoning_tokens) == (8100, 8000)
    assert usage.cost_usd == pytest.approx(0.083)


@both_ways
@pytest.mark.parametrize(("is_byok", "cost"), [(True, 0.51), (False, 0.01)])
async def test_openrouters_cost_includes_what_the_users_own_key_paid(simulate, stream, is_byok, cost):
    class WithOwnKey(OpenRouter):
        def usage(self, reply):
            paid = {"cost": 0.01, "is_byok": is_byok, "cost_details": {"upstream_inference_cost": 0.5}}
            return super().usage(reply) | paid

    assert (await ask(gateway_to(simulate(WithOwnKey)), stream=stream)).usage.cost_usd == pytest.approx(cost)


async def test_calls_to_bedrock_at_another_address_are_signed(simulate, monkeypatch):
    class Bedrock(LocalServer):
        route, base_path, models = "bedrock", "", ("us.anthropic.claude-sonnet-4-6",)

        def respond(self, path, headers, request):
            self.headers.append(headers)
            message = {"role": "assistant", "content": [{"text": "Hi"}]}
            usage = {"inputTokens": 9, "outputTokens": 1, "totalTokens": 10}
            return Raw(200, {"output": {"message": message}, "stopReason": "end_turn", "usage": usage}), False

    made_up = {"ACCESS_KEY_ID": "AKIAMADEUP", "SECRET_ACCESS_KEY": "made-up", "REGION_NAME": "us-east-1"}
    for name, value in (made_up | {"EC2_METADATA_DISABLED": "true"}).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    monkeypatch.delenv("AWS_BEARER_TOKEN_BEDROCK", raising=False)
    simulator = simulate(Bedrock)
    await ask(gateway_to(simulator, key_variable=""))

    assert simulator.headers[0]["authorization"].startswith("AWS4-HMAC-SHA256 Credential=AKIAMADEUP/")
