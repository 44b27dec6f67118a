"""Applies the runbook to the logs."""

import gzip
import json
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address, ip_network
from pathlib import Path

BALANCERS = ("10.0.0.2", "10.0.0.3")
EXEMPT = (ip_network("192.0.2.0/28"), ip_network("198.51.100.77/32"))
WINDOW = timedelta(minutes=15)


def read_events():
    for file in Path("/var/log/portal").glob("*/access.log*"):
        content = gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
        for line in content.decode().splitlines():
            time, *fields = line.split()
            event = dict(field.split("=", 1) for field in fields)
            client = event["forwarded"].split(",")[-1] if event["peer"] in BALANCERS else event["peer"]
            yield event | {"time": datetime.fromisoformat(time).astimezone(UTC), "client": client}


def is_takeover(login, failures):
    recent = [time for time in failures if login["time"] - time <= WINDOW]
    return len(recent) >= 10 and not any(ip_address(login["client"]) in network for network in EXEMPT)


failures = defaultdict(list)
by_account, by_session = {}, {}

for event in sorted(read_events(), key=lambda event: event["time"]):
    if event["event"] == "download":
        entry = by_session.get(event["session"])
        if entry and event["status"] == "200" and event["path"] not in entry["files"]:
            entry["files"].append(event["path"])
    elif event["result"] == "failed":
        failures[event["client"]].append(event["time"])
    elif is_takeover(event, failures[event["client"]]):
        account, time = event["account"].lower(), f"{event['time']:%Y-%m-%dT%H:%M:%SZ}"
        entry = {"account": account, "client": event["client"], "first_login": time, "files": []}
        by_session[event["session"]] = by_account.setdefault(account, entry)

Path("/app/findings.json").write_text(json.dumps({"takeovers": list(by_account.values())}, indent=2))
