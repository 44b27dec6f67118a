"""Storing imported results, so that each counts once and at its latest value. Start at `writer.py`."""
