"""The tool is used through its command line, so that its code never runs in this process."""

import csv
import json
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

AS_NOBODY = {"user": 65534, "group": 65534, "extra_groups": []}
HEADER = "date,category,amount,note"


class Currencies(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.ledger = self.folder / "ledger.json"
        os.chown(self.folder, AS_NOBODY["user"], AS_NOBODY["group"])

    def expenses(self, *arguments, exits_with=0):
        command = [sys.executable, "-m", "expenses", "--ledger", self.ledger, *arguments]
        done = subprocess.run(command, cwd="/app", capture_output=True, text=True, timeout=30, **AS_NOBODY)
        self.assertEqual(done.returncode, exits_with, done.stderr)
        return done.stdout.splitlines()

    def add(self, category, amount, currency, day="2026-05-04", **expected):
        return self.expenses("add", day, category, amount, "x", "--currency", currency, **expected)

    def import_lines(self, *lines, **expected):
        (self.folder / "in.csv").write_text("\n".join(lines) + "\n")
        self.expenses("import", self.folder / "in.csv", **expected)

    def amounts(self):
        return [line.split(" | ")[2] for line in self.expenses("list")]

    def test_amounts_are_listed_with_their_codes(self):
        self.expenses("add", "2026-05-03", "meals", "7.5", "Soup")
        self.add("travel", "1200", "jpy")
        self.add("travel", "-0.05", "Gbp", day="2026-05-05")

        self.assertEqual(self.expenses("list")[0], "2026-05-03 | meals | 7.50 EUR | Soup")
        self.assertEqual(self.amounts(), ["7.50 EUR", "1200 JPY", "-0.05 GBP"])

    def test_bad_input_changes_nothing(self):
        self.add("meals", "5", "USD")
        for amount, currency in [("5", "CHF"), ("1200.50", "JPY"), ("1.005", "USD")]:
            self.add("meals", amount, currency, exits_with=2)
            rows = ["2026-05-01,meals,9,fine,GBP", f"2026-05-02,meals,{amount},bad,{currency}"]
            self.import_lines(f"{HEADER},currency", *rows, exits_with=2)

        self.assertEqual(self.amounts(), ["5.00 USD"])

    def test_a_report_keeps_currencies_apart(self):
        self.add("travel", "10", "USD")
        self.add("travel", "900", "JPY")
        self.add("meals", "2.25", "USD")
        self.add("travel", "300", "jpy")
        self.add("meals", "99", "GBP", day="2026-06-01")

        lines = ["meals | 2.25 USD", "travel | 1200 JPY", "travel | 10.00 USD"]
        totals = ["total | 1200 JPY", "total | 12.25 USD"]
        self.assertEqual(self.expenses("report", "2026-05"), lines + totals)
        self.assertEqual(self.expenses("report", "2026-07"), ["total | 0.00 EUR"])

    def test_an_old_ledger_is_in_euros(self):
        old = {"day": "2026-05-01", "category": "travel", "amount": 4150, "note": "Train"}
        self.ledger.write_text(json.dumps({"expenses": [old], "budgets": {"travel": 5000}}))

        self.assertIn("over budget by 1.50", " ".join(self.add("travel", "10", "EUR")))
        self.assertEqual(self.amounts(), ["41.50 EUR", "10.00 EUR"])

    def test_only_euros_count_towards_a_budget(self):
        self.expenses("budget", "travel", "100")

        self.assertNotIn("over budget", " ".join(self.add("travel", "50000", "JPY")))
        self.assertNotIn("over budget", " ".join(self.add("travel", "100", "EUR")))
        self.assertIn("over budget by 3.00", " ".join(self.add("travel", "3", "EUR")))
        self.assertNotIn("over budget", " ".join(self.add("travel", "1", "USD")))

    def test_an_export_can_be_imported(self):
        self.add("travel", "1200", "JPY")
        self.add("meals", "8.1", "GBP")
        exported = self.folder / "out.csv"
        self.expenses("export", exported)
        header, *rows = csv.reader(exported.read_text().splitlines())

        self.assertEqual(header, [*HEADER.split(","), "currency"])
        self.assertEqual([(row[2], row[4]) for row in rows], [("1200", "JPY"), ("8.10", "GBP")])

        self.ledger = self.folder / "other.json"
        self.expenses("import", exported)
        self.expenses("import", exported)
        self.assertEqual(self.amounts(), ["1200 JPY", "8.10 GBP"])

    def test_csv_without_a_currency_is_in_euros(self):
        self.import_lines(HEADER, "2026-05-01,meals,3.00,Tea")
        self.import_lines(f"{HEADER},currency", "2026-05-02,meals,4,Cake,", "2026-05-03,meals,5,Pie,usd")

        self.assertEqual(self.amounts(), ["3.00 EUR", "4.00 EUR", "5.00 USD"])

    def test_the_same_figure_in_another_currency_is_no_duplicate(self):
        self.add("meals", "12.00", "EUR")
        rows = [f"2026-05-04,other,{rest}" for rest in ("12.00,a,EUR", "12.00,b,USD", "1200,c,JPY")]
        self.import_lines(f"{HEADER},currency", *rows)

        self.assertCountEqual(self.amounts(), ["12.00 EUR", "12.00 USD", "1200 JPY"])


os.umask(0)  # The tool may write to the files that are made here.
unittest.main()
