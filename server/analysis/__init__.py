"""Conclusions from stored results: leaderboards, comparisons and diagnoses."""
