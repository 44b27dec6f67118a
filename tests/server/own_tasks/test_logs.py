"""An agent's log as the source of a task, and as an imported trace."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from pawbench_mcp.server.exchange.logs import read_log
from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.model.files import load_tree, read_bytes
from tests.support.marks import ON_REQUEST, isolated, on
from tests.support.model import Say, shell, turns
from tests.support.projects import (
    BROKEN,
    FIXED,
    claude_code_log,
    claude_edit,
    claude_reply,
    codex_log,
    commit,
    wordy,
    write_log,
)
from tests.support.suites import returning

TOKEN = "ghp_" + "a1B2" * 9
DONE = claude_reply("r1", {"type": "text", "text": "Done."})
NOTE = {
    "checks": returning(
        '{"noted": (here / "note.txt").is_file() and (here / "note.txt").read_bytes() == b"7\\n"}'
    ),
    "solution": "echo 7 >> note.txt",
}


def test_only_what_the_user_typed_and_kept_becomes_a_message(tmp_path):
    def user(content, **fields):
        return {"type": "user", "message": {"content": content}, **fields}

    records = claude_code_log(
        tmp_path,
        "<command-name>/model</command-name><command-args>opus</command-args>",
        "<local-command-stdout>Set.</local-command-stdout>",
        user([{"type": "text", "text": "<ide_opened_file>a.py</ide_opened_file>Fix it."}, {"type": "image"}]),
        DONE,
        "No, wrong.",
        user("A skill's text.", isMeta=True),
        user("A summary.", isCompactSummary=True),
        user("To a sub-agent.", isSidechain=True),
        "[Request interrupted by user]",
        user("Try again.", parentUuid="u3"),
        {"type": "a-type-of-the-future"},
    )
    log = write_log(tmp_path / "log.jsonl", records)
    log.write_bytes(b"\xef\xbb\xbf" + log.read_bytes().replace(b"\n", b"\r\n") + b'{"type": "user", "mess')
    session = read_log(log, {})

    assert session.messages == ["Fix it.", "Try again."]
    assert +session.left_out == {
        "slash commands": 1,
        "images and documents": 1,
        "messages that were taken back": 1,
    }
    assert session.builder.warnings == ["1 lines of log.jsonl cannot be read, and are not in the trace."]


@pytest.mark.parametrize("is_old", [False, True])
def test_codexs_own_messages_are_not_the_users(tmp_path, is_old):
    session = read_log(
        write_log(tmp_path / "log.jsonl", codex_log("/p", "abc123", "One.", "Two.", is_old=is_old)), {}
    )

    assert (session.messages, session.commit, session.folder, session.model) == (
        ["One.", "Two."],
        "abc123",
        "/p",
        "a-model",
    )


def test_secrets_are_masked_wherever_they_stand_and_code_is_left_alone(tmp_path):
    key_line = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASC"
    secrets = [TOKEN, "AKIA" + "Q7" * 8, "hunter2hunter2", "s3cr3tInUrl", key_line, "my-own-known-key"]
    code = "key = sha256(data)\ntoken: item.get_value2(3)\nsecret = os.environ['API_KEY_2']"
    text = (
        f'First\n{TOKEN} and {secrets[1]}, {{"password": "hunter2hunter2"}}, postgres://me:s3cr3tInUrl@db.example/x\n'
        f"-----BEGIN PRIVATE KEY-----\n{key_line}\n-----END PRIVATE KEY-----\nmy-own-known-key\n{code}"
    )
    log = write_log(tmp_path / "log.jsonl", claude_code_log(tmp_path, "Log in with hunter2hunter2.", text))
    session = read_log(log, {"my-own-known-key": "MY_KEY"})

    assert [secret for secret in secrets if secret in session.builder.trace().model_dump_json()] == []
    assert session.messages[1].endswith(code)


@pytest.mark.parametrize(
    "content", [b"", b'{"a": 1}\n', json.dumps({"type": "user", "sessionId": "é"}).encode("utf-16")]
)
def test_a_file_that_is_no_log_is_refused_by_name(tmp_path, content):
    (tmp_path / "log.jsonl").write_bytes(content)

    with pytest.raises(InputError, match=r"log\.jsonl (is not a log|holds no conversation)"):
        read_log(tmp_path / "log.jsonl", {})


@pytest.mark.slow
async def test_an_imported_log_is_one_cell_with_a_trace_and_no_score_that_follows_the_file_as_it_grows(
    mcp, tmp_path
):
    call = claude_reply("r0", {"type": "tool_use", "id": "t1", "name": "Edit", "input": {"key": TOKEN}})
    thought = claude_reply("r0", {"type": "thinking", "thinking": "Hm."})
    records = claude_code_log(tmp_path, "Fix it.", thought, call, claude_edit("/a", "old"), DONE, "Thanks.")
    for length in (5, len(records), 5):
        imported = await mcp.call(
            "import_results", path=str(write_log(tmp_path / "log.jsonl", records[:length]))
        )
    cell = await mcp.only_cell({"run_id": imported["run_ids"][0]})
    trace = await mcp.call("get_trace", cell_id=cell["cell_id"])

    assert cell["cell_id"] in imported["next"]
    assert ("task_error" in str(cell["findings"]), cell["can_regrade"]) == (False, False)
    assert (cell["score"], cell["harness"], cell["model"], cell["cost_usd"]) == (
        None,
        "claude-code",
        "a-model",
        None,
    )
    assert (cell["input_tokens"], cell["cached_tokens"], cell["output_tokens"]) == (200, 180, 10)
    assert [step["role"] for step in trace["steps"]] == ["user", "assistant", "tool", "assistant", "user"]
    assert not any(TOKEN.encode() in file.read_bytes() for file in mcp.home.rglob("*") if file.is_file())
    assert "tasks of its own" in await mcp.error(
        "import_results", path=str(tmp_path / "log.jsonl"), suite="starter"
    )


@pytest.mark.slow
@isolated
async def test_a_log_starts_from_its_commit_with_what_it_holds_of_uncommitted_changes(mcp, tmp_path):
    project = tmp_path / "project"
    first, _ = wordy(project)
    status = (
        f"Current branch: main\n\nStatus:\n M wordy.py\n?? lost.txt\n\nRecent commits:\n{first[:7]} Start"
    )
    entries = [
        f"See {project}/wordy.py, with {TOKEN}.",
        claude_edit(project / "wordy.py", BROKEN + "# Mine\n"),
        "Note 7.",
    ]
    log = write_log(tmp_path / "log.jsonl", claude_code_log(project, *entries, git_status=status))

    draft = await mcp.add_task(source=str(log))
    added = await mcp.add_task(source=str(log), task="note", **NOTE)
    task = await mcp.call("get_task", suite="my-tasks", task="note")
    folder = Path(added["path"]).parents[1]

    assert (draft["status"], added["status"], len(task["turns"])) == ("draft", "accepted", 2)
    assert draft["draft"]["turns"] == [task["prompt"], "Note 7."]
    assert task["prompt"].startswith("See /workspace/wordy.py, with [SECRET")
    assert task["files"] == ["tests/test_old.py", "wordy.py"]
    assert (folder / "assets/note/workspace/wordy.py").read_text() == BROKEN + "# Mine\n"
    assert "Not recovered: uncommitted changes to lost.txt." in added["notes"]


@pytest.mark.slow
@isolated
async def test_a_log_with_no_commit_never_starts_from_the_finished_folder_unasked(mcp, tmp_path):
    project = tmp_path / "project"
    commit(project, "Done", {"wordy.py": FIXED, "note.txt": "7\n"})
    edits = [claude_edit(project / "wordy.py", BROKEN), claude_edit(project / "note.txt", None, "create")]
    log = str(write_log(tmp_path / "log.jsonl", claude_code_log(project, "Note 7.", *edits)))

    rejected = await mcp.add_task(source=log, **NOTE)
    added = await mcp.add_task(source=log, workspace=str(project), **NOTE)
    start = Path(added["path"]).parents[1] / "assets" / "note-7" / "workspace"

    assert "Give workspace" in rejected["validation"][0]["detail"]
    assert {file.name: file.read_text() for file in start.iterdir()} == {"wordy.py": BROKEN}


@pytest.mark.slow
@on("docker")
@pytest.mark.parametrize("harness", ["claude-code", pytest.param("codex", marks=ON_REQUEST)])
async def test_a_real_harnesss_log_becomes_a_task_that_runs(mcp, model, blobs, tmp_path, harness):
    project = tmp_path / "origin" / "assets" / "project"
    commit(project, "Start", {"wordy.py": BROKEN})
    messages = ["Have a look around.", "Now append 7 to note.txt."]
    front = {"runtime": "full", "workspace_files": [{"source": "project", "dest": "."}], "sessions": messages}
    await mcp.add("origin", talk={"prompt": "", "checks": NOTE["checks"], **front})
    model.agent = turns(shell(NOTE["solution"]), Say("Done."), Say("Done."))
    arguments = {"harnesses": [harness], "models": ["openai/scripted"]}
    origin = await mcp.only_cell(await mcp.run(suite="origin", **arguments))

    with closing(sqlite3.connect(mcp.home / "pawbench.db")) as store:
        [[logs]] = store.execute(
            "SELECT episode ->> 'logs' FROM episodes WHERE cell_id = ?", [origin["cell_id"]]
        )
    [entry] = [entry for path, entry in load_tree(blobs, logs).items() if path.endswith(".jsonl")]
    log = tmp_path / "log.jsonl"
    log.write_bytes(read_bytes(blobs, entry.digest))
    (project / "later.txt").write_text("After the conversation.")

    added = await mcp.add_task(source=str(log), workspace=str(project), task="again", **NOTE)
    task = await mcp.call("get_task", suite="my-tasks", task="again", include_grading=True)
    rerun = await mcp.run(suite="my-tasks", **arguments)
    imported = await mcp.only_cell(
        {"run_id": (await mcp.call("import_results", path=str(log)))["run_ids"][0]}
    )

    assert (added["status"], task["files"], rerun["score"]) == ("accepted", ["wordy.py"], 1)
    assert (task["prompt"], task["later_turns"]) == (messages[0], f"## Turn 2\n\n{messages[1]}")
    assert (imported["harness"], imported["steps"]) == (harness, origin["steps"])
    assert imported["input_tokens"] == origin["input_tokens"]
