"""The user's own harness at a git revision, and what `like` reruns."""

import subprocess

import pytest

from pawbench_mcp.sandbox.harnesses.choice import choose_harness
from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.model.files import load_tree, read_bytes
from pawbench_mcp.tasks.model.harness import HarnessSettings

COMMAND = 'sh "$HARNESS_FILES/agent.sh"'


def git(folder, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    ran = subprocess.run(
        ["git", *identity, *arguments], cwd=folder, check=True, capture_output=True, text=True
    )
    return ran.stdout.strip()


def commit(repository, answer):
    (repository / "agent" / "agent.sh").write_text(f"echo {answer} > answer.txt\n")
    git(repository, "add", "--all", "--force")
    git(repository, "commit", "-m", f"Answer {answer}")


@pytest.fixture
def repository(tmp_path):
    """Its harness answers 41 on main, and 42 on fix/sum, which is checked out."""
    folder = tmp_path / "project"
    (folder / "agent").mkdir(parents=True)
    git(folder, "init", "--initial-branch=main")
    commit(folder, 41)
    git(folder, "checkout", "-b", "fix/sum")
    commit(folder, 42)
    return folder


def choose(text, blobs, **settings):
    return choose_harness(text, {"mine": HarnessSettings(**{"command": COMMAND} | settings)}, blobs)


def script_of(tree, blobs):
    return read_bytes(blobs, load_tree(blobs, tree)["agent.sh"].digest).decode()


def test_a_revision_is_what_its_checkout_would_be_without_the_secrets(repository, blobs):
    folder = repository / "agent"
    (folder / ".env").write_text("KEY=made-up")
    (folder / "latest").symlink_to("agent.sh")
    (folder / "agent.sh").chmod(0o755)
    commit(repository, 43)
    clean = choose("mine", blobs, files=folder)
    (folder / "agent.sh").write_text("Not committed.")
    head = choose("mine@HEAD", blobs, files=folder)

    assert (head.files, head.secret_files) == (clean.files, ("agent/.env",))
    assert head.version == f"{clean.version} git-{git(repository, 'rev-parse', 'HEAD')[:12]}"
    assert "41" in script_of(choose("mine@HEAD~2", blobs, files=folder / "agent.sh").files, blobs)
    assert "agent/agent.sh" in load_tree(blobs, choose("mine@main", blobs, files=repository).files)


def test_a_number_is_a_tag_for_a_source_and_a_version_beside_a_published_package(repository, blobs):
    git(repository, "tag", "1.2", "main")
    source = choose("mine@1.2", blobs, command="", base="qwenpaw", source=repository / "agent")
    beside = choose("mine@1.2", blobs, files=repository / "agent", pypi="helper", version="1.0")
    both = choose("mine@main", blobs, files=repository / "agent", pypi="helper", version="1.0")

    assert "41" in script_of(source.source, blobs)
    assert (beside.version.split()[0], "42" in script_of(beside.files, blobs)) == ("1.2", True)
    assert (both.version.split()[0], "41" in script_of(both.files, blobs)) == ("1.0", True)


def test_the_repository_is_not_changed_and_nothing_that_it_configures_is_run(repository, blobs, tmp_path):
    (repository / "agent" / ".gitattributes").write_text("* filter=mark export-ignore")
    commit(repository, 43)
    mark = f"touch {tmp_path / 'ran'}"
    for setting in ("filter.mark.smudge", "core.fsmonitor", "core.pager", "uploadpack.packObjectsHook"):
        git(repository, "config", setting, mark)
    for name in ("post-checkout", "reference-transaction"):
        hook = repository / ".git" / "hooks" / name
        hook.parent.mkdir(exist_ok=True)
        hook.write_text(f"#!/bin/sh\n{mark}\n")
        hook.chmod(0o755)
    before = {path: path.stat().st_mtime_ns for path in repository.rglob("*")}

    assert "43" in script_of(choose("mine@HEAD", blobs, files=repository / "agent").files, blobs)
    assert {path: path.stat().st_mtime_ns for path in repository.rglob("*")} == before
    assert not (tmp_path / "ran").exists()


def test_a_revision_that_cannot_be_run_whole_is_refused_with_the_cause(repository, blobs, tmp_path):
    (repository / "large").mkdir()
    (repository / "large" / "weights").write_text("version https://git-lfs.github.com/spec/v1\n")
    commit(repository, 43)
    git(repository, "update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},agent/vendor")
    git(repository, "commit", "-m", "Add a submodule")

    for cause, text, folder in (
        ("no commit 'mian'", "mine@mian", repository),
        ("no commit '--all'", "mine@--all", repository),
        ("has no large", "mine@main", repository / "large"),
        ("files of weights", "mine@HEAD", repository / "large"),
        ("files of vendor", "mine@HEAD", repository / "agent"),
        ("not in a git repository", "mine@main", tmp_path),
    ):
        with pytest.raises(InputError, match=cause):
            choose(text, blobs, files=folder)


@pytest.mark.slow
async def test_two_commits_share_a_run_and_like_reruns_the_same_code(mcp, repository):
    async def scores(**arguments):
        started = await mcp.call("start_run", **arguments)
        run = await mcp.ended(started["run_id"])
        return {pair["harness"]: pair["score"] for pair in run["pairs"]}, " ".join(started["warnings"])

    (mcp.home / "config.toml").write_text(
        f"[harnesses.mine]\nfiles = '{repository}/agent'\ncommand = '{COMMAND}'"
    )
    await mcp.add(product={})  # A dev task, which takes no look.
    first, _ = await scores(
        suite="small", models=["openai/agent"], harnesses=["mine@main", "mine@fix/sum", "mine"]
    )
    found = await mcp.call(
        "compare", baseline="harness=mine@main", candidate="harness=mine@fix/sum", suite="small"
    )

    assert first == {"mine@main": 0.5, "mine@fix/sum": 1, "mine": 1}
    assert found["difference"] == 0.5
    assert (await mcp.call("start_run", like="run-1", dry_run=True))["warnings"] == []

    git(repository, "branch", "-M", "main")
    (repository / "agent" / "agent.sh").write_text("exit 0")
    again, warnings = await scores(like="run-1")
    assert again == first
    assert "mine@main has changed since run-1" in warnings
    assert "mine has changed since run-1" in warnings
    assert "mine@fix/sum runs the code that run-1 stored" in warnings

    current, warnings = await scores(like="run-1", harnesses=["mine@main"])
    assert (current, "run-1 ran mine@main own-" in warnings) == ({"mine@main": 1}, True)


@pytest.mark.slow
async def test_like_names_a_variant_that_has_changed(mcp):
    await mcp.add(product={})  # A dev task, which takes no look.
    first = await mcp.call("add_variant", name="tone", instructions="Be brief.")
    started = await mcp.call("start_run", suite="small", models=["openai/agent"], harnesses=["builtin+tone"])
    await mcp.call("add_variant", name="tone", instructions="Be thorough.")
    [warning] = (await mcp.call("start_run", like=started["run_id"], dry_run=True))["warnings"]
    await mcp.ended(started["run_id"])

    assert f"which had +tone@{first['version']}" in warning
