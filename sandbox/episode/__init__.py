"""The first half of a cell: running the agent, and recording what it did as an episode."""
