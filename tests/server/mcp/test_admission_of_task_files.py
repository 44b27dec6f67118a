"""Over HTTP, one task's file may be added only if the files that are read with it are allowed too."""

from mcp import Client

from pawbench_mcp.server.mcp.app import create_server
from pawbench_mcp.server.mcp.http.admission import OnlyAllowed
from tests.support.client import Caller
from tests.support.suites import task_text, write_suite


async def test_a_task_file_is_refused_once_its_suite_has_assets_outside(environment, home, tmp_path):
    suite = write_suite(tmp_path / "mine", one={})
    (home / ".env").write_text(f"PAWBENCH_ALLOWED_FOLDERS={suite / 'tasks'}\n")

    async with Client(create_server(environment, OnlyAllowed())) as client:
        shared = Caller(client, environment)
        added = await shared.call("add_suite", source="one.md")
        (suite / "assets").mkdir()
        refusal = await shared.error("add_suite", source="one.md")

    assert added["task_count"] == 1
    assert "outside PAWBENCH_ALLOWED_FOLDERS" in refusal


async def test_a_category_is_refused_once_its_suite_has_assets_outside(environment, home, tmp_path):
    category = tmp_path / "mine" / "tasks" / "code"
    category.mkdir(parents=True)
    (category / "one.md").write_text(task_text())
    (tmp_path / "mine" / "assets").mkdir()
    (home / ".env").write_text(f"PAWBENCH_ALLOWED_FOLDERS={category}\n")

    async with Client(create_server(environment, OnlyAllowed())) as client:
        refusal = await Caller(client, environment).error("add_suite", source=str(category))

    assert "outside PAWBENCH_ALLOWED_FOLDERS" in refusal
