"""Tokens and dollars, and the limits on them."""

import math
from typing import Literal, Protocol

from pawbench_mcp.tasks.model.usage import Budget, Usage

Admission = Literal["start", "wait", "spent"]

_OUTPUT_PRICE_FACTOR = 5
"""How much dearer a token of output usually is than one of input, of which most calls mainly consist."""


class CallsUnderWay:
    """The most that each call under way may still cost, by an id of the call."""

    def __init__(self) -> None:
        self._reserved: dict[str, tuple[str, Usage]] = {}
        self._usd_per_token: dict[str, float] = {}
        """The highest that each model has charged."""

    def admit(self, call: str, model: str, most: Usage, budget: Budget, spent: Usage) -> Admission:
        if budget.is_spent(spent):
            return "spent"
        if budget != Budget() and budget.is_spent(
            sum((usage for _, usage in self._reserved.values()), spent)
        ):
            return "wait"

        if most.unpriced_calls:  # Some providers give their price only with a reply.
            usd = _OUTPUT_PRICE_FACTOR * self._usd_per_token.get(model, math.inf) * most.tokens
            most = most.model_copy(update={"priced_usd": usd})
        self._reserved[call] = model, most
        return "start"

    def end(self, call: str, usage: Usage) -> None:
        model, _ = self._reserved.pop(call, ("", None))
        if model and usage.tokens and not usage.unpriced_calls:
            self._usd_per_token[model] = max(
                self._usd_per_token.get(model, 0), usage.priced_usd / usage.tokens
            )

    def forget(self, prefix: str) -> None:
        """End the calls whose ids start with `prefix`, because their process has gone."""
        self._reserved = {call: held for call, held in self._reserved.items() if not call.startswith(prefix)}


class Ledger(Protocol):
    """The account that all the cells of a run draw on."""

    async def admit(self, call: str, model: str, most: Usage) -> Admission:
        """Say whether a call may start. If so, `most` counts against the budget until the call is charged."""
        ...

    async def charge(self, call: str, usage: Usage) -> None: ...


class FreeLedger:
    """For work that belongs to no run."""

    async def admit(self, call: str, model: str, most: Usage) -> Admission:
        return "start"

    async def charge(self, call: str, usage: Usage) -> None:
        pass


class BudgetSpentError(Exception):
    def __init__(self, whose: Literal["cell", "run"]) -> None:
        super().__init__(whose)
        self.whose = whose
