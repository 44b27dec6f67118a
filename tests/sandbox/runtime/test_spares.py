"""Sandboxes are started ahead of need, used once, and never left behind."""

from contextlib import asynccontextmanager

import anyio
import pytest

from pawbench_mcp.sandbox.runtime import spares
from pawbench_mcp.sandbox.runtime.sandboxes import Sandboxes
from pawbench_mcp.tasks.model.failure import SandboxError
from tests.support.marks import isolated, on_every_backend
from tests.support.workers import eventually


class Launches:
    """Watches a backend's launches. `alive` holds those that have not ended."""

    def __init__(self, backend):
        self.count, self.alive, self.fails = 0, [], False
        self._launch = backend.launch
        backend.launch = self.launch

    @asynccontextmanager
    async def launch(self, launch):
        self.count += 1
        if self.fails:
            raise SandboxError("The engine is busy.")
        async with self._launch(launch) as launched:
            self.alive.append(launched)
            try:
                yield launched
            finally:
                self.alive.remove(launched)

    async def until_alive(self, count):
        async def is_so():
            return len(self.alive) == count

        await eventually(is_so)


@pytest.fixture
def sandboxes(sandboxes):
    """With the default setting, `network="filtered"` is another kind of launch. Nothing here connects it."""
    return Sandboxes(
        sandboxes.name, sandboxes.settings.model_copy(update={"task_network": ""}), sandboxes.blobs
    )


@pytest.fixture
def launches(sandboxes):
    return Launches(sandboxes.backend)


async def run(sandboxes, command="true", **options):
    async with sandboxes.open(await sandboxes.environment("stock"), seconds=60, **options) as sandbox:
        return (await sandbox.run(command)).text


@on_every_backend
@pytest.mark.slow
async def test_spares_are_ready_once_a_launch_has_been_repeated_and_each_is_used_once(sandboxes, launches):
    async with sandboxes.spares.kept():
        await run(sandboxes)
        assert launches.count == 1

        await run(sandboxes)
        await launches.until_alive(2)
        listings = [await run(sandboxes, "ls -A . ~; touch used ~/used") for _ in range(2)]
        await launches.until_alive(2)
        assert launches.count == 6

    assert not any("used" in listing for listing in listings)
    assert launches.alive == []


@isolated
@pytest.mark.slow
async def test_a_spare_with_the_network_is_not_given_to_a_closed_task(sandboxes, launches):
    async with sandboxes.spares.kept():
        await run(sandboxes, network="filtered")
        await run(sandboxes, network="filtered")
        await launches.until_alive(2)
        with_network = list(launches.alive)

        interfaces = await run(sandboxes, "tail -n +3 /proc/net/dev | cut -d: -f1")
        assert launches.alive == with_network

    assert "lo" in interfaces
    assert "eth" not in interfaces


@pytest.mark.slow
async def test_no_more_spares_than_the_limit_are_started(sandboxes, launches, monkeypatch):
    monkeypatch.setattr(spares, "MAX_SPARES", 3)
    async with sandboxes.spares.kept():
        for network in ("none", "none", "filtered", "filtered"):
            await run(sandboxes, network=network)

    assert launches.count == 4 + 3


async def test_spares_of_a_kind_that_is_no_longer_asked_for_are_removed(sandboxes, launches):
    async with sandboxes.spares.kept():
        await run(sandboxes, network="filtered")
        await run(sandboxes, network="filtered")
        await launches.until_alive(2)

        sandboxes.spares._recent.clear()
        await run(sandboxes)
        await launches.until_alive(0)

    assert launches.count == 3 + 2


async def test_no_spare_is_started_for_work_that_will_not_come(sandboxes, launches):
    async with sandboxes.spares.kept():
        await run(sandboxes)
        await run(sandboxes)
        sandboxes.spares.stop_replacing()
        await run(sandboxes)

    assert launches.count == 2 + 2


@pytest.mark.parametrize("trouble", ["fails to start", "dies"])
async def test_a_broken_spare_costs_no_cell(sandboxes, launches, trouble):
    async with sandboxes.spares.kept():
        await run(sandboxes)
        await run(sandboxes)
        await launches.until_alive(2)
        if trouble == "dies":
            await launches.alive[0].wire.hang_up()
            with anyio.fail_after(60):
                while sandboxes.spares._waiting[0].supervisor.link.is_open:
                    await anyio.sleep(0.01)
        else:
            launches.fails = True
            await run(sandboxes)
            await run(sandboxes)
            launches.fails = False

        assert await run(sandboxes, "echo works") == "works\n"
