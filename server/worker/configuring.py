"""Recording the configuration that a run's remaining cells will have, from the settings as they are now."""

from functools import partial

from pawbench_mcp.server.core.models import describe_model
from pawbench_mcp.server.core.settings import Settings
from pawbench_mcp.store.configurations import Configuration, configuration_of
from pawbench_mcp.store.leases import Lease
from pawbench_mcp.store.records import NO_MODEL, Plan
from pawbench_mcp.tasks.model.llm import Model


async def record_configurations(lease: Lease, plan: Plan, settings: Settings) -> None:
    """The server calls this when it queues cells. The worker calls it again, since its settings are the ones used."""
    await lease.save_configurations(partial(current_configuration, plan, settings))


def current_configuration(plan: Plan, settings: Settings, model_name: str, harness: str) -> Configuration:
    model = None
    if plan.traits.runs_harnesses and model_name != NO_MODEL:
        model = describe_model(model_name, settings)
        model = model.model_copy(
            update={"base_url": model.base_url or _url_from_environment(model, settings)}
        )
    return configuration_of(plan, harness, model, settings.limits)


def _url_from_environment(model: Model, settings: Settings) -> str:
    """Return the URL that LiteLLM takes from a variable such as OPENAI_BASE_URL, or ""."""
    prefix, variables = model.provider.upper(), settings.environment
    return variables.get(f"{prefix}_BASE_URL") or variables.get(f"{prefix}_API_BASE", "")
