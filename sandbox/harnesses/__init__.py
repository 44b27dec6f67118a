"""Harnesses. A new one is a module that defines a `Harness`, and a line in `HARNESSES`."""

from .base import Harness
from .baselines import NOOP, ORACLE
from .builtin import BUILTIN
from .claude_code import CLAUDE_CODE
from .codebuddy import CODEBUDDY
from .hermes import HERMES
from .openclaw import OPENCLAW
from .qwenpaw import QWENPAW

HARNESSES: dict[str, Harness] = {
    "builtin": BUILTIN,
    "qwenpaw": QWENPAW,
    "openclaw": OPENCLAW,
    "hermes": HERMES,
    "claude-code": CLAUDE_CODE,
    "codebuddy": CODEBUDDY,
    "oracle": ORACLE,
    "noop": NOOP,
}
