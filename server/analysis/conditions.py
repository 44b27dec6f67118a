"""The conditions under which results were measured, and how they differ between rows or between two sides."""

import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

from pawbench_mcp.store.configurations import HARNESS_FIELDS, LIMIT_FIELDS, MODEL_FIELDS, Configuration
from pawbench_mcp.tasks.common.errors import some_of
from pawbench_mcp.tasks.model import Frozen

MAX_VARIATION_LENGTH = 160

Settings = dict[str, Any]
"""Values under dotted names, such as `limits.memory_mb`."""


@dataclass(frozen=True)
class Conditions:
    """Results are repeats of each other only if all of this is equal."""

    model: str
    harness: str
    configuration: Configuration
    sandbox: str = ""
    """Empty if it is not known."""
    pass_env: tuple[str, ...] = ()
    judge: str = ""
    """Empty if no judge has scored any of the results."""
    is_published: bool = False

    @property
    def pair(self) -> tuple[str, str]:
        return self.model, self.harness

    @cached_property
    def id_without_judge(self) -> str:
        return f"{self.configuration.id}-{_short_hash([self.sandbox, self.pass_env, self.is_published])}"

    @cached_property
    def id(self) -> str:
        """The configuration's id, followed by hashes of the other conditions. The judge's is last, if there is one."""
        return f"{self.id_without_judge}-{_short_hash(self.judge)}" if self.judge else self.id_without_judge

    @cached_property
    def installation(self) -> str:
        return self.configuration.installation

    @property
    def release(self) -> tuple[str, str]:
        """The harness and its version. Only installations of the same release are worth telling apart."""
        return self.configuration.harness, self.configuration.harness_version

    def fits(self, wanted_id: str) -> bool:
        """Tell whether an id means these conditions. It may lack later parts, or add a judge that played no part."""
        parts = zip(self.id.split("-"), wanted_id.split("-"), strict=False)
        return all(own == wanted for own, wanted in parts)

    @cached_property
    def model_settings(self) -> Settings:
        return self._flat(MODEL_FIELDS)

    @cached_property
    def harness_settings(self) -> Settings:
        return self._flat(HARNESS_FIELDS) | ({"pass_env": "+".join(self.pass_env)} if self.pass_env else {})

    @cached_property
    def limits(self) -> Settings:
        return self._flat(LIMIT_FIELDS)

    def _flat(self, fields: Sequence[str]) -> Settings:
        values = self.configuration.model_dump(mode="json", include=set(fields))
        if "variants" in values:
            names = [f"{name}@{digest}" if digest else name for name, digest in values["variants"].items()]
            values["variants"] = "+".join(sorted(names))
        return _flattened({name: value for name, value in values.items() if value not in ("", {})})


@dataclass(frozen=True)
class Variation:
    """The settings that set some results apart from others of the same name, such as `temperature=0.2`."""

    model: str = ""
    harness: str = ""
    common: str = ""
    """What belongs to neither: the limits, the sandbox and the judge."""

    def __str__(self) -> str:
        return joined(self.model, self.harness, self.common)


class Difference(Frozen):
    """A setting that is not the same on both sides. A side on which it is not set has null."""

    setting: str
    baseline: Any
    candidate: Any


def joined(*texts: str) -> str:
    return ", ".join(filter(None, texts))


def with_variation(name: str, variation: str) -> str:
    return f"{name} [{variation}]" if variation else name


def variations(entries: Sequence[Conditions]) -> list[Variation]:
    """Describe what sets each entry apart from the others. A setting that is not known takes no part.

    Model settings are compared among entries with the same model name, and harness settings among those with the
    same harness name. Limits and sandboxes are compared among all that call a model, and among all that do not.
    """
    measured = {index: entry for index, entry in enumerate(entries) if not entry.is_published}
    published_pairs = {entry.pair for entry in entries if entry.is_published}
    recorded_pairs = {entry.pair for entry in entries if not entry.configuration.is_partial}
    installed = {(entry.pair, entry.release) for entry in entries if entry.installation}
    entries_by_pair = Counter(entry.pair for entry in measured.values())

    groups = defaultdict[tuple[str, Hashable], dict[int, Settings]](dict)
    for index, entry in measured.items():
        is_recorded, calls_a_model = not entry.configuration.is_partial, bool(entry.configuration.model)
        if is_recorded:
            groups["model", entry.model][index] = entry.model_settings
            groups["common", ("limits", calls_a_model)][index] = entry.limits
        if is_recorded or entries_by_pair[entry.pair] > 1:
            groups["harness", entry.harness][index] = entry.harness_settings
        if entry.installation:
            groups["harness", (entry.harness, entry.release)][index] = {"installation": entry.installation}
        if entry.sandbox:
            groups["common", ("sandbox", calls_a_model)][index] = {"sandbox": entry.sandbox}
        if entry.judge:
            groups["common", "judge"][index] = {"judge": entry.judge}

    texts = defaultdict[tuple[str, int], list[str]](list)
    for (part, _), members in groups.items():
        names = _varying(list(members.values()))
        for index, values in members.items():
            text = ", ".join(_written(name, values.get(name)) for name in names)
            if len(text) > MAX_VARIATION_LENGTH:
                text = f"{text[:MAX_VARIATION_LENGTH]}... ({entries[index].configuration.id})"
            texts[part, index].append(text)

    for index, entry in measured.items():
        if entry.pair in published_pairs:
            texts["model", index].append("not the submission")
        if entry.configuration.is_partial and entry.pair in recorded_pairs:
            texts["common", index].append("settings not recorded")
        elif not entry.installation and (entry.pair, entry.release) in installed:
            texts["harness", index].append("installation not recorded")

    found: list[Variation] = []
    for index in range(len(entries)):
        common = joined(*sorted(texts["common", index]))
        found.append(Variation(joined(*texts["model", index]), joined(*texts["harness", index]), common))
    return found


def differences_between(baseline: Conditions, candidate: Conditions) -> list[Difference]:
    """List the settings that differ, of those that are known on both sides."""
    is_partial = baseline.configuration.is_partial or candidate.configuration.is_partial
    settings: list[Settings] = []
    for side in (baseline, candidate):
        if is_partial:
            state = "not recorded" if side.configuration.is_partial else "recorded"
            values = {"model": side.model, **side.harness_settings, "other settings": state}
        else:
            values = {"model": side.model} | side.model_settings | side.harness_settings | side.limits
            if baseline.release == candidate.release:
                values["installation"] = side.installation or "not recorded"
        if baseline.sandbox and candidate.sandbox:
            values["sandbox"] = side.sandbox
        if baseline.judge and candidate.judge:
            values["judge"] = side.judge
        settings.append(values)

    before, after = settings
    return [
        Difference(setting=name, baseline=before.get(name), candidate=after.get(name))
        for name in _varying(settings)
    ]


def describe_changed_packages(baseline: Conditions, candidate: Conditions) -> str:
    """Name the packages in which two installations of one release differ, or return ""."""
    before, after = baseline.configuration.packages, candidate.configuration.packages
    if baseline.release != candidate.release or not (before and after) or before == after:
        return ""

    changes: list[str] = []
    # What conda supplies is the runtime, which is the least likely to change a result.
    for name in sorted(_varying([before, after]), key=lambda name: (name.startswith("conda:"), name)):
        changes.append(f"{name} ({before.get(name, 'absent')} to {after.get(name, 'absent')})")
    return f"The installation of {' '.join(baseline.release)} differs in {some_of(changes, 8)}."


def _short_hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:6]


def _flattened(table: Settings, prefix: str = "") -> Settings:
    flat: Settings = {}
    for name, value in table.items():
        if isinstance(value, dict) and value:
            flat |= _flattened(cast(Settings, value), f"{prefix}{name}.")
        else:
            flat[prefix + name] = value
    return flat


def _varying(settings: Sequence[Settings]) -> list[str]:
    names: dict[str, None] = {}
    for values in settings:
        names |= dict.fromkeys(values)
    return [name for name in names if len({json.dumps(values.get(name)) for values in settings}) > 1]


def _written(name: str, value: object) -> str:
    """Write one setting, as in `temperature=0.2`."""
    if value is None:
        value = "unset"
    elif isinstance(value, float) and value.is_integer():
        value = int(value)
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return f"{name.removeprefix('parameters.')}={text}"
