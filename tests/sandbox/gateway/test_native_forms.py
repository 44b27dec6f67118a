"""Only the gateway writes native forms, and they undo nothing that a variant or a fork does to a request."""

import json

import httpx
import pytest

from pawbench_mcp.sandbox.gateway.chat import NATIVE
from pawbench_mcp.sandbox.gateway.replay import Replay
from pawbench_mcp.sandbox.gateway.trace.recorder import Recorder
from pawbench_mcp.store.blobs import BlobFolder
from tests.sandbox.gateway import test_gemini as gemini
from tests.sandbox.gateway import test_responses as responses
from tests.sandbox.gateway.loopback import on_loopback
from tests.support.gateways import ASK, SHELL, gateway_to
from tests.support.model import Say, in_order, tool_names, use
from tests.support.providers import Gemini, OpenAIResponses

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/messages"])
@pytest.mark.parametrize(("kind", "protocol"), [(OpenAIResponses, "responses"), (Gemini, "gemini")])
async def test_a_harness_cannot_write_native_forms(simulate, kind, protocol, path):
    simulator = simulate(kind)
    gateway = gateway_to(simulator)
    gateway.changes.hidden_tools.append("hidden")
    hidden = {"tool": responses.FUNCTION | {"name": "hidden"}, "declaration": {"name": "hidden"}}
    tool = SHELL
    if path == "/v1/messages":
        tool = {"name": "shell", "input_schema": SHELL["function"]["parameters"]}
    parameters = {"prompt_cache_key": "hidden", "safetySettings": [{"category": "hidden"}]}
    body = ASK | {
        "tools": [tool | {NATIVE: hidden}],
        NATIVE: {"protocol": protocol, "parameters": parameters},
    }

    async with on_loopback(gateway) as endpoint, httpx.AsyncClient(trust_env=False, timeout=60) as client:
        reply = await client.post(endpoint.origin + path, json=body, headers={"x-api-key": endpoint.token})

    assert reply.status_code == 200
    assert tool_names(simulator.chats[0]) == ["shell"]
    assert "hidden" not in json.dumps(simulator.requests)
    assert NATIVE in " ".join(gateway.notes)


async def fail_twice_in_responses(gateway, stream):
    history = [responses.saying("Hello")]
    async with responses.calling(gateway, stream) as call:
        for _ in range(4):
            items = responses.items_of(await call(input=history, tools=[responses.FUNCTION]))
            history += items
            history += [
                responses.result_of(item) | {"output": "Error: no."} for item in items if "call_id" in item
            ]


async def fail_twice_in_gemini(gateway, stream):
    history = [gemini.HELLO]
    result = {"functionResponse": {"name": "shell", "response": {"output": "Error: no."}}}
    config = {"temperature": 1, "thinkingConfig": gemini.THINKING}
    async with gemini.calling(gateway, stream) as call:
        for _ in range(4):
            _, replies = await call(contents=history, tools=gemini.TOOLS, generationConfig=config)
            history += [
                {"role": "model", "parts": gemini.parts_of(replies)},
                {"role": "user", "parts": [result]},
            ]


@responses.both_ways
@pytest.mark.parametrize(
    ("kind", "converse"), [(OpenAIResponses, fail_twice_in_responses), (Gemini, fail_twice_in_gemini)]
)
async def test_a_forks_replies_and_hint_and_a_variants_changes_reach_the_provider(
    simulate, tmp_path, kind, converse, stream
):
    first, second = simulate(kind), simulate(kind)
    first.agent = in_order(*[use("shell", command="recorded")] * 3, Say("Done."))
    origin = gateway_to(first)
    origin.recorder = Recorder("")
    await converse(origin, stream)
    record = origin.recorder.finish(BlobFolder(tmp_path))
    replies = [number for number, step in enumerate(record.steps, start=1) if step.role == "assistant"]

    second.agent = in_order(use("shell", command="new"), Say("Done."))
    fork = gateway_to(second, parameters={"max_tokens": 4321})
    fork.recorder = Recorder("")
    fork.replay = Replay(record, first_new_step=replies[2], hint="Try another way.")
    fork.changes.instructions.append("Check your work.")
    fork.changes.points_out_repeats = True
    await converse(fork, stream)

    assert not second.refusals
    assert len(second.requests) == 2
    sent = json.dumps(second.chats[-1]["messages"])
    in_turn = ["Check your work.", "recorded", "has now failed 2 times", "Try another way.", "new"]
    assert sorted(in_turn, key=sent.index) == in_turn
    assert "4321" in json.dumps(second.requests[-1])


async def test_only_this_cells_own_reasoning_is_looked_up_in_the_providers_store(simulate):
    simulator = simulate(OpenAIResponses)
    simulator.agent = in_order(use("shell", command="a"), Say("Done."))
    foreign = {"type": "reasoning", "id": "rs_foreign", "summary": []}
    answer = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Yes."}]}
    history = [responses.saying("Hi"), foreign, answer | {"id": "msg_foreign"}, responses.saying("Go on.")]

    async with responses.calling(gateway_to(simulator), stream=False) as call:
        reasoning, shell = responses.items_of(await call(input=history, tools=[responses.FUNCTION]))
        reasoning.pop("encrypted_content", None)
        own = [reasoning, shell, responses.result_of(shell)]
        await call(input=[*history, *own], tools=[responses.FUNCTION])

    assert "foreign" not in json.dumps(simulator.requests)
    assert simulator.requests[1]["input"] == [history[0], answer, history[3], *own]


async def test_a_result_without_its_call_is_a_bad_request_and_not_an_outage(simulate):
    result = {"role": "user", "parts": [{"functionResponse": {"name": "shell", "response": {}}}]}
    async with gemini.calling(gateway_to(simulate(Gemini))) as call:
        status, [body] = await call(contents=[gemini.HELLO, result])

    assert (status, body["error"]["status"]) == (400, "INVALID_ARGUMENT")
    assert "answers no call" in body["error"]["message"]
