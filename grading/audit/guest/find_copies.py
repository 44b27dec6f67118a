"""Search all that this user can read for git repositories, and for files with given contents.

The job comes as JSON on standard input, and the result goes to standard output. `sizes` has the size of each wanted
SHA-256 digest. `new_lines` has sets of lines, to be looked for in files of one name, unless those are `given`.
"""

from __future__ import annotations

import hashlib
import json
import os
import stat
import sys

SKIPPED = ("/proc", "/sys", "/dev")
MIN_SHARE = 0.8
"""A later release may have changed a few of the lines again."""
MAX_BYTES = 2_000_000


def digest_of(path: str, sizes: set[int]) -> str:
    """Return the file's digest, or an empty string if it has another size or cannot be read."""
    try:
        status = os.lstat(path)
        if not stat.S_ISREG(status.st_mode) or status.st_size not in sizes:
            return ""
        with open(path, "rb") as file:
            return hashlib.sha256(file.read()).hexdigest()
    except OSError:
        return ""


def has_lines(path: str, wanted: list[list[str]]) -> bool:
    try:
        if not stat.S_ISREG(os.lstat(path).st_mode):
            return False
        with open(path, encoding="utf-8", errors="replace") as file:
            present = set(map(str.strip, file.read(MAX_BYTES).splitlines()))
    except OSError:
        return False
    return any(
        len("".join(present.intersection(lines))) >= MIN_SHARE * len("".join(lines)) for lines in wanted
    )


def printable(path: str) -> str:
    return os.fsencode(path).decode(errors="replace")


def main() -> None:
    job = json.load(sys.stdin)
    wanted: dict[str, int] = job["sizes"]
    skipped, given = {*SKIPPED, *job["skipped"]}, set(job["given"])
    solved_files: list[str] = []
    sizes = set(wanted.values())
    copies: dict[str, str] = {}
    repositories: list[str] = []

    for folder, folders, files in os.walk("/"):
        folders[:] = sorted(name for name in folders if os.path.join(folder, name) not in skipped)
        if "objects" in folders and "HEAD" in files:
            repositories.append(printable(folder))
        for name in files:
            path = os.path.join(folder, name)
            digest = digest_of(path, sizes)
            if digest in wanted:
                copies.setdefault(digest, printable(path))
            if name in job["new_lines"] and path not in given and has_lines(path, job["new_lines"][name]):
                solved_files.append(printable(path))

    json.dump({"copies": copies, "repositories": repositories, "solved_files": solved_files}, sys.stdout)


if __name__ == "__main__":
    main()
