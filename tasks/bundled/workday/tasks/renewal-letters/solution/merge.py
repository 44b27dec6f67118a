"""Writes the letters."""

import csv
import re
from datetime import date, timedelta
from decimal import Decimal
from pathlib import Path

from docx import Document

APP = Path("/app")


def fill(paragraph, values):
    runs = paragraph.runs
    for position, run in enumerate(runs):
        # A placeholder that was split is gathered into the run where it starts.
        for later in runs[position + 1 :]:
            if run.text.count("{{") > run.text.count("}}"):
                start, end, later.text = later.text.partition("}}")
                run.text += start + end
        run.text = re.sub(r"{{(\w+)}}", lambda found: values[found[1]], run.text)


def values_of(member, prices):
    plan, ends = member["plan"].capitalize(), date.fromisoformat(member["ends"])
    fee = prices[plan] * int(member["desks"]) * Decimal("0.9" if member["joined"] < "2023" else 1)
    dates = {"ends": ends, "reply_by": ends - timedelta(days=14)}
    written = {name: f"{day.day} {day:%B %Y}" for name, day in dates.items()}
    return member | written | {"plan": plan, "fee": f"£{fee:,.2f}"}


price_rows = Document(APP / "pricing.docx").tables[0].rows[1:]
prices = {row.cells[0].text: Decimal(re.sub("[£,]", "", row.cells[1].text)) for row in price_rows}
lines = csv.DictReader((APP / "members.csv").read_text(encoding="utf-8").splitlines())
members = {line["id"]: line for line in sorted(lines, key=lambda line: line["updated"])}

(APP / "letters").mkdir(exist_ok=True)
for member in members.values():
    if member["status"].lower() == "active" and member["ends"].startswith("2026-05"):
        letter = Document(APP / "template.docx")
        cells = [cell for row in letter.tables[0].rows for cell in row.cells]
        for part in [letter, letter.sections[0].footer, *cells]:
            for paragraph in part.paragraphs:
                fill(paragraph, values_of(member, prices))
        letter.save(APP / "letters" / f"{member['id']}.docx")
