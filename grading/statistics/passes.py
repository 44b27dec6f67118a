"""pass@k and pass^k: the chance that some, or all, of k tries pass. Both estimates are unbiased."""

from math import comb


def pass_at(k: int, passes: int, tries: int) -> float | None:
    """None with fewer than k tries."""
    return 1 - comb(tries - passes, k) / comb(tries, k) if k <= tries else None


def pass_hat(k: int, passes: int, tries: int) -> float | None:
    """None with fewer than k tries."""
    return comb(passes, k) / comb(tries, k) if k <= tries else None
