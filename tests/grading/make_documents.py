"""Write sample documents to the current folder. It runs in a sandbox, on the document toolkit's Python."""

import zipfile
from pathlib import Path

import docx
import pptx
import xlsxwriter
from docx.oxml import parse_xml
from pptx.chart.data import CategoryChartData
from pptx.enum.chart import XL_CHART_TYPE

EQUATION = """<m:oMath xmlns:m="http://schemas.openxmlformats.org/officeDocument/2006/math"><m:f>
<m:num><m:r><m:t>a+b</m:t></m:r></m:num><m:den><m:r><m:t>2</m:t></m:r></m:den></m:f></m:oMath>"""


def word():
    document = docx.Document()
    document.add_heading("季度报告", 2)
    document.add_paragraph("The mean is ")._p.append(parse_xml(EQUATION))
    table = document.add_table(rows=1, cols=3)
    table.cell(0, 0).text, table.cell(0, 2).text = "North", "17"
    document.add_paragraph("Hire two", style="List Bullet")
    document.sections[0].footer.paragraphs[0].text = "Confidential"
    document.save("letter.docx")


def excel():
    with xlsxwriter.Workbook("budget.xlsx") as workbook:
        sheet = workbook.add_worksheet("Costs")
        sheet.write_row("A1", ["Rent", 1200, 34.5])
        sheet.write_formula("D1", "=SUM(B1:C1)", None, 1234.5)
        sheet.write("B3", 0.25, workbook.add_format({"num_format": "0%"}))

    with xlsxwriter.Workbook("long.xlsx") as workbook:
        workbook.add_worksheet("Log").write_column("A1", range(30_000))
        workbook.add_worksheet("Summary").write("A1", "Still shown")


def slides():
    presentation = pptx.Presentation()
    slide = presentation.slides.add_slide(presentation.slide_layouts[5])
    slide.shapes.title.text = "Roadmap"
    table = slide.shapes.add_table(1, 2, 0, 0, 9000, 9000).table
    table.cell(0, 0).text, table.cell(0, 1).text = "Launch", "May"
    data = CategoryChartData()
    data.categories = ["Q1", "Q2"]
    data.add_series("Sales", (3, 5))
    slide.shapes.add_chart(XL_CHART_TYPE.PIE, 0, 0, 9000, 9000, data)
    slide.notes_slide.notes_text_frame.text = "Pause here"
    presentation.save("talk.pptx")


def pdf(name, pages, trailer=""):
    """Write a PDF of blue pages. It has no cross-reference table, so readers rebuild one."""
    content = "0 0 1 rg 0 0 200 100 re f 1 g BT /F 9 Tf 10 80 Td (Total due: 99) Tj ET"
    font = "<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>"
    page = f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 200 100]/Contents 3 0 R/Resources{font}>>"
    kids = " ".join(f"{number} 0 R" for number in range(4, 4 + pages))
    objects = [
        "<</Type/Catalog/Pages 2 0 R>>",
        f"<</Type/Pages/Count {pages}/Kids[{kids}]>>",
        f"<</Length {len(content)}>>stream\n{content}\nendstream",
        *[page] * pages,
    ]
    body = "".join(f"{number} 0 obj\n{text}\nendobj\n" for number, text in enumerate(objects, 1))
    Path(name).write_text(f"%PDF-1.4\n{body}trailer\n<</Root 1 0 R{trailer}>>\n%%EOF")


def unreadable():
    key = "ab" * 32  # The empty password does not match it.
    pdf("locked.pdf", 1, f"/ID[<00><00>]/Encrypt<</Filter/Standard/V 1/R 2/P -4/O<{key}>/U<{key}>>>")
    Path("torn.docx").write_bytes(Path("letter.docx").read_bytes()[:3000])
    with (
        zipfile.ZipFile("swollen.xlsx", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("xl/sharedStrings.xml", "w") as part,
    ):
        for _ in range(257):
            part.write(bytes(1024 * 1024))


word()
excel()
slides()
pdf("invoice.pdf", 5000)
unreadable()
