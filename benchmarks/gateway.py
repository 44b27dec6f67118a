"""A streamed call through the gateway against the same call through bare LiteLLM, and the size of a long trace.

    python -m benchmarks.gateway

The call through the gateway starts inside a sandbox, so it includes the relay and the recording.
"""

from importlib import import_module

import anyio

from benchmarks.measuring import medians, report, scratch_environment
from pawbench_mcp.sandbox.gateway import provider
from pawbench_mcp.sandbox.gateway.endpoint import serve_gateway
from pawbench_mcp.sandbox.gateway.gateway import Gateway
from pawbench_mcp.sandbox.gateway.spending import FreeLedger
from pawbench_mcp.sandbox.gateway.trace.recorder import Recorder
from pawbench_mcp.server.core.context import open_context
from pawbench_mcp.server.core.isolation import choose_sandboxes
from pawbench_mcp.tasks.model.llm import Model
from tests.support.client import connect
from tests.support.model import Say, ScriptedModel, in_order, shell, turns

ROUNDS = 100
MESSAGES = [{"role": "user", "content": "Say fifty words."}]

# One call for each line of input, on one connection.
CALLER = f"""
import http.client, json, sys
connection = http.client.HTTPConnection(sys.argv[1].removeprefix("http://"))
for _ in sys.stdin:
    body = json.dumps({{"messages": {MESSAGES}, "stream": True}})
    connection.request("POST", "/v1/chat/completions", body, {{"x-api-key": sys.argv[2]}})
    print(connection.getresponse().read().count(b"word"), flush=True)
"""


async def streamed_call(scripted, environment):
    scripted.agent = in_order(Say(" ".join(["word"] * 50)))
    model = Model(model="openai/agent", base_url=scripted.url)
    await provider.warm_up()
    litellm = import_module("litellm")

    async def bare():
        options = {"stream": True, "stream_options": {"include_usage": True}}
        stream = await litellm.acompletion(messages=MESSAGES, **options, **model.connection())
        chunks = [chunk async for chunk in stream]
        assert len(chunks) > 50

    async def through_gateway():
        await caller.send(b"\n")
        assert int(await caller.receive()) == 50

    async with open_context(environment) as context:
        sandboxes = await choose_sandboxes(context)
        gateway = Gateway(model, context.settings.retries, FreeLedger(), recorder=Recorder(""))
        async with (
            sandboxes.open(await sandboxes.environment("stock"), seconds=600) as sandbox,
            serve_gateway(gateway, sandbox) as endpoint,
            sandbox.spawn(["python3", "-c", CALLER, endpoint.origin, endpoint.token]) as caller,
        ):
            seconds = await medians(ROUNDS, gateway=through_gateway, bare=bare)

    measure = f"Streamed call from {sandboxes.name}, gateway / LiteLLM"
    report(measure, 1000 * seconds["gateway"], 1000 * seconds["bare"], "ms", "at most 1.5")


async def stored_kilobytes(scripted, turn_count):
    """Everything that one cell adds to the blobs."""
    scripted.agent = turns(*(shell(f"seq {1000 + turn} {1200 + turn}") for turn in range(turn_count - 1)))
    with scratch_environment(model=scripted) as environment:
        async with connect(environment) as mcp:
            await mcp.add(one={"prompt": "Count."})
            await mcp.run(suite="small", models=["openai/agent"])
            return sum(file.stat().st_size for file in mcp.home.glob("blobs/*/*")) / 1000


async def main():
    with ScriptedModel() as scripted:
        for sandbox in ("bubblewrap", "docker"):
            with scratch_environment(sandbox) as environment:
                await streamed_call(scripted, environment)
        long, short = await stored_kilobytes(scripted, 200), await stored_kilobytes(scripted, 20)
    report("Stored size, 200 turns / 20 turns", long, short, "KB", "at most 11")


if __name__ == "__main__":
    anyio.run(main)
