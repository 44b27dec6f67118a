"""What the gateway dropped or changed in a cell's calls. The notes become the cell's warnings."""

from collections.abc import Iterable

MAX_NOTES = 20


class Notes(list[str]):
    """Each sentence is kept once, however many calls it applies to."""

    def add(self, sentence: str) -> None:
        if sentence in self:
            return
        if len(self) < MAX_NOTES:
            self.append(sentence)
        elif len(self) == MAX_NOTES:
            self.append("There were more changes than are listed here.")

    def dropped(self, parameters: Iterable[str], why: str) -> None:
        for name in parameters:
            self.add(f"The parameter {name[:60]} was dropped, because {why}.")
