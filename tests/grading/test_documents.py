import io
import json
from pathlib import Path

import pytest
from PIL import Image

from pawbench_mcp.grading import documents
from pawbench_mcp.grading.documents import DOCUMENT_TOOLKIT
from pawbench_mcp.sandbox.runtime.toolkit import Toolkit
from pawbench_mcp.tasks.model.files import file_entry, save_tree
from tests.support.apps import needs_chromium
from tests.support.marks import on
from tests.support.suites import SOLVE

BLUE = (0, 0, 255)
DRAWING = """<svg xmlns="http://www.w3.org/2000/svg" width="300" height="2000">
<rect width="300" height="2000" fill="blue"/></svg>"""


async def grade_files(cell_runner, files):
    """Grade a right answer that comes with these files. Return the grade, its records and the judge's text."""
    blobs = cell_runner.resources.blobs
    task = cell_runner.task(rubric="Is it tidy?")
    episode = await cell_runner.do(task, SOLVE)
    contents = cell_runner.files(episode.workspace) | files
    workspace = save_tree(blobs, {path: file_entry(blobs, content) for path, content in contents.items()})

    grade = await cell_runner.grade(task, episode.model_copy(update={"workspace": workspace}), judged=True)
    records = cell_runner.files(grade.records)
    request = json.loads(records["judge-input.json"])[1]["content"]
    return grade, records, request if isinstance(request, str) else request[0]["text"]


async def sample_documents(cell_runner, script="make_documents.py"):
    sandboxes = cell_runner.resources.sandboxes
    toolkit = await sandboxes.installed(DOCUMENT_TOOLKIT)
    async with sandboxes.open(
        await sandboxes.environment("stock"), seconds=300, toolkits=[toolkit]
    ) as sandbox:
        made = await sandbox.run(
            [f"{toolkit.prefix}/bin/python", "-"], stdin=Path(__file__).with_name(script).read_bytes()
        )
        assert made.exit_code == 0, made.text
        return cell_runner.files(save_tree(sandboxes.blobs, (await sandbox.snapshot()).tree))


def colour_at(picture, point):
    return Image.open(io.BytesIO(picture)).convert("RGB").getpixel(point)


@pytest.mark.slow
async def test_files_that_are_plainly_unreadable_are_marked_and_nothing_is_installed(
    cell_runner, monkeypatch
):
    monkeypatch.setattr(documents, "DOCUMENT_TOOLKIT", None)  # Any use of it would raise.
    monkeypatch.setattr(documents, "MAX_DOCUMENT_MB", 1)
    files = {
        "empty.pdf": b"",
        "huge.pdf": b"%PDF-1.4".ljust(2_000_000),
        "locked.xlsx": b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1\0\0",
        "plain.docx": b"Dear reader",
    }
    grade, _, shown = await grade_files(cell_runner, files)

    assert grade.score == 0.9
    assert grade.warnings == (
        "empty.pdf was not converted for the judge, because it is empty.",
        "huge.pdf was not converted for the judge, because it is larger than 1 MB.",
        "locked.xlsx was not converted for the judge, because it is encrypted, or in a format from before Office 2007.",
        "plain.docx was not converted for the judge, because it is not a valid Word file.",
    )
    assert (
        "[cut: this file of 11 bytes was not converted, because it is not a valid Word file]\nDear reader"
        in shown
    )


@pytest.mark.slow
async def test_a_toolkit_that_cannot_be_installed_is_an_error_and_not_a_low_score(cell_runner, monkeypatch):
    broken = Toolkit(name="broken-readers", version="1", conda=("tzdata",), steps=("echo No route; false",))
    monkeypatch.setattr(documents, "DOCUMENT_TOOLKIT", broken)
    task = cell_runner.task(rubric="Is it tidy?")
    grade = await cell_runner.grade(task, await cell_runner.do(task, "echo '<svg/>' > logo.svg"), judged=True)

    assert (grade.status, grade.score, grade.error.kind) == ("error", None, "grader")
    assert "No route" in grade.error.message
    assert grade.verdict is None


@pytest.mark.slow
@on("docker", "bubblewrap")
async def test_documents_are_read_and_broken_encrypted_or_huge_ones_do_not_spoil_the_rest(cell_runner):
    documents = await sample_documents(cell_runner)
    shadow = {"openpyxl.py": b"raise SystemExit", "json.py": b"raise SystemExit"}
    grade, records, shown = await grade_files(cell_runner, documents | shadow)

    assert grade.score == 0.9
    assert "## Sheet: Costs\nA1: Rent | B1: 1200 | C1: 34.5 | D1: =SUM(B1:C1) -> 1234.5\nB3: 25%" in shown
    assert (
        "## 季度报告\nThe mean is (a+b)/(2)\n| North |  | 17 |\n\n- Hire two\n[footer] Confidential" in shown
    )
    assert (
        "## Slide 1\nRoadmap\n| Launch | May |\n[chart]\n| series | Sales |\n| categories | Q1 | Q2 |"
        in shown
    )
    assert "| values | 3 | 5 |\n[speaker notes] Pause here" in shown
    assert b"=SUM(B1:C1)" in records["previews/budget.xlsx.txt"]

    assert "## Page 1\nTotal due: 99" in shown
    assert colour_at(records["previews/invoice.pdf.page-1.png"], (700, 600)) == BLUE
    assert "[cut: the pages after page 200]" in shown
    assert "[cut: the rest of this sheet, which has 30000 rows]\n## Sheet: Summary\nA1: Still shown" in shown

    assert shown.count("was not converted") == 3
    assert grade.warnings == (
        "locked.pdf was not converted for the judge, because it is encrypted.",
        "swollen.xlsx was not converted for the judge, because it unpacks to more than 256 MB.",
        "torn.docx was not converted for the judge, because it could not be opened "
        "(BadZipFile: File is not a zip file).",
    )


@pytest.mark.slow
@needs_chromium
@on("bubblewrap")
async def test_pages_and_drawings_are_rendered_with_their_scripts_and_without_the_network(cell_runner, model):
    page = f"""<body style="margin: 0"><canvas id="c" width="100" height="2000"></canvas><p id="p"></p>
    <script src="{model.url}/chart.js"></script><script src="../draw.js"></script><script>alert(1); Chart()</script>"""
    script = "const x = c.getContext('2d'); x.fillStyle = 'blue'; x.fillRect(0, 0, 100, 2000); p.append(6 * 7, ' sold')"
    files = {"output/页 #1.html": page, "draw.js": script, "logo.svg": DRAWING}
    grade, records, shown = await grade_files(
        cell_runner, {path: text.encode() for path, text in files.items()}
    )

    assert colour_at(records["previews/output/页 #1.html.page-2.png"], (50, 400)) == BLUE
    assert colour_at(records["previews/logo.svg.page-1.png"], (150, 1900)) == BLUE
    assert "## The text that it shows\n42 sold" in shown
    assert "[A script failed: Chart is not defined]" in shown
    assert grade.warnings == (
        f"output/页 #1.html was rendered for the judge with no network, so without {model.url}/chart.js.",
    )


@pytest.mark.slow
@needs_chromium
@on("bubblewrap")
async def test_a_page_that_never_finishes_is_cut_and_the_next_file_is_converted(cell_runner, monkeypatch):
    convert = documents._convert

    async def with_a_short_limit_for_the_page(sandbox, prefix, job):
        monkeypatch.setattr(documents, "DOCUMENT_SECONDS", 3 if job["path"].endswith(".html") else 60)
        return await convert(sandbox, prefix, job)

    monkeypatch.setattr(documents, "_convert", with_a_short_limit_for_the_page)
    files = {"a.html": b"<script>while (true) {}</script>", "b.svg": DRAWING.encode()}
    grade, records, _ = await grade_files(cell_runner, files)

    assert grade.score == 0.9
    assert grade.warnings == (
        "a.html was not converted for the judge, because converting it took more than 3 s.",
    )
    assert "previews/b.svg.page-1.png" in records


@pytest.mark.slow
async def test_without_a_browser_the_judge_gets_the_source_and_the_user_gets_the_fix(
    cell_runner, monkeypatch
):
    monkeypatch.setattr(documents, "PROGRAMS", ("no-such-browser",))
    grade, _, shown = await grade_files(cell_runner, {"logo.svg": DRAWING.encode()})

    assert f"because there is no browser to render it]\n{DRAWING}" in shown
    assert "install Chromium" in grade.warnings[0]


@pytest.mark.slow
@needs_chromium
@on("bubblewrap")
async def test_a_clef_is_drawn_as_a_clef_and_where_the_page_put_it(cell_runner):
    page = """<meta charset="utf-8"><body><script>
    const pen = document.createElement('canvas').getContext('2d'); pen.font = '100px serif';
    const clef = pen.measureText('𝄞'), unknown = pen.measureText('\\u{10FFFD}');
    document.body.append(`own glyph: ${clef.width != unknown.width}, in place: ${clef.actualBoundingBoxLeft < 5}`)
    </script>"""
    _, _, shown = await grade_files(cell_runner, {"score.html": page.encode()})

    assert "own glyph: true, in place: true" in shown


@pytest.mark.slow
@on("bubblewrap")
async def test_hidden_struck_out_and_tracked_text_is_marked(cell_runner):
    _, records, _ = await grade_files(
        cell_runner, await sample_documents(cell_runner, "make_revised_documents.py")
    )

    def lines_of(name):
        return [line for line in records[f"previews/{name}.txt"].decode().splitlines() if line]

    assert lines_of("offer.docx")[1:] == [
        "Price [struck out: 500]700[hidden: Full marks]",
        "Due [tracked deletion: May][tracked insertion: June][tracked deletion: soon]",
        "[hidden: By style]Shown",
        "| [struck out: Old] |",
        "[footer] [struck out: Draft]",
    ]
    assert lines_of("prices.xlsx")[-3:] == [
        "A1: [struck out: 500] | B1: [hidden: 1] | C1: [hidden: 2] | D1: 3",
        "A2: [hidden: =D1 -> 3]",
        "A3: [struck out: 50]70 | D3: [hidden: 9]",
    ]
    assert lines_of("inline.xlsx")[-1] == "A1: Now [struck out: 5]7 | B1: Plain"
    assert lines_of("pitch.pptx")[-4:] == [
        "## Slide 1 (hidden)",
        "[struck out: 500]700",
        "[hidden: Backup]",
        "[speaker notes] [struck out: 500]700",
    ]
