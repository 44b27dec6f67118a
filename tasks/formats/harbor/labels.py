"""Labels from a task's free-form `[metadata]`."""

from pawbench_mcp.tasks.common.json_values import as_list
from pawbench_mcp.tasks.formats.harbor.config import TaskToml
from pawbench_mcp.tasks.formats.harbor.dataset import Dataset
from pawbench_mcp.tasks.model.task import Labels

_COMPLEXITY = {"easy": "L1", "medium": "L2", "middle": "L2", "hard": "L3"}


def read_labels(config: TaskToml, dataset: Dataset | None, *, has_network: bool, has_skills: bool) -> Labels:
    metadata = config.metadata
    capabilities = list(_values(metadata, "capabilities"))
    if has_skills:
        capabilities.append("Skill_Use")

    difficulty = _first_value(metadata, "complexity", "difficulty")
    source = _first_value(metadata, "source")
    subset = _first_value(metadata, "subset")
    if dataset:
        source = source or dataset.name
        if dataset.rules:
            subset = dataset.rules.subset

    return Labels(
        scenario=_first_value(metadata, "scenario", "domain"),
        capabilities=tuple(dict.fromkeys(capabilities)),
        complexity=_COMPLEXITY.get(difficulty.lower(), difficulty.upper()),
        modality=_first_value(metadata, "modality").lower() or "text",
        environment="open" if has_network else "closed",
        source=source,
        category=_first_value(metadata, "category"),
        subcategory=_first_value(metadata, "subcategory"),
        subset=subset,
        tags=_values(metadata, "tags") or config.task.keywords,
    )


def _values(metadata: dict[str, object], key: str) -> tuple[str, ...]:
    """Return the non-empty strings under a key, which may hold one value or a list."""
    items = as_list(metadata.get(key))
    return tuple(item.strip() for item in items if isinstance(item, str) and item.strip())


def _first_value(metadata: dict[str, object], *keys: str) -> str:
    for key in keys:
        values = _values(metadata, key)
        if values:
            return values[0]
    return ""
