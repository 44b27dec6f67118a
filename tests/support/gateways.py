"""A gateway in the test's own process, in front of a simulated provider."""

from pawbench_mcp.sandbox.gateway.gateway import Gateway
from pawbench_mcp.sandbox.gateway.spending import FreeLedger
from pawbench_mcp.sandbox.runtime.retries import Retries

RETRIES = Retries(count=2, first_seconds=0.001, most_seconds=0.002)
SHELL = {
    "type": "function",
    "function": {
        "name": "shell",
        "description": "Run a command.",
        "parameters": {
            "type": "object",
            "properties": {"command": {"type": "string"}, "timeout": {"type": "integer"}},
            "required": ["command"],
        },
    },
}
ASK = {"messages": [{"role": "user", "content": "Hello"}], "tools": [SHELL]}


def gateway_to(simulator, name="", **settings):
    return Gateway(simulator.model(name, **settings), RETRIES, FreeLedger())


async def ask(gateway, request=ASK, stream=False):
    return [event async for event in gateway.exchange(request, stream=stream)][-1]
