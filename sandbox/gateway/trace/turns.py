"""The user's turns, which the episode announces, since model traffic alone does not show where one begins."""

from dataclasses import dataclass

_COMPARED_CHARACTERS = 80


@dataclass(frozen=True)
class Turn:
    number: int
    message: str
    starts_session: bool = False

    def is_in(self, text: str) -> bool:
        """Whether a text holds this turn's message. A harness may wrap it, change its spacing, or cut its end."""
        start = "".join(self.message.split())[:_COMPARED_CHARACTERS]
        return bool(start) and start in "".join(text.split())
