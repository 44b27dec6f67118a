"""Saying how configurations differ: in the names of a leaderboard's rows, and between the sides of a comparison."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

from ...store.configurations import HARNESS_FIELDS, LIMIT_FIELDS, MODEL_FIELDS, Configuration
from ...tasks.common.frozen import Frozen

MAX_VARIATION_LENGTH = 160
NOT_RECORDED = "settings not recorded"

Configured = tuple[str, str, Configuration]
"""A model's name, a harness's name, and a configuration that they ran with."""


@dataclass(frozen=True)
class Variation:
    """The settings that set some results apart from others of the same name, such as `temperature=0.2`."""

    model: str = ""
    harness: str = ""
    limits: str = ""

    def __str__(self) -> str:
        return joined(self.model, self.harness, self.limits)


class Difference(Frozen):
    """A setting that is not the same on both sides. A side on which it is not set has null."""

    setting: str
    baseline: Any
    candidate: Any


def joined(*texts: str) -> str:
    return ", ".join(filter(None, texts))


def with_variation(name: str, variation: str) -> str:
    return f"{name} [{variation}]" if variation else name


def variations(entries: Sequence[Configured]) -> list[Variation]:
    """Describe what sets each entry apart from the others.

    Model settings are compared among entries with the same model name, and harness settings among those with the
    same harness name. Limits are compared among all that call a model, and among all that do not. A partial
    configuration takes part only if its pair has another one.
    """
    per_pair = Counter((model, harness) for model, harness, _ in entries)
    complete_pairs = {(model, harness) for model, harness, settings in entries if not settings.is_partial}

    by_model: dict[str, dict[int, Configuration]] = {}
    by_harness: dict[str, dict[int, Configuration]] = {}
    by_use_of_model: dict[str, dict[int, Configuration]] = {}
    unrecorded: dict[int, str] = {}
    for index, (model, harness, configuration) in enumerate(entries):
        if not configuration.is_partial:
            by_model.setdefault(model, {})[index] = configuration
            by_use_of_model.setdefault("model" if configuration.model else "none", {})[index] = configuration
        elif (model, harness) in complete_pairs:
            unrecorded[index] = NOT_RECORDED
        if not configuration.is_partial or per_pair[model, harness] > 1:
            by_harness.setdefault(harness, {})[index] = configuration

    models = _describe(by_model, MODEL_FIELDS)
    harnesses = _describe(by_harness, HARNESS_FIELDS)
    limits = _describe(by_use_of_model, LIMIT_FIELDS) | unrecorded
    return [
        Variation(models.get(index, ""), harnesses.get(index, ""), limits.get(index, ""))
        for index in range(len(entries))
    ]


def _describe(groups: dict[str, dict[int, Configuration]], fields: Sequence[str]) -> dict[int, str]:
    """For each configuration, write out those of these fields' settings that vary within its group."""
    described: dict[int, str] = {}
    for group in groups.values():
        settings = {index: _flat_settings(configuration, fields) for index, configuration in group.items()}
        varying = _varying(list(settings.values()))
        for index, values in settings.items():
            text = joined(
                *(f"{name.removeprefix('parameters.')}={_written(values.get(name))}" for name in varying)
            )
            if len(text) > MAX_VARIATION_LENGTH:
                text = f"{text[:MAX_VARIATION_LENGTH]}... ({group[index].id})"
            described[index] = text
    return described


def differences_between(baseline: Configured, candidate: Configured) -> list[Difference]:
    """List the settings that differ. If a side's configuration is partial, only names and versions are compared."""
    sides = (baseline, candidate)
    partial_count = sum(configuration.is_partial for _, _, configuration in sides)

    settings: list[dict[str, Any]] = []
    for model, _, configuration in sides:
        if partial_count:
            state = "not recorded" if configuration.is_partial else "recorded"
            settings.append(
                {"model": model, **_flat_settings(configuration, HARNESS_FIELDS), "other settings": state}
            )
        else:
            values = _flat_settings(configuration, (*MODEL_FIELDS, *HARNESS_FIELDS, *LIMIT_FIELDS))
            settings.append(values | {"model": configuration.model or model})

    before, after = settings
    return [
        Difference(setting=name, baseline=before.get(name), candidate=after.get(name))
        for name in _varying(settings)
    ]


def _flat_settings(configuration: Configuration, fields: Sequence[str]) -> dict[str, Any]:
    """Return these fields' settings under dotted names, such as `limits.memory_mb`."""
    values = configuration.model_dump(mode="json", include=set(fields))
    if "variants" in values:
        names = [f"{name}@{digest}" if digest else name for name, digest in configuration.variants.items()]
        values["variants"] = "+".join(sorted(names))
    return _flattened({name: value for name, value in values.items() if value not in ("", {})})


def _flattened(table: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in table.items():
        if isinstance(value, dict) and value:
            flat |= _flattened(cast(dict[str, Any], value), f"{prefix}{name}.")
        else:
            flat[prefix + name] = value
    return flat


def _varying(settings: Sequence[dict[str, Any]]) -> list[str]:
    names: dict[str, None] = {}
    for values in settings:
        names |= dict.fromkeys(values)
    return [name for name in names if len({json.dumps(values.get(name)) for values in settings}) > 1]


def _written(value: object) -> str:
    if value is None:
        return "unset"
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
