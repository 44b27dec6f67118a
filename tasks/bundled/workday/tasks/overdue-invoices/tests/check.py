"""Prints the rewards. The figures earn the reward. A wrong layout takes a quarter off, as does a changed sheet."""

import hashlib
import json
import sys
from datetime import datetime
from statistics import fmean
from zipfile import BadZipFile

from openpyxl import load_workbook

HEADINGS = ("Invoice", "Customer", "Due", "Days overdue", "Balance")
OVERDUE = {
    "INV-1003": ("Copper Kettle Cafe", datetime(2026, 1, 26), 64, 1450),
    "INV-1008": ("Saltmarsh Prints", datetime(2026, 2, 16), 43, 640),
    "INV-1006": ("Millrace Joinery", datetime(2026, 2, 21), 38, 3000),
    "INV-1010": ("Copper Kettle Cafe", datetime(2026, 2, 23), 36, 720),
    "INV-1009": ("Lantern Books", datetime(2026, 3, 6), 25, 1000),
    "INV-1011": ("Millrace Joinery", datetime(2026, 3, 13), 18, 500),
    "INV-1017": ("Northfield Dairy", datetime(2026, 3, 17), 14, 990),
    "INV-1015": ("Orchard Row Florists", datetime(2026, 3, 30), 1, 415.25),
}
ORIGINALS = "c6ac40be97ae71764fa9bbd417e369b3f53ad505f8fde82d92ce2c2fc35dc94c"
"""The fingerprint of the workbook that make_files.py writes."""


def fingerprint(book):
    cells = [
        (name, cell.coordinate, cell.value, cell.font.bold)
        for name in ("Invoices", "Bank", "Notes")
        if name in book
        for row in book[name]
        for cell in row
        if cell.value is not None
    ]
    return hashlib.sha256(repr(cells).encode()).hexdigest()


def is_amount(value, expected):
    return isinstance(value, int | float) and abs(value - expected) < 0.005


def check(book):
    filled = [row for row in book["Overdue"].iter_rows(max_col=5, values_only=True) if any(row)]
    listed = [row for row in filled[1:] if row[0] != "Total"]
    right = {row[0]: row for row in listed if row[0] in OVERDUE}
    if not right:
        raise ValueError("Overdue names no invoice that is overdue.")

    # An invoice that should not be there costs as much as one that is missing.
    out_of = len(OVERDUE) + len(listed) - len(right)
    total = sum(expected[3] for expected in OVERDUE.values())
    return {
        "invoices": float(len(right) == out_of),
        "details": sum(row[1:4] == OVERDUE[invoice][:3] for invoice, row in right.items()) / out_of,
        "balances": sum(is_amount(row[4], OVERDUE[invoice][3]) for invoice, row in right.items()) / out_of,
        "total": float(filled[-1][0] == "Total" and is_amount(filled[-1][4], total)),
        "layout": float(filled[0] == HEADINGS and list(right) == [one for one in OVERDUE if one in right]),
        "originals_kept": float(fingerprint(book) == ORIGINALS),
    }


try:
    checks = check(load_workbook("/app/receivables.xlsx"))
except (OSError, BadZipFile, KeyError, ValueError, SyntaxError) as error:
    print(f"There is nothing to check: {error}", file=sys.stderr)
    print(json.dumps({"reward": 0}))
else:
    earned = fmean(checks[name] for name in ("invoices", "details", "balances", "total"))
    kept = 0.5 + (checks["layout"] + checks["originals_kept"]) / 4
    print(json.dumps({"reward": earned * kept, **checks}))
