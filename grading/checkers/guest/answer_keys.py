"""Takes the answer keys off the disk while a Python of the checks waits for one of the agent's programs.

`sitecustomize` imports this if the task has answer keys. The task's own scripts and test runners need the keys, so a
command is the agent's only if it runs a file whose content the agent wrote, and none of the task's.
"""

from __future__ import annotations

import functools
import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import threading
from contextlib import contextmanager, suppress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Generator

WORKSPACE = os.environ["PAWBENCH_WORKSPACE"]
TEST_RUNNERS = {"pytest", "py.test", "unittest", "jest", "mocha", "vitest", "--test"}
BEFORE_THE_PROGRAM = re.compile(
    r"python[\d.]*|(ba|da|z)?sh|node|ruby|perl|php|Rscript|lua|deno|bun|tsx|uv|run|env|exec|time|timeout|nice"
    r"|-.*|\w+=.*|[\d.]+[sm]?"
)
"""An interpreter, a wrapper, an option, a variable or a number."""

with open(os.path.join(os.path.dirname(__file__), "answer_keys.json")) as listing:
    FILES: dict[str, list[str]] = json.load(listing)
"""`keys` has the paths of the answer keys, and `written` the hashes of the files that the agent wrote."""

lock = threading.Lock()
hidden: dict[str, tuple[bytes, int]] = {}
programs_running = 0


def words_of(command: Any) -> list[str]:
    """Split a command. A line for a shell is split too, also after `-c`, and its operators are words."""
    if isinstance(command, (str, bytes, os.PathLike)):
        command = ["sh", "-c", command]
    words = [os.fsdecode(word) for word in command]
    if len(words) > 2 and words[0].endswith("sh") and re.fullmatch(r"-\w*c", words[1]):
        with suppress(ValueError):
            line = shlex.shlex(words[2].replace("\n", " ; "), posix=True, punctuation_chars=True)
            line.whitespace_split = True
            return list(line)
    return words


def programs_in(words: list[str], folder: str) -> Generator[str]:
    """Yield the paths that a command runs: as a program, as an interpreter's script, or as a module."""
    is_program = True
    for previous, word in zip(["", *words], words):
        if previous == "cd":
            folder = os.path.join(folder, word)
        elif re.fullmatch(r"[;&|()]+", word):
            is_program = True
        elif is_program and not BEFORE_THE_PROGRAM.fullmatch(os.path.basename(word)):
            is_program = False
            if previous == "-m":
                module = os.path.join(folder, word.replace(".", "/"))
                yield from (f"{module}.py", f"{module}/__main__.py")
            else:
                yield os.path.join(folder, word)


def is_agents_command(words: list[str], folder: str) -> bool:
    if TEST_RUNNERS.intersection(map(os.path.basename, words)):
        return False
    is_agents: list[bool] = []
    for path in filter(os.path.isfile, programs_in(words, folder)):
        if not path.startswith(("/usr/", "/bin/")):
            with suppress(OSError), open(path, "rb") as content:
                is_agents.append(hashlib.sha256(content.read()).hexdigest() in FILES["written"])
    return bool(is_agents) and all(is_agents)


def keys_named_in(words: list[str], folder: str) -> set[str]:
    """Find the keys that a command names, even by their folder or a pattern. The checks pass those on purpose."""
    named: set[str] = set()
    for key in FILES["keys"]:
        for word in words:
            given = os.path.normpath(os.path.join(folder, word.rpartition("=")[2]))
            is_inside = given.startswith(WORKSPACE + "/") and f"{WORKSPACE}/{key}/".startswith(f"{given}/")
            if is_inside or (re.search(r"[$*?]", word) and key.partition("/")[0] in word):
                named.add(key)
    return named


@contextmanager
def keys_hidden(but: set[str]) -> Generator[None]:
    global programs_running
    with lock:
        programs_running += 1
        for key in FILES["keys"]:
            path = os.path.join(WORKSPACE, key)
            if key not in but:
                with suppress(OSError), open(path, "rb") as content:
                    hidden.setdefault(key, (content.read(), os.fstat(content.fileno()).st_mode))
                    os.remove(path)
    try:
        yield
    finally:
        with lock:
            programs_running -= 1
            while hidden and not programs_running:
                key, (data, mode) = hidden.popitem()
                put_back(key, data, mode)


def put_back(key: str, data: bytes, mode: int) -> None:
    """Write a key again, in place of whatever the program left at its path or above it."""
    path = WORKSPACE
    for name in key.split("/"):
        os.makedirs(path, exist_ok=True)
        path = os.path.join(path, name)
        if os.path.islink(path) or os.path.isfile(path):
            os.remove(path)
    shutil.rmtree(path, ignore_errors=True)
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
        file.write(data)


def guarded(run: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(run)
    def run_without_keys(*arguments: Any, **options: Any) -> Any:
        words = words_of(arguments[0] if arguments else options.get("args", options.get("command", "")))
        folder = os.path.abspath(os.fsdecode(options.get("cwd") or "."))
        if not is_agents_command(words, folder):
            return run(*arguments, **options)
        with keys_hidden(but=keys_named_in(words, folder)):
            return run(*arguments, **options)

    return run_without_keys


def install() -> None:
    for module, name in ((subprocess, "run"), (subprocess, "call"), (os, "system")):
        setattr(module, name, guarded(getattr(module, name)))
