"""Faults that benchmark runners are known for, where only the whole server can show the right result."""

import csv
import os
import secrets
import threading
import zipfile
from pathlib import Path

import anyio
import pytest

from tests.support.marks import isolated, on_both_isolating
from tests.support.model import Fail, Say, in_order, shell, turns
from tests.support.results import record
from tests.support.suites import SOLVE, task_text
from tests.support.workers import has_process

FORK = """python3 -c '
import os, time
while True:
    os.fork() or time.sleep(600)
    time.sleep(0.01)
'"""


@pytest.fixture
def environment(environment):
    """With a key that no other test has."""
    return environment | {"OPENAI_API_KEY": f"sk-made-up-{secrets.token_hex(8)}"}


@pytest.mark.slow
async def test_a_provider_that_fails_for_good_leaves_an_error_and_no_score(mcp, model):
    model.agent = lambda request: Fail(int(request["model"]))
    await mcp.add(one={})
    run = await mcp.run(suite="small", models=["openai/429", "openai/500"])
    cells = await mcp.cells(run)

    assert (run["status"], run["score_of_scored"]) == ("finished", None)
    assert [(cell["status"], cell["error"]["kind"], cell["score"]) for cell in cells] == [
        ("error", "provider", None)
    ] * 2


async def test_one_finished_cell_of_three_is_never_shown_as_the_runs_score(mcp, home):
    await mcp.add(a={}, b={}, c={})
    whole = await record(home, {("b", "x"): {"a": 0.5, "b": 0.5, "c": 0.5}})
    partial = await record(home, {"a": 0.9, "b": "queued", "c": "queued"}, status="queued")

    listed = (await mcp.call("list_runs"))["runs"][0]
    ranked = (await mcp.call("get_leaderboard", suite="small"))["rows"]
    comparison = await mcp.call("compare", baseline=whole, candidate=partial)
    [table] = (await mcp.call("export_results", run_id=partial, format="csv"))["paths"]
    lines = csv.DictReader(Path(table).read_text(encoding="utf-8-sig").splitlines())

    assert (listed["progress"], listed["score"]) == ("1 of 3 cells done", None)
    assert [(row["model"], row["rank"], row["score"]) for row in ranked] == [("b", 1, 0.5), ("a", None, None)]
    assert (comparison["is_complete"], comparison["task_count"]) == (False, 1)
    assert [(line["status"], line["score"]) for line in lines] == [("scored", "0.9"), *[("queued", "")] * 2]
    assert "1 of 3" in await mcp.error("export_results", run_id=partial, format="pawbench")


@isolated
@pytest.mark.slow
async def test_two_cells_of_one_task_at_once_see_only_their_own_files(cell_runner, model):
    both_have_written = threading.Barrier(2, timeout=100)

    def look_around(request):
        both_have_written.wait()
        return shell("find . ~ /tmp -name 'mark.*' -exec cat {} + | sort -u")(request)

    leave_marks = "python3 -c 'import uuid; print(uuid.uuid4())' | tee mark.1 ~/mark.2 /tmp/mark.3"
    model.agent = turns(shell(leave_marks), look_around)
    task, outputs = cell_runner.task(), []

    async def play():
        steps = cell_runner.trace(await cell_runner.play(task)).steps
        outputs.append([step.text.strip() for step in steps if step.role == "tool"])

    async with anyio.create_task_group() as both:
        both.start_soon(play)
        both.start_soon(play)

    [first, _], [second, _] = outputs
    assert outputs == [[first, first], [second, second]]
    assert first != second


@pytest.mark.slow
@on_both_isolating
async def test_an_agent_without_bounds_is_cut_at_the_limits_and_the_run_goes_on(mcp, home, backend):
    (home / "config.toml").write_text("[limits]\nprocesses = 60\nfile_mb = 4\nsnapshot_mb = 2\n")
    await mcp.add(
        forks={"solution": f"{SOLVE}; {FORK}"},
        prints={"solution": f"{SOLVE}; head -c 500000000 /dev/zero"},
        writes={"solution": f"{SOLVE}; head -c 5000000000 /dev/zero > huge"},
    )
    run = await mcp.run(suite="small", harnesses=["oracle"])
    forks, prints, writes = [cell["cell_id"] for cell in await mcp.cells(run)]

    assert (run["status"], run["score"]) == ("finished", 1)
    assert (await mcp.call("get_trace", cell_id=prints, query="[cut: 498951424 bytes of output]"))["steps"]
    assert "huge (past the snapshot's limit)" in str((await mcp.call("get_cell", cell_id=writes))["warnings"])

    forked = await mcp.call("get_cell", cell_id=forks)
    assert (forked["ended_by"], forked["environment"]["limits"]["processes"]) == ("harness_crash", 60)
    if backend == "docker" or os.getuid() == 0:
        assert forked["warnings"] == ["The sandbox reached its limit of processes = 60."]


@on_both_isolating
@pytest.mark.slow
async def test_the_key_is_in_no_sandbox_argument_log_store_or_export(mcp, model, home, environment):
    key = environment["OPENAI_API_KEY"]
    has_looked, may_end = threading.Event(), threading.Event()

    def hold_the_cell_open(_):
        has_looked.set()
        may_end.wait(100)
        return Say("Done.")

    # The provider quotes the key in an error too, as real ones do.
    look = shell("env; grep -rh sk- ~ . /tmp; python3 -c 'print(open(\"/proc/self/environ\").read())'")
    model.agent = in_order(Fail(500, f"No capacity for {key}"), look, hold_the_cell_open)
    await mcp.add(one={"rubric": "Tidy?"})
    run_id = (await mcp.call("start_run", suite="small", models=["openai/a"], judge="openai/judge"))["run_id"]

    await mcp.until(run_id, lambda _: has_looked.is_set())
    is_in_an_argument = await has_process(key)
    may_end.set()
    await mcp.ended(run_id)

    exports = [
        Path(path)
        for kind in ("pawbench", "atif", "csv", "html")
        for path in (await mcp.call("export_results", run_id=run_id, format=kind))["paths"]
    ]
    files = [file for file in [*home.rglob("*"), *exports] if file.is_file()]

    assert set(model.keys) == {key}
    assert "PATH=" in str(model.agent_requests[-1])
    assert key not in str(model.requests)
    assert not is_in_an_argument
    assert [file for file in files if key.encode() in file.read_bytes()] == []


@pytest.mark.slow
async def test_one_broken_file_among_150_is_named_with_its_line(mcp):
    tasks = {f"T{number:03}_made_up": {} for number in range(1, 151)}
    added = await mcp.add(**tasks | {"T075_made_up": task_text().replace("stock", "[stock")})
    [problem] = added["problems"]

    assert (added["task_count"], problem["file"], problem["line"]) == (149, "T075_made_up.md", 3)
    assert "not valid YAML" in problem["message"]


@pytest.mark.parametrize("path", ["../x.md", "tasks/../../x.md", "/x.md", "..\\x.md", "C:\\x.md"])
async def test_a_destination_or_a_zip_member_that_escapes_is_refused(mcp, tmp_path, path):
    added = await mcp.add(good={}, bad={"workspace_files": [{"source": "a.txt", "dest": path}]})
    with zipfile.ZipFile(tmp_path / "bad.zip", "w") as archive:
        archive.writestr(path, task_text())

    assert added["task_count"] == 1
    assert "leaves its folder" in str(added["problems"])
    assert "leaves its folder" in await mcp.error("add_suite", source=str(tmp_path / "bad.zip"))
