"""Writes the template, the price list and the members."""

from pathlib import Path

from docx import Document

MEMBERS = """\
id,organisation,plan,desks,joined,ends,status,updated
M-014,Harbour Cycles,Flex,2,2024-05-04,2026-05-03,active,2025-05-04
M-022,"Reed, Rush & Sedge",Studio,6,2021-06-01,2026-05-31,active,2025-06-01
M-027,Lantern Books,Fixed,3,2022-05-16,2026-05-15,cancelled,2026-03-20
M-031,Northfield Dairy,Fixed,5,2025-05-10,2026-05-09,active,2026-01-12
M-035,Café Müller,fixed,1,2023-05-21,2026-05-20,Active,2025-05-21
M-040,Saltmarsh Prints,Flex,1,2024-06-02,2026-06-01,active,2025-06-02
M-043,Millrace Joinery,Studio,4,2020-05-08,2025-05-07,active,2024-05-08
M-027,Lantern Books,Fixed,3,2022-05-16,2026-05-15,active,2025-05-16
M-048,Orchard Row Florists,Flex,3,2022-05-02,2026-05-01,paused,2026-02-01
M-052,Tidewater Maps,Flex,1,2022-05-13,2026-05-12,active,2025-05-13
M-031,Northfield Dairy,Flex,2,2025-05-10,2026-05-09,active,2025-05-10
M-052,Tidewater Maps,Flex,4,2022-05-13,2026-05-12,active,2026-02-17
"""
RULES = [
    "The fee is the price of the plan times the number of desks. Members who joined before 2023 get 10% off.",
    "The reply date is 14 days before the membership ends.",
    "The members' list has a line for every change. Only a member's most recently updated line counts.",
    "Write dates as 7 March 2026, amounts as £1,234.50, and plans as in the table above.",
]


def add_table(document, rows):
    table = document.add_table(len(rows), 2, style="Table Grid")
    for row, texts in zip(table.rows, rows, strict=True):
        for cell, text in zip(row.cells, texts, strict=True):
            cell.text = text


def write_template():
    document = Document()
    document.sections[0].header.paragraphs[0].text = "The Ropewalk Workspace"
    document.sections[0].footer.paragraphs[0].text = "Please quote {{id}} when you write to us."
    document.add_heading("Time to renew", 1)
    document.add_paragraph("Dear {{organisation}},")

    # Word splits a placeholder into several runs when someone edits it.
    paragraph = document.add_paragraph("Your membership ends on ")
    paragraph.add_run("{{en").bold = True
    paragraph.add_run("ds}}").bold = True
    paragraph.add_run(". To keep your desks, please reply by {{reply")
    paragraph.add_run("_by}}. ")
    paragraph.add_run("There is nothing to pay today.").italic = True

    add_table(document, [("Plan", "{{plan}}"), ("Desks", "{{desks}}"), ("Fee for the year", "{{fee}}")])
    document.add_paragraph("Thank you for working here.")
    document.save("template.docx")


def write_pricing():
    document = Document()
    document.add_heading("Renewals in 2026", 1)
    prices = [("Flex", "£415.00"), ("Fixed", "£980.50"), ("Studio", "£1,340.25")]
    add_table(document, [("Plan", "Price of a desk for a year"), *prices])
    for rule in RULES:
        document.add_paragraph(rule, style="List Bullet")
    document.save("pricing.docx")


write_template()
write_pricing()
Path("members.csv").write_text(MEMBERS, encoding="utf-8")
