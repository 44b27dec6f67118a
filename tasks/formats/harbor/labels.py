"""Labels from a task's free-form `[metadata]`."""

from typing import cast

from ...model import Labels
from .config import TaskToml
from .dataset import Dataset

_COMPLEXITY = {"easy": "L1", "medium": "L2", "middle": "L2", "hard": "L3"}


def read_labels(config: TaskToml, dataset: Dataset | None, *, has_network: bool, has_skills: bool) -> Labels:
    metadata = config.metadata
    capabilities = list(_values(metadata, "capabilities"))
    if has_skills:
        capabilities.append("Skill_Use")

    difficulty = _first_value(metadata, "complexity", "difficulty")
    dataset_name = dataset.name if dataset else ""
    rules = dataset.rules if dataset else None
    return Labels(
        scenario=_first_value(metadata, "scenario", "domain"),
        capabilities=tuple(dict.fromkeys(capabilities)),
        complexity=_COMPLEXITY.get(difficulty.lower(), difficulty.upper()),
        modality=_first_value(metadata, "modality").lower() or "text",
        environment="open" if has_network else "closed",
        source=_first_value(metadata, "source") or dataset_name,
        category=_first_value(metadata, "category"),
        subcategory=_first_value(metadata, "subcategory"),
        subset=rules.subset if rules else _first_value(metadata, "subset"),
        tags=_values(metadata, "tags") or config.task.keywords,
    )


def _values(metadata: dict[str, object], key: str) -> tuple[str, ...]:
    """Return the non-empty strings under a key, which may hold one value or a list."""
    given = metadata.get(key)
    items = cast(list[object], given) if isinstance(given, list) else [given]
    return tuple(item.strip() for item in items if isinstance(item, str) and item.strip())


def _first_value(metadata: dict[str, object], *keys: str) -> str:
    for key in keys:
        values = _values(metadata, key)
        if values:
            return values[0]
    return ""
