"""Reading commits and projects, without running anything."""

import json
import subprocess

import pytest

from pawbench_mcp.tasks.commits import read_commit
from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.folders import read_checkout, write_folder
from pawbench_mcp.tasks.git import open_repository
from pawbench_mcp.tasks.model.files import file_entry
from pawbench_mcp.tasks.model.task import is_test_file
from pawbench_mcp.tasks.projects import usual_commands
from tests.support.projects import REQUEST, commit, git, wordy


def read(folder, revision, blobs):
    with open_repository(str(folder)) as repository:
        return read_commit(repository, revision, blobs)


def test_a_request_may_describe_the_fault_and_the_interface_but_not_quote_the_fix(tmp_path, blobs):
    _, fix = wordy(tmp_path / "project")
    found = read(tmp_path / "project", fix, blobs)
    allowed = [REQUEST, 'It has `return text.split(" ")`.', "Add `def count_words(text):`", "Fix spaces"]
    quoting = [
        "Just `return len( words(text) )`",
        "Please drop the empty strings that split leaves behind.",
        fix[:9],
    ]

    assert [text for text in allowed if found.quoted_in(text)] == []
    assert [text for text in quoting if not found.quoted_in(text)] == []


@pytest.mark.parametrize(
    "content", [b"a\r\nb\r\n", b"caf\xe9\n", b"\0\1\2", b"```\n\tEND_OF_PATCH\n$(false)"]
)
def test_the_solution_makes_exactly_the_commits_files_but_for_its_tests(tmp_path, blobs, content):
    project, copy = tmp_path / "project", tmp_path / "copy"
    commit(
        project, "Start", {"a [1].txt": "a\n", "gone é.txt": "b\n", ".gitattributes": "*.txt export-ignore"}
    )
    commit(project, "Change", {"a [1].txt": content, "gone é.txt": None, "tests/test_a.py": "pass"})
    found = read(project, "HEAD", blobs)

    write_folder(found.before.files, blobs, copy)
    subprocess.run(["bash", "-c", found.solution()], cwd=copy, check=True)

    assert read_checkout(copy, blobs, []) == {
        path: entry for path, entry in found.after.items() if "test" not in path
    }


def test_a_commit_with_a_path_that_leaves_its_folder_is_refused(tmp_path, blobs):
    project = tmp_path / "project"
    first, _ = wordy(project)
    listing = f"040000 tree {git(project, 'rev-parse', 'HEAD^{tree}')}\t..\n"
    tree = subprocess.run(
        ["git", "mktree"], cwd=project, input=listing, capture_output=True, text=True
    ).stdout
    bad = git(project, "commit-tree", tree.strip(), "-p", first, "-m", "Escape")

    with pytest.raises(InputError, match="leaves its folder"):
        read(project, bad, blobs)


def test_test_files_are_told_from_code():
    tests = [
        "tests/a.json",
        "a/test/b.js",
        "test_a.py",
        "a_test.go",
        "a/b.spec.tsx",
        "conftest.py",
        "test.js",
    ]
    code = ["src/testing.py", "latest/a.py", "contest.py", "attest_a.py", "test_results.json"]

    assert list(filter(is_test_file, tests + code)) == tests


@pytest.mark.parametrize(
    ("files", "setup", "test_command"),
    [
        (
            {
                "pyproject.toml": "[project]\noptional-dependencies = {docs = [], tests = []}",
                "tests/a.py": "",
            },
            "pip install pytest -e '.[tests]'",
            "pytest",
        ),
        (
            {
                "pyproject.toml": "\ufeffdependency-groups.dev = ['a>1']",
                "requirements.txt": "",
                "test_a.py": "",
            },
            "pip install pytest 'a>1' -r requirements.txt",
            "python -m pytest",
        ),
        (
            {
                "package.json": json.dumps(
                    {"scripts": {"test": "npm run lint", "tests-only": "nyc tape 't/*' && aud"}}
                )
            },
            "npm install --no-audit --no-fund",
            "npx tape 't/*'",
        ),
        ({"go.mod": "", "a_test.go": ""}, "", ""),
    ],
)
def test_a_projects_usual_commands_follow_from_its_files(blobs, files, setup, test_command):
    commands = usual_commands({path: file_entry(blobs, text.encode()) for path, text in files.items()}, blobs)

    assert (commands.setup, commands.test_command) == (setup, test_command)
