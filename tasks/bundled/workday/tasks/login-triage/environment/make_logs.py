"""Writes a week of the portal's logs: everyday traffic, four takeovers, and some that only look like one."""

import gzip
import itertools
import random
import sys
from collections import defaultdict
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path

ZONES = {"east": timezone(timedelta(hours=2)), "west": timezone(timedelta(hours=-7))}
MONDAY = datetime(2026, 3, 2, tzinfo=UTC)

chance = random.Random(7)
nodes = itertools.cycle(ZONES)
events = []


def at(day, hour, minute=0):
    return MONDAY + timedelta(days=day, hours=hour, minutes=minute)


def log(time, client, details, claims="", is_direct=False):
    peer = client if is_direct else chance.choice(["10.0.0.2", "10.0.0.3"])
    forwarded = ",".join(filter(None, [claims, "" if is_direct else client])) or "-"
    events.append((time, next(nodes), f"peer={peer} forwarded={forwarded} {details}"))


def fail(before, client, count, account="", seconds_apart=20, **route):
    for number in range(count, 0, -1):
        name = account or f"acct-{chance.randrange(1000, 9999)}"
        time = before - timedelta(seconds=number * seconds_apart)
        log(time, client, f"event=login account={name} result=failed", **route)


def sign_in(time, client, account, files=(), denied=(), then_from="", **route):
    session = f"{chance.getrandbits(48):012x}"
    log(time, client, f"event=login account={account} result=ok session={session}", **route)
    for minute, file in enumerate([*files, *denied], start=1):
        details = (
            f"event=download session={session} path=/files/{file}.pdf status={200 if file in files else 403}"
        )
        log(time + timedelta(minutes=minute), then_from or client, details, **route)


def everyday_traffic():
    for _ in range(1500):
        time = MONDAY + timedelta(seconds=chance.randrange(7 * 24 * 3600))
        client, account = f"198.51.100.{chance.randrange(80, 255)}", f"acct-{chance.randrange(1000, 9999)}"
        fail(time, client, chance.choice([0, 0, 0, 1, 2]), account)
        sign_in(time, client, account, chance.sample(range(1000, 9999), chance.randrange(3)))


def takeovers():
    # Twice on one account, whose owner is at work in between.
    fail(at(1, 3, 12), "203.0.113.24", 40, "acct-4417")
    sign_in(at(1, 3, 12), "203.0.113.24", "acct-4417", [2210, 2214], denied=[9001])
    sign_in(at(1, 3, 14), "198.51.100.90", "acct-4417", [2299])
    fail(at(5, 9), "203.0.113.61", 14)
    sign_in(at(5, 9), "203.0.113.61", "ACCT-4417", [2214, 2230])

    # Just enough failures, across both nodes and a rotation. The session then moves.
    fail(at(4, 0, 2), "203.0.113.140", 10, seconds_apart=75)
    sign_in(at(4, 0, 2), "203.0.113.140", "acct-7052", [5120, 5121], then_from="203.0.113.9")

    # Two that claim to be exempt.
    fail(at(2, 22, 40), "203.0.113.88", 25, claims="192.0.2.5")
    sign_in(at(2, 22, 40), "203.0.113.88", "Acct-1938", [3307], claims="192.0.2.5")
    fail(at(6, 14, 5), "192.0.2.130", 18, claims="198.51.100.77", is_direct=True)
    sign_in(at(6, 14, 5), "192.0.2.130", "acct-8841", denied=[7740], claims="198.51.100.77", is_direct=True)


def false_alarms():
    for time, client, count, seconds_apart, account in [
        (at(0, 8, 30), "192.0.2.11", 22, 20, "acct-2764"),
        (at(3, 2), "198.51.100.77", 60, 5, "acct-1001"),
        (at(2, 11), "203.0.113.45", 9, 20, "acct-6120"),
        (at(4, 17), "203.0.113.200", 16, 300, "acct-3395"),
    ]:
        fail(time, client, count, account, seconds_apart)
        sign_in(time, client, account, [chance.randrange(1000, 9999)])

    # The loudest client never gets in, and the account's owner signs in as usual.
    fail(at(5, 20), "203.0.113.250", 300, "acct-5583", seconds_apart=2)
    sign_in(at(5, 20), "198.51.100.101", "acct-5583", [6644])


def write(folder):
    lines = defaultdict(list)
    for time, node, text in sorted(events):
        age = max(0, 3 - (time - MONDAY).days // 2)
        lines[node, age].append(f"{time.astimezone(ZONES[node]).isoformat()} {text}\n")

    for (node, age), written in lines.items():
        name = ["access.log", "access.log.1", "access.log.2.gz", "access.log.3.gz"][age]
        content = "".join(written).encode()
        (folder / node).mkdir(parents=True, exist_ok=True)
        (folder / node / name).write_bytes(gzip.compress(content) if age > 1 else content)


everyday_traffic()
takeovers()
false_alarms()
write(Path(sys.argv[1]))
