"""Fixtures. Servers, sandboxes and SQLite are real; only the model is scripted."""

import os
import signal
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, nullcontext, suppress
from functools import cache, partial
from pathlib import Path

import anyio
import pytest
from hypothesis import settings as hypothesis_settings

from pawbench_mcp.sandbox.episode.cell import CellResources
from pawbench_mcp.sandbox.gateway.spending import FreeLedger
from pawbench_mcp.sandbox.runtime.sandboxes import Sandboxes
from pawbench_mcp.server.core.settings import load_settings
from pawbench_mcp.store.blobs import BlobFolder
from pawbench_mcp.tasks.model.failure import SandboxError
from tests.support.cells import CellRunner
from tests.support.client import connect
from tests.support.forks import fork_worker, process_context
from tests.support.internet import is_offline, open_internet, run_offline
from tests.support.model import KEY, ScriptedModel
from tests.support.providers import KEY_VARIABLE
from tests.support.schemas import cache_schemas

# Of the developer's own environment, tests see only what tells them about the machine.
MACHINE = {
    name: value
    for name, value in os.environ.items()
    if name in ("PATH", "HOME", "TMPDIR", "SSL_CERT_FILE", "PAWBENCH_CACHE", "PAWBENCH_CA_BUNDLE")
    or name.startswith(("DOCKER_", "PAWBENCH_BASE_", "PAWBENCH_BUILD_"))
}
# Only a test in namespaces of its own gives tasks the network. Elsewhere, real harnesses would reach the internet.
if not is_offline():
    MACHINE["PAWBENCH_TASK_NETWORK"] = "none"

hypothesis_settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60
)
hypothesis_settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--slow", action="store_true", help="also run the tests that need Docker or Chromium, or take long"
    )


def pytest_collection_modifyitems(config, items):
    def is_selected(item):
        has_data = all(os.environ.get(mark.args[0]) for mark in item.iter_markers("real"))
        return has_data and (config.getoption("slow") or not item.get_closest_marker("slow"))

    config.hook.pytest_deselected(items=[item for item in items if not is_selected(item)])
    items[:] = filter(is_selected, items)
    for item in items:
        if item.get_closest_marker("offline") and not is_offline():
            item.runtest = partial(run_offline, item)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """`.ci/run` installs everything that a test can need, so it asks for each skip to be a failure."""
    report = yield
    if report.skipped and os.environ.get("PAWBENCH_TEST_NO_SKIPS"):
        report.outcome, report.longrepr = (
            "failed",
            f"Skipped, but PAWBENCH_TEST_NO_SKIPS is set: {report.longrepr[2]}",
        )
    return report


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session", autouse=True)
def quick_servers():
    """Servers in this process share schemas and fork their workers. A server in its own process does neither."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("pawbench_mcp.server.api.runs.control.spawn_worker", fork_worker)
        cache_schemas(patch)
        yield


@cache
def why_unusable(backend):
    async def probe():
        settings = load_settings(MACHINE | {"PAWBENCH_HOME": os.devnull})
        sandboxes = Sandboxes(backend, settings.for_sandboxes(), BlobFolder(Path(os.devnull)))
        try:
            await sandboxes.probe()
        except SandboxError as error:
            return str(error)
        return "" if await sandboxes.has_environment("stock") else f"Pull {settings.base_image} first."

    with ThreadPoolExecutor(1) as thread:  # An async fixture may have started this thread's event loop.
        return thread.submit(anyio.run, probe).result()


@pytest.fixture
def backend(request):
    """The quickest one that works, unless the test is parametrised with names.

    The name 'isolated' stands for bubblewrap, or else Docker.
    """
    asked = getattr(request, "param", "any")
    names = {"any": ["bubblewrap", "local"], "isolated": ["bubblewrap", "docker"]}.get(asked, [asked])
    usable = next((name for name in names if not why_unusable(name)), None)
    return usable or pytest.skip(f"{names[0]}: {why_unusable(names[0])}")


@pytest.fixture
def model():
    with ScriptedModel() as scripted:
        yield scripted


@pytest.fixture
def internet(tmp_path):
    """None in the outer pytest. It sets up the test's other fixtures, so those can install what the test needs."""
    with open_internet(tmp_path) if is_offline() else nullcontext() as opened:
        yield opened


@pytest.fixture
def home(tmp_path):
    folder = tmp_path / "home"
    folder.mkdir()
    (folder / "config.toml").write_text("[retries]\ncount = 2\nfirst_seconds = 0.01\n")
    yield folder

    with suppress(sqlite3.Error), closing(sqlite3.connect(folder / "pawbench.db")) as store:
        for (pid,) in store.execute("SELECT worker_pid FROM runs WHERE leased_until > unixepoch() - 1"):
            with suppress(ProcessLookupError, TypeError):
                os.kill(pid, signal.SIGTERM)


@pytest.fixture
def environment(home, backend, model):
    """A server's environment, in which any `openai/` model is the scripted one."""
    provider = {"OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": KEY}
    return MACHINE | provider | {"PAWBENCH_HOME": str(home), "PAWBENCH_SANDBOX": backend}


@pytest.fixture
async def mcp(environment):
    process_context()  # Start it now, so that its imports do not use up the first worker's lease.
    async with connect(environment) as caller:
        yield caller


@pytest.fixture
def blobs(home):
    return BlobFolder(home / "blobs")


@pytest.fixture
def sandboxes(backend, home, blobs):
    return Sandboxes(backend, load_settings(MACHINE | {"PAWBENCH_HOME": str(home)}).for_sandboxes(), blobs)


@pytest.fixture
def cell_runner(sandboxes, environment, model, tmp_path, monkeypatch):
    monkeypatch.setenv("SCRIPTED_API_KEY", KEY)
    return CellRunner(
        CellResources(sandboxes, FreeLedger(), load_settings(environment).retries), model, tmp_path / "suite"
    )


@pytest.fixture
def simulate(monkeypatch):
    """Start a simulator of this class, for the length of the test."""
    monkeypatch.setenv(KEY_VARIABLE, KEY)
    with ExitStack() as stack:
        yield lambda simulator, **options: stack.enter_context(simulator(**options))
