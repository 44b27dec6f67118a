"""The base model for the YAML and TOML that task authors write by hand."""

from difflib import get_close_matches
from typing import Any, cast

from pydantic import BaseModel, BeforeValidator, ConfigDict, model_validator

AnyCase = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
OneOrMore = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)


def short_for(*keys: str) -> BeforeValidator:
    """Accept a string in place of a mapping in which these keys have that string."""
    return BeforeValidator(lambda value: dict.fromkeys(keys, value) if isinstance(value, str) else value)


class Block(BaseModel):
    """A mapping with case-insensitive keys. An unknown key is allowed, unless it looks like a misspelt known one."""

    model_config = ConfigDict(coerce_numbers_to_str=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _tidy_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given

        items = cast(dict[Any, Any], given).items()
        tidy = {str(key).lower(): value for key, value in items if value is not None}
        for key in sorted(tidy.keys() - cls.model_fields.keys()):
            if likely := get_close_matches(key, cls.model_fields.keys() - tidy.keys(), n=1, cutoff=0.8):
                raise ValueError(f"unknown key {key!r}; did you mean {likely[0]!r}?")
        return tidy
