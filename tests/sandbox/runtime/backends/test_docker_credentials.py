"""Builds and pulls when Docker's config.json names a credential helper. The SDK is real, and the engine is a mock."""

import base64
import json
import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from pawbench_mcp.sandbox.runtime.backends.base import SandboxSettings
from pawbench_mcp.sandbox.runtime.backends.docker import Docker
from pawbench_mcp.tasks.model.failure import SandboxError

WORKING = """case $1 in list) echo '{}';; get) echo '{"Username": "ada", "Secret": "made-up"}';; esac"""
BROKEN = "echo the keychain is locked; exit 1"
CONFIGS = [{"credsStore": "mock"}, {"credHelpers": {"registry.test": "mock"}}]


class Engine(BaseHTTPRequestHandler):
    """Starts with no images. A pull of an image named `private` needs ada's login."""

    def do_GET(self):
        if self.path.endswith("/version"):
            self.reply(200, {"ApiVersion": "1.43"})
        elif ("pawbench-tasks" in self.path and "built" not in self.server.done) or not self.server.done:
            self.reply(404, {"message": "No such image"})
        else:
            self.reply(200, {"Id": self.server.done[-1]})

    def do_POST(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        login = json.loads(base64.urlsafe_b64decode(self.headers.get("X-Registry-Auth", "e30=")))
        if "private" in self.path and "/images/create" in self.path and login.get("Username") != "ada":
            self.reply(403, {"message": "access denied"})
        else:
            self.server.done.append("built" if "/build" in self.path else "pulled")
            self.reply(200, {"status": "done"})

    def reply(self, status, content):
        body = json.dumps(content).encode()
        self.wfile.write(
            b"HTTP/1.1 %d -\r\nConnection: close\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\n\r\n"
            % (status, len(body), body)
        )


@pytest.fixture
def docker_with(tmp_path, monkeypatch):
    server = HTTPServer(("127.0.0.1", 0), Engine)
    server.done = []
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    monkeypatch.setenv("DOCKER_HOST", f"tcp://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for name in ("DOCKER_TLS_VERIFY", "DOCKER_CERT_PATH", "DOCKER_CONTEXT"):
        monkeypatch.delenv(name, raising=False)

    def make(config, helper, image):
        (tmp_path / "config.json").write_text(json.dumps(config))
        if helper:
            program = tmp_path / "docker-credential-mock"
            program.write_text(f"#!/bin/sh\n{helper}\n")
            program.chmod(0o755)
        return Docker(SandboxSettings(cache=tmp_path, base_image=f"registry.test/{image}"))

    yield make
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize("config", CONFIGS)
@pytest.mark.parametrize("helper", [None, BROKEN], ids=["missing", "broken"])
async def test_a_public_image_is_pulled_and_built_on_without_the_helper(docker_with, config, helper):
    assert await docker_with(config, helper, "public").image("full", print) == "built"


@pytest.mark.parametrize("config", CONFIGS)
@pytest.mark.parametrize(("helper", "fix"), [(None, "add the helper's folder"), (BROKEN, "list` works")])
async def test_a_pull_that_needs_the_helper_gives_the_fix(docker_with, config, helper, fix):
    with pytest.raises(SandboxError, match=f"access denied.*docker-credential-mock.*{fix}"):
        await docker_with(config, helper, "private").image("stock", print)


@pytest.mark.parametrize("config", CONFIGS)
async def test_a_working_helper_supplies_the_login(docker_with, config):
    assert await docker_with(config, WORKING, "private").image("full", print) == "built"
