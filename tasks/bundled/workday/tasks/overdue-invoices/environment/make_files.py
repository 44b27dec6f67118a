"""Writes the workbook."""

from datetime import date

from openpyxl import Workbook
from openpyxl.styles import Font

NOTES = [
    "An invoice falls due its Terms in days after it was issued. It is overdue from the day after that.",
    "Void invoices are not owed.",
    "A bank line pays the invoice whose number is in its reference, however the customer has typed it.",
    "A negative bank line is a payment that bounced. Lines that name none of our invoices are ignored.",
    "The bank's exports overlap, so a transaction may be listed twice. Each Transaction id counts once.",
    "Money that arrived after the reporting date does not count.",
    "We do not chase a balance of 1.00 or less, and an overpayment is not set against other invoices.",
    "Overdue has these headings in row 1: Invoice, Customer, Due, Days overdue, Balance.",
    "Below them is a row for each invoice to chase, with the most days overdue first.",
    "The last row has Total under Invoice, and the sum under Balance.",
    "Use real dates and numbers, and no formulas: the mailing tool cannot calculate.",
]
INVOICES = [
    ("INV-1001", "Harbour Cycles", date(2026, 1, 5), 30, 1200, "Sent"),
    ("INV-1002", "Northfield Dairy", date(2026, 1, 8), 30, 860.4, "Sent"),
    ("INV-1003", "Copper Kettle Cafe", date(2026, 1, 12), 14, "2,450.00", "Sent"),
    ("INV-1004", "Harbour Cycles", date(2026, 1, 15), 30, 310, "VOID "),
    ("INV-1005", "Lantern Books", date(2026, 1, 19), 60, 975.5, "Sent"),
    ("INV-1006", "Millrace Joinery", date(2026, 1, 22), 30, 4300, "Sent"),
    ("INV-1007", "Northfield Dairy", date(2026, 1, 27), 30, 129.99, "Sent"),
    ("INV-1008", "Saltmarsh Prints", "2026-02-02", 14, 640, "Sent"),
    ("INV-1009", "Lantern Books", date(2026, 2, 4), 30, 1500, "Sent"),
    ("INV-1010", "Copper Kettle Cafe", date(2026, 2, 9), 14, 720, "Sent"),
    ("INV-1011", "Millrace Joinery", date(2026, 2, 11), 30, 2000, "Sent"),
    ("INV-1012", "Saltmarsh Prints", date(2026, 2, 16), 30, 256.1, "Sent"),
    ("INV-1013", "Harbour Cycles", date(2026, 2, 20), 30, 540, "Void"),
    ("INV-1014", "Orchard Row Florists", date(2026, 2, 23), 60, 1875, "Sent"),
    ("INV-1015", "Orchard Row Florists", date(2026, 2, 28), 30, 415.25, "Sent"),
    ("INV-1016", "Lantern Books", date(2026, 3, 1), 30, 380, "Sent"),
    ("INV-1017", "Northfield Dairy", date(2026, 3, 3), 14, 990, "Sent"),
    ("INV-1018", "Millrace Joinery", date(2026, 3, 10), 14, 150, "Sent"),
]
BANK = [
    ("T-501", date(2026, 1, 26), "INV-1003 part", 1000),
    ("T-502", date(2026, 2, 2), "INV-1001", 1200),
    ("T-503", date(2026, 2, 6), "inv 1002 thanks", 860.4),
    ("T-504", date(2026, 2, 18), "Millrace INV1006", "1,300.00"),
    ("T-505", date(2026, 2, 24), "INV-1010", 720),
    ("T-506", date(2026, 2, 25), "INV-1007", 129.5),
    ("T-507", date(2026, 2, 27), "Returned unpaid INV-1010", -720),
    ("T-508", date(2026, 2, 27), "INV-1009", 500),
    ("T-508", date(2026, 2, 27), "INV-1009", 500),
    ("T-509", date(2026, 3, 2), "Interest", 3.12),
    ("T-510", date(2026, 3, 9), "INV-1011", 750),
    ("T-511", date(2026, 3, 9), "INV-1011", 750),
    ("T-512", date(2026, 3, 12), "Supplier refund on our order PO-1017", 84),
    ("T-513", date(2026, 3, 16), " Inv-1012", 255.1),
    ("T-514", date(2026, 3, 18), "INV-1005", 1000),
    ("T-515", date(2026, 3, 31), "INV-1018", 150),
    ("T-516", date(2026, 4, 1), "INV-1008", 640),
]


def add_sheet(book, title, headings, rows):
    sheet = book.create_sheet(title)
    for row in [headings, *rows]:
        sheet.append(row)
    for heading in sheet[1]:
        heading.font = Font(bold=True)
        sheet.column_dimensions[heading.column_letter].width = 24
    return sheet


book = Workbook()
book.remove(book.active)
add_sheet(book, "Invoices", ["Invoice", "Customer", "Issued", "Terms", "Amount", "Status"], INVOICES)
bank = add_sheet(book, "Bank", ["Transaction", "Date", "Reference", "Amount"], BANK)
bank.append(["Lines", None, None, f"=COUNTA(A2:A{bank.max_row})"])
add_sheet(book, "Notes", ["How we chase"], [[note] for note in NOTES])
book.save("receivables.xlsx")
