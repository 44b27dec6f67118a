"""What is printed."""

from collections import Counter

from . import money


def listing(ledger):
    for expense in sorted(ledger.expenses, key=lambda expense: expense.day):
        amount = money.show_with_code(expense.amount, expense.currency)
        yield f"{expense.day} | {expense.category} | {amount} | {expense.note}"


def monthly(ledger, month):
    sums, totals = Counter(), Counter()
    for expense in ledger.expenses:
        if expense.month == month:
            sums[expense.category, expense.currency] += expense.amount
            totals[expense.currency] += expense.amount

    for (category, currency), amount in sorted(sums.items()):
        yield f"{category} | {money.show_with_code(amount, currency)}"
    for currency, amount in sorted(totals.items()) or [(money.HOME, 0)]:
        yield f"total | {money.show_with_code(amount, currency)}"
