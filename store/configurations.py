"""A configuration says what produced a result. Results are repeats of each other only if theirs are equal."""

import hashlib
import json
from collections.abc import Callable, Iterable
from typing import Any

from pawbench_mcp.store.database import (
    KEEP_EXISTING,
    Record,
    Store,
    Transaction,
    insert_rows,
    json_list,
    rows,
)
from pawbench_mcp.store.records import Plan
from pawbench_mcp.store.redaction import redact_parameters, redact_url
from pawbench_mcp.tasks.model import Frozen
from pawbench_mcp.tasks.model.episode import Limits
from pawbench_mcp.tasks.model.llm import Model
from pawbench_mcp.tasks.model.options import CellOptions
from pawbench_mcp.tasks.model.usage import Budget

MODEL_FIELDS = ("model", "endpoint", "parameters", "vision", "context_tokens", "prompt_cache")
HARNESS_FIELDS = ("harness", "harness_version", "variants")
LIMIT_FIELDS = (
    "timeout_multiplier",
    "cell_budget",
    "limits",
    *CellOptions.model_fields,
    "user_model",
    "fork",
)


class _AgentSettings(Frozen):
    model: str = ""
    """The LiteLLM name that the cell's model or alias stood for."""
    endpoint: str = ""
    parameters: dict[str, Any] = {}
    vision: bool | None = None
    context_tokens: int | None = None
    prompt_cache: bool = True

    harness: str = ""
    harness_version: str = ""
    variants: dict[str, str] = {}
    """Each variant's name, and the hash of its definition. A variant that is part of the harness has no hash."""
    packages: dict[str, str] = {}
    """The version of each package in the harness's installation. It is known only once the agent has run."""


class Configuration(CellOptions, _AgentSettings):  # The fields of the last base come first.
    """Every setting that can change an agent's result, and no secret. Prices and the like are not part of it."""

    timeout_multiplier: float = 1
    cell_budget: Budget = Budget()
    limits: Limits = Limits()
    user_model: str = ""
    fork: str = ""
    """For a fork: its origin, its step and a hash of its hint."""

    is_partial: bool = False
    """Only the harness is known, because the result was imported or stored by release 0.1.0."""

    @property
    def id(self) -> str:
        return hashlib.sha256(self.as_json().encode()).hexdigest()[:12]

    @property
    def installation(self) -> str:
        """A short name for the packages, or "" if none are recorded."""
        if not self.packages:
            return ""
        return hashlib.sha256(json.dumps(self.packages, sort_keys=True).encode()).hexdigest()[:8]

    def with_packages(self, packages: dict[str, str]) -> "Configuration":
        return self.model_copy(update={"packages": packages})

    def as_json(self) -> str:
        """Write the stored form. It leaves out defaults, so that adding a field changes no id."""
        return json.dumps(self.model_dump(mode="json", exclude_defaults=True), sort_keys=True)

    def as_short_json(self) -> str:
        """Write the stored form with the installation's name in place of its packages, which may be hundreds."""
        settings = self.model_dump(mode="json", exclude_defaults=True, exclude={"packages"})
        return json.dumps(settings | self._named_installation(), sort_keys=True)

    def as_record(self) -> Record:
        return {"id": self.id, "configuration": self.as_json()}

    def known_settings(self) -> dict[str, Any]:
        """Return the settings to show to a user, with the id. A partial configuration has few, and no id."""
        if self.is_partial:
            return self.model_dump(mode="json", include={*HARNESS_FIELDS, "is_partial"})
        settings = self.model_dump(mode="json", exclude={"is_partial", "packages"})
        return {"id": self.id} | settings | self._named_installation()

    def _named_installation(self) -> dict[str, str]:
        return {"installation": self.installation} if self.packages else {}


def partial_configuration(plan: Plan, harness: str) -> Configuration:
    """Describe a result whose configuration was not recorded. `harness` is the cell's label for it."""
    choice = plan.harnesses.get(harness)
    if not choice:
        return Configuration(harness=harness, is_partial=True)
    return Configuration(
        harness=choice.settings.base or choice.name,
        harness_version=choice.version,
        variants=choice.variant_versions,
        is_partial=True,
    )


def configuration_of(plan: Plan, harness: str, model: Model | None, limits: Limits) -> Configuration:
    """Describe the cells of a plan that run this harness and model.

    An attempt's minutes are left out. Like a task's own time limit, they differ from task to task.
    """
    settings = partial_configuration(plan, harness).model_dump(include=set(HARNESS_FIELDS))
    settings["limits"] = limits
    if plan.traits.runs_harnesses:
        settings["timeout_multiplier"] = plan.timeout_multiplier
    if model:
        settings |= model.model_dump(include=set(MODEL_FIELDS))
        settings["endpoint"] = redact_url(model.base_url)
        settings["parameters"] = redact_parameters(model.parameters)
        settings |= plan.model_dump(include={"cell_budget", "user_model"}) | plan.given_options()
    if plan.fork:
        settings["fork"] = plan.fork.summary
    return Configuration(**settings)


async def write_configurations(
    transaction: Transaction, run_id: str, configure: Callable[[str, str], Configuration]
) -> None:
    """Record the configuration of each queued cell whose agent has yet to run. `configure` takes model and harness."""
    waiting = await rows(
        transaction,
        """SELECT number, model, harness, configuration_id FROM cells LEFT JOIN episodes ON cell_id = id
           WHERE run_id = ? AND status = 'queued' AND (episode IS NULL
               OR json_extract(episode, '$.failure') IS NOT NULL OR json_extract(episode, '$.is_cut_by_run_budget'))""",
        [run_id],
    )
    ids: dict[tuple[str, str], str] = {}
    changes: list[tuple[str, int]] = []
    for number, model, harness, earlier_id in waiting:
        if (model, harness) not in ids:
            configuration = configure(model, harness)
            ids[model, harness] = configuration.id
            await insert_rows(transaction, "configurations", [configuration.as_record()], KEEP_EXISTING)
        if ids[model, harness] != earlier_id:
            changes.append((ids[model, harness], number))
    await transaction.executemany("UPDATE cells SET configuration_id = ? WHERE number = ?", changes)


async def write_packages(transaction: Transaction, cell_id: str, listed: str) -> None:
    """Complete a cell's configuration with the packages that its harness ran with, as its episode lists them."""
    packages: dict[str, str] = {}
    for line in listed.splitlines():
        name, _, version = line.partition(" ")
        packages[name] = version

    for (stored,) in await rows(
        transaction,
        "SELECT configuration FROM configurations WHERE id = (SELECT configuration_id FROM cells WHERE id = ?)",
        [cell_id],
    ):
        record = Configuration.model_validate_json(stored).with_packages(packages).as_record()
        await insert_rows(transaction, "configurations", [record], KEEP_EXISTING)
        await transaction.execute(
            "UPDATE cells SET configuration_id = ? WHERE id = ?", [record["id"], cell_id]
        )


async def load_configurations(store: Store, ids: Iterable[str | None]) -> dict[str, Configuration]:
    found = await store.rows(
        "SELECT id, configuration FROM configurations WHERE id IN (SELECT value FROM json_each(?))",
        [json_list(set(ids))],
    )
    return {row[0]: Configuration.model_validate_json(row[1]) for row in found}


async def load_configured_runs(store: Store, configuration_id: str) -> set[str]:
    """Return the ids of the runs that have a cell with this configuration."""
    found = await store.rows(
        "SELECT DISTINCT run_id FROM cells WHERE configuration_id = ?", [configuration_id]
    )
    return {row[0] for row in found}
