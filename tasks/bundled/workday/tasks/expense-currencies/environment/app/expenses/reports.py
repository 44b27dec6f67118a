"""What is printed."""

from collections import Counter

from . import money


def listing(ledger):
    for expense in sorted(ledger.expenses, key=lambda expense: expense.day):
        yield f"{expense.day} | {expense.category} | {money.show(expense.amount)} | {expense.note}"


def monthly(ledger, month):
    sums = Counter()
    for expense in ledger.expenses:
        if expense.month == month:
            sums[expense.category] += expense.amount

    for category, amount in sorted(sums.items()):
        yield f"{category} | {money.show(amount)}"
    yield f"total | {money.show(sums.total())}"
