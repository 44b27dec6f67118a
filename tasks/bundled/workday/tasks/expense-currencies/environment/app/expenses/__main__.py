"""The command line."""

import argparse
from pathlib import Path

from . import budgets, exchange, money, reports
from .ledger import Expense, Ledger


def make_parser():
    parser = argparse.ArgumentParser(prog="expenses")
    parser.add_argument("--ledger", type=Path, default=Path("ledger.json"))
    commands = parser.add_subparsers(dest="command", required=True)

    add = commands.add_parser("add")
    for name in ("day", "category", "amount", "note"):
        add.add_argument(name)

    budget = commands.add_parser("budget")
    budget.add_argument("category")
    budget.add_argument("amount")

    commands.add_parser("list")
    commands.add_parser("report").add_argument("month")
    commands.add_parser("export").add_argument("file", type=Path)
    commands.add_parser("import").add_argument("file", type=Path)
    return parser


def run(ledger, given):
    """Returns the lines to print."""
    match given.command:
        case "list":
            return reports.listing(ledger)
        case "report":
            return reports.monthly(ledger, given.month)
        case "add":
            expense = Expense(given.day, given.category, money.parse(given.amount), given.note)
            ledger.expenses.append(expense)
            ledger.save()
            return filter(None, [budgets.warning(ledger, expense)])
        case "budget":
            ledger.budgets[given.category] = money.parse(given.amount)
            ledger.save()
        case "export":
            exchange.write(ledger, given.file)
        case "import":
            exchange.read(ledger, given.file)
            ledger.save()
    return []


def main():
    parser = make_parser()
    given = parser.parse_args()
    try:
        for line in run(Ledger(given.ledger), given):
            print(line)
    except (ValueError, OSError) as error:
        parser.error(str(error))


main()
