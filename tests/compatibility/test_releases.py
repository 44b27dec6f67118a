"""Programs written against an earlier release keep working. `releases/` lists what each release offered."""

import dataclasses
import importlib
import inspect
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import describe_release

RELEASES = {
    file.stem: json.loads(file.read_text()) for file in (Path(__file__).parent / "releases").glob("*.json")
}


@pytest.fixture(params=sorted(RELEASES))
def release(request):
    return RELEASES[request.param]


def released_values(release):
    """Each released name in full, its value now, and its released parameters. A field has no value."""
    for module_name, names in release["python"].items():
        module = importlib.import_module(f"pawbench_mcp.{module_name}")
        for name, parameters in names.items():
            top, _, member = name.partition(".")
            value = getattr(module, top)
            if member:
                assert member in members_of(value), f"{module_name}.{name}"
                value = getattr(value, member, None)
            yield f"{module_name}.{name}", value, parameters


def members_of(cls):
    members = set(dir(cls))
    for base in cls.__mro__:
        members.update(inspect.get_annotations(base))
    return members


def test_every_module_name_field_and_method_is_still_there(release):
    found = [name for name, _, _ in released_values(release)]

    assert len(found) == sum(map(len, release["python"].values()))


def test_every_function_takes_its_released_arguments_by_position(release):
    for name, function, released in released_values(release):
        if released is None:
            continue
        before = [word for word in released.split() if not word.startswith("*")]
        required = [word for word in released.split() if not word.endswith("=")]
        now = describe_release.parameters(function).split()

        assert len([word for word in now if not word.startswith("*")]) >= len(before), name
        assert len([word for word in now if not word.endswith("=")]) <= len(required), name
        for position, word in enumerate(before):
            current = [word.rstrip("=") for word in now]
            if word.rstrip("=") in current:
                assert current.index(word.rstrip("=")) == position, name


def test_every_function_takes_its_released_arguments_by_keyword(release):
    """Python names the first keyword that it does not know. A made-up one comes last, so nothing is run."""
    for name, function, released in released_values(release):
        if released is None or takes_any_keyword(function):
            continue
        keywords = dict.fromkeys(re.findall(r"\w+", released))

        if hasattr(function, "result"):  # A client's method binds its arguments only when it is awaited.
            function = inspect.signature(function).bind

        with pytest.raises(TypeError) as refusal:
            function(**keywords, made_up=None)
        assert "'made_up'" in str(refusal.value), name


def takes_any_keyword(function):
    if inspect.isclass(function) and not dataclasses.is_dataclass(function):
        function = function.__init__
    kinds = [parameter.kind for parameter in inspect.signature(function).parameters.values()]
    return inspect.Parameter.VAR_KEYWORD in kinds


async def test_every_tool_has_its_arguments_and_result_fields(release, mcp):
    tools = await describe_release.tools(mcp.client)

    for name, released in release["tools"].items():
        assert set(released["arguments"].split()) <= set(tools[name]["arguments"].split()), name
        assert set(released["fields"].split()) <= set(tools[name]["fields"].split()), name
        assert set(tools[name]["required"].split()) <= set(released["required"].split()), name


def test_every_command_has_its_arguments_and_flags(release):
    commands = describe_release.commands()

    for name, released in release["commands"].items():
        assert set(released.split()) <= set(commands[name].split()), name


OLD_PROGRAM = """
import anyio
from pawbench_mcp.server.bench import open_bench
from pawbench_mcp.sandbox.episode import Casting, Means
from pawbench_mcp.sandbox.gateway.spending import FreeLedger
from pawbench_mcp.sandbox.harnesses.choice import choose_harness
from pawbench_mcp.sandbox.play import play
from pawbench_mcp.server import isolation, suites
from pawbench_mcp.server.worker.executors import LocalExecutor

async def main():
    async with open_bench() as bench:
        suite = await suites.find_suite(bench=bench, name="starter")
        [task] = [task for task in suite.tasks if task.id == "seat-holds"]
        means = Means(await isolation.choose_sandboxes(bench), FreeLedger(), bench.settings.retries)
        casting = Casting(task=task, harness=choose_harness("oracle", {}, means.blobs), seconds=60)
        episode = await play(casting=casting, means=means)
        executor = LocalExecutor(means=means)
        print((await executor.grade(task, episode, None)).score, executor.means is means)

anyio.run(main)
"""


def test_a_program_written_for_the_first_release_runs_and_grades_a_cell(environment):
    done = subprocess.run(
        [sys.executable, "-P", "-c", OLD_PROGRAM], env=environment, capture_output=True, text=True
    )

    assert done.stdout == "1.0 True\n", done.stderr


def test_an_old_module_path_gives_the_current_module():
    old = importlib.import_module("pawbench_mcp.sandbox.backends.base")

    assert old is importlib.import_module("pawbench_mcp.sandbox.runtime.backends.base")
    with pytest.raises(AttributeError, match="MOST_NONSENSE"):
        _ = old.MOST_NONSENSE
