"""Search all that this user can read for git repositories, and for files with given contents.

Standard input is a JSON object from SHA-256 digests to file sizes. The result goes to standard output as JSON.
"""

from __future__ import annotations

import hashlib
import json
import os
import stat
import sys

SKIPPED = ("/proc", "/sys", "/dev", "/opt/pawbench")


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


def printable(path: str) -> str:
    return os.fsencode(path).decode(errors="replace")


def main() -> None:
    wanted: dict[str, int] = json.load(sys.stdin)
    sizes = set(wanted.values())
    copies: dict[str, str] = {}
    repositories: list[str] = []

    for folder, folders, files in os.walk("/"):
        folders[:] = sorted(name for name in folders if os.path.join(folder, name) not in SKIPPED)
        if "objects" in folders and "HEAD" in files:
            repositories.append(printable(folder))
        for name in files:
            path = os.path.join(folder, name)
            digest = digest_of(path, sizes)
            if digest in wanted:
                copies.setdefault(digest, printable(path))

    json.dump({"copies": copies, "repositories": repositories}, sys.stdout)


if __name__ == "__main__":
    main()
