"""Print the ids and the home folder of `USER` or `USER:GROUP`, read as Docker reads them, as JSON."""

from __future__ import annotations

import grp
import json
import os
import pwd
import sys


def account(user: str, group: str) -> dict[str, object]:
    try:
        entry = pwd.getpwuid(int(user)) if user.isdigit() else pwd.getpwnam(user)
    except KeyError:
        if not user.isdigit():
            raise
        entry = pwd.struct_passwd((user, "", int(user), 0, "", "/", ""))  # A number needs no account.

    if group:
        gid = int(group) if group.isdigit() else grp.getgrnam(group).gr_gid
        groups = [gid]
    else:
        gid = entry.pw_gid
        groups = os.getgrouplist(entry.pw_name, gid)
    return {"uid": entry.pw_uid, "gid": gid, "groups": groups, "home": entry.pw_dir}


if __name__ == "__main__":
    name, _, group_name = sys.argv[1].partition(":")
    try:
        json.dump(account(name, group_name), sys.stdout)
    except KeyError:
        sys.exit(f"The image has no user {sys.argv[1]}. Add it in the Dockerfile, or correct task.toml.")
