"""A model under Ollama runs only with the window that its harness is told."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.support.client import connect
from tests.support.results import command

DRY_RUN = {"tasks": ["seat-holds"], "harnesses": ["builtin"], "dry_run": True}


class Ollama(BaseHTTPRequestHandler):
    """Its models hold 32,768 tokens. `wide` has a Modelfile that asks for 16,384, and any other loads with 4,096."""

    def do_POST(self):
        name = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["model"]
        if self.path.endswith("/api/generate"):
            self.server.loaded = [{"name": f"{name}:latest", "context_length": 4096}]
            self.answer({"done": True})
        else:
            facts = {"general.architecture": "llama", "llama.context_length": 32768}
            parameters = "top_k    20\nnum_ctx  16384" if name == "wide" else ""
            self.answer({"model_info": facts, "parameters": parameters})

    def do_GET(self):
        self.answer({"models": self.server.loaded})

    def answer(self, body):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@contextmanager
def serving(port):
    try:
        server = HTTPServer(("127.0.0.1", port), Ollama)
    except OSError:
        pytest.skip(f"The port {port} is taken.")
    server.loaded = []
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    with server:
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.fixture
def url():
    with serving(0) as address:
        yield address


def write_alias(home, model, base_url, more):
    (home / "config.toml").write_text(f'[models.local]\nmodel = "{model}"\nbase_url = "{base_url}"\n{more}\n')


@pytest.mark.parametrize("name", ["ollama/llama3", "ollama_chat/llama3", "openai/llama3"])
async def test_without_a_window_it_is_refused_as_agent_and_as_judge(environment, url, name):
    addresses = {"OLLAMA_API_BASE": f"{url}/ollama", "OPENAI_BASE_URL": f"{url}/ollama/v1"}
    async with connect(environment | addresses) as mcp:
        await mcp.add(essay={"rubric": "Is it clear?"})
        as_agent = await mcp.error("start_run", suite="small", models=[name])
        as_judge = await mcp.error("start_run", suite="small", harnesses=["oracle"], judge=name)

        assert (await mcp.call("list_runs"))["total"] == 0
    assert f'model = "ollama_chat/llama3", base_url = "{url}/ollama" and context_tokens' in as_agent
    assert as_judge == as_agent


@pytest.mark.slow
async def test_ollama_is_known_by_its_port(environment, home):
    with serving(11434) as url:
        write_alias(home, "openai/smol", f"{url}/v1", "")
        async with connect(environment) as mcp:
            assert "context_tokens" in await mcp.error("start_run", models=["local"], **DRY_RUN)


@pytest.mark.parametrize(
    ("name", "path", "more", "message"),
    [
        ("ollama/smol", "", "context_tokens = 65536", "Set context_tokens = 32768 or less"),
        ("ollama/smol", "", "context_tokens = 8192\nparameters = {num_ctx = 2048}", "Remove num_ctx"),
        ("openai/smol", "/ollama/v1", "context_tokens = 8192", "a window of 4,096 tokens"),
        ("openai/wide", "/ollama/v1", "context_tokens = 32768", "a window of 16,384 tokens"),
    ],
)
@pytest.mark.slow
async def test_a_window_that_is_not_served_is_refused(environment, home, url, name, path, more, message):
    write_alias(home, name, url + path, more)
    async with connect(environment) as mcp:
        assert message in await mcp.error("start_run", models=["local"], **DRY_RUN)


@pytest.mark.parametrize(
    ("name", "path", "more"),
    [
        ("ollama_chat/smol", "", "context_tokens = 32768"),
        ("ollama_chat/large:120b-cloud", "", ""),
        ("openai/smol", "/ollama/v1", "context_tokens = 4096"),
        ("openai/wide", "/ollama/v1", "context_tokens = 16384"),
    ],
)
@pytest.mark.slow
async def test_a_window_that_is_served_is_accepted(environment, home, url, name, path, more):
    write_alias(home, name, url + path, more)
    async with connect(environment) as mcp:
        assert (await mcp.call("start_run", models=["local"], **DRY_RUN))["cell_count"] == 1


async def test_doctor_checks_the_window(environment, home, url):
    write_alias(home, "openai/smol", f"{url}/ollama/v1", "context_tokens = 8192")
    code, printed = await command(environment, "doctor", "--model", "local")

    assert code == 1
    assert "4,096" in printed
