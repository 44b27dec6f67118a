"""Stores suites, runs and results in SQLite, and files by their hash. All SQL is here."""

from ..tasks.common import compatibility

compatibility.install()
