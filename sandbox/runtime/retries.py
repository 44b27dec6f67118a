"""The one retry policy, for providers and for sandboxes."""

import random

from pydantic import NonNegativeFloat, NonNegativeInt

from pawbench_mcp.tasks.model import Frozen


class Retries(Frozen):
    """The `[retries]` table of `config.toml`."""

    count: NonNegativeInt = 5
    first_seconds: NonNegativeFloat = 1
    most_seconds: NonNegativeFloat = 60

    def wait(self, failures: int, retry_after: float | None = None) -> float:
        """Return the seconds to wait after this many failures. Jitter stops cells from all retrying at once."""
        doubled = self.first_seconds * 2 ** min(failures - 1, 30) * random.uniform(0.75, 1)
        return min(self.most_seconds, max(doubled, retry_after or 0))
