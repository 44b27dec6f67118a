"""A queue of shell commands."""
