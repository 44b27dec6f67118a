import pytest

from pawbench_mcp.tasks.model.files import Entry, file_entry
from pawbench_mcp.tasks.model.unmet_needs import absent_imports, unmet_needs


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


def test_imports_are_found_in_a_skills_scripts_and_examples_and_nowhere_else(blobs):
    texts = {
        "skills/a/SKILL.md": "import prose\n```python\nfrom reportlab.lib import x\n...(\n```\n```js\nimport js\n```",
        "skills/a/run.py": "import os, nltk.stem as s, numpy\r\nfrom . import b\nimport step\n  import torch  # Late",
        "skills/a/step.py": "import the data first\nfrom tools.more import c",
        "skills/a/tools/more.py": "",
        "src/app.py": "import flask",
    }
    files = {path: file_entry(blobs, text.encode()) for path, text in texts.items()}

    assert absent_imports(files, blobs, {"numpy"}) == ["nltk", "reportlab", "torch"]
