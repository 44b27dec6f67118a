"""The built wheel, installed away from the checkout. It borrows the dependencies that are installed here."""

import json
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

from tests.support.model import in_order, verdict

pytestmark = pytest.mark.slow

CHECKOUT = Path(__file__).parents[1]
FOLDERS = ("server", "store", "grading", "sandbox", "tasks")

PRINT_BUNDLED_TASKS = """
import sys
from pathlib import Path
from pawbench_mcp.store.blobs import BlobFolder
from pawbench_mcp.tasks import sources
from pawbench_mcp.tasks.formats import read_tasks

print(sources.__file__)
for name, folder in sources.BUNDLED.items():
    tasks, problems = read_tasks(folder, BlobFolder(Path(sys.argv[1])))
    print(name, problems, *(f"{task.id} {task.hash}" for task in tasks), sep="\\n")
"""


def output_of(*program, **options):
    done = subprocess.run(program, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A copy to build in, with no executable bits, since not every way of packing keeps them."""
    copy = tmp_path_factory.mktemp("source")
    for folder in (*FOLDERS, "tests", "examples"):
        shutil.copytree(CHECKOUT / folder, copy / folder, copy_function=shutil.copyfile)
    for file in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copyfile(CHECKOUT / file, copy / file)

    for litter in ("tasks/bundled/.DS_Store", "tasks/bundled/starter/assets/__pycache__/old.cpython-311.pyc"):
        (copy / litter).parent.mkdir(exist_ok=True)
        (copy / litter).touch()
    (copy / "tasks/bundled/starter/assets/.hidden").touch()
    return copy


@pytest.fixture(scope="module")
def wheel(source):
    output_of(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", source / "dist", source)
    [built] = (source / "dist").iterdir()
    return built


@pytest.fixture(scope="module")
def installed(wheel, tmp_path_factory):
    """The bin folder of a new environment."""
    root = tmp_path_factory.mktemp("installed")
    venv.create(root, symlinks=True)
    output_of(sys.executable, "-m", "pip", "--python", root / "bin/python", "install", "--no-deps", wheel)

    # Python does not follow the .pth files in a folder that is added this way, so the checkout stays out of reach.
    [packages] = root.glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    return root / "bin"


def test_it_holds_the_five_folders_whole_under_one_name_and_nothing_else(source, wheel):
    files = [file for folder in FOLDERS for file in (source / folder).rglob("*") if file.is_file()]
    wanted = [file for file in files if file.suffix != ".pyc" and file.name != ".DS_Store"]
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}

    assert packed == {f"pawbench_mcp/{file.relative_to(source)}" for file in wanted}


def test_its_bundled_tasks_are_the_checkouts_to_the_last_file_and_mode(installed, tmp_path):
    (origin, *theirs), (_, *ours) = (
        output_of(python, "-c", PRINT_BUNDLED_TASKS, tmp_path, cwd=tmp_path).splitlines()
        for python in (installed / "python", sys.executable)
    )

    assert Path(origin).is_relative_to(installed.parent)
    assert theirs == ours


def test_its_demo_runs_with_no_settings(installed, tmp_path):
    bare = {"PATH": "/usr/bin:/bin", "HOME": str(tmp_path), "DOCKER_HOST": f"unix://{tmp_path}/no.sock"}
    printed = output_of(installed / "pawbench-mcp", "demo", cwd=tmp_path, env=bare | {"COLUMNS": "200"})

    assert "grading=automated oracle 100.0 100.0 grading=automated noop 0.0 0.0" in " ".join(printed.split())


CLIENT_EXAMPLE = """
import anyio

from pawbench_mcp.server.client import connect


async def main() -> None:
    async with connect() as bench:
        run = await bench.start_run(suite="starter", harnesses=["oracle"])
        print((await bench.wait(run.run_id)).score)


anyio.run(main)
"""


def test_a_script_uses_its_client_and_is_type_checked_against_it(installed, environment, model, tmp_path):
    model.judge = in_order(verdict(1))
    (tmp_path / "right.py").write_text(CLIENT_EXAMPLE)
    (tmp_path / "wrong.py").write_text(
        CLIENT_EXAMPLE.replace("harnesses=", "harness=").replace(".score", ".scor")
    )
    (tmp_path / "pyrightconfig.json").write_text('{"typeCheckingMode": "strict"}')

    with_judge = environment | {"JUDGE_MODEL": "openai/judge"}
    assert output_of(installed / "python", "right.py", cwd=tmp_path, env=with_judge) == "1.0\n"

    checker = [sys.executable, "-m", "basedpyright", "--outputjson", "--pythonpath", installed / "python"]
    checked = subprocess.run([*checker, "right.py", "wrong.py"], cwd=tmp_path, capture_output=True)
    faults = json.loads(checked.stdout)["generalDiagnostics"]
    assert {Path(fault["file"]).name for fault in faults} == {"wrong.py"}
    assert {"reportCallIssue", "reportAttributeAccessIssue"} <= {fault["rule"] for fault in faults}
