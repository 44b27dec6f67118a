"""pass@k and pass^k: the chance that some, or all, of k tries pass. Both estimates are unbiased."""

from math import comb


def pass_at(k: int, passes: int, tries: int) -> float | None:
    """Estimate the chance that at least one of k tries passes. Returns None with fewer than k tries."""
    if tries < k:
        return None
    return 1 - comb(tries - passes, k) / comb(tries, k)


def pass_hat(k: int, passes: int, tries: int) -> float | None:
    """Estimate the chance that all of k tries pass. Returns None with fewer than k tries."""
    if tries < k:
        return None
    return comb(passes, k) / comb(tries, k)
