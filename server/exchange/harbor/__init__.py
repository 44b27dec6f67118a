"""Harbor's job folders. `trials.py` finds the trials in them, and `reading.py` makes runs of those."""
