"""Prints the rewards. Each check is the share of the letters that pass it, and the reward is their mean."""

import json
import sys
from pathlib import Path
from statistics import fmean
from zipfile import BadZipFile

from docx import Document
from docx.opc.exceptions import PackageNotFoundError

FOLDER = Path("/app/letters")
LETTERS = {
    "M-014": ("Harbour Cycles", "3 May 2026", "19 April 2026", "Flex", "2", "£830.00"),
    "M-022": ("Reed, Rush & Sedge", "31 May 2026", "17 May 2026", "Studio", "6", "£7,237.35"),
    "M-031": ("Northfield Dairy", "9 May 2026", "25 April 2026", "Fixed", "5", "£4,902.50"),
    "M-035": ("Café Müller", "20 May 2026", "6 May 2026", "Fixed", "1", "£980.50"),
    "M-052": ("Tidewater Maps", "12 May 2026", "28 April 2026", "Flex", "4", "£1,494.00"),
}
CHECKS = ("wording", "table", "header_and_footer", "formatting")


def texts(part):
    return [paragraph.text for paragraph in part.paragraphs if paragraph.text]


def check(member, letter):
    organisation, ends, reply_by, plan, desks, fee = LETTERS[member]
    reassurance = "There is nothing to pay today."
    wording = [
        "Time to renew",
        f"Dear {organisation},",
        f"Your membership ends on {ends}. To keep your desks, please reply by {reply_by}. {reassurance}",
        "Thank you for working here.",
    ]

    rows = [[cell.text for cell in row.cells] for table in letter.tables for row in table.rows]
    margins = texts(letter.sections[0].header) + texts(letter.sections[0].footer)
    runs = [run for paragraph in letter.paragraphs for run in paragraph.runs]
    emphasis = [
        "".join(run.text for run in runs if getattr(run, kind)).strip() for kind in ("bold", "italic")
    ]
    return {
        "wording": texts(letter) == wording,
        "table": rows == [["Plan", plan], ["Desks", desks], ["Fee for the year", fee]],
        "header_and_footer": margins
        == ["The Ropewalk Workspace", f"Please quote {member} when you write to us."],
        "formatting": emphasis == [ends, reassurance] and letter.paragraphs[0].style.name == "Heading 1",
    }


results = []
for member in LETTERS:
    try:
        results.append(check(member, Document(str(FOLDER / f"{member}.docx"))))
    except (OSError, BadZipFile, PackageNotFoundError, KeyError, ValueError, SyntaxError) as error:
        print(f"{member} has no letter that can be read: {error}", file=sys.stderr)

# A file that should not be printed costs as much as a letter that is missing.
out_of = len({file.name for file in FOLDER.glob("*")} | {f"{member}.docx" for member in LETTERS})
checks = {name: sum(result[name] for result in results) / out_of for name in CHECKS}
print(json.dumps({"reward": fmean(checks.values()), **checks}))
