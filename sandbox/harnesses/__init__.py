"""Harnesses. A new one is a module that defines a `Harness`, and a line in `HARNESSES`."""

from .base import Harness
from .baselines import NOOP, ORACLE
from .builtin import BUILTIN
from .claude_code import CLAUDE_CODE
from .codebuddy import CODEBUDDY
from .codex import CODEX
from .gemini_cli import GEMINI_CLI
from .hermes import HERMES
from .openclaw import OPENCLAW
from .opencode import OPENCODE
from .pi import PI
from .qwen_code import QWEN_CODE
from .qwenpaw import QWENPAW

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
