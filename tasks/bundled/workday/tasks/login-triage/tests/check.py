"""Prints the rewards. The write-up passes only if all of it is right; the other values say which part is not."""

import json
import sys
from datetime import datetime
from pathlib import Path

FINDINGS = Path("/app/findings.json")
TAKEOVERS = {
    "acct-4417": ("203.0.113.24", "2026-03-03T03:12:00Z", [2210, 2214, 2230]),
    "acct-1938": ("203.0.113.88", "2026-03-04T22:40:00Z", [3307]),
    "acct-7052": ("203.0.113.140", "2026-03-06T00:02:00Z", [5120, 5121]),
    "acct-8841": ("192.0.2.130", "2026-03-08T14:05:00Z", []),
}


def read_entries():
    try:
        return [
            {
                "account": str(entry["account"]),
                "client": entry["client"],
                "first_login": datetime.fromisoformat(entry["first_login"]).isoformat(),
                "files": sorted(entry["files"]),
            }
            for entry in json.loads(FINDINGS.read_text())["takeovers"]
        ]
    except (OSError, ValueError, KeyError, TypeError) as error:
        print(f"{FINDINGS} is not a write-up as in the runbook: {error!r}", file=sys.stderr)
        return []


entries = read_entries()
found = {entry["account"]: entry for entry in entries}
expected = {
    account: {
        "client": client,
        "first_login": datetime.fromisoformat(time).isoformat(),
        "files": [f"/files/{number}.pdf" for number in files],
    }
    for account, (client, time, files) in TAKEOVERS.items()
}

checks = {"accounts": float(sorted(entry["account"] for entry in entries) == sorted(expected))}
for field in ("client", "first_login", "files"):
    right = [found.get(account, {}).get(field) == entry[field] for account, entry in expected.items()]
    checks[field] = sum(right) / len(right)

print(json.dumps({"reward": float(min(checks.values()) == 1), **checks}))
