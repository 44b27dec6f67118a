"""Tokens and dollars, and the limits on them."""

from typing import Literal, Protocol

from ...tasks.common.frozen import Frozen


class Usage(Frozen):
    input_tokens: int = 0
    output_tokens: int = 0
    priced_usd: float = 0
    unpriced_calls: int = 0
    cached_tokens: int = 0
    """The input tokens that the provider read from its prompt cache."""
    reasoning_tokens: int = 0
    """The output tokens that the model spent on reasoning."""
    estimated_calls: int = 0
    """Calls for which the provider gave no usable token counts, so that they were estimated."""

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @property
    def cost_usd(self) -> float | None:
        """Unknown if any call's price is."""
        return None if self.unpriced_calls else self.priced_usd

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(**{name: getattr(self, name) + getattr(other, name) for name in Usage.model_fields})


class Budget(Frozen):
    """No call starts once a limit is reached, so the calls under way may pass it."""

    usd: float | None = None
    tokens: int | None = None

    def is_spent(self, usage: Usage) -> bool:
        no_money = self.usd is not None and usage.priced_usd >= self.usd
        no_tokens = self.tokens is not None and usage.tokens >= self.tokens
        return no_money or no_tokens

    def or_else(self, other: "Budget") -> "Budget":
        """These limits, and `other`'s where there are none."""
        return other.model_copy(update=self.model_dump(exclude_none=True))


class Ledger(Protocol):
    """The account that all the cells of a run draw on."""

    async def charge(self, usage: Usage) -> None: ...

    async def is_spent(self) -> bool: ...


class FreeLedger:
    """For work that belongs to no run."""

    async def charge(self, usage: Usage) -> None:
        pass

    async def is_spent(self) -> bool:
        return False


class BudgetSpentError(Exception):
    def __init__(self, whose: Literal["cell", "run"]) -> None:
        super().__init__(whose)
        self.whose = whose
