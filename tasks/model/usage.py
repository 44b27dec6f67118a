"""Tokens and dollars that were used, and the limits on them."""

from typing import Any

from pawbench_mcp.tasks.model import Frozen


class Usage(Frozen):
    input_tokens: int = 0
    output_tokens: int = 0
    priced_usd: float = 0
    unpriced_calls: int = 0
    cached_tokens: int | None = 0
    """The input tokens that the provider read from its prompt cache. None if it does not say."""
    reasoning_tokens: int | None = 0
    """The output tokens that the model spent on reasoning. None if the provider does not say."""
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
        """A count is known if either side knows it, since some servers leave it out only when it is 0."""
        sides = [usage for usage in (self, other) if usage != Usage()]
        totals: dict[str, Any] = {}
        for name in Usage.model_fields:
            counts = [getattr(usage, name) for usage in sides]
            is_unknown = set(counts) == {None}
            totals[name] = None if is_unknown else sum(count or 0 for count in counts)
        return Usage(**totals)

    def amounts(self) -> dict[str, float]:
        """Each field as a number to add to a total."""
        return {name: amount or 0 for name, amount in self}


class Budget(Frozen):
    """No call starts once a limit is reached, or if the calls under way could reach it. So at most one passes it."""

    usd: float | None = None
    tokens: int | None = None

    def is_spent(self, usage: Usage) -> bool:
        no_money = self.usd is not None and usage.priced_usd >= self.usd
        no_tokens = self.tokens is not None and usage.tokens >= self.tokens
        return no_money or no_tokens

    def or_else(self, other: "Budget") -> "Budget":
        """These limits, and `other`'s where there are none."""
        return other.model_copy(update=self.model_dump(exclude_none=True))
