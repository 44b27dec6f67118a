"""`mcp-config`, and whether what it prints starts the server."""

import json
import subprocess
import sysconfig
import tomllib
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters

from pawbench_mcp.server.mcp.client_configs import HOSTS, find_host, http_configuration, stdio_configuration
from pawbench_mcp.tasks.common.errors import InputError
from tests.support.http import COMMAND
from tests.support.model import KEY

ODD = 'Zoë\'s "big" 🐾 \\ folder'
TABLES = {"vscode": "servers", "codex": "mcp_servers"}


def parsed(host, text):
    return tomllib.loads(text) if host == "codex" else json.loads(text)


def entry_of(host, text):
    return parsed(host, text)[TABLES.get(host, "mcpServers")]["pawbench"]


@pytest.mark.slow
@pytest.mark.parametrize("host", ["claude-desktop", pytest.param("codex", marks=pytest.mark.slow)])
async def test_what_is_printed_starts_the_server_from_another_folder(host, environment, tmp_path):
    folder = tmp_path / ODD
    folder.mkdir()
    (folder / "pawbench-mcp").symlink_to(Path(sysconfig.get_path("scripts"), "pawbench-mcp"))

    done = subprocess.run(
        ["./pawbench-mcp", "mcp-config", host],
        cwd=folder,
        env=environment | {"PAWBENCH_HOME": "my home", "PYTHONIOENCODING": "latin-1"},
        capture_output=True,
        check=True,
    )
    entry = entry_of(host, done.stdout.decode())
    assert entry["command"] == str(folder / "pawbench-mcp")
    assert HOSTS[host].place.encode() in done.stderr

    async with Client(StdioServerParameters(**entry, cwd="/")) as client:
        assert (await client.call_tool("list_runs", {})).structured_content["total"] == 0
    assert (folder / "my home" / "pawbench.db").exists()


@pytest.mark.parametrize("host", HOSTS)
def test_the_home_and_the_engine_are_carried_and_no_secret_is(host):
    carried = {"PAWBENCH_HOME": f"/{ODD}\x7f", "DOCKER_HOST": "ssh://me@engine.test"}
    secrets = {"OPENAI_API_KEY": KEY, "PAWBENCH_TOKEN": KEY}
    entry = entry_of(host, stdio_configuration(HOSTS[host], carried | secrets))

    assert entry["env"] == carried
    assert [entry["command"], *entry["args"]] == COMMAND
    assert "env" not in entry_of(
        host, stdio_configuration(HOSTS[host], {"DOCKER_HOST": "tcp://me:pw@engine.test"})
    )


@pytest.mark.parametrize(
    ("host", "expected"),
    [
        ("claude-code", {"type": "http", "headers": {"Authorization": "Bearer ${PAWBENCH_TOKEN}"}}),
        ("cursor", {"headers": {"Authorization": "Bearer ${env:PAWBENCH_TOKEN}"}}),
        ("vscode", {"type": "http", "headers": {"Authorization": "Bearer ${input:pawbench-token}"}}),
        ("codex", {"bearer_token_env_var": "PAWBENCH_TOKEN"}),
    ],
)
def test_the_http_form_names_the_token_in_the_hosts_own_way(host, expected):
    text = http_configuration(HOSTS[host], "https://bench.test/")

    assert entry_of(host, text) == {"url": "https://bench.test/mcp", **expected}
    assert [field["id"] for field in parsed(host, text).get("inputs", [])] == ["pawbench-token"] * (
        host == "vscode"
    )


def test_what_cannot_work_is_refused():
    assert find_host("VS Code") is HOSTS["vscode"]

    with pytest.raises(InputError, match="Did you mean 'cursor'"):
        find_host("cursr")
    with pytest.raises(InputError, match="only local servers"):
        http_configuration(HOSTS["claude-desktop"], "https://bench.test")
    for url in ("bench.test", "https://me:pw@bench.test/mcp", "https://bench.test/mcp?token=x"):
        with pytest.raises(InputError, match="--url must be like"):
            http_configuration(HOSTS["codex"], url)
