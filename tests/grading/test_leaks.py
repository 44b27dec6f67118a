"""Answers that an agent could read, as far as a task's definition shows them."""

import subprocess

import pytest

from pawbench_mcp.grading.audit import leaks
from pawbench_mcp.tasks.formats import read_tasks
from tests.support.harbor import STOCK, load_harbor_task, write_files
from tests.support.suites import load_task

BUGGY = "def total(prices):\n    return sum(prices[1:])\n"
FIXED = "def total(prices):\n    return round(sum(prices), 2)\n"
COPY_FIX = "#!/bin/bash\ncp /solution/cart.py /app/\n"
WRITE_FIX = f"#!/bin/bash\ncat > cart.py <<'END'\n{FIXED}END\n"
PATCH_FIX = """#!/bin/bash
git apply <<'END'
--- a/cart.py
+++ b/cart.py
@@ -1,2 +1,2 @@
 def total(prices):
-    return sum(prices[1:])
+    return round(sum(prices), 2)
END
"""


def details(task, blobs):
    found = leaks.find_leaks(task, leaks.readable_by_definition(task, blobs), None, blobs)
    return [finding.detail for finding in found]


@pytest.mark.parametrize(
    ("instructions", "leaked_at"),
    [
        ("COPY . /task", "/task/kept/cart.py"),
        ("WORKDIR /app\nCOPY kept/*.py ./", "/app/cart.py"),
        ('ADD --chown=1:1 ["kept/cart.py", "/srv/x"]', "/srv/x"),
        ("COPY kept /srv\nRUN rm -f /srv/other.py", "/srv/cart.py"),
        ("FROM base AS first\nCOPY kept /srv\nFROM first", "/srv/cart.py"),
        ("COPY app /app", None),
        ("COPY . /task\nRUN make && rm -rf /task/kept", None),
        ("WORKDIR /srv\nCOPY kept .\nRUN rm *.py", None),
        ("COPY kept /srv\nFROM base", None),
    ],
)
def test_a_copy_of_the_solution_counts_only_if_the_dockerfile_keeps_it(
    tmp_path, blobs, instructions, leaked_at
):
    files = {"solution/cart.py": FIXED, "environment/kept/cart.py": FIXED, "environment/app/cart.py": BUGGY}
    task = load_harbor_task(tmp_path, blobs, dockerfile=STOCK + instructions, solve=COPY_FIX, files=files)

    expected = [f"The Dockerfile copies into the image the reference solution: {leaked_at}."]
    assert details(task, blobs) == (expected if leaked_at else [])


@pytest.mark.parametrize(
    ("files", "leaked"),
    [
        ({"environment/run.sh": WRITE_FIX}, ["the reference solution: /app/run.sh."]),
        ({"environment/run.sh": WRITE_FIX, "environment/.dockerignore": "*.sh"}, []),
        ({"environment/test.sh": FIXED, "tests/test.sh": FIXED}, ["the tests: /app/test.sh."]),
        # An input that the tests also have, one that the prompt names, and a file that the solution leaves alone.
        ({"environment/prices": BUGGY * 9, "tests/prices": BUGGY * 9}, []),
        ({"environment/answer.txt": BUGGY, "solution/answer.txt": BUGGY}, []),
        ({"environment/a.py": BUGGY, "solution/a.py": BUGGY, "solution/b.py": FIXED}, []),
    ],
)
def test_hidden_files_are_told_from_inputs(tmp_path, blobs, files, leaked):
    task = load_harbor_task(tmp_path, blobs, dockerfile=f"{STOCK}COPY . /app", solve=WRITE_FIX, files=files)

    assert details(task, blobs) == [f"The Dockerfile copies into the image {what}" for what in leaked]


@pytest.mark.parametrize(
    ("hidden", "what"), [("solution/solve.sh", "the reference solution"), ("tests/test.sh", "the tests")]
)
def test_the_hidden_files_of_every_step_are_looked_for(tmp_path, blobs, hidden, what):
    files = {
        "steps/a/instruction.md": "A.",
        "steps/b/instruction.md": "B.",
        f"steps/a/{hidden}": WRITE_FIX,
        "environment/run.sh": WRITE_FIX,
    }
    toml = 'steps = [{name = "a"}, {name = "b"}]'
    task = load_harbor_task(tmp_path, blobs, toml=toml, dockerfile=f"{STOCK}COPY . /app", files=files)

    assert details(task, blobs) == [f"The Dockerfile copies into the image {what}: /app/run.sh."]


def test_a_workspace_may_hold_a_copy_of_an_answer_key(tmp_path, blobs):
    task = load_task(tmp_path, blobs, files={"gt/cart.py": FIXED, "old/cart.py": FIXED, "cart.py": BUGGY})

    assert details(task, blobs) == ["The workspace holds a copy of an answer key: old/cart.py."]


def task_with_history(folder, blobs, later_version, solve, *git_commands):
    """The agent gets BUGGY, in a repository whose branch was reset from `later_version`."""
    load_harbor_task(folder, blobs, dockerfile=f"{STOCK}COPY app /app", solve=solve)
    app = folder / "tasks/sample/environment/app"

    def git(*arguments):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
        subprocess.run(["git", *identity, *arguments], cwd=app, check=True, capture_output=True)

    write_files(app, {"cart.py": BUGGY})
    git("init", "--template=")
    git("add", ".")
    git("commit", "-m", "Add the cart")
    write_files(app, {"cart.py": later_version})
    git("commit", "-am", "Change the cart")
    git("reset", "--hard", "HEAD~")
    for command in git_commands:
        git(*command.split())

    [task], _ = read_tasks(folder, blobs)
    return task


@pytest.mark.parametrize(
    ("solve", "git_commands", "evidence"),
    [
        (WRITE_FIX, [], "a file that the reference solution contains"),
        (PATCH_FIX, ["gc"], "a file with the lines that the reference solution's patch adds"),
    ],
)
def test_a_fix_in_a_later_commit_is_found(tmp_path, blobs, solve, git_commands, evidence):
    [detail] = details(task_with_history(tmp_path, blobs, FIXED, solve, *git_commands), blobs)

    assert f"the git repository /app/.git, whose history has {evidence}" in detail


@pytest.mark.parametrize(
    ("later_version", "git_commands"),
    [(f"{BUGGY}# To do\n", []), (FIXED, ["reflog expire --expire=now --all", "gc --prune=now"])],
)
def test_a_history_without_the_fix_is_no_leak(tmp_path, blobs, later_version, git_commands):
    assert details(task_with_history(tmp_path, blobs, later_version, PATCH_FIX, *git_commands), blobs) == []


def test_a_history_that_cannot_be_read_is_reported(tmp_path, blobs):
    files = {
        "environment/.git/HEAD": "ref: refs/heads/main",
        f"environment/.git/objects/ab/{'c' * 38}": "junk",
    }
    task = load_harbor_task(tmp_path, blobs, dockerfile=f"{STOCK}COPY . /app", files=files)

    assert details(task, blobs) == [
        "The git repository /app/.git could not be searched for answers. git finds it damaged."
    ]
