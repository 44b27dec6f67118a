"""The command line."""

import argparse
import json

from . import alerts, queue, upkeep, worker
from .database import connect


def make_parser():
    parser = argparse.ArgumentParser(prog="jobs")
    parser.add_argument("--database", default="queue.db")
    actions = parser.add_subparsers(dest="action", required=True)

    add = actions.add_parser("add")
    add.add_argument("command")
    add.add_argument("--retries", type=int, default=0)

    for name in ("show", "cancel", "requeue"):
        actions.add_parser(name).add_argument("id", type=int)
    for name in ("work", "recover", "purge", "alerts"):
        actions.add_parser(name)
    return parser


def run(database, given):
    match given.action:
        case "add":
            print(queue.add(database, given.command, given.retries))
        case "show":
            print(json.dumps(dict(queue.find(database, given.id))))
        case "cancel":
            queue.cancel(database, given.id)
        case "requeue":
            queue.requeue(database, given.id)
        case "work":
            worker.work(database)
        case "recover":
            upkeep.recover(database)
        case "purge":
            upkeep.purge(database)
        case "alerts":
            for line in alerts.lines(database):
                print(line)


def main():
    parser = make_parser()
    given = parser.parse_args()
    try:
        run(connect(given.database), given)
    except ValueError as error:
        parser.error(str(error))


main()
