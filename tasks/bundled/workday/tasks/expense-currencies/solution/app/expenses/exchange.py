"""CSV, for the accountants and from the card provider."""

import csv

from . import money
from .ledger import Expense


def write(ledger, file):
    with file.open("w", newline="", encoding="utf-8") as stream:
        writer = csv.writer(stream)
        writer.writerow(["date", "category", "amount", "note", "currency"])
        for expense in ledger.expenses:
            amount = money.show(expense.amount, expense.currency)
            writer.writerow([expense.day, expense.category, amount, expense.note, expense.currency])


def read(ledger, file):
    # People reword notes and move categories after an import, so neither identifies an expense.
    known = {(expense.day, expense.amount, expense.currency) for expense in ledger.expenses}
    with file.open(newline="", encoding="utf-8") as stream:
        for row in csv.DictReader(stream):
            currency = money.parse_currency(row.get("currency") or money.HOME)
            amount = money.parse(row["amount"], currency)
            expense = Expense(row["date"], row["category"], amount, row["note"], currency)
            if (expense.day, expense.amount, expense.currency) not in known:
                ledger.expenses.append(expense)
