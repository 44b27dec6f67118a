"""The operations on runs: starting, following, cancelling, resuming, regrading, forking and deleting them."""
