"""Streamable HTTP, for a server that a team shares."""
