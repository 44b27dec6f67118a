"""What an agent may reasonably do to its sandbox does not cost it the task."""

import shutil
from dataclasses import replace

import pytest

from pawbench_mcp.sandbox.harnesses.base import with_bashrc
from pawbench_mcp.sandbox.runtime.sandboxes import Sandboxes
from pawbench_mcp.sandbox.runtime.toolkit import Toolkit
from pawbench_mcp.tasks.model.episode import Limits
from pawbench_mcp.tasks.model.files import FOLDER, overlay, subtree
from tests.support.marks import on_both_isolating


@pytest.fixture
async def sandbox(sandboxes):
    async with sandboxes.open(await sandboxes.environment("stock"), seconds=120) as opened:
        yield opened


async def test_commands_run_after_the_workspace_is_removed(sandbox):
    await sandbox.run('rm -rf "$PWD"')
    ran = await sandbox.run(f"mkdir -p {sandbox.workspace}; echo 42 > answer.txt; pwd")

    assert ran.text == f"{sandbox.workspace}\n"
    assert list((await sandbox.snapshot()).tree) == ["answer.txt"]


@pytest.mark.parametrize("size", [162_000, 3_000_000])
async def test_a_very_long_command_runs_and_keeps_its_input(sandbox, size):
    ran = await sandbox.run(f"wc -c <<'END'\n{'x' * size}\nEND\ncat; exit 3", stdin=b"input")

    assert ran.text.split() == [str(size + 1), "input"]
    assert ran.exit_code == 3


async def test_a_command_gets_what_an_interactive_bashrc_sets_up(sandbox):
    bashrc = """
case $- in *i*) ;; *) return;; esac
echo Welcome; cd /; alias ls=false
export PATH=~/tools:$PATH
greet() { echo hello; }
"""
    await sandbox.write(f"{sandbox.home}/.bashrc", bashrc)
    await sandbox.run("mkdir ~/tools; echo 'echo found' > ~/tools/tool; chmod +x ~/tools/tool")
    ran = await sandbox.run(with_bashrc("tool; greet; ls; echo 'a!' $PWD; exit 3"))

    assert ran.text == f"found\nhello\na! {sandbox.workspace}\n"
    assert ran.exit_code == 3


@pytest.mark.parametrize(
    ("clutter", "answer"),
    [
        ("mkdir data; touch data/{1..300}", "output/total.txt"),
        ("mkdir data work; touch data/{1..300}", "work/deep/total.txt"),
        ("touch {1..300}", "answer.txt"),
        ("mkdir {1..300}", "output/total.txt"),
        ("touch output/{1..300}", "output/answer.txt"),
    ],
)
async def test_very_many_files_do_not_push_the_answer_out_of_the_snapshot(
    cell_runner, sandboxes, clutter, answer
):
    settings = sandboxes.settings.model_copy(update={"limits": Limits(snapshot_files=50)})
    cell_runner.resources = replace(
        cell_runner.resources, sandboxes=Sandboxes(sandboxes.name, settings, sandboxes.blobs)
    )
    episode = await cell_runner.do(
        cell_runner.task(), f"{clutter}; mkdir -p $(dirname {answer}); echo 42 > {answer}"
    )

    assert cell_runner.files(episode.workspace)[answer] == b"42\n"
    assert "leaves out" in episode.warnings[0]


def test_a_very_deep_folder_can_be_copied_over_the_root():
    tree = {"output" + "/a" * depth: FOLDER for depth in range(2500)}

    assert len(overlay(tree, subtree(tree, "output"))) == 4999


@on_both_isolating
@pytest.mark.slow
async def test_a_toolkit_that_was_emptied_is_installed_again(sandboxes, tmp_path, monkeypatch):
    async def no_runtime(_toolkit, _prefix, _platform, _cache, tarball):
        tarball.write(bytes(10_240))  # An empty archive, in place of a download from conda-forge.

    monkeypatch.setattr("pawbench_mcp.sandbox.runtime.installs._fetch_runtime", no_runtime)
    settings = sandboxes.settings.model_copy(update={"cache": tmp_path})
    toolkit = Toolkit(
        name="tool", version="1", conda=(), steps=("mkdir $PREFIX/bin; touch $PREFIX/bin/tool",)
    )

    async def programs(worker):
        installed = await worker.installed(toolkit)
        async with worker.open(
            await worker.environment("stock"), seconds=60, toolkits=[installed]
        ) as sandbox:
            listed = await sandbox.run(["ls", f"{installed.prefix}/bin"])
        await worker.backend.clean_up(None)
        return installed, listed.text

    worker = Sandboxes(sandboxes.name, settings, sandboxes.blobs)
    installed, _ = await programs(worker)
    if sandboxes.name == "docker":
        await worker.backend.discard_toolkit(installed.key)
        async with worker.open(await worker.environment("stock"), seconds=60, toolkits=[installed]):
            pass  # Docker makes an empty volume of that name.
        await worker.backend.clean_up(None)
        worker = Sandboxes(sandboxes.name, settings, sandboxes.blobs)
    else:
        shutil.rmtree(tmp_path / "toolkits" / installed.key / "bin")

    async with worker.spares.kept():  # As in a run. Its spares must not keep the old volume alive.
        assert await programs(worker) == (installed, "tool\n")
    await worker.backend.clean_up(None)
    await worker.backend.discard_toolkit(installed.key)
