"""A model, and what is known about it without importing LiteLLM, which takes seconds."""

import json
import os
import re
from collections.abc import Mapping
from difflib import get_close_matches
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from pydantic import NonNegativeFloat, PositiveInt

from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.model import Frozen

DEFAULT_CONTEXT_TOKENS = 128_000
DEFAULT_OUTPUT_TOKENS = 16_000

# Providers whose key is one variable. LiteLLM finds the credentials of any other by itself.
_PROVIDERS_WITH_A_KEY = (
    "anthropic",
    "dashscope",
    "deepseek",
    "groq",
    "mistral",
    "moonshot",
    "openai",
    "openrouter",
    "xai",
)
# Providers whose calls are signed. LiteLLM would send any key that it is given in place of the signature.
_PROVIDERS_THAT_SIGN = ("bedrock", "bedrock_converse", "sagemaker", "sagemaker_chat")
# Providers whose route in LiteLLM sends OpenAI's chat format as it is, to servers that may take more than OpenAI's.
_OPENAI_COMPATIBLE = ("openai", "dashscope", "hosted_vllm", "moonshot", "openrouter", "zai")
# Parts of a name that choose a provider's API, and are not in LiteLLM's table.
_ROUTES = ("responses/", "converse/", "invoke/")


class Model(Frozen):
    """A LiteLLM model, or an alias for one from `config.toml`. It names its key's variable and never holds the key."""

    model: str
    base_url: str = ""
    key_variable: str = ""
    parameters: dict[str, Any] = {}
    input_price: NonNegativeFloat | None = None
    """Dollars for a million tokens."""
    output_price: NonNegativeFloat | None = None
    vision: bool | None = None
    context_tokens: PositiveInt | None = None
    max_concurrency: PositiveInt | None = None
    size: str = ""
    family: str = ""
    cached_input_price: NonNegativeFloat | None = None
    """For input that the provider reads from its cache. The default is `input_price`."""
    prompt_cache: bool = True
    """Whether to ask for Claude's prompt cache. Other providers decide for themselves."""

    @property
    def provider(self) -> str:
        prefix, slash, _ = self.model.partition("/")
        return prefix if slash else self._catalogued.get("litellm_provider", "")

    @property
    def known_size(self) -> str:
        """The configured size, or else the first size in the name: `qwen3.6-35b-a3b` gives `35B`."""
        stated = re.search(r"(?<![a-z\d.])(\d+(?:\.\d+)?[bm])(?![a-z\d])", self.model.lower())
        return self.size or (stated[1].upper() if stated else "")

    @property
    def known_family(self) -> str:
        """The configured family, or else the letters that start the name: `qwen3.6-plus` gives `qwen`."""
        word = re.match(r"[a-z]+", self.model.rpartition("/")[2].lower())
        return self.family or (word[0] if word else "")

    @property
    def is_priced(self) -> bool:
        """Whether the cost of a call can be known. OpenRouter reports it with each reply."""
        has_own_prices = self.input_price is not None and self.output_price is not None
        is_in_table = "input_cost_per_token" in self._catalogued or "tiered_pricing" in self._catalogued
        return has_own_prices or is_in_table or self.provider == "openrouter"

    @property
    def prices(self) -> tuple[float, float] | None:
        """Dollars for a million input tokens and for a million output tokens, at the lowest tier."""
        if self.input_price is not None and self.output_price is not None:
            return self.input_price, self.output_price
        [entry, *_] = self._catalogued.get("tiered_pricing") or [self._catalogued]
        if "input_cost_per_token" not in entry:
            return None
        return 1e6 * entry["input_cost_per_token"], 1e6 * entry.get("output_cost_per_token", 0)

    @property
    def sees_images(self) -> bool:
        """A model that is not in LiteLLM's table is assumed to."""
        if self.vision is not None:
            return self.vision
        return self._catalogued.get("supports_vision", not self._catalogued)

    @property
    def context_window(self) -> int:
        return self.context_tokens or self._catalogued.get("max_input_tokens", DEFAULT_CONTEXT_TOKENS)

    @property
    def max_output_tokens(self) -> int | None:
        return self._catalogued.get("max_output_tokens")

    @property
    def output_tokens(self) -> int:
        """The limit on a reply, for harnesses that have to be given one. It leaves most of a small window free."""
        most = self.max_output_tokens or DEFAULT_OUTPUT_TOKENS
        return min(DEFAULT_OUTPUT_TOKENS, most, self.context_window // 4)

    @property
    def is_claude(self) -> bool:
        return "claude" in self.model.lower()

    @property
    def speaks_anthropic(self) -> bool:
        """Whether calls go out in Anthropic's own terms, directly or through a cloud."""
        return self.provider == "anthropic" or (self.is_claude and self.provider in ("bedrock", "vertex_ai"))

    @property
    def is_openai_compatible(self) -> bool:
        return self.provider in _OPENAI_COMPATIBLE

    @property
    def is_openai_model(self) -> bool:
        """Whether this is one of OpenAI's own models, and not another that is served in its format."""
        is_known = bool(self._catalogued) or "/responses/" in self.model
        return is_known and self.provider in ("openai", "azure")

    @property
    def native_protocol(self) -> str:
        """`responses` or `gemini`, if a harness that speaks that protocol can reach this model without translation."""
        if self.provider == "gemini":
            return "gemini"
        if self.provider not in ("openai", "azure"):
            return ""

        # Another server for OpenAI's models may speak only the chat format.
        other_url = self.base_url or os.environ.get("OPENAI_BASE_URL") or os.environ.get("OPENAI_API_BASE")
        is_at_openai = self.provider == "openai" and self.is_openai_model and not other_url
        needs_responses = "/responses/" in self.model or self._catalogued.get("mode") == "responses"
        return "responses" if is_at_openai or needs_responses else ""

    @property
    def needs_stream(self) -> bool:
        """DashScope's open models refuse a call that is not streamed, unless their thinking is off."""
        return self.provider == "dashscope"

    def check_key(self, environment: Mapping[str, str], env_file: Path) -> None:
        variable = self.key_variable
        if not variable and not self.base_url and self.provider in _PROVIDERS_WITH_A_KEY:
            variable = f"{self.provider.upper()}_API_KEY"

        if variable and not environment.get(variable):
            raise InputError(
                f"The model {self.model} needs a key, and {variable} is not set. "
                f"Add it to {env_file} or to the server's environment."
            )

    def connection(self) -> dict[str, str]:
        """LiteLLM's arguments for reaching the model. A `base_url` gets no key but the one in `key_variable`."""
        arguments = {"model": self.model}
        if self.provider == "ollama":  # Only LiteLLM's other route to Ollama has native tool calls.
            arguments["model"] = self.model.replace("ollama/", "ollama_chat/", 1)

        # PawBench documents the first of these variables, and LiteLLM reads only the second.
        dashscope_url = os.environ.get("DASHSCOPE_BASE_URL") or os.environ.get("DASHSCOPE_API_BASE")
        if self.base_url:
            arguments["api_base"] = self.base_url
            if self.provider not in _PROVIDERS_THAT_SIGN:
                arguments["api_key"] = "none"
        elif self.provider == "dashscope" and dashscope_url:
            arguments["api_base"] = dashscope_url

        if key := os.environ.get(self.key_variable):
            arguments["api_key"] = key
        return arguments

    @property
    def catalogue_name(self) -> str:
        """The model's key in LiteLLM's table, or nothing if it is not there."""
        return _find_in_catalogue(self.model)

    @property
    def _catalogued(self) -> dict[str, Any]:
        return _catalogue().get(self.catalogue_name, {})


def is_provider(name: str) -> bool:
    return name in _providers()


def likely_provider(name: str) -> str:
    """Return the provider that a name seems to misspell, or "". LiteLLM has more providers than its table lists."""
    if is_provider(name):
        return ""
    close = get_close_matches(name.lower(), _providers(), n=1, cutoff=0.8)
    return close[0] if close else ""


@cache
def _providers() -> set[str]:
    return {entry["litellm_provider"] for entry in _catalogue().values() if "litellm_provider" in entry}


@cache
def _find_in_catalogue(model: str) -> str:
    prefix, _, name = model.partition("/")
    for route in _ROUTES:
        name = name.removeprefix(route)

    for key in (model, f"{prefix}/{name}"):
        if key in _catalogue():
            return _catalogue()[key].get("alias_of", key)

    # Many models are listed without their provider, which may have a suffix there, as in `bedrock_converse`.
    key = _catalogue().get(name, {}).get("alias_of", name)
    provider: str = _catalogue().get(key, {}).get("litellm_provider", "")
    is_same_provider = provider == prefix or provider.startswith((f"{prefix}_", f"{prefix}-"))
    return key if is_same_provider else ""


@cache
def _catalogue() -> dict[str, dict[str, Any]]:
    """The table of prices and abilities that LiteLLM ships."""
    spec = find_spec("litellm")
    assert spec and spec.origin
    return json.loads((Path(spec.origin).parent / "model_prices_and_context_window_backup.json").read_bytes())
