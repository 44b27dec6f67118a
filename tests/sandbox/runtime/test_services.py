"""A task's services, in real containers."""

import subprocess
import sys
import time
import uuid
from contextlib import closing

import docker
import pytest

from pawbench_mcp.sandbox.runtime.containers import RUNTIME
from pawbench_mcp.sandbox.runtime.network import connecting
from pawbench_mcp.tasks.model.failure import TaskError
from pawbench_mcp.tasks.model.files import save_tree
from tests.support.harbor import STOCK, load_harbor_task
from tests.support.internet import PUBLIC
from tests.support.marks import on

pytestmark = [pytest.mark.slow, on("docker")]

IMAGE = STOCK.split()[1]

# `get URL` goes where the variables say, `proxied URL` and `tunnelled URL` always to the proxy, `direct URL` never.
CLIENT = """
import http.client, os, sys, urllib.parse, urllib.request

how, url = sys.argv[1:]
parts, proxy = urllib.parse.urlsplit(url), os.environ.get("http_proxy", "").removeprefix("http://")
try:
    if how == "get":
        reply = urllib.request.urlopen(url, timeout=20)
    else:
        connection = http.client.HTTPConnection(parts.netloc if how == "direct" else proxy, timeout=20)
        if how == "tunnelled":
            connection.set_tunnel(parts.hostname, parts.port)
        connection.request("GET", url if how == "proxied" else parts.path)
        reply = connection.getresponse()
    body = reply.read()
    print("refused" if reply.status == 403 else body.decode() if len(body) < 99 else len(body))
except OSError as error:
    print("refused" if "403" in str(error) else "unreachable")
"""
WITH_CLIENT = f"{STOCK}WORKDIR /app\nCOPY client.py /client.py\n"
FETCH = "python3 /client.py"


@pytest.fixture
def task(tmp_path, blobs):
    def load(services="", files=None, **arguments):
        files = {"environment/client.py": CLIENT, **(files or {})}
        if services:
            files["environment/docker-compose.yaml"] = f"services:{services}"
        return load_harbor_task(
            tmp_path / uuid.uuid4().hex, blobs, dockerfile=WITH_CLIENT, files=files, **arguments
        )

    return load


def seen(cell_runner, episode):
    assert not episode.failure, episode.failure
    return cell_runner.files(episode.workspace)["seen"].decode().split()


@pytest.fixture
async def runtime(sandboxes):
    await sandboxes.installed(RUNTIME)


@pytest.mark.offline
async def test_a_closed_task_has_its_services_and_no_outside_network(cell_runner, task, internet, runtime):
    services = f"""
  main:
    depends_on: {{prepare: {{condition: service_completed_successfully}}}}
  prepare:
    build: .
    command: sh -c '[ $$({FETCH} get http://web:8001/page) = served ]'
    depends_on: {{web: {{condition: service_healthy}}}}
  web:
    build: .
    working_dir: /site
    volumes: ["./site:/site"]
    command: sh -c 'python3 -m http.server 8001 2> /visits & sleep 1; cp draft page; wait'
    healthcheck: {{test: [CMD, test, -e, page]}}
"""
    toml = f"""
artifacts = [{{source = "/logs/artifacts/web", service = "web"}}, {{source = "/visits", service = "web"}}]
environment.allow_internet = false
[verifier]
environment = {{docker_image = "{IMAGE}"}}
[[verifier.collect]]
service = "web"
command = "mkdir -p /logs/artifacts/web; {FETCH} get http://{PUBLIC}/ > /logs/artifacts/web/outside"
"""
    solve = f"""
{{ {FETCH} get http://web:8001/page?agent; {FETCH} get http://{PUBLIC}/; ls /sys/class/net; }} > seen
pgrep -f "http.serve[r]" >> seen || ls /site >> seen 2>/dev/null
mkdir /logs/artifacts/web; touch /logs/artifacts/web/forged
"""
    closed = task(services, toml=toml, solve=solve, files={"environment/site/draft": "served"})
    episode = await cell_runner.play(closed, "oracle")

    assert seen(cell_runner, episode) == ["served", "unreachable", "lo"]
    assert internet.site.visits == []
    artifacts = cell_runner.files(save_tree(cell_runner.resources.blobs, episode.artifacts))
    assert artifacts.keys() == {"visits", "logs/artifacts/web/outside"}
    assert b"GET /page?agent" in artifacts["visits"]
    assert artifacts["logs/artifacts/web/outside"] == b"unreachable\n"


@pytest.mark.offline
async def test_a_program_that_ignores_no_proxy_still_reaches_a_service(
    cell_runner, task, runtime, monkeypatch
):
    monkeypatch.setattr(connecting, "REDIRECT", "raise SystemExit('This kernel has no nftables.')")
    services = "\n  web: {build: ., command: sh -c 'echo -n served > page; python3 -m http.server 8001'}"
    toml = 'environment = {network_mode = "allowlist", allowed_hosts = ["a.test"]}'
    solve = (
        f"{FETCH} proxied http://web:8001/page > seen; {FETCH} tunnelled http://127.0.0.1:8001/page >> seen"
    )

    assert seen(cell_runner, await cell_runner.play(task(services, toml=toml, solve=solve), "oracle")) == [
        "served",
        "served",
    ]


@pytest.mark.parametrize(
    ("second", "said"),
    [
        ("*first", "The service second needs a port that is already in use"),
        ("{build: ., command: no-such-program}", "The service second could not be started"),
        (
            "{build: ., command: 'true', healthcheck: {test: 'false'}}"
            "\n  main: {depends_on: {second: {condition: service_healthy}}}",
            "The service second exited before its health check passed",
        ),
    ],
)
async def test_a_service_that_cannot_start_is_the_tasks_error(cell_runner, task, second, said):
    services = f"\n  first: &first {{build: ., command: python3 -m http.server 8001}}\n  second: {second}"

    with pytest.raises(TaskError, match=said):
        await cell_runner.play(task(services), "noop")


HOLD_OPEN = """
import sys, pathlib, anyio
from pawbench_mcp.sandbox.runtime.containers import open_container
from pawbench_mcp.sandbox.runtime.backends.base import SandboxSettings
from pawbench_mcp.sandbox.runtime.sandboxes import Sandboxes
from pawbench_mcp.store.blobs import BlobFolder
from pawbench_mcp.tasks.model.container import Container

async def main(blobs, settings, container):
    sandboxes = Sandboxes("docker", SandboxSettings.model_validate_json(settings), BlobFolder(pathlib.Path(blobs)))
    async with open_container(Container.model_validate_json(container), sandboxes, 600):
        print("open", flush=True)
        await anyio.sleep_forever()

anyio.run(main, *sys.argv[1:])
"""


def test_services_end_with_a_killed_worker(sandboxes, blobs, task):
    container = task("\n  web: {build: ., command: python3 -m http.server 8001}").container
    settings = sandboxes.settings.model_copy(update={"owner": uuid.uuid4().hex})
    arguments = [blobs.root, settings.model_dump_json(), container.model_dump_json()]

    with closing(docker.from_env()) as client:

        def count():
            return len(client.api.containers(all=True, filters={"label": f"pawbench.owner={settings.owner}"}))

        with subprocess.Popen(
            [sys.executable, "-c", HOLD_OPEN, *arguments], stdout=subprocess.PIPE
        ) as worker:
            try:
                assert worker.stdout.readline() == b"open\n"
                assert count() == 3
            finally:
                worker.kill()

        deadline = time.monotonic() + 60
        while count() and time.monotonic() < deadline:
            time.sleep(0.1)
        assert count() == 0
