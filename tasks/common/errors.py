"""The error that every layer raises for bad input, and the wording that goes with it."""

from collections.abc import Iterable
from difflib import get_close_matches

from pydantic import ValidationError

MAX_CANDIDATES = 20


class InputError(Exception):
    """A problem that the user can fix. The message gives the cause and the fix, and is shown as it is."""


def unknown(what: str, given: str, candidates: Iterable[str]) -> InputError:
    """Build the error for a name that is not among `candidates`. It suggests the closest one and lists them."""
    by_lower_case = {candidate.lower(): candidate for candidate in candidates}
    message = f"Unknown {what} {given[:200]!r}."

    if likely := get_close_matches(given[:200].lower(), by_lower_case, n=1):
        message += f" Did you mean {by_lower_case[likely[0]]!r}?"

    if not by_lower_case:
        return InputError(f"{message} There are none to choose from.")
    return InputError(f"{message} Choose from: {some_of(by_lower_case.values())}.")


def some_of(names: Iterable[str], most: int = MAX_CANDIDATES) -> str:
    """Join the first `most` names with commas, and say how many more there are."""
    listed = list(names)
    text = ", ".join(listed[:most])
    if len(listed) > most:
        text += f" and {len(listed) - most} more"
    return text


def describe_invalid(error: ValidationError) -> str:
    """Say what is wrong with each invalid field. The values are left out, since one may be an API key."""
    # For an optional field pydantic reports each alternative, and names it in the path.
    optional = [fault["loc"][:-1] for fault in error.errors() if fault["type"] == "none_required"]
    faults: list[str] = []
    for fault in error.errors():
        if fault["type"] == "none_required":
            continue
        path = fault["loc"]
        field = ".".join(str(part) for depth, part in enumerate(path) if path[:depth] not in optional)
        reason = fault["msg"].removeprefix("Value error, ")
        faults.append(f"{field}: {reason}" if field else reason)
    return "; ".join(faults)
