"""The command `cache` on images and volumes. Each test has an engine of its own, so it can remove no one else's."""

import gc
from contextlib import closing

import docker
import pytest

from pawbench_mcp.sandbox.runtime.backends.docker import OWNER_LABEL
from pawbench_mcp.sandbox.runtime.backends.docker.images import tarball_of
from pawbench_mcp.sandbox.runtime.cache import space
from pawbench_mcp.sandbox.runtime.cache.space import Policy
from pawbench_mcp.sandbox.runtime.cache.uses import made_for, recorded_in
from pawbench_mcp.sandbox.runtime.sandboxes import Sandboxes
from pawbench_mcp.server.core.settings import load_settings
from tests.sandbox.runtime.cache.test_folder import NOW, TOOLKIT, free
from tests.support.engines import own_engine
from tests.support.harbor import STOCK, load_harbor_task
from tests.support.marks import on

pytestmark = on("docker")

EVERYTHING = Policy(days=0, includes_untracked=True)


@pytest.fixture
def settings(environment, tmp_path):
    return load_settings(environment | {"PAWBENCH_CACHE": str(tmp_path / "cache")}).for_sandboxes()


@pytest.fixture
def usual_engine(backend):
    with closing(docker.from_env()) as client:
        yield client.api


@pytest.fixture
def api(usual_engine, monkeypatch):
    with own_engine() as (address, client):
        monkeypatch.setenv("DOCKER_HOST", address)
        assert not client.images()
        yield client


def import_base(api, name):
    repository, _, tag = name.partition(":")
    api.import_image_from_data(tarball_of({"base": name.encode()}).getvalue(), repository=repository, tag=tag)
    return api.inspect_image(name)["Id"]


def build(api, tag, base, labels=None):
    """Build an image of two steps, which add 100 KB."""
    dockerfile = f"FROM {base}\nCOPY a /a\nCOPY b /b\n".encode()
    context = tarball_of({"Dockerfile": dockerfile, "a": tag.encode().ljust(60_000), "b": bytes(40_000)})
    events = list(
        api.build(fileobj=context, custom_context=True, tag=tag, labels=labels, decode=True, rm=True)
    )
    assert not [event for event in events if "error" in event]
    return tag


def task_tag(digit):
    return f"pawbench-task:{str(digit) * 20}"


def volume(api, name, labels=None):
    return api.create_volume(f"pawbench-{name}-1-linux-64-0123456789", labels=labels)["Name"]


def states(settings, policy):
    contents = space.list_contents(settings, policy)
    assert not contents.notes
    return {item.name: item.kept_because for item in contents.items}


def names_on(api):
    tags = {tag for image in api.images() for tag in image["RepoTags"] or ()} - {"<none>:<none>"}
    return tags | {volume["Name"] for volume in api.volumes()["Volumes"] or ()}


def test_only_what_we_made_for_this_cache_is_removed(api, settings, tmp_path):
    ours, theirs = made_for(settings.cache), made_for(tmp_path / "theirs")
    import_base(api, "pulled:1")
    superseded_base = import_base(api, "pulled:old")
    shared_base = build(api, f"pawbench-base:{'0' * 20}", "pulled:1", ours)
    unused = [build(api, task_tag(1), shared_base, ours), build(api, task_tag(2), "pulled:old", ours)]
    unused.append(volume(api, "unused", ours))
    api.remove_image("pulled:old")
    untracked = [build(api, task_tag(3), "pulled:1"), volume(api, "untracked")]
    kept = {
        shared_base: "an image that stays is built on it",
        build(api, task_tag(4), "pulled:1", theirs): f"it was made for the cache {tmp_path / 'theirs'}",
        build(api, task_tag(5), "pulled:1", ours): "it is also named mine:5",
        build(api, task_tag(6), "pulled:1", ours): "a container uses it",
        build(api, task_tag(7), "pulled:1", ours): "your settings name it",
        volume(api, "theirs", theirs): f"it was made for the cache {tmp_path / 'theirs'}",
        volume(api, "mounted", ours): "a container uses it",
    }
    api.tag(task_tag(5), "mine", "5")
    mounts = [docker.types.Mount("/data", volume(api, "mounted", ours))]
    api.create_container(task_tag(6), "true", host_config=api.create_host_config(mounts=mounts))
    settings = settings.model_copy(update={"images": {"ubuntu": task_tag(7)}})
    users_own = [
        "pulled:1",
        "mine:5",
        build(api, "mine:1", shared_base),
        build(api, "pawbench-task:mine", "pulled:1"),
    ]
    users_own += [
        api.create_volume(name)["Name"] for name in ("pawbench-results", "my-pawbench-a-linux-64-0123456789")
    ]

    expected = kept | dict.fromkeys(unused, "") | dict.fromkeys(untracked, "it is untracked")
    assert states(settings, NOW) == expected
    assert not space.list_contents(settings, Policy(days=1, includes_untracked=True)).unused

    image_count = len(api.images(all=True))
    freed = free(settings, NOW)

    assert (freed.freed_bytes, freed.problems) == (200_000, [])
    assert names_on(api) == {*kept, *untracked, *users_own}
    assert len(api.images(all=True)) == image_count - 2 * 3  # Each had two steps and a label.
    assert api.inspect_image(superseded_base)

    assert free(settings, EVERYTHING).problems == []
    assert names_on(api) == {*kept, *users_own}


def test_a_run_that_records_its_uses_elsewhere_keeps_whatever_it_could_be_using(api, settings, tmp_path):
    import_base(api, "pulled:1")
    image = build(api, task_tag(1), "pulled:1", made_for(settings.cache))
    labelled, untracked = volume(api, "labelled", made_for(settings.cache)), volume(api, "untracked")

    def unused_after_a_sandbox_with(labels):
        api.remove_container(
            api.create_container("pulled:1", "true", labels={OWNER_LABEL: "a home"} | labels)
        )
        return {name for name, reason in states(settings, EVERYTHING).items() if not reason}

    assert unused_after_a_sandbox_with(recorded_in(settings.cache)) == {image, labelled, untracked}
    assert unused_after_a_sandbox_with(recorded_in(tmp_path / "theirs")) == {labelled}
    assert unused_after_a_sandbox_with({}) == set()  # As release 0.1.0 labels them.


async def test_what_a_worker_builds_and_installs_stays_until_it_has_ended(
    usual_engine, api, settings, blobs, tmp_path
):
    list(api.load_image(usual_engine.get_image(settings.base_image)))
    task = load_harbor_task(
        tmp_path / "suite", blobs, dockerfile=f"{STOCK}RUN head -c 50000 /dev/urandom > /a"
    )

    async def prepared_worker():
        worker = Sandboxes("docker", settings, blobs)
        await worker.own_image(task.container)
        await worker.installed(TOOLKIT)
        await worker.backend.clean_up(None)
        return worker

    worker = await prepared_worker()
    made = names_on(api)
    assert [item.kind for item in free(settings, EVERYTHING).removed] == ["downloads"]

    del worker
    gc.collect()
    freed = free(settings, NOW)

    assert freed.problems == []
    assert {item.kind for item in freed.removed} == {"volume", "image"}
    assert all(item.size_bytes for item in freed.removed)
    assert names_on(api) == {settings.base_image}
    assert len(api.images(all=True)) == 1

    await prepared_worker()
    assert len(names_on(api)) == len(made)
