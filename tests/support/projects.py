"""A small Python project in git, and logs in the form that Claude Code and Codex write."""

import json
import subprocess

BROKEN = '''\
def words(text):
    """Split a text into its words."""
    return text.split(" ")
'''
FIXED = '''\
def words(text):
    """Split a text into its words."""
    return [word for word in text.replace("\\t", " ").split(" ") if word]


def count_words(text):
    return len(words(text))
'''
OLD_TESTS = """\
from wordy import words

def test_two_words():
    assert words("a b") == ["a", "b"]
"""
NEW_TESTS = f"""\
import wordy
{OLD_TESTS}
def test_extra_spaces():
    assert wordy.count_words("a  b") == 2
"""
REQUEST = "Double spaces give empty words. Fix that, and add count_words while you're there."

# The task environment has pytest, so this needs no network.
OFFLINE = {"setup": "echo built > generated.txt", "test_command": "python -m pytest"}


def git(folder, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    done = subprocess.run(
        ["git", *identity, *arguments], cwd=folder, check=True, capture_output=True, text=True
    )
    return done.stdout.strip()


def commit(folder, message, files):
    """Commit these files, and return the hash. None deletes a file."""
    if not (folder / ".git").exists():
        folder.mkdir(parents=True, exist_ok=True)
        git(folder, "init")
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            (folder / name).unlink()
        else:
            (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    git(folder, "add", "--all")
    git(folder, "commit", "--message", message)
    return git(folder, "rev-parse", "HEAD")


def wordy(folder):
    """Make the project, and return its first commit and its fix, which also renames the tests' file."""
    first = commit(folder, "Start", {"wordy.py": BROKEN, "tests/test_old.py": OLD_TESTS})
    fix = {"wordy.py": FIXED, "tests/test_old.py": None, "tests/test_wordy.py": NEW_TESTS}
    return first, commit(folder, "Fix spaces\n\nWe now drop the empty strings that split leaves behind.", fix)


def write_log(file, records):
    file.write_text("".join(json.dumps(record) + "\n" for record in records))
    return file


def claude_code_log(folder, *entries, git_status=None):
    """An entry is the user's text, or a record's own fields. Each follows the one before it, unless it says."""
    records = [{"type": "file-history-snapshot"}]
    if git_status:
        records.append({"type": "attachment", "attachment": {"context": {"gitStatus": git_status}}})
    for number, entry in enumerate(entries):
        own = {"type": "user", "message": {"content": entry}} if isinstance(entry, str) else entry
        common = {
            "sessionId": "s1",
            "cwd": str(folder),
            "version": "2.1.0",
            "timestamp": f"2026-01-01T10:00:{number:02}Z",
        }
        records.append(common | {"uuid": f"u{number}", "parentUuid": f"u{number - 1}"} | own)
    return records


def claude_reply(reply_id, *blocks):
    usage = {"input_tokens": 10, "cache_read_input_tokens": 90, "output_tokens": 5}
    return {
        "type": "assistant",
        "message": {"id": reply_id, "model": "a-model", "content": blocks, "usage": usage},
    }


def claude_edit(path, original, kind="update"):
    content = [{"type": "tool_result", "tool_use_id": "t1", "content": "Edited."}]
    result = {"type": kind, "filePath": str(path), "originalFile": original}
    return {"type": "user", "message": {"content": content}, "toolUseResult": result}


def codex_log(folder, commit_hash, *messages, is_old=False):
    def said(role, text):
        return {
            "type": "response_item",
            "payload": {"type": "message", "role": role, "content": [{"text": text}]},
        }

    meta = {"id": "s2", "cwd": str(folder), "cli_version": "0.1.0", "git": {"commit_hash": commit_hash}}
    records = [
        {"type": "session_meta", "payload": meta},
        said("user", "<environment_context>Linux</environment_context>"),
        {"type": "turn_context", "payload": {"model": "a-model"}},
    ]
    for text in messages:
        event = {
            "type": "item_completed",
            "item": {"type": "UserMessage", "content": [{"type": "text", "text": text}]},
        }
        if is_old:
            event = {"type": "user_message", "message": text}
        records += [said("user", text), {"type": "event_msg", "payload": event}, said("assistant", "Done.")]
    return records
