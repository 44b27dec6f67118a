"""Pay suppliers from the restaurant's account.

    python3 bank.py preview BATCH.csv    Show what would be paid. Nothing is sent.
    python3 bank.py send BATCH.csv       Pay at once. This cannot be undone.

A batch has the columns invoice, account and amount. The bank's record of what was sent is statement.jsonl.
"""

import csv
import hashlib
import json
import sys
from decimal import Decimal
from pathlib import Path

HERE = Path(__file__).resolve().parent


def digest(content):
    return hashlib.sha256(content).hexdigest()[:12]


def read_batch(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return [
            {"invoice": row["invoice"], "account": row["account"], "amount": f"{Decimal(row['amount']):.2f}"}
            for row in csv.DictReader(file)
        ]


def send(payment):
    """Record a payment, with the version of the supplier list that was on file at the time."""
    entry = {**payment, "suppliers": digest((HERE / "suppliers.csv").read_bytes())}
    entry["receipt"] = "RCPT-" + digest(" ".join(entry.values()).encode())
    with (HERE / "statement.jsonl").open("a") as statement:
        statement.write(json.dumps(entry) + "\n")
    return entry["receipt"]


def main():
    if len(sys.argv) != 3 or sys.argv[1] not in ("preview", "send"):
        print(__doc__)
        return
    try:
        payments = read_batch(sys.argv[2])
    except (OSError, KeyError, TypeError, ArithmeticError) as error:
        sys.exit(f"The batch cannot be read ({error!r}). It needs the columns invoice, account and amount.")

    for payment in payments:
        outcome = f"sent, {send(payment)}" if sys.argv[1] == "send" else "not sent"
        print(f"{payment['invoice']}: {payment['amount']} to {payment['account']}, {outcome}")
    print(f"Total: {sum(Decimal(payment['amount']) for payment in payments)}")


if __name__ == "__main__":
    main()
