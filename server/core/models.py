"""From a model's name to the model, by way of the settings."""

from pawbench_mcp.server.core.ollama import require_stated_window
from pawbench_mcp.server.core.settings import Settings
from pawbench_mcp.tasks.common.errors import InputError, some_of
from pawbench_mcp.tasks.model.llm import Model, is_provider


def find_model(name: str, settings: Settings) -> Model:
    """An alias from `config.toml`, else a LiteLLM name. Raises InputError if it is neither, or its key is not set."""
    return _checked(describe_model(name, settings), settings)


def describe_model(name: str, settings: Settings) -> Model:
    """As `find_model`, for a model that is not going to be called."""
    return settings.models.get(name) or Model(model=name)


def find_judge(name: str, settings: Settings) -> Model:
    """As `find_model`, but at `JUDGE_BASE_URL` and with `JUDGE_API_KEY`, unless those are another provider's."""
    if name in settings.models:
        return find_model(name, settings)

    def as_served(name: str) -> Model:
        if not settings.judge_base_url or is_provider(name.partition("/")[0]):
            return Model(model=name)
        protocol = "anthropic" if "api.anthropic.com" in settings.judge_base_url else "openai"
        return Model(model=f"{protocol}/{name}")

    judge = as_served(name)
    if judge.provider != as_served(settings.judge_model or name).provider:
        return _checked(judge, settings)

    # A cluster's nodes may have the key although this server has not.
    key_variable = "JUDGE_API_KEY" if "JUDGE_API_KEY" in settings.environment or settings.ray_address else ""
    base_url = settings.judge_base_url.rstrip("/")
    if judge.provider == "anthropic":
        base_url = base_url.removesuffix("/v1")  # LiteLLM adds it.
    return _checked(judge.model_copy(update={"base_url": base_url, "key_variable": key_variable}), settings)


def _checked(model: Model, settings: Settings) -> Model:
    if not model.provider:
        aliases = f", or one of your aliases: {some_of(settings.models)}" if settings.models else ""
        raise InputError(
            f"No provider is known for the model {model.model!r}. Use a LiteLLM name such as "
            f"dashscope/qwen3.7-plus, openai/NAME for any OpenAI-compatible endpoint{aliases}."
        )
    require_stated_window(model, settings.environment)
    if not settings.ray_address:  # A cluster's nodes have keys of their own.
        model.check_key(settings.environment, settings.env_file)
    return model
