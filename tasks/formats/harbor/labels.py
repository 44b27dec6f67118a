"""Labels from a task's free-form `[metadata]`."""

from typing import cast

from ...model import Labels
from .config import TaskToml
from .dataset import Dataset

_COMPLEXITY = {"easy": "L1", "medium": "L2", "middle": "L2", "hard": "L3"}


def read_labels(config: TaskToml, dataset: Dataset | None, *, has_network: bool, has_skills: bool) -> Labels:
    def every(*keys: str) -> tuple[str, ...]:
        """The words under the first of these keys that has any."""
        for key in keys:
            given = config.metadata.get(key)
            listed = cast(list[object], given) if isinstance(given, list) else [given]
            if words := tuple(word.strip() for word in listed if isinstance(word, str) and word.strip()):
                return words
        return ()

    def one(*keys: str) -> str:
        return next(iter(every(*keys)), "")

    difficulty = one("complexity", "difficulty")
    rules = dataset and dataset.rules
    return Labels(
        scenario=one("scenario", "domain"),
        capabilities=tuple(dict.fromkeys([*every("capabilities"), *["Skill_Use"] * has_skills])),
        complexity=_COMPLEXITY.get(difficulty.lower(), difficulty.upper()),
        modality=one("modality").lower() or "text",
        environment="open" if has_network else "closed",
        source=one("source") or (dataset.name if dataset else ""),
        category=one("category"),
        subcategory=one("subcategory"),
        subset=rules.subset if rules else one("subset"),
        tags=every("tags") or config.task.keywords,
    )
