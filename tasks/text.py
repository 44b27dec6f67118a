"""Text cut to a budget, with the cut marked."""


def shorten(text: str, most: int) -> str:
    """At most about `most` characters: the start and the end, with a mark for what was between."""
    if len(text) <= most:
        return text
    head, tail = most - most // 3, most // 3
    return f"{text[:head]}\n[cut: {len(text) - most} characters]\n{text[len(text) - tail :]}"
