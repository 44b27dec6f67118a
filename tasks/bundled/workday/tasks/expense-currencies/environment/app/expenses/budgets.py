"""Monthly limits."""

from . import money


def warning(ledger, added):
    limit = ledger.budgets.get(added.category)
    spent = sum(
        expense.amount
        for expense in ledger.expenses
        if (expense.category, expense.month) == (added.category, added.month)
    )
    if limit is None or spent <= limit:
        return None
    return f"{added.category} is over budget by {money.show(spent - limit)}"
