"""A commit as the makings of a task: the files before it, its tests, its fix, and what a request for it may say.

Everything here does blocking I/O.
"""

import base64
import gzip
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.common.limits import TASK_FILE_BYTES
from pawbench_mcp.tasks.git import Checkout, Repository, run_git
from pawbench_mcp.tasks.model import Frozen
from pawbench_mcp.tasks.model.files import Blobs, Tree, changes, read_bytes
from pawbench_mcp.tasks.model.task import is_test_file

MAX_COMMITS_SEARCHED = 1000
MAX_FILES_CHANGED = 100
MAX_SOLUTION_BYTES = 100_000
"""A solution is one argument of bash, and Linux allows 128 kB for that."""

QUOTE_TOKENS = 8
"""A request quotes the fix if it has so many of its words and signs in a row, or one of its whole lines."""
MIN_LINE_TOKENS = 5

_PROSE = re.compile(
    r"(^|/)(docs?|\.github)/|\.(md|rst|adoc)$|(^|/)(change(s|log)|history|news|authors|readme|licen[cs]e)(\.txt)?$",
    re.IGNORECASE,
)
_TOKEN = re.compile(r"\w+|[^\w\s`]")
_NAME = re.compile(r"(?<!\w)[^\W\d]\w{2,}")
_COMMENT = re.compile(r"(^|\s)(#|//|/?\*).*")
_DECLARATION = re.compile(r"\s*(export |async )*(def|class|function) ")
_MISSING_NAME = re.compile(r"(?:no attribute|import name|keyword argument|module named) '(?:\w+\.)*(\w+)'")


class Candidate(Frozen):
    commit: str
    subject: str
    files: int
    lines: int
    """Those that it adds or removes in code, without tests and documents."""


@dataclass(frozen=True)
class Commit:
    hash: str
    message: str
    before: Checkout
    after: Tree
    fix: bytes
    """The patch, without its changes to tests."""
    blobs: Blobs

    @property
    def changed(self) -> list[str]:
        found = changes(self.before.files, self.after)
        return [path for path, change in found.items() if change != "unchanged"]

    def solution(self) -> str:
        """Write the fix as a script. A patch that a text file would not keep exactly is encoded. Raises InputError."""
        patch = self.fix.decode(errors="replace")
        if len(self.fix) < MAX_SOLUTION_BYTES and not re.search("[\r\0\ufffd]", patch):
            return f"git apply --whitespace=nowarn <<'END_OF_PATCH'\n{patch}END_OF_PATCH\n"

        encoded = base64.encodebytes(gzip.compress(self.fix, mtime=0)).decode()
        if len(encoded) > MAX_SOLUTION_BYTES:
            raise InputError(
                "The commit is too large for one task. Choose a smaller one, or give a solution."
            )
        return f"base64 -d <<'END_OF_PATCH' | gunzip | git apply --whitespace=nowarn\n{encoded}END_OF_PATCH\n"

    def needed_names(self, failures: Iterable[str]) -> list[str]:
        """List the names that the fix brings in and the tests use. An agent could not guess them.

        A name is new if no starting file has it, or if the tests' `failures` before the fix say that it is missing.
        """
        in_fix = _names(self._added_lines(filter(is_code, self.changed)))
        new_modules = [path for path in self.changed if is_code(path) and path not in self.before.files]
        in_fix |= _names(path.rpartition("/")[2] for path in new_modules)
        shared = in_fix & _names(self._added_lines(filter(is_test_file, self.changed)))

        new = set(shared)
        for path in self.before.files:
            if new:
                new -= set(_NAME.findall(self._text(self.before.files, path)))
        return sorted(new | (shared & set(_MISSING_NAME.findall("\n".join(failures)))))

    def quoted_in(self, request: str) -> str:
        """Return the line of the fix, or of the message's explanation, that a request quotes. It is empty if none.

        A request may quote the code as it was, and give the signature of a new function.
        """
        if self.hash[:7] in request:
            return self.hash[:7]

        code = list(filter(is_code, self.changed))
        asked = _spaced(_TOKEN.findall(request))
        known = _spaced(_TOKEN.findall(" ".join(self._text(self.before.files, path) for path in code)))
        for line in [*self._added_lines(code), *self.message.splitlines()[1:]]:
            tokens = _TOKEN.findall(line)
            if len(tokens) < MIN_LINE_TOKENS or _DECLARATION.match(line):
                continue
            for start in range(max(1, len(tokens) - QUOTE_TOKENS + 1)):
                passage = _spaced(tokens[start : start + QUOTE_TOKENS])
                if passage in asked and passage not in known:
                    return line.strip()
        return ""

    def _added_lines(self, paths: Iterable[str]) -> list[str]:
        added: list[str] = []
        for path in paths:
            old = set(self._text(self.before.files, path).splitlines())
            added += [line for line in self._text(self.after, path).splitlines() if line not in old]
        return added

    def _text(self, tree: Tree, path: str) -> str:
        entry = tree.get(path)
        if not entry or entry.kind != "file":
            return ""
        return read_bytes(self.blobs, entry.digest, TASK_FILE_BYTES).decode(errors="replace")


def is_code(path: str) -> bool:
    return not (is_test_file(path) or _PROSE.search(path))


def read_commit(repository: Repository, revision: str, blobs: Blobs) -> Commit:
    """Read a commit against its first parent. Raises InputError."""
    commit = repository.commit(revision)
    parents = repository.text("rev-list", "--parents", "-n1", commit).split()[1:]
    if not parents:
        raise InputError(
            f"The commit {commit[:12]} has no parent to start from. Choose a later one, or deepen a shallow clone."
        )

    before, after = repository.checkout(parents[0], blobs), repository.checkout(commit, blobs).files
    changed = [path for path, change in changes(before.files, after).items() if change != "unchanged"]
    paths = [path for path in changed if not is_test_file(path)]
    if len(paths) > MAX_FILES_CHANGED:
        raise InputError(
            f"The commit changes {len(paths)} files. Choose one with at most {MAX_FILES_CHANGED}."
        )

    fix = b""
    if paths:
        difference = ["diff-tree", "-r", "--binary", parents[0], commit]
        fix = run_git(repository.folder, "--literal-pathspecs", *difference, "--", *paths)
    message = repository.text("rev-list", "-n1", "--format=%B", commit).partition("\n")[2].strip()
    return Commit(commit, message, before, after, fix, blobs)


def find_candidates(repository: Repository, first: str, last: str) -> tuple[list[Candidate], Counter[str]]:
    """List the commits after `first`, up to `last`, that change code and tests. The others are counted by reason."""
    span = [repository.commit(last or "HEAD"), *([f"^{repository.commit(first)}"] if first else [])]
    options = ["--no-merges", "--no-renames", "--no-show-signature", "--numstat", f"-n{MAX_COMMITS_SEARCHED}"]
    log = repository.text("-c", "core.quotePath=false", "log", *options, "--format=%x00%H %P%n%s", *span)

    found: list[Candidate] = []
    others = Counter[str]()
    for entry in log.split("\0")[1:]:
        hashes, subject, *lines = entry.split("\n")
        stats = [line.split("\t", 2) for line in lines if line]
        code = [(added, removed) for added, removed, path in stats if is_code(path)]
        if len(hashes.split()) < 2:
            others["have no parent"] += 1
        elif not code:
            others["change no code"] += 1
        elif not any(is_test_file(path) for *_, path in stats):
            others["change no tests"] += 1
        elif len(code) > MAX_FILES_CHANGED:
            others["are too large"] += 1
        else:
            size = sum(int(added) + int(removed) for added, removed in code if added.isdigit())
            found.append(Candidate(commit=hashes[:12], subject=subject[:100], files=len(code), lines=size))

    commit_count = int(repository.text("rev-list", "--no-merges", "--count", *span))
    if older := commit_count - len(found) - others.total():
        others[f"come before the latest {MAX_COMMITS_SEARCHED}"] = older
    return found, others


def _names(lines: Iterable[str]) -> set[str]:
    return set(_NAME.findall("\n".join(_COMMENT.sub("", line) for line in lines)))


def _spaced(tokens: list[str]) -> str:
    return f" {' '.join(tokens)} ".replace('"', "'")
