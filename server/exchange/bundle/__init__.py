"""Bundles: whole runs in one file, for moving them to another home folder."""
