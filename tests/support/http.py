"""The real server over HTTP, in a process of its own."""

import re
import subprocess
import sys
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from tests.support.client import Caller

COMMAND = [sys.executable, "-P", "-m", "pawbench_mcp.server"]


@dataclass
class Served:
    process: subprocess.Popen
    environment: dict
    announcement: str

    @property
    def url(self):
        return re.search(r"http://\S+/mcp", self.announcement)[0]

    @property
    def port(self):
        return httpx2.URL(self.url).port

    @property
    def token(self):
        file = Path(self.environment["PAWBENCH_HOME"], "token")
        return self.environment.get("PAWBENCH_TOKEN") or file.read_text().strip()

    @asynccontextmanager
    async def connect(self, **options):
        headers = {"Authorization": f"Bearer {self.token}"}
        async with (
            httpx2.AsyncClient(headers=headers, timeout=120, trust_env=False) as http,
            Client(streamable_http_client(self.url, http_client=http), **options) as client,
        ):
            yield Caller(client, self.environment)

    def stop(self):
        """All that it printed."""
        self.process.terminate()
        printed = self.announcement + self.process.stdout.read()
        self.process.wait()
        return printed


@contextmanager
def serve_http(environment, *options, port=0):
    command = [*COMMAND, "serve", "--http", "--port", str(port), *options]
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        try:
            announcement = process.stdout.readline()
            assert announcement.startswith("Serving MCP"), announcement + process.stdout.read()
            yield Served(process, environment, announcement)
        finally:
            process.kill()
