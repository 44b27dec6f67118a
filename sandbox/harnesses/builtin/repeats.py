"""Notices a model that goes round in circles, as weak models do, and says what to tell it."""

import json
import re
from collections import Counter

from pawbench_mcp.sandbox.gateway.chat import arguments_of
from pawbench_mcp.sandbox.harnesses.builtin.tools import Result
from pawbench_mcp.tasks.common.json_values import Json

SAME_RESULTS_ALLOWED = 2
"""How many times in a row a call that works may give the same result. Waiting for something can need a few."""

_FAILED = re.compile(r"\[(exit code -?\d+|stopped after \d+ s)\]$")


class Repeats:
    def __init__(self) -> None:
        self._failures = Counter[tuple[str, str, str]]()
        self._last: tuple[str, str, str] | None = None
        self._in_a_row = 0

    def reminder(self, call: Json, result: Result) -> str:
        """Note a call and its result. Return what to tell the model, or nothing if it is not repeating itself."""
        tool: str = call["function"].get("name", "")
        arguments = json.dumps(arguments_of(call), sort_keys=True)
        exchange = (tool, arguments, result.text)
        self._in_a_row = self._in_a_row + 1 if exchange == self._last else 1
        self._last = exchange

        if failed := _FAILED.search(result.text):
            # The same message means the same mistake, even in a command that was changed a little.
            has_message = bool(result.text[: failed.start()].strip())
            failure = (tool, "", result.text) if has_message else exchange
            self._failures[failure] += 1
            if self._failures[failure] > 1:
                return (
                    f"You have now made a {tool} call that failed in this same way {self._failures[failure]} times. "
                    "Do not repeat it. Read the error, and try something different."
                )
        elif self._in_a_row > SAME_RESULTS_ALLOWED and not result.screen:
            return (
                f"You have made the same {tool} call {self._in_a_row} times in a row, with the same result. "
                "Use that result, and go on to the next step."
            )
        return ""
