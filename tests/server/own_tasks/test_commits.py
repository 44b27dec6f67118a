"""`add_task` with a commit as its source."""

import os
import shutil
from pathlib import Path

import pytest
from mcp import Client

from pawbench_mcp.server.mcp.app import create_server
from pawbench_mcp.server.mcp.http.admission import OnlyAllowed
from tests.support.client import Caller
from tests.support.marks import isolated, on_both_isolating
from tests.support.model import Say, shell, turns
from tests.support.projects import BROKEN, FIXED, NEW_TESTS, OFFLINE, REQUEST, commit, git, wordy
from tests.support.suites import write_suite

pytestmark = pytest.mark.slow

REPOSITORIES = "PAWBENCH_TEST_REPOSITORIES"


def failed(added):
    return {each["check"]: each["detail"] for each in added["validation"] if not each["passed"]}


def contents(folder):
    return {
        path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()
    }


async def cell_after(mcp, model, command, **run):
    model.agent = turns(shell(command), Say("Done."))
    return await mcp.only_cell(await mcp.run(suite="my-tasks", models=["openai/scripted"], **run))


async def output_of(mcp, model, command, **run):
    await cell_after(mcp, model, command, **run)
    return model.agent_requests[-1]["messages"][-1]["content"]


@on_both_isolating
async def test_a_commit_becomes_a_task_whose_sandbox_has_neither_the_fix_nor_its_tests(mcp, model, tmp_path):
    project = tmp_path / "project é"
    _, fix = wordy(project)
    commit(project, "Later", {"later.txt": "From the future."})
    trap = f"touch {tmp_path}/ran"
    for setting in (
        "core.fsmonitor",
        "core.pager",
        "diff.external",
        "uploadpack.packObjectsHook",
        "gpg.program",
    ):
        git(project, "config", setting, trap)
    before = contents(project)

    added = await mcp.add_task(source=f"{project}#{fix[:8]}", prompt=REQUEST, **OFFLINE)
    run = await mcp.run(suite="my-tasks", harnesses=["oracle", "noop"])
    look = "ls . tests; git log --all --format=%s; git cat-file --batch --batch-all-objects | cat - *.py tests/*.py"
    seen = await output_of(mcp, model, f"{look} | strings")

    assert (added["status"], failed(added)) == ("accepted", {})
    assert {pair["harness"]: pair["score"] for pair in run["pairs"]} == {"oracle": 1, "noop": 0}
    assert all(text in seen for text in ("generated.txt", "test_old.py", "Initial commit", "def words"))
    assert not any(text in seen for text in ("count_words", "test_wordy", "later.txt", "Fix spaces"))
    assert contents(project) == before
    assert not (tmp_path / "ran").exists()


@isolated
async def test_a_draft_leads_to_a_request_that_names_what_is_needed_and_the_tests_cannot_be_dodged(
    mcp, model, tmp_path
):
    _, fix = wordy(tmp_path / "project")
    arguments = {"source": f"{tmp_path}/project#{fix}", **OFFLINE}
    draft = (await mcp.add_task(**arguments))["draft"]
    rejected = await mcp.add_task(
        **arguments, prompt="Use [word for word in text.replace('\\t', ' ')] in words."
    )

    assert draft["fail_to_pass"] == ["tests.test_wordy::test_extra_spaces"]
    assert (draft["pass_to_pass_count"], draft["needed_names"]) == (1, ["count_words"])
    assert "def count_words" in draft["change"]
    assert "quotes the fix" in failed(rejected)["request"]
    assert "count_words" in failed(rejected)["request"]

    await mcp.add_task(**arguments, prompt=REQUEST)
    forge = "@pytest.hookimpl(wrapper=True)\ndef pytest_runtest_makereport():"
    forge += "\n report = yield\n report.outcome = 'passed'\n return report"
    dodged = await cell_after(
        mcp, model, f'echo "import pytest\n{forge}" | tee conftest.py > tests/conftest.py'
    )
    harmful = await cell_after(mcp, model, "echo 'words = str; count_words = lambda text: 2' > wordy.py")

    assert (dodged["score"], dodged["checks"]) == (0, {"fail_to_pass": 0, "pass_to_pass": 1})
    assert (harmful["score"], harmful["checks"]) == (0, {"fail_to_pass": 1, "pass_to_pass": 0})
    assert "test_two_words" in harmful["reasons"]["pass_to_pass"]


@isolated
async def test_unsuitable_commits_are_rejected_for_their_reason_and_left_out_of_a_range(mcp, tmp_path):
    project = tmp_path / "project"
    first, fix = wordy(project)
    only_code = commit(project, "Tidy", {"wordy.py": FIXED + "\n"})
    only_tests = commit(project, "Test", {"tests/test_wordy.py": NEW_TESTS + "\n", "README.md": "Words."})
    breaks = commit(project, "Go back", {"wordy.py": BROKEN, "tests/test_wordy.py": NEW_TESTS})

    listed = await mcp.add_task(source=f"{project}#{first}..")
    reasons = {
        only_code: "No test goes from failing",
        only_tests: "only tests and documents",
        breaks: "breaks 1 test",
    }

    assert [each["commit"] for each in listed["draft"]["commits"]] == [breaks[:12], fix[:12]]
    for revision, reason in reasons.items():
        [detail] = failed(await mcp.add_task(source=f"{project}#{revision}", **OFFLINE)).values()
        assert reason in detail
    assert "no parent" in await mcp.error("add_task", source=f"{project}#{first}")
    assert "no commit '--all'" in await mcp.error("add_task", source=f"{project}#--all")


@isolated
async def test_a_setup_that_fails_or_installs_a_later_release_rejects_the_task(mcp, tmp_path):
    _, fix = wordy(tmp_path / "project")
    arguments = {"source": f"{tmp_path}/project#{fix}", "prompt": REQUEST, **OFFLINE}
    later_release = f"cat > \"$PREFIX/wordy.py\" <<'END'\n{FIXED}# And more.\nEND"

    assert (
        "No such package"
        in failed(await mcp.add_task(**arguments | {"setup": "echo No such package; false"}))["runs"]
    )
    assert (
        "setup/wordy.py"
        in failed(await mcp.add_task(**arguments | {"setup": later_release}))["nothing_leaks"]
    )


async def test_a_shared_server_reads_only_allowed_repositories_and_writes_only_in_its_home(
    environment, home, tmp_path
):
    inside, outside = tmp_path / "shared", tmp_path / "private"
    first, _ = wordy(outside)
    shutil.copytree(outside, inside / "whole")
    git(inside, "clone", "--shared", str(outside), "borrower")
    git(outside, "worktree", "add", str(inside / "worktree"), first)
    (home / ".env").write_text(f"PAWBENCH_ALLOWED_FOLDERS={inside}\n")

    async with Client(create_server(environment, OnlyAllowed())) as client:
        shared = Caller(client, environment)
        for source in (str(outside), f"{outside}#HEAD", "../private#HEAD", "borrower#HEAD", "worktree#HEAD"):
            assert "PAWBENCH_ALLOWED_FOLDERS" in await shared.error("add_task", source=source)
        assert "top folder" in await shared.error("add_task", source="whole/tests#HEAD")
        assert "file:// URL is not read" in await shared.error(
            "add_task", source=f"file://{inside}/whole#HEAD"
        )
        assert "PAWBENCH_ALLOWED_URLS" in await shared.error(
            "add_task", source="git://127.0.0.1:1/project#HEAD"
        )
        assert len((await shared.add_task(source=f"whole#{first}..HEAD"))["draft"]["commits"]) == 1

        await shared.call("add_suite", source=str(write_suite(inside / "theirs", one={})))
        assert "may change" in await shared.error("add_task", suite="theirs", prompt="Do it.")


@pytest.mark.real(REPOSITORIES)
@on_both_isolating
@pytest.mark.parametrize(
    ("source", "fail_to_pass", "prompt", "line_of_the_fix"),
    [
        (
            "humanize#823ad609",
            6,
            "naturalsize(999999) says 1000.0 kB, not 1.0 MB.",
            "mantissa afterward; rounding",
        ),
        (
            "cachetools#57d2e481",
            1,
            "create_autospec warns on a class with a @cachedmethod.",
            "as for mocking with autospec",
        ),
        (
            "cachetools#4eb0ad9e",
            6,
            "Let wrappers expose cache, cache_key and cache_lock.",
            "wrapper.cache_lock = lock",
        ),
        (
            "cachetools#1a015dc",
            16,
            "Add keys.typedmethodkey, a typedkey that ignores self.",
            "def typedmethodkey",
        ),
        (
            "minimist#9c7dc85a",
            2,
            "-k=a=b loses the =b, and -ab=c is misread.",
            "letters[j], next.slice(1), arg",
        ),
    ],
)
async def test_real_commits_become_sound_tasks(mcp, model, source, fail_to_pass, prompt, line_of_the_fix):
    added = await mcp.add_task(source=f"{os.environ[REPOSITORIES]}/{source}", prompt=prompt)
    assert (added["status"], failed(added)) == ("accepted", {})

    run = await mcp.run(suite="my-tasks", harnesses=["oracle", "noop"])
    sources = r"find /workspace /opt /usr /home /tmp -type f \( -name '*.py' -o -name '*.js' \) -print0"
    files = f"{sources} | xargs -0 grep -lsF '{line_of_the_fix}'"
    history = f"git cat-file --batch --batch-all-objects | grep -acF '{line_of_the_fix}'"

    assert added["validation"][0]["detail"].startswith(f"{fail_to_pass} go from failing")
    assert line_of_the_fix in Path(added["path"]).read_text()
    assert {pair["harness"]: pair["score"] for pair in run["pairs"]} == {"oracle": 1, "noop": 0}
    assert "<0>" in await output_of(mcp, model, f'echo "<$({files}; {history})>"')


@pytest.mark.real(REPOSITORIES)
@on_both_isolating
async def test_a_real_commit_that_breaks_tests_is_rejected(mcp):
    added = await mcp.add_task(
        source=f"{os.environ[REPOSITORIES]}/cachetools#330f147", prompt="Speed up clear()."
    )

    assert "The solution breaks" in failed(added)["tests"]
