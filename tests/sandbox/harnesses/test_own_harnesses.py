"""Harnesses from config.toml, and from a developer's own checkout."""

import dataclasses
import json
import shutil
from pathlib import Path

import pytest

from pawbench_mcp.sandbox.episode.cell import CellSpec
from pawbench_mcp.sandbox.episode.run import run_agent
from pawbench_mcp.sandbox.harnesses import HARNESSES
from pawbench_mcp.sandbox.harnesses.choice import choose_harness
from pawbench_mcp.tasks.model.harness import HarnessSettings
from tests.support.marks import isolated, on
from tests.support.model import Say, shell, turns
from tests.support.suites import PROMPT, SOLVE

EXAMPLE = Path(__file__).parents[3] / "examples" / "own_harness"
PROJECT = '[project]\nname = "hermes-agent"\nversion = "0.0.1"\nscripts = {hermes = "fix:main"}\n'


@pytest.mark.slow
async def test_the_example_harness_works_as_its_notes_say(mcp, home, model):
    shutil.copytree(EXAMPLE, home / "own_harness")
    shutil.copy(EXAMPLE / "config.toml", home)
    model.agent = turns(shell(SOLVE), Say("It is 42."))
    await mcp.add(one={"sessions": [PROMPT, "Thanks."]})
    cell = await mcp.only_cell(await mcp.run(suite="small", harnesses=["Tiny"], models=["openai/a"]))
    log = await mcp.call("get_artifact", cell_id=cell["cell_id"], path="@logs/output.log")

    assert (cell["harness"], cell["score"], cell["steps"], log["text"]) == (
        "tiny",
        1,
        1,
        "It is 42.\nDone.\n",
    )
    assert cell["environment"]["harness_version"].startswith("own-")


async def test_any_acp_agent_can_be_a_harness(cell_runner):
    own = {
        "protocol": "acp",
        "files": Path(__file__).with_name("acp_agent.py"),
        "command": 'python3 "$HARNESS_FILES"/*',
    }
    episode = await cell_runner.play(cell_runner.task(), "mine", own=own)
    crashed = await cell_runner.play(
        cell_runner.task(), "mine", own=own | {"command": "echo no such agent >&2"}
    )

    assert (episode.ended_by, cell_runner.files(episode.workspace)) == (
        "finished",
        {"heard.txt": f"{PROMPT}\n".encode()},
    )
    assert "failed to start" in crashed.failure.message
    assert "no such agent" in cell_runner.log(crashed)


def test_a_checkouts_version_is_the_hash_of_its_source(tmp_path, blobs):
    def version():
        return choose_harness(
            "dev", {"dev": HarnessSettings(base="qwenpaw", source=tmp_path / "src")}, blobs
        ).version

    (tmp_path / "src").mkdir()
    (tmp_path / "src" / "fix.py").write_text("one")
    first = version()
    (tmp_path / "src" / ".env").write_text("KEY=private")
    assert version() == first

    (tmp_path / "src" / "fix.py").write_text("two")
    assert version() != first


@pytest.mark.slow
@on("docker", "bubblewrap")
async def test_a_checkout_is_installed_in_place_of_the_package_and_is_read_only(cell_runner, tmp_path):
    (tmp_path / "src").mkdir()
    (tmp_path / "src" / "pyproject.toml").write_text(PROJECT)
    (tmp_path / "src" / "fix.py").write_text(
        "def main():\n    print('from the checkout')\n    open(__file__, 'w')"
    )
    episode = await cell_runner.play(
        cell_runner.task(), "dev", own={"base": "hermes", "source": tmp_path / "src"}
    )

    assert episode.setting.harness_version.startswith("local-")
    packages = cell_runner.files(episode.logs)["harness-packages.txt"].decode().splitlines()
    assert "pypi:hermes-agent 0.0.1" in packages
    assert any(line.startswith("conda:python 3.12.") for line in packages)
    assert "from the checkout" in cell_runner.log(episode)
    assert "Read-only file system" in cell_runner.log(episode)


@pytest.mark.slow
@isolated
async def test_a_version_that_does_not_exist_stops_the_run_with_the_installers_words(mcp):
    run = await mcp.run(tasks=["seat-holds"], repeats=20, harnesses=["hermes@0.0.999"], models=["openai/a"])

    assert run["status"] == "interrupted"
    assert run["counts"]["queued"] >= 12
    assert "hermes 0.0.999 could not be installed" in run["message"]


async def test_codebuddy_is_given_its_model_and_command_line(cell_runner):
    """Its package cannot be had everywhere, so this looks only at what the adapter writes and launches."""
    seen = {}

    async def look(context):
        async def launch(command, env):
            seen.update(command=command, endpoint=context.endpoint)
            seen.update(json.loads((await context.sandbox.run("cat ~/.codebuddy/models.json")).stdout))
            return "finished"

        context.launch = launch
        return await HARNESSES["codebuddy"].run_turn(context)

    choice = choose_harness("CodeBuddy", {}, cell_runner.resources.blobs)
    spec = CellSpec(
        task=cell_runner.task(prompt="--help me"), harness=choice, model=cell_runner.model(), seconds=60
    )
    await run_agent(spec, cell_runner.resources, dataclasses.replace(HARNESSES["codebuddy"], run_turn=look))
    [configured] = seen["models"]

    assert (
        " ".join(seen["command"][2:])
        == "-p --output-format stream-json -y --model agent --max-turns 200 -- --help me"
    )
    assert (configured["url"], configured["apiKey"]) == (
        f"{seen['endpoint'].url}/chat/completions",
        seen["endpoint"].token,
    )
    assert seen["availableModels"] == [configured["id"]] == ["agent"]


async def test_the_log_has_a_harnesss_exit_code_and_not_its_command(cell_runner, caplog):
    caplog.set_level("INFO", "pawbench_mcp.sandbox.harnesses")
    await cell_runner.play(cell_runner.task(), "mine", own={"command": "echo private; exit 3"})

    assert "has exited with code 3" in caplog.text
    assert "private" not in caplog.text
