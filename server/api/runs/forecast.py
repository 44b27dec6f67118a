"""Forecasting a run's time and cost: from earlier cells where there are any, and otherwise from prices."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from anyio import to_thread
from pydantic import Field

from pawbench_mcp.sandbox.gateway.spending import estimate_tokens
from pawbench_mcp.sandbox.harnesses.choice import first_request_tokens
from pawbench_mcp.server.api.runs.request import Draft
from pawbench_mcp.server.core.context import ServerContext
from pawbench_mcp.server.core.models import describe_model, find_judge
from pawbench_mcp.server.core.settings import Settings
from pawbench_mcp.store.configurations import Configuration, load_configurations
from pawbench_mcp.store.earlier_cells import PastCell, load_past_cells
from pawbench_mcp.store.records import NO_MODEL, Plan
from pawbench_mcp.store.runs import PlannedCell
from pawbench_mcp.tasks.common.errors import some_of
from pawbench_mcp.tasks.common.text import counted
from pawbench_mcp.tasks.model import Frozen
from pawbench_mcp.tasks.model.llm import Model

_LIMIT_BY_ENDING = {"step_limit": "max_steps", "budget": "cell_budget", "timeout": "timeout_multiplier"}


@dataclass(frozen=True)
class _AssumedCell:
    """How a cell might go if none like it has run. Sizes are in tokens."""

    calls: int
    """For each of the user's messages."""
    reply: int
    growth: int
    """What a reply and its tool results add to the next request."""
    history_share: float
    """The share of the price that is paid for input that was sent before, which a provider may have cached."""
    judge_input: int


_SHORT = _AssumedCell(calls=2, reply=50, growth=100, history_share=0.1, judge_input=1_000)
_LONG = _AssumedCell(calls=30, reply=600, growth=1_500, history_share=1, judge_input=30_000)


class Estimate(Frozen):
    seconds: float | None
    cost_usd: float | None
    """This and `seconds` come from earlier cells, and are null unless every pair in the run has some."""
    cost_range_usd: tuple[float, float] | None
    """Given in place of `cost_usd`, if every model has a price."""
    cells_with_precedent: int
    basis: str
    cell_seconds: float | None = Field(default=None, exclude=True)


async def forecast(context: ServerContext, draft: Draft) -> Estimate:
    past = await load_past_cells(context.store, draft.suite.name, draft.plan.harnesses)
    configurations = await load_configurations(context.store, (cell.configuration_id for cell in past))
    return await to_thread.run_sync(_Forecast(draft, context.settings).make, past, configurations)


class _Means(NamedTuple):
    seconds: float
    agent_seconds: float
    cost_usd: float | None
    """Of the costs that are known."""


class _Forecast:
    def __init__(self, draft: Draft, settings: Settings) -> None:
        self.draft, self.plan, self.settings = draft, draft.plan, settings
        self.unpriced: set[str] = set()

    def make(self, past: Sequence[PastCell], configurations: dict[str, Configuration]) -> Estimate:
        """Expect each cell to go as its task did before with the same model and harness, or else as their mean."""
        groups = defaultdict[tuple[str, ...], list[PastCell]](list)
        for cell in past:
            if self._is_comparable(cell, configurations.get(cell.configuration_id or "")):
                groups[cell.model, cell.harness].append(cell)
                groups[cell.model, cell.harness, cell.task].append(cell)
        means = {key: _means(group) for key, group in groups.items()}

        seconds: list[float] = []
        at_models = defaultdict[str, list[_Means]](list)
        measured_usd = 0.0
        unmeasured: list[PlannedCell] = []
        for cell in self.draft.cells:
            mean = means.get((cell.model, cell.harness, cell.task.id)) or means.get(
                (cell.model, cell.harness)
            )
            if mean:
                seconds.append(mean.seconds)
                at_models[cell.model].append(mean)
            if self.plan.is_replay or cell.model == NO_MODEL:
                continue
            if mean and mean.cost_usd is not None:
                measured_usd += mean.cost_usd
            else:
                unmeasured.append(cell)

        to_judge = sum(cell.task.takes_judge for cell in self.draft.cells) if self.plan.judge else 0
        judged = [
            cell.judge_cost_usd
            for cell in past
            if cell.judge == self.plan.judge and cell.judge_cost_usd is not None
        ]
        if judged:
            measured_usd += to_judge * fmean(judged)
            to_judge = 0

        low, high = (measured_usd + self._assumed_usd(unmeasured, to_judge, case) for case in (_SHORT, _LONG))
        if limit := self.plan.budget.usd:
            low, high = min(low, limit), min(high, limit)
        is_measured = not (unmeasured or to_judge)
        known = len(seconds)
        is_timed = known == len(self.draft.cells)
        return Estimate(
            seconds=round(self._duration(seconds, at_models), 1) if is_timed else None,
            cost_usd=round(low, 6) if is_measured else None,
            cost_range_usd=None if is_measured or self.unpriced else (round(low, 6), round(high, 6)),
            cells_with_precedent=known,
            basis=self._basis(known, unmeasured, to_judge, is_capped=high == limit),
            cell_seconds=fmean(seconds) if is_timed else None,
        )

    def _is_comparable(self, cell: PastCell, earlier: Configuration | None) -> bool:
        """It is not if its alias stood for another model, or if it was stopped by a limit that this run lacks."""
        if not earlier or earlier.is_partial or cell.model == NO_MODEL:
            return True
        limit = _LIMIT_BY_ENDING.get(cell.ended_by)
        if limit and getattr(earlier, limit) != getattr(self.plan, limit):
            return False
        return earlier.model == describe_model(cell.model, self.settings).model

    def _duration(self, seconds: list[float], at_models: dict[str, list[_Means]]) -> float:
        """A run takes as long as the tightest of its limits on concurrency allows."""
        at_a_time = self.plan.concurrency
        if not self.settings.ray_address:
            at_a_time = min(at_a_time, self.settings.max_concurrency)

        bounds = [max(seconds), sum(seconds) / at_a_time]
        for name, cells in at_models.items():
            if places := describe_model(name, self.settings).max_concurrency:
                # Only one cell's start and grading leave the model idle. On Ray, every start does.
                held = [cell.seconds if self.settings.ray_address else cell.agent_seconds for cell in cells]
                bounds.append(sum(held) / places + cells[0].seconds - held[0])
        return max(bounds)

    def _assumed_usd(self, cells: Sequence[PlannedCell], to_judge: int, case: _AssumedCell) -> float:
        total = 0.0
        if to_judge:
            total += to_judge * self._usd(
                find_judge(self.plan.judge, self.settings), case.judge_input, case.reply
            )

        repeats = Counter((cell.task.id, cell.model, cell.harness) for cell in cells)
        for cell in cells:
            if count := repeats.pop((cell.task.id, cell.model, cell.harness), 0):
                total += count * self._cell_usd(cell, case)
        return total

    def _cell_usd(self, cell: PlannedCell, case: _AssumedCell) -> float:
        plan, task = self.plan, cell.task
        model, harness = describe_model(cell.model, self.settings), plan.harnesses[cell.harness]
        texts = [task.prompt, *(variant.instructions for variant in harness.definitions)]
        size = first_request_tokens(harness)[case is _LONG] + estimate_tokens([], texts)
        simulated_turns = task.persona.max_turns if task.persona and case is _LONG else 0
        turns = len(task.scripted_turns) + simulated_turns

        usd, tokens, sent = 0.0, 0, 0
        for _ in range(_most_calls(plan, turns, case)):
            usd += self._usd(model, size - sent + case.history_share * sent, case.reply)
            tokens += size + case.reply
            sent, size = size, max(size, min(size + case.growth, model.context_window))
            if usd >= (plan.cell_budget.usd or usd + 1) or tokens >= (plan.cell_budget.tokens or tokens + 1):
                break
        if simulated_turns and plan.user_model:
            usd += simulated_turns * self._usd(
                find_judge(plan.user_model, self.settings), case.growth, case.reply
            )
        return usd

    def _usd(self, model: Model, input_tokens: float, output_tokens: float) -> float:
        prices = model.prices
        if not prices:
            self.unpriced.add(model.model)
            return 0
        return (input_tokens * prices[0] + output_tokens * prices[1]) / 1e6

    def _basis(self, known: int, unmeasured: Sequence[PlannedCell], to_judge: int, *, is_capped: bool) -> str:
        total = len(self.draft.cells)
        sentences = [
            f"Earlier cells of the same model and harness stand for {known} of {counted(total, 'cell')}."
        ]
        if not known:
            sentences = ["These pairs have not run this suite here, so the time is not known."]
        if self.unpriced:
            sentences.append(
                f"No price is known for {some_of(sorted(self.unpriced), 3)}. Set input_price and output_price under "
                "[models.NAME] in config.toml."
            )
            return " ".join(sentences)

        if unmeasured:
            sizes: list[str] = []
            for label in dict.fromkeys(cell.harness for cell in unmeasured):
                low, high = first_request_tokens(self.plan.harnesses[label])
                sizes.append(
                    f"{label} {low:,}" if low == high else f"{label} unmeasured, {low:,} to {high:,}"
                )
            calls = [_most_calls(self.plan, 1, case) for case in (_SHORT, _LONG)]
            sentences.append(
                f"The cost of {counted(len(unmeasured), 'cell')} comes from the model's price and the tokens of the "
                f"harness's prompt ({some_of(sizes, 4)}), assuming {calls[0]} to {calls[1]} calls for each message, "
                f"which each add {_SHORT.growth} to {_LONG.growth:,} tokens."
            )
        if to_judge:
            sentences.append(
                f"The judge is assumed to read {_SHORT.judge_input:,} to {_LONG.judge_input:,} tokens a cell."
            )
        if is_capped:
            sentences.append("max_cost_usd caps it, and may stop the run before its end.")
        return " ".join(sentences)


def _means(cells: Sequence[PastCell]) -> _Means:
    costs = [cell.cost_usd for cell in cells if cell.cost_usd is not None]
    return _Means(
        seconds=fmean(cell.seconds for cell in cells),
        agent_seconds=fmean(cell.agent_seconds for cell in cells),
        cost_usd=fmean(costs) if costs else None,
    )


def _most_calls(plan: Plan, turns: int, case: _AssumedCell) -> int:
    calls = turns * case.calls
    return min(calls, plan.max_steps + turns) if plan.max_steps else calls
