"""The Makefile chooses a Python of 3.11 or later, and keeps `.venv` in step with it."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

MAKEFILE = Path(__file__).parents[1] / "Makefile"
THIS_PYTHON = Path(sys.executable).resolve()


@pytest.fixture
def programs(tmp_path):
    """The only folder on PATH."""
    folder = tmp_path / "my programs"
    write_python(folder / "python3", version=(3, 9))
    return folder


@pytest.fixture
def make_venv(tmp_path, programs):
    def make(*variables):
        command = [shutil.which("make"), "--file", MAKEFILE, ".venv/pyvenv.cfg", *variables]
        return subprocess.run(
            command, cwd=tmp_path, env={"PATH": str(programs)}, capture_output=True, text=True
        )

    return make


def write_python(file, version):
    """Write a program that runs `-c CODE` as a Python of this version would."""
    file.parent.mkdir(parents=True, exist_ok=True)
    disguise = f"import sys; sys.version_info = {version}; sys.version = '{version}'"
    file.write_text(f'#!/bin/sh\nexec "{THIS_PYTHON}" -c "{disguise}; $2"\n')
    file.chmod(0o755)


def write_venv(folder, version):
    write_python(folder / ".venv/bin/python", version)
    (folder / ".venv/pyvenv.cfg").touch()
    (folder / ".venv/installed").touch()


def test_with_only_an_old_python_it_says_which_is_needed_and_makes_nothing(make_venv, tmp_path):
    done = make_venv()

    assert done.returncode != 0
    assert "needs Python 3.11 or later" in done.stderr
    assert not (tmp_path / ".venv").exists()


def test_an_old_python_that_was_named_is_refused_and_the_venv_stays(make_venv, programs, tmp_path):
    write_venv(tmp_path, version=(3, 12))
    done = make_venv(f"PYTHON={programs / 'python3'}")

    assert done.returncode != 0
    assert f"older or missing: {programs / 'python3'}\n" in done.stderr
    assert (tmp_path / ".venv/installed").exists()


def test_a_venv_that_is_new_enough_is_kept(make_venv, tmp_path):
    write_venv(tmp_path, version=(3, 12))
    done = make_venv()

    assert done.returncode == 0, done.stderr
    assert (tmp_path / ".venv/installed").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("made_by", "variables"), [((3, 9), []), ((3, 99), ["PYTHON=python3.12"])], ids=["too old", "another"]
)
def test_a_venv_of_the_wrong_python_is_made_again_and_only_once(
    make_venv, programs, tmp_path, made_by, variables
):
    (programs / "python3.12").symlink_to(THIS_PYTHON)
    write_venv(tmp_path, made_by)
    first = make_venv(*variables)

    assert first.returncode == 0, first.stderr
    assert (tmp_path / ".venv/bin/python").resolve() == THIS_PYTHON
    assert not (tmp_path / ".venv/installed").exists()
    assert "Making .venv" not in make_venv(*variables).stdout
