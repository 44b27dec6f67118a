"""The sides that the page offers to compare, named as `compare` takes them."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ...store.records import NO_MODEL
from ...tasks.common.json_values import Json
from ..analysis.pairs import PairResults
from ..analysis.results import Part, Results


@dataclass(frozen=True)
class Side:
    text: str
    """The argument for `compare`, such as `model=a, harness=b`."""
    name: str
    group: str
    """The page lists the sides in groups, and a report compares the sides within each group."""
    pairs: Sequence[PairResults] = ()

    def within(self, part: Part) -> Part:
        """Keep only this side's pairs in a part."""
        return replace(part, results=replace(part.results, entrants=list(self.pairs)))

    def shown(self) -> Json:
        return {"text": self.text, "name": self.name, "group": self.group}


def pair_sides(pairs: Sequence[PairResults]) -> list[Side]:
    """Make a side of each pair. A pair that ran with several configurations has a side for each."""
    configurations = Counter(pair.pair for pair in pairs)
    sides: list[Side] = []
    for pair in pairs:
        terms = [f"model={pair.model}", f"harness={pair.harness}"]
        if configurations[pair.pair] > 1 and pair.configuration_id:
            terms.append(f"configuration={pair.configuration_id}")
        elif configurations[pair.pair] > 1:
            terms = sorted(pair.run_ids) + terms
        sides.append(Side(", ".join(terms), pair.name, "Pairs", [pair]))
    return sides


def sides_of(results: Results) -> list[Side]:
    """List each pair, each harness that ran several models, and each model that ran in several harnesses."""
    by_harness = defaultdict[str, list[PairResults]](list)
    by_model = defaultdict[str, list[PairResults]](list)
    for pair in results.entrants:
        if pair.model != NO_MODEL:
            by_harness[pair.harness].append(pair)
            by_model[pair.model].append(pair)

    sides = pair_sides(results.entrants)
    for harness, pairs in by_harness.items():
        if len(by_harness) > 1 and len({pair.model for pair in pairs}) > 1:
            sides.append(Side(f"harness={harness}", f"{harness}, with every model", "Harnesses", pairs))
    for model, pairs in by_model.items():
        if len(by_model) > 1 and len({pair.harness for pair in pairs}) > 1:
            sides.append(Side(f"model={model}", f"{model}, on every harness", "Models", pairs))
    return sides


def run_side(run_id: str, label: str) -> Side:
    return Side(run_id, f"{run_id} ({label})" if label else run_id, "Runs")
