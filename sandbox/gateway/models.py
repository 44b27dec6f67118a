"""A model, and what is known of it without loading LiteLLM, which takes seconds."""

import json
import os
from collections.abc import Mapping
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from pydantic import NonNegativeFloat, PositiveInt

from ...tasks.common.errors import InputError
from ...tasks.common.frozen import Frozen

# Providers whose key is one variable. LiteLLM finds the credentials of any other by itself.
_PROVIDERS_WITH_A_KEY = (
    *("anthropic", "dashscope", "deepseek", "groq", "mistral", "moonshot", "openai", "openrouter", "xai"),
)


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

    @property
    def provider(self) -> str:
        prefix, slash, _ = self.model.partition("/")
        return prefix if slash else self._catalogued.get("litellm_provider", "")

    @property
    def has_own_prices(self) -> bool:
        return self.input_price is not None and self.output_price is not None

    @property
    def is_priced(self) -> bool:
        return self.has_own_prices or bool(
            {"input_cost_per_token", "tiered_pricing"} & self._catalogued.keys()
        )

    @property
    def sees_images(self) -> bool:
        """A model that nothing is known of is given the benefit of the doubt."""
        if self.vision is not None:
            return self.vision
        return self._catalogued.get("supports_vision", not self._catalogued)

    @property
    def context_window(self) -> int:
        return self.context_tokens or self._catalogued.get("max_input_tokens", 128_000)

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
        """LiteLLM's arguments. An endpoint of the user's own never gets a provider's key unasked."""
        arguments = {"model": self.model}
        if self.base_url:
            arguments |= {"api_base": self.base_url, "api_key": "none"}
        if key := os.environ.get(self.key_variable):
            arguments["api_key"] = key
        return arguments

    @property
    def _catalogued(self) -> dict[str, Any]:
        prefix, _, name = self.model.partition("/")
        unprefixed = _catalogue().get(name, {})
        return _catalogue().get(self.model) or (
            unprefixed if unprefixed.get("litellm_provider") == prefix else {}
        )


def is_provider(name: str) -> bool:
    return any(entry.get("litellm_provider") == name for entry in _catalogue().values())


@cache
def _catalogue() -> dict[str, dict[str, Any]]:
    """The table of prices and abilities that LiteLLM ships."""
    spec = find_spec("litellm")
    assert spec and spec.origin
    return json.loads((Path(spec.origin).parent / "model_prices_and_context_window_backup.json").read_bytes())
