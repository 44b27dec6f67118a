"""How a run's skills fared in each model and harness: whether they were offered, and opened when they should be.

A rate follows the rules for a score. A cell whose agent had no fair chance is a gap, and never a miss. The repeats
of a prompt are averaged first, so an interval is as wide as the number of prompts makes it.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean

from anyio import to_thread

from pawbench_mcp.grading.statistics.intervals import score_interval
from pawbench_mcp.server.analysis.pairs import PairResults, name_of
from pawbench_mcp.server.analysis.results import load_run_results
from pawbench_mcp.server.analysis.scores import MIN_COVERAGE, Figure, OmitNone, ShortFigure, is_covered
from pawbench_mcp.server.core.context import ServerContext
from pawbench_mcp.store.records import Run
from pawbench_mcp.store.skills import SkillCell, load_skill_cells
from pawbench_mcp.tasks.common.errors import some_of
from pawbench_mcp.tasks.common.text import counted, one_line
from pawbench_mcp.tasks.model import Frozen
from pawbench_mcp.tasks.model.harness import HarnessChoice
from pawbench_mcp.tasks.model.skills import was_opened

ENOUGH_PROMPTS = 10
MAX_RESULTS_SHOWN = 24
MAX_RESULTS_IN_WORDS = 3
MAX_TASKS_SHOWN = 5

Interval = tuple[ShortFigure, ShortFigure]


class SkillResult(Frozen):
    skill: str
    model: str
    harness: str
    variation: OmitNone[str] = None
    listed: bool | None
    """Whether the harness named it to the model in every cell. Null until a cell has called the model."""
    described: bool | None
    """Whether it also gave the whole description."""
    hit_rate: Figure | None
    """How often it was opened for the prompts that should open it."""
    hit_interval: Interval | None
    hit_prompts: int
    false_alarm_rate: Figure | None
    false_alarm_interval: Interval | None
    false_alarm_prompts: int
    use_rate: Figure | None
    """How often it was opened in the tasks that do not say whether it should be."""
    gaps: int = 0
    """The cells, among those for the two rates, that do not show what the agent chose."""
    missed: list[str]
    false_alarms: list[str]
    """This and `missed` hold the first of those tasks."""
    notes: list[str]


@dataclass
class _Rate:
    """How often a skill was opened in some cells."""

    by_prompt: dict[str, list[bool]] = field(default_factory=dict[str, list[bool]])
    tasks: dict[bool, list[str]] = field(default_factory=lambda: {True: [], False: []})
    """By whether it was opened."""
    gaps: int = 0

    def add(self, cell: SkillCell, is_opened: bool | None) -> None:
        repeats = self.by_prompt.setdefault(one_line(cell.prompt), [])
        if is_opened is None:
            self.gaps += 1
        else:
            repeats.append(is_opened)
            self.tasks[is_opened].append(cell.task)

    def estimate(self) -> tuple[float | None, tuple[float, float] | None]:
        """A cell that opens the skill stops at once, so gaps fall mostly on misses. Few cells may be gaps."""
        known = sum(map(len, self.by_prompt.values()))
        shares = [fmean(repeats) for repeats in self.by_prompt.values() if repeats]
        if not known or not is_covered(min(known / (known + self.gaps), len(shares) / len(self.by_prompt))):
            return None, None
        found = score_interval(shares)
        return found.mean, (0, 1) if found.low is None or found.high is None else (found.low, found.high)

    def notes(self, name: str) -> list[str]:
        rate, interval = self.estimate()
        if rate is None and self.gaps:
            have = f"{counted(self.gaps, 'cell')} did not show what the agent chose"
            return [f"There is no {name}: {have}, and {MIN_COVERAGE:.0%} must."]
        if interval and len(self.by_prompt) < ENOUGH_PROMPTS:
            return [
                f"Too few prompts for a {name}: with {len(self.by_prompt)}, it may be anywhere from "
                f"{interval[0]:.0%} to {interval[1]:.0%}. Write at least {ENOUGH_PROMPTS}."
            ]
        return []


def skills_of(choice: HarnessChoice) -> set[str]:
    """Name the skills that a harness's variants install."""
    return {name for variant in choice.definitions for name in variant.skill_names}


async def skill_results(context: ServerContext, run: Run) -> list[SkillResult]:
    """Give a result for each installed skill and each pair. In a suite of evals, only skills with cases have one."""
    if not any(map(skills_of, run.plan.harnesses.values())) or not run.plan.traits.has_scores:
        return []
    pairs = (await load_run_results(context, run)).pairs
    cells = await load_skill_cells(context.store, run.id)
    results = await to_thread.run_sync(_results, run, pairs, cells)

    if context.caller.is_assistant and len(results) > MAX_RESULTS_SHOWN:
        rest = f"These are {MAX_RESULTS_SHOWN} of {len(results)} results. `pawbench-mcp status {run.id}` has all."
        first = results[0].model_copy(update={"notes": [*results[0].notes, rest]})
        return [first, *results[1:MAX_RESULTS_SHOWN]]
    return results


def describe_triggers(results: Sequence[SkillResult]) -> str:
    """Say how often the first few skills were opened, or return "" if no prompt says whether one should be."""
    sentences: list[str] = []
    for result in results:
        rates: list[str] = []
        for rate, count, should in (
            (result.hit_rate, result.hit_prompts, "should"),
            (result.false_alarm_rate, result.false_alarm_prompts, "should not"),
        ):
            if count:
                share = "an unknown share" if rate is None else f"{rate:.0%}"
                rates.append(f"{share} of the {counted(count, 'prompt')} that {should} open it")
        if rates:
            pair = name_of((result.model, result.harness))
            sentences.append(f"{pair} opened {result.skill} for {', and '.join(rates)}.")
    return " ".join(sentences[:MAX_RESULTS_IN_WORDS])


def _results(run: Run, pairs: Sequence[PairResults], cells: dict[str, SkillCell]) -> list[SkillResult]:
    results: list[SkillResult] = []
    for pair in pairs:
        names = (
            skills_of(run.plan.harnesses[pair.harness]) if pair.harness in run.plan.harnesses else set[str]()
        )
        by_skills = defaultdict[tuple[str, ...], list[SkillCell]](list)
        for score in pair.all_cells:
            cell = cells[score.cell_id]
            for skills in [cell.case.skills] if cell.case else [(name,) for name in names]:
                if names.intersection(skills):
                    by_skills[skills].append(cell)
        results += [_result(skills, run, pair, own) for skills, own in by_skills.items()]
    return sorted(results, key=lambda result: result.skill)


def _result(skills: tuple[str, ...], run: Run, pair: PairResults, cells: list[SkillCell]) -> SkillResult:
    hits, alarms, others = _Rate(), _Rate(), _Rate()
    listed: list[bool] = []
    described: list[bool] = []
    for cell in cells:
        rate = {True: hits, False: alarms, None: others}[cell.case.should_trigger if cell.case else None]
        rate.add(cell, was_opened(skills, cell.uses, cell.ended_by))
        if uses := [use for use in cell.uses if use.name in skills]:
            listed.append(any(use.listed for use in uses))
            described.append(any(use.described for use in uses))

    notes: list[str] = []
    if not all(listed):
        notes.append("The harness did not list it, so the model could not choose it.")
    elif not all(described):
        notes.append("The harness cut its description short, or left it out.")
        choice = run.plan.harnesses[pair.harness]
        if choice.name == "codex" and "skill-descriptions" not in choice.variants:
            notes.append("codex+skill-descriptions lists skills with their descriptions.")
    if run.plan.chosen_from:
        notes.append(
            f"These cases were chosen by the results of {run.plan.chosen_from}, so they are not typical."
        )
    notes += [*hits.notes("hit rate"), *alarms.notes("false alarm rate")]

    hit_rate, hit_interval = hits.estimate()
    false_alarm_rate, false_alarm_interval = alarms.estimate()
    return SkillResult(
        skill=some_of(skills, 3),
        model=pair.model,
        harness=pair.harness,
        variation=str(pair.variation) or None,
        listed=all(listed) if listed else None,
        described=all(described) if described else None,
        hit_rate=hit_rate,
        hit_interval=hit_interval,
        hit_prompts=len(hits.by_prompt),
        false_alarm_rate=false_alarm_rate,
        false_alarm_interval=false_alarm_interval,
        false_alarm_prompts=len(alarms.by_prompt),
        use_rate=others.estimate()[0],
        gaps=hits.gaps + alarms.gaps,
        missed=list(dict.fromkeys(hits.tasks[False]))[:MAX_TASKS_SHOWN],
        false_alarms=list(dict.fromkeys(alarms.tasks[True]))[:MAX_TASKS_SHOWN],
        notes=notes,
    )
