"""The command `cache` on the cache folder. No Docker engine is within its reach here."""

import gc
import json
import os
import signal
import time

import anyio
import pytest

from pawbench_mcp.sandbox.runtime.cache import space, uses
from pawbench_mcp.sandbox.runtime.cache.space import DAY_SECONDS, Policy
from pawbench_mcp.sandbox.runtime.cache.uses import CachePins, Uses
from pawbench_mcp.sandbox.runtime.sandboxes import Sandboxes
from pawbench_mcp.sandbox.runtime.toolkit import Toolkit
from pawbench_mcp.server.core.settings import load_settings
from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.common.locks import file_lock
from tests.support.forks import process_context
from tests.support.harbor import write_files
from tests.support.results import command

TOOLKIT = Toolkit(
    name="tool", version="1", conda=("tzdata",), steps=("mkdir $PREFIX/bin; touch $PREFIX/bin/tool",)
)
NOW = Policy(days=0)


@pytest.fixture
def environment(environment, tmp_path, monkeypatch):
    no_engine = f"unix://{tmp_path}/absent.sock"
    monkeypatch.setenv("DOCKER_HOST", no_engine)
    return environment | {"PAWBENCH_CACHE": str(tmp_path / "cache"), "DOCKER_HOST": no_engine}


@pytest.fixture
def settings(environment):
    return load_settings(environment).for_sandboxes()


def lay_out(cache, name, days_ago=None):
    """Write an installation, and return its key. With no `days_ago`, no use is recorded, as by release 0.1.0."""
    key = TOOLKIT.model_copy(update={"name": name}).key("machine", "linux-64")
    write_files(cache, {f"toolkits/{key}/bin/tool": bytes(100_000), f"receipts/{key}": ""})
    if days_ago is not None:
        CachePins(cache).pin(key)
        os.utime(cache / "uses" / "last" / key, (time.time() - days_ago * DAY_SECONDS,) * 2)
    return key


def states(settings, policy):
    items = space.list_contents(settings, policy).items
    return {item.name.removeprefix("toolkits/").partition("-")[0]: item.kept_because for item in items}


def free(settings, policy):
    return space.free(settings, policy, space.list_contents(settings, policy).unused)


def test_unused_means_not_held_and_not_used_lately(settings):
    for name, days_ago in {"old": 8, "recent": 6, "untracked": None}.items():
        lay_out(settings.cache, name, days_ago)
    pins = CachePins(settings.cache)
    pins.pin(lay_out(settings.cache, "held"))

    assert states(settings, Policy(days=7)) == {
        "held": "a run or an install is using it",
        "old": "",
        "recent": "it was used recently",
        "untracked": "it is untracked",
    }
    assert states(settings, Policy(days=7, includes_untracked=True))["untracked"] == "it was used recently"

    freed = free(settings, Policy(days=0, includes_untracked=True))

    assert len(freed.removed) == 3
    assert freed.freed_bytes >= 300_000
    assert list(states(settings, NOW)) == ["held"]
    assert len(list(settings.cache.glob("receipts/*"))) == 1


def test_files_that_are_not_ours_stay(settings, tmp_path):
    cache, key = settings.cache, lay_out(settings.cache, "ours", 30)
    theirs = ["conda/notices/a", "toolkits/mine/a", "tmp12345678/a", "notes.txt"]
    ours = ["conda/packages/a/b", "conda/0123abcd.json", "tmpabcdefgh/conda-meta/a"]
    write_files(cache, dict.fromkeys([*theirs, *ours], "x"))
    outside = write_files(tmp_path / "outside", {"a": "x"})
    (cache / "toolkits" / key / "link").symlink_to(outside)
    (cache / "toolkits" / "linked-1-linux-64-0123456789").symlink_to(outside)

    freed = free(settings, Policy(days=0, includes_untracked=True))

    assert [item.kind for item in freed.removed] == ["folder", "downloads", "leftover"]
    assert [path for path in (*theirs, *ours) if (cache / path).exists()] == theirs
    assert (outside / "a").exists()


def test_only_what_was_shown_is_removed_and_only_if_it_is_still_unused(settings):
    key = lay_out(settings.cache, "shown", 1)
    shown = space.list_contents(settings, NOW).unused
    lay_out(settings.cache, "later", 1)
    pins = CachePins(settings.cache)
    pins.pin(key)

    freed = space.free(settings, NOW, shown)

    assert freed.removed == []
    assert freed.problems == [f"toolkits/{key} was kept: a run or an install is using it."]


async def test_nothing_is_removed_during_an_install(settings, monkeypatch):
    monkeypatch.setattr(uses, "GATE_SECONDS", 0)
    key = lay_out(settings.cache, "old", 30)

    async with CachePins(settings.cache).preparing(print):
        with pytest.raises(InputError, match="under way"):
            free(settings, NOW)
    as_the_first_release_does = file_lock(settings.cache / "receipts" / f"{key}.lock", "", print)
    with as_the_first_release_does, pytest.raises(InputError, match="under way"):
        free(settings, NOW)

    assert len(free(settings, NOW).removed) == 1


async def test_an_install_waits_while_space_is_freed(settings):
    reports = []
    with Uses(settings.cache).paused(), anyio.move_on_after(0.05):
        async with CachePins(settings.cache).preparing(reports.append):
            reports.append("started")

    assert reports == ["Waiting while `pawbench-mcp cache` frees space"]


def hold_and_die(cache, key):
    pins = CachePins(cache)
    pins.pin(key)
    os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.slow
def test_a_process_that_was_killed_holds_nothing(settings):
    process = process_context().Process(
        target=hold_and_die, args=(settings.cache, lay_out(settings.cache, "a"))
    )
    process.start()
    process.join()

    assert len(list(settings.cache.glob("uses/held/*"))) == 1
    assert len(free(settings, NOW).removed) == 1
    assert not list(settings.cache.glob("uses/*/*"))


@pytest.mark.slow
async def test_a_real_installation_is_kept_for_another_home_then_freed_and_installed_again(
    environment, settings, backend, blobs, tmp_path
):
    another_home = load_settings(environment | {"PAWBENCH_HOME": str(tmp_path / "other")}).for_sandboxes()
    worker = Sandboxes(backend, another_home, blobs)
    await worker.installed(TOOLKIT)

    code, printed = await command(environment, "cache", "--free", "--yes", "--days", "0", "--json")
    assert code == 0, printed
    assert [item["kind"] for item in json.loads(printed)["removed"]] == ["downloads"]
    assert await worker.has_installed(TOOLKIT)

    del worker
    gc.collect()
    assert [item.kind for item in free(settings, NOW).removed] == ["folder"]

    worker = Sandboxes(backend, settings, blobs)
    assert not await worker.has_installed(TOOLKIT)
    await worker.installed(TOOLKIT)
    assert await worker.has_installed(TOOLKIT)


@pytest.mark.slow
async def test_the_command_shows_what_would_go_and_removes_nothing_unasked(environment, settings):
    key = lay_out(settings.cache, "old", 30)

    code, printed = await command(environment, "cache")
    assert code == 0, printed
    assert key in printed
    assert "No Docker engine answers" in printed
    [item] = json.loads((await command(environment, "cache", "--json"))[1])["items"]
    assert item["is_unused"]

    for flags in (["--free"], ["--free", "--json"], ["--yes"], ["--free", "--yes", "--days", "-1"]):
        code, printed = await command(environment, "cache", *flags)
        assert code == 2, printed
    assert (settings.cache / "toolkits" / key).exists()

    code, printed = await command(environment, "cache", "--free", "--yes")
    assert code == 0, printed
    assert printed.index(key) < printed.index("Freed 1")
    assert not (settings.cache / "toolkits" / key).exists()
