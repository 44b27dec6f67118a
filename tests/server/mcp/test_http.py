"""The shared server: who gets in, and what its clients have in common."""

import signal
import socket
import stat
import subprocess
from pathlib import Path

import httpx2
import pytest

from pawbench_mcp.server.core.settings import load_settings
from pawbench_mcp.server.mcp.http import listen
from pawbench_mcp.server.mcp.http.guard import allowed_callers, find_token
from pawbench_mcp.tasks.common.errors import InputError
from tests.support.git import GitServer
from tests.support.http import COMMAND, serve_http

TOKEN = "made-up-token-7c41e0b2"
GREETING = {
    "protocolVersion": "2025-06-18",
    "capabilities": {},
    "clientInfo": {"name": "test", "version": "1"},
}
INITIALIZE = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": GREETING}


def ask(served, headers, method="POST", path="/mcp"):
    url = f"http://127.0.0.1:{served.port}{path}"
    headers = {"Accept": "application/json, text/event-stream", **headers}
    return httpx2.request(method, url, json=INITIALIZE, headers=headers, trust_env=False)


def settings_of(home, **variables):
    return load_settings({"PAWBENCH_HOME": str(home), **variables})


@pytest.mark.slow
@pytest.mark.parametrize("host", ["127.0.0.1", pytest.param("0.0.0.0", marks=pytest.mark.slow)])
def test_a_request_needs_the_token_and_a_known_host_and_origin(environment, host):
    names = {
        "PAWBENCH_ALLOWED_HOSTS": "bench.test, one.test:81",
        "PAWBENCH_ALLOWED_ORIGINS": "https://ide.test/",
    }
    with serve_http(environment | names, "--host", host) as served:
        bearer = {"Authorization": f"Bearer {served.token}"}
        for headers, status, advice in [
            (bearer, 200, '"result"'),
            ({"Authorization": f"bearer {served.token}"}, 200, '"result"'),
            (bearer | {"Host": "Bench.test:443", "Origin": "https://ide.test"}, 200, '"result"'),
            (bearer | {"Host": "one.test:81", "Origin": "http://localhost:6274"}, 200, '"result"'),
            ({}, 401, "Authorization: Bearer"),
            ({"Authorization": "Bearer"}, 401, "Authorization: Bearer"),
            ({"Authorization": f"Bearer {served.token[:-1]}"}, 401, "Authorization: Bearer"),
            ({"Authorization": f"Basic {served.token}"}, 401, "Authorization: Bearer"),
            ({"Authorization": "Bearer é".encode()}, 401, "Authorization: Bearer"),
            (bearer | {"Host": "other.test"}, 421, "PAWBENCH_ALLOWED_HOSTS"),
            (bearer | {"Host": "one.test:82"}, 421, "PAWBENCH_ALLOWED_HOSTS"),
            (bearer | {"Host": "localhost.other.test"}, 421, "PAWBENCH_ALLOWED_HOSTS"),
            (bearer | {"Origin": "https://ide.test.other.test"}, 403, "PAWBENCH_ALLOWED_ORIGINS"),
            (bearer | {"Origin": "null"}, 403, "PAWBENCH_ALLOWED_ORIGINS"),
        ]:
            reply = ask(served, headers)
            assert reply.status_code == status, headers
            assert advice in reply.text, headers

        for method, path in [
            ("GET", "/mcp"),
            ("DELETE", "/mcp"),
            ("POST", "/"),
            ("POST", f"/mcp?token={served.token}"),
        ]:
            assert ask(served, {}, method, path).status_code == 401

        printed = served.stop()
        assert served.token[:-1] not in printed
        assert ("not encrypted" in printed) == (host == "0.0.0.0")


@pytest.mark.slow
async def test_a_run_and_a_client_outlast_a_restart_and_the_token_is_kept(environment, home):
    with serve_http(environment) as first:
        assert first.url.startswith("http://127.0.0.1:")
        async with first.connect() as mcp, first.connect(mode="legacy") as listener:
            started = await mcp.call("start_run", tasks=["seat-holds"], harnesses=["oracle"])
            assert (await listener.call("list_runs"))["total"] == 1

            first.process.send_signal(signal.SIGINT)
            assert first.process.stdout.read() == ""

            with serve_http(environment, port=first.port):
                assert (await mcp.ended(started["run_id"]))["score"] == 1

    assert stat.S_IMODE((home / "token").stat().st_mode) == 0o600


@pytest.mark.slow
async def test_a_job_outlives_its_client_and_another_joins_it(environment, tmp_path):
    with (
        GitServer(tmp_path, "suite") as git,
        serve_http(environment | {"PAWBENCH_ALLOWED_URLS": git.url}) as served,
    ):
        git.is_open.clear()
        async with served.connect() as leaver:
            added = await leaver.call("add_suite", source=f"{git.url}/suite", wait_seconds=0)
            assert added["status"] == "running"
            assert "PAWBENCH_ALLOWED_FOLDERS" in await leaver.error(
                "add_suite", source=str(tmp_path / "suite")
            )

        git.is_open.set()
        async with served.connect(mode="legacy") as joiner:
            assert (await joiner.call("add_suite", source=f"{git.url}/suite"))["task_count"] == 1
        assert git.fetches == 1


@pytest.mark.slow
async def test_the_token_reaches_no_worker_sandbox_log_store_or_export(environment, home):
    asked = ["PAWBENCH_TOKEN", "pawbench_token", "WANTED"]
    (home / "config.toml").write_text(f"[harnesses.curious]\ncommand = 'env > seen'\npass_env = {asked}\n")
    (home / ".env").write_text(f"pawbench_token={TOKEN}\n")

    with serve_http(environment | {"PAWBENCH_TOKEN": TOKEN, "WANTED": "yes"}) as served:
        async with served.connect() as mcp:
            run = await mcp.run(tasks=["seat-holds"], harnesses=["curious"], models=["openai/agent"])
            cell = await mcp.only_cell(run)
            seen = await mcp.call("get_artifact", cell_id=cell["cell_id"], path="seen")
            await mcp.call("export_results", format="atif", run_id=run["run_id"])
            setup = await mcp.call("describe_setup")
        printed = served.stop()

    assert "WANTED=yes" in seen["text"]
    assert TOKEN not in seen["text"] + printed + str(setup)
    holders = [
        file.name for file in home.rglob("*") if file.is_file() and TOKEN.encode() in file.read_bytes()
    ]
    assert holders == [".env"]


@pytest.mark.slow
def test_a_port_in_use_or_a_damaged_store_is_one_line(environment, home):
    def refusal(*options):
        done = subprocess.run([*COMMAND, "serve", *options], env=environment, capture_output=True, text=True)
        assert (done.returncode, done.stderr.count("\n")) == (2, 1), done.stderr
        return done.stderr

    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "already in use. Stop the program" in refusal("--http", "--port", str(taken.getsockname()[1]))
    assert "Add --http" in refusal("--port", "9")

    Path(home, "pawbench.db").write_bytes(b"not a database" * 100)
    assert "cannot be opened" in refusal("--http", "--port", "0")


def test_a_host_with_a_port_in_it_is_refused():
    with pytest.raises(InputError, match="with no port"):
        listen("127.0.0.1:8765", 0)


def test_a_weak_or_exposed_token_is_refused_and_not_quoted(home):
    for weak in ("hunter2", "with a space in the middle", "é" * 20):
        with pytest.raises(InputError, match="at least 16 ASCII") as raised:
            find_token(settings_of(home, PAWBENCH_TOKEN=weak))
        assert weak not in str(raised.value)

    made, _ = find_token(settings_of(home))
    assert find_token(settings_of(home))[0] == made

    (home / "token").chmod(0o644)
    with pytest.raises(InputError, match="chmod it to 600"):
        find_token(settings_of(home))


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("PAWBENCH_ALLOWED_HOSTS", "*"),
        ("PAWBENCH_ALLOWED_HOSTS", "https://bench.test"),
        ("PAWBENCH_ALLOWED_ORIGINS", "ide.test"),
        ("PAWBENCH_ALLOWED_ORIGINS", "https://ide.test/page"),
    ],
)
def test_a_name_that_could_never_match_is_refused(home, variable, value):
    with pytest.raises(InputError, match=variable):
        allowed_callers(settings_of(home, **{variable: value}), "127.0.0.1")


@pytest.mark.slow
def test_the_stdio_server_imports_nothing_of_this():
    code = "import sys, pawbench_mcp.server.mcp.app as app; app.create_server(); print(*sys.modules)"
    modules = subprocess.check_output([COMMAND[0], "-P", "-c", code], text=True).split()

    assert "pawbench_mcp.server.core.context" in modules
    assert [name for name in modules if name.startswith("pawbench_mcp.server.mcp.http")] == []
