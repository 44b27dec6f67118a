"""The browser that a module's tests share, and the host of the MCP App."""

import re

import pytest
from filelock import FileLock

from tests.support import pages


@pytest.fixture(scope="module")
async def browser():
    async with pages.chromium() as launched:
        yield launched


@pytest.fixture(scope="module")
def host_script(pytestconfig, tmp_path_factory):
    """It is built once for each version of its packages, unless pytest's cache is turned off."""
    versions = "-".join(re.findall(r"\d+", " ".join(pages.HOST_PACKAGES)))
    cache = getattr(pytestconfig, "cache", None)
    folder = cache.mkdir(versions) if cache else tmp_path_factory.mktemp("host")
    with FileLock(folder / "lock"):
        return pages.build_host(folder)
