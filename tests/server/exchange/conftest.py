"""Fixtures for moving results between home folders."""

import pytest

from tests.support.client import connect


@pytest.fixture
async def colleague(environment, tmp_path):
    """A server on another home folder, which is empty."""
    async with connect(environment | {"PAWBENCH_HOME": str(tmp_path / "theirs" / "home")}) as caller:
        yield caller
