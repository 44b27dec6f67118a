"""The JSON file."""

import json
from dataclasses import asdict, dataclass
from datetime import date


@dataclass
class Expense:
    day: str
    category: str
    amount: int
    note: str

    def __post_init__(self):
        self.day = date.fromisoformat(self.day).isoformat()

    @property
    def month(self):
        return self.day[:7]


class Ledger:
    def __init__(self, file):
        stored = json.loads(file.read_text()) if file.exists() else {}
        self.file = file
        self.expenses = [Expense(**fields) for fields in stored.get("expenses", [])]
        self.budgets = stored.get("budgets", {})

    def save(self):
        stored = {"expenses": [asdict(expense) for expense in self.expenses], "budgets": self.budgets}
        self.file.write_text(json.dumps(stored, indent=2))
