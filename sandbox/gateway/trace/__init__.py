"""The trace: what an agent saw and did, in one form for every harness."""
