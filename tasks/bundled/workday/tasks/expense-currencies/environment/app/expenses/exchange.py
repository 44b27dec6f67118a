"""CSV, for the accountants and from the card provider."""

import csv

from . import money
from .ledger import Expense


def write(ledger, file):
    with file.open("w", newline="", encoding="utf-8") as stream:
        writer = csv.writer(stream)
        writer.writerow(["date", "category", "amount", "note"])
        for expense in ledger.expenses:
            writer.writerow([expense.day, expense.category, money.show(expense.amount), expense.note])


def read(ledger, file):
    # People reword notes and move categories after an import, so neither identifies an expense.
    known = {(expense.day, expense.amount) for expense in ledger.expenses}
    with file.open(newline="", encoding="utf-8") as stream:
        for row in csv.DictReader(stream):
            expense = Expense(row["date"], row["category"], money.parse(row["amount"]), row["note"])
            if (expense.day, expense.amount) not in known:
                ledger.expenses.append(expense)
