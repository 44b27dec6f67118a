"""Paths for import and export that no file could have."""

import pytest

from tests.support.results import command, write_json

SUBMISSION = {"model": "m-7b", "harness": "hermes", "overall": 0.6}
UNKNOWN_USER = pytest.param("~results/run.json", "no such user", id="unknown-user")
LONG_NAME = pytest.param("x" * 300, "300 bytes", id="long-name")
NUL = pytest.param("run\0.json", "NUL character", id="nul")


@pytest.mark.parametrize(("path", "cause"), [UNKNOWN_USER, LONG_NAME, NUL])
async def test_an_impossible_import_path_is_refused_with_its_cause(mcp, path, cause):
    assert cause in await mcp.error("import_results", path=path)


# A command's argument cannot contain a NUL.
@pytest.mark.parametrize(("path", "cause"), [UNKNOWN_USER, LONG_NAME])
async def test_an_impossible_export_path_is_refused_with_its_cause(mcp, environment, tmp_path, path, cause):
    await mcp.call("import_results", path=write_json(tmp_path / "one.json", SUBMISSION))

    code, printed = await command(environment, "report", "--output", path)

    assert cause in printed
    assert code == 2
