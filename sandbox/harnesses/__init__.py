"""Harnesses. A new one is a module that defines a `Harness`, and a line in `HARNESSES`."""

from pawbench_mcp.sandbox.harnesses.base import Harness
from pawbench_mcp.sandbox.harnesses.baselines import NOOP, ORACLE
from pawbench_mcp.sandbox.harnesses.builtin import BUILTIN
from pawbench_mcp.sandbox.harnesses.claude_code import CLAUDE_CODE
from pawbench_mcp.sandbox.harnesses.codebuddy import CODEBUDDY
from pawbench_mcp.sandbox.harnesses.codex import CODEX
from pawbench_mcp.sandbox.harnesses.gemini_cli import GEMINI_CLI
from pawbench_mcp.sandbox.harnesses.hermes import HERMES
from pawbench_mcp.sandbox.harnesses.openclaw import OPENCLAW
from pawbench_mcp.sandbox.harnesses.opencode import OPENCODE
from pawbench_mcp.sandbox.harnesses.pi import PI
from pawbench_mcp.sandbox.harnesses.qwen_code import QWEN_CODE
from pawbench_mcp.sandbox.harnesses.qwenpaw import QWENPAW

HARNESSES: dict[str, Harness] = {
    "builtin": BUILTIN,
    "qwenpaw": QWENPAW,
    "openclaw": OPENCLAW,
    "hermes": HERMES,
    "claude-code": CLAUDE_CODE,
    "codebuddy": CODEBUDDY,
    "codex": CODEX,
    "gemini-cli": GEMINI_CLI,
    "opencode": OPENCODE,
    "qwen-code": QWEN_CODE,
    "pi": PI,
    "oracle": ORACLE,
    "noop": NOOP,
}
