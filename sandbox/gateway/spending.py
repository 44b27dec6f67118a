"""The tokens and dollars that a call uses, and the budgets that limit them."""

import json
import math
from contextlib import suppress
from typing import Any, Literal, Protocol

from pawbench_mcp.sandbox.gateway.chat import attachments_of, calls_in, text_of
from pawbench_mcp.sandbox.gateway.fitting import OUTPUT_LIMITS
from pawbench_mcp.sandbox.gateway.litellm_loader import load_litellm
from pawbench_mcp.tasks.common.json_values import Json, mapping, only_keys
from pawbench_mcp.tasks.model.llm import Model
from pawbench_mcp.tasks.model.usage import Budget, Usage

Admission = Literal["start", "wait", "spent"]

BYTES_PER_TOKEN = 4
TOKENS_PER_ATTACHMENT = 1500
UNKNOWN_OUTPUT_TOKENS = 32_768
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
        if budget != Budget():
            at_worst = sum((usage for _, usage in self._reserved.values()), spent)
            if budget.is_spent(at_worst):
                return "wait"

        if most.unpriced_calls:  # Some providers give their price only with a reply.
            usd = _OUTPUT_PRICE_FACTOR * self._usd_per_token.get(model, math.inf) * most.tokens
            most = most.model_copy(update={"priced_usd": usd})
        self._reserved[call] = model, most
        return "start"

    def end(self, call: str, usage: Usage) -> None:
        model, _ = self._reserved.pop(call, ("", None))
        if model and usage.tokens and not usage.unpriced_calls:
            price = usage.priced_usd / usage.tokens
            self._usd_per_token[model] = max(self._usd_per_token.get(model, 0), price)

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


def usage_of(model: Model, request: Json, message: Json, reported: Json) -> Usage:
    """Use the provider's counts. If it gave none that can be right, estimate them, so that budgets still hold."""
    is_usable = reported.get("prompt_tokens", 0) > 0 and reported.get("completion_tokens", -1) >= 0
    if not is_usable:
        reported = {"prompt_tokens": estimate_tokens(request["messages"], request.get("tools"))}
        reported["completion_tokens"] = estimate_tokens([message], message.get("reasoning_content"))

    reported = _with_all_output(reported)
    input_tokens, output_tokens = reported["prompt_tokens"], reported["completion_tokens"]
    usage = Usage(
        input_tokens=input_tokens,
        output_tokens=output_tokens,
        cached_tokens=_part(reported, "prompt_tokens", "cached_tokens"),
        reasoning_tokens=_part(reported, "completion_tokens", "reasoning_tokens"),
        estimated_calls=0 if is_usable else 1,
    )
    cost = _cost(model, usage, reported)
    return usage.model_copy(update={"unpriced_calls": 1} if cost is None else {"priced_usd": cost})


def most_usage(model: Model, request: Json) -> Usage:
    """Bound what a call could use. The input is doubled, to allow for tokenisers, price tiers and cache writes."""
    input_tokens = 2 * estimate_tokens(request["messages"], request.get("tools"))
    asked = only_keys(request, OUTPUT_LIMITS).values()
    limits = [limit for limit in asked if isinstance(limit, int) and limit > 0]
    output_tokens = min(limits, default=model.max_output_tokens or UNKNOWN_OUTPUT_TOKENS)
    usage = Usage(input_tokens=input_tokens, output_tokens=output_tokens, unpriced_calls=1)
    if not model.prices:
        return usage
    input_price, output_price = model.prices
    usd = (input_tokens * input_price + output_tokens * output_price) / 1e6
    return usage.model_copy(update={"priced_usd": usd, "unpriced_calls": 0})


def estimate_tokens(messages: list[Json], more: object) -> int:
    """Estimate the tokens in the messages and in `more`, which is any JSON value, such as the tools."""
    texts = [json.dumps(more or "", ensure_ascii=False)]
    attachments = 0
    for message in messages:
        texts.append(text_of(message.get("content")))
        texts += [json.dumps(call.get("function")) for call in calls_in(message)]
        attachments += len(attachments_of(message))
    size = len("".join(texts).encode(errors="replace"))
    return 1 + size // BYTES_PER_TOKEN + attachments * TOKENS_PER_ATTACHMENT


def _with_all_output(reported: Json) -> Json:
    """Some servers count reasoning beside `completion_tokens`, so that only `total_tokens` holds it."""
    output_tokens = (reported.get("total_tokens") or 0) - reported["prompt_tokens"]
    if output_tokens <= reported["completion_tokens"]:
        return reported
    details = {"reasoning_tokens": output_tokens - reported["completion_tokens"]}
    return reported | {"completion_tokens": output_tokens, "completion_tokens_details": details}


def _part(reported: Json, whole: str, name: str) -> int | None:
    """A part of the input or the output, or None if the provider does not count it."""
    tokens = mapping(reported.get(f"{whole}_details")).get(name)
    return None if tokens is None else max(0, min(tokens, reported[whole]))


def _cost(model: Model, usage: Usage, reported: Json) -> float | None:
    """The user's own prices come first, then what OpenRouter says that it charged, then LiteLLM's table."""
    if model.input_price is not None and model.output_price is not None:
        cached_price = model.input_price if model.cached_input_price is None else model.cached_input_price
        cached = usage.cached_tokens or 0
        fresh = (usage.input_tokens - cached) * model.input_price
        return (fresh + cached * cached_price + usage.output_tokens * model.output_price) / 1e6

    # With the user's own key for the model's maker, `cost` is only OpenRouter's fee.
    charges: list[Any] = [reported.get("cost")]
    if reported.get("is_byok"):
        charges.append(mapping(reported.get("cost_details")).get("upstream_inference_cost"))
    if model.provider == "openrouter" and all(isinstance(usd, int | float) and usd >= 0 for usd in charges):
        return sum(charges)

    if model.catalogue_name and model.is_priced:
        litellm: Any = load_litellm()
        with suppress(Exception):  # LiteLLM raises a bare Exception for a price that it cannot work out.
            return sum(
                litellm.cost_per_token(model=model.catalogue_name, usage_object=litellm.Usage(**reported))
            )
    return None
