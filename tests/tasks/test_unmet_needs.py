import pytest

from pawbench_mcp.tasks.common.files import Entry
from pawbench_mcp.tasks.unmet_needs import unmet_needs


@pytest.mark.parametrize(
    ("prompt", "file", "said"),
    [
        ("Write a test with `playwright.sync_api`.", "form.html", "chromium.launch()"),
        ("Recover the workbook.", "skills/xlsx/recalc.py", "soffice"),
        ("Convert it with LibreOffice.", "a.docx", "soffice"),
        ("The key is in `JUDGE_API_KEY`.", "a.png", "JUDGE_*"),
    ],
)
def test_a_task_is_told_what_the_environment_lacks(prompt, file, said):
    [warning] = unmet_needs(prompt, {file: Entry()})

    assert said in warning


def test_other_tasks_have_no_warning():
    assert unmet_needs("Fix recalc.py.", {"src/recalc.py": Entry()}) == []
