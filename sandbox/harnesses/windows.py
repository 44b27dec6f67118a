"""The context window that each bundled harness needs before the model can begin."""

from pawbench_mcp.sandbox.gateway.pricing import estimate_tokens
from pawbench_mcp.tasks.model.harness import HarnessChoice
from pawbench_mcp.tasks.model.llm import DEFAULT_OUTPUT_TOKENS, Model

FIRST_REQUEST_TOKENS = {
    "builtin": 400,
    "pi": 1_300,
    "opencode": 7_700,
    "codex": 8_900,
    "openclaw": 11_500,
    "gemini-cli": 11_900,
    "hermes": 13_600,
    "qwenpaw": 14_100,
    "qwen-code": 18_900,
    "claude-code": 19_400,
}
"""The instructions and tools of each default version, by `estimate_tokens`. Tests compare them with the programs'."""

_LEAST_WINDOWS = {"hermes": 64_000}
"""For a harness that refuses to start with less, whatever its request needs."""


def window_needed(name: str, prompt: str = "") -> int:
    """Room for the harness's first request and for a reply. It is 0 for a harness that has not been measured."""
    if name not in FIRST_REQUEST_TOKENS:
        return 0
    request = FIRST_REQUEST_TOKENS[name] + estimate_tokens([{"content": prompt}], None)
    reply = min(request // 3, DEFAULT_OUTPUT_TOKENS)  # A quarter of the window, as in `Model.output_tokens`.
    return max(request + reply, _LEAST_WINDOWS.get(name, 0))


def lacks_room(choice: HarnessChoice, model: Model, prompt: str = "") -> bool:
    name = "" if choice.settings.command else choice.settings.base or choice.name
    return window_needed(name, prompt) > model.context_window
