"""Adds the Overdue sheet, by the rules in Notes."""

import re
from collections import Counter
from datetime import datetime, timedelta
from decimal import Decimal

from openpyxl import load_workbook

FILE = "/app/receivables.xlsx"
AS_OF = datetime(2026, 3, 31)


def money(value):
    return Decimal(str(value).replace(",", ""))


book = load_workbook(FILE)

paid = Counter()
transactions = {line[0]: line[1:] for line in book["Bank"].iter_rows(min_row=2, values_only=True)}
for day, reference, amount in transactions.values():
    if (named := re.search(r"inv\W*(\d+)", reference or "", re.IGNORECASE)) and day <= AS_OF:
        paid[f"INV-{named[1]}"] += money(amount)

overdue = []
for invoice, customer, issued, terms, amount, status in book["Invoices"].iter_rows(
    min_row=2, values_only=True
):
    due = datetime.fromisoformat(str(issued)) + timedelta(days=terms)
    balance = money(amount) - paid[invoice]
    if status.strip().lower() != "void" and due < AS_OF and balance > 1:
        overdue.append([invoice, customer, due.date(), (AS_OF - due).days, balance])

sheet = book.create_sheet("Overdue")
sheet.append(["Invoice", "Customer", "Due", "Days overdue", "Balance"])
for row in sorted(overdue, key=lambda row: -row[3]):
    sheet.append(row)
sheet.append(["Total", None, None, None, sum(row[4] for row in overdue)])
book.save(FILE)
