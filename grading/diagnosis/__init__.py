"""Named heuristics over a cell's trace and snapshot. They say what was seen, never that it caused a loss."""
