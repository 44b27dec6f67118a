"""A proxy or a mirror on the host's loopback, as builds and installs see it."""

import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import docker
import pytest

from pawbench_mcp.sandbox.runtime.backends.base import FOR_INSTALLS, Launch, SandboxSettings
from pawbench_mcp.sandbox.runtime.backends.docker.downloads import reachable_downloads
from pawbench_mcp.sandbox.runtime.backends.docker.images import Images, tarball_of
from pawbench_mcp.sandbox.runtime.sandboxes import Sandboxes
from tests.support.engines import own_engine
from tests.support.marks import on

DOWNLOADS = {
    "https_proxy": "http://ada:made-up@127.0.0.1:7890",
    "HTTP_PROXY": "localhost:7890",
    "http_proxy": "http://proxy.test:3128",
    "no_proxy": "localhost",
    "PIP_INDEX_URL": "http://[::1]:3141/simple",
}
FETCH = (
    "import urllib.request as web; assert web.urlopen('http://site.example/', timeout=20).read() == b'hello'"
)


class Proxy(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\nhello")


def seen_from(address, tmp_path, **settings):
    api = docker.APIClient(address, version="1.41")
    api.info = lambda: {"OperatingSystem": "Docker Desktop"}
    with reachable_downloads(
        api, SandboxSettings(cache=tmp_path, downloads=DOWNLOADS, **settings)
    ) as variables:
        return variables


def test_docker_desktop_gets_its_name_for_the_host(tmp_path):
    assert seen_from("unix:///unused", tmp_path) == DOWNLOADS | {
        "https_proxy": "http://ada:made-up@host.docker.internal:7890",
        "HTTP_PROXY": "http://host.docker.internal:7890",
        "PIP_INDEX_URL": "http://host.docker.internal:3141/simple",
        "no_proxy": "localhost,host.docker.internal",
        "NO_PROXY": "localhost,host.docker.internal",
    }


def test_the_hosts_own_network_needs_no_change(tmp_path):
    assert seen_from("unix:///unused", tmp_path, build_network="host") == DOWNLOADS


def test_a_remote_engine_does_without_the_proxy_and_keeps_the_mirror(tmp_path, caplog):
    assert seen_from("tcp://engine.test:2375", tmp_path).keys() == {"http_proxy", "no_proxy", "PIP_INDEX_URL"}
    assert "do without https_proxy" in caplog.text


@pytest.mark.offline
@on("docker")
async def test_builds_and_installs_on_the_bridge_reach_the_proxy(sandboxes, monkeypatch):
    base = sandboxes.settings.base_image
    with (
        closing(docker.from_env()) as usual,
        own_engine() as (address, api),
        ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy,
    ):
        list(api.load_image(usual.api.get_image(base)))
        monkeypatch.setenv("DOCKER_HOST", address)
        proxy.asked = []
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        downloads = {"http_proxy": f"http://127.0.0.1:{proxy.server_port}"}
        settings = sandboxes.settings.model_copy(update={"downloads": downloads, "build_network": ""})

        context = tarball_of({"Dockerfile": f'FROM {base}\nRUN python3 -c "{FETCH}"'.encode()})
        Images(api, settings).build("It", context, print, tag="proxied")

        own = Sandboxes("docker", settings, sandboxes.blobs)
        launch = Launch(base, "direct", FOR_INSTALLS, installing="a-toolkit")
        async with own.start(launch, 60) as sandbox:
            async with own.backend.downloads() as variables:
                during = await sandbox.run(["python3", "-c", FETCH], env=variables)
            afterwards = await sandbox.run(["python3", "-c", FETCH], env=variables)
        proxy.shutdown()

    assert during.exit_code == 0, during.text
    assert "Connection refused" in afterwards.text
    assert proxy.asked == ["http://site.example/"] * 2
