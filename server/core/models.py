"""From a model's name to the model, by way of the settings.

A model under Ollama is refused unless its window is known, since Ollama cuts a longer prompt without an error.
"""

import logging
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from pawbench_mcp.server.core.settings import Settings
from pawbench_mcp.tasks.common.errors import InputError, some_of
from pawbench_mcp.tasks.common.json_values import Json, mapping, objects
from pawbench_mcp.tasks.model.llm import Model, is_provider

if TYPE_CHECKING:
    from httpx2 import AsyncClient


logger = logging.getLogger(__name__)

ANSWER_SECONDS = 30
_PORT = 11434
_NATIVE_PROVIDERS = ("ollama", "ollama_chat")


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
    _require_stated_window(model, settings.environment)
    if not settings.ray_address:  # A cluster's nodes have keys of their own.
        model.check_key(settings.environment, settings.env_file)
    return model


def _require_stated_window(model: Model, environment: Mapping[str, str]) -> None:
    """Raise InputError if Ollama would choose the model's window, and the harnesses would be told another."""
    address = _ollama_address(model, environment)
    if not address:
        return

    num_ctx = model.parameters.get("num_ctx")
    if not model.context_tokens:
        raise InputError(
            f"Ollama serves {model.model} with a window of its own choice, often 4,096 tokens, and cuts a longer "
            f"prompt without an error. Use an alias in config.toml with {_native_alias(model, address)} and "
            f"context_tokens = {num_ctx or 32768}, or the size that the model and your memory allow."
        )
    if num_ctx not in (None, model.context_tokens):
        raise InputError(
            f"The alias of {model.model} has context_tokens = {model.context_tokens} and the parameter num_ctx = "
            f"{num_ctx}. Remove num_ctx, so that Ollama and the harnesses have the same window."
        )


async def require_served_window(model: Model, environment: Mapping[str, str]) -> None:
    """Ask Ollama, and raise InputError if it would serve less than the model's `context_tokens`."""
    address = _ollama_address(model, environment)
    if not address or not model.context_tokens:
        return

    import httpx2  # This is slow to import, and seldom needed.

    key = environment.get(model.key_variable)
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    try:
        async with httpx2.AsyncClient(base_url=address, headers=headers, timeout=ANSWER_SECONDS) as client:
            await _check_window(client, model, address)
    except httpx2.ReadTimeout:
        raise InputError(
            f"Ollama did not tell the window of {model.model} within {ANSWER_SECONDS} s. "
            "It may be loading the model, so try again."
        ) from None
    except (httpx2.HTTPError, httpx2.InvalidURL, ValueError) as error:
        # The server is down, lacks the model or is not Ollama. The first call reports what matters of that.
        logger.info("The window of %s was not checked: %s", model.model, type(error).__name__)


async def _check_window(client: "AsyncClient", model: Model, address: str) -> None:
    name = _name(model)
    shown = mapping((await client.post("/api/show", json={"model": name})).raise_for_status().json())
    facts = mapping(shown.get("model_info"))
    longest = facts.get(f"{facts.get('general.architecture')}.context_length")
    if isinstance(longest, int) and longest < model.context_window:
        raise InputError(
            f"{model.model} holds at most {longest:,} tokens, and Ollama cuts a longer prompt without an error. "
            f"Set context_tokens = {longest} or less in its alias."
        )
    if model.provider in _NATIVE_PROVIDERS:  # Each call sets the window.
        return

    served = _window_in_modelfile(shown) or await _window_when_loaded(client, name)
    if served < model.context_window:
        window = f"a window of {served:,} tokens" if served else "a window that it does not tell"
        raise InputError(
            f"Ollama serves {model.model} with {window}, and cuts a longer prompt without an error. OpenAI's "
            f"format cannot ask for context_tokens = {model.context_tokens}. Give the alias "
            f"{_native_alias(model, address)}, which can."
        )


def _window_in_modelfile(shown: Json) -> int:
    stated = re.search(r"^num_ctx\s+(\d+)", str(shown.get("parameters")), re.MULTILINE)
    return int(stated[1]) if stated else 0


async def _window_when_loaded(client: "AsyncClient", name: str) -> int:
    """Load the model, which a request without a prompt does, and return its window. Older releases give 0."""
    await client.post("/api/generate", json={"model": name, "stream": False})
    running = await client.get("/api/ps")
    for loaded in objects(mapping(running.json()).get("models")) if running.is_success else []:
        window = loaded.get("context_length")
        if str(loaded.get("name")).lower() in (name.lower(), f"{name.lower()}:latest"):
            return window if isinstance(window, int) else 0
    return 0


def _ollama_address(model: Model, environment: Mapping[str, str]) -> str:
    """Return the root of the Ollama server that runs the model, or "". Cloud models always get their whole window."""
    address = model.base_url
    if model.provider in _NATIVE_PROVIDERS:
        address = address or environment.get("OLLAMA_API_BASE") or f"http://localhost:{_PORT}"
    elif model.provider == "openai":
        address = address or environment.get("OPENAI_BASE_URL") or environment.get("OPENAI_API_BASE") or ""

    try:
        url = urlsplit(address)
        is_plainly_ollama = url.port == _PORT or "ollama" in f"{url.hostname}{url.path}"
    except ValueError:  # The call itself reports an address that is not a URL.
        return ""
    if url.hostname == "ollama.com" or model.model.endswith((":cloud", "-cloud")):
        return ""
    if is_plainly_ollama or model.provider in _NATIVE_PROVIDERS:
        return address.rstrip("/").removesuffix("/v1").removesuffix("/api/chat")
    return ""


def _name(model: Model) -> str:
    return model.model.removeprefix(f"{model.provider}/").removeprefix("responses/")


def _native_alias(model: Model, address: str) -> str:
    without_password = re.sub(r"//[^/]*@", "//", address)
    return f'model = "ollama_chat/{_name(model)}", base_url = "{without_password}"'
