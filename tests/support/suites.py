"""Small suites for tests, written as their users would write them."""

import io
import textwrap

import yaml
from PIL import Image

from pawbench_mcp.tasks.formats import read_tasks

PROMPT = "Work out six times seven, and save it to answer.txt."
SOLVE = "echo 42 > answer.txt"
CHECKS = """
from pathlib import Path

def grade(transcript, workspace_path):
    answer = Path(workspace_path, "answer.txt")
    return {"exists": answer.is_file(), "right": answer.is_file() and answer.read_text().strip() == "42"}
"""


def task_text(
    prompt=PROMPT,
    checks=CHECKS,
    rubric="",
    solution=SOLVE,
    files=None,
    expected="Says 42.",
    persona="",
    **front,
):
    front = {"runtime": "stock", "timeout_seconds": 120, **front}
    if files:
        front["workspace_files"] = [{"path": path, "content": content} for path, content in files.items()]

    sections = {
        "Prompt": prompt,
        "User Persona": persona,
        "Expected Behavior": expected,
        "Automated Checks": checks and f"```python\n{textwrap.dedent(checks).strip()}\n```",
        "LLM Judge Rubric": rubric,
        "Reference Solution": solution and f"```bash\n{solution}\n```",
    }
    body = "".join(f"\n## {title}\n\n{text}\n" for title, text in sections.items() if text)
    return f"---\n{yaml.safe_dump(front, allow_unicode=True)}---\n{body}"


def write_suite(folder, **tasks):
    """Each keyword names a task, and holds the arguments of `task_text` or the file's whole content."""
    (folder / "tasks").mkdir(parents=True, exist_ok=True)
    for name, task in tasks.items():
        content = task_text(**task) if isinstance(task, dict) else task
        (folder / "tasks" / f"{name}.md").write_bytes(
            content.encode() if isinstance(content, str) else content
        )
    return folder


def load_task(folder, blobs, **arguments):
    tasks, problems = read_tasks(write_suite(folder, sample=arguments), blobs)
    assert not problems
    return tasks[0]


def returning(expression):
    """Checks that return this, with the workspace as `here`."""
    return f"from pathlib import Path\ndef grade(transcript, path):\n    here = Path(path)\n    return {expression}"


def png(size=(8, 8), colour="red"):
    content = io.BytesIO()
    Image.new("RGB", size, colour).save(content, "PNG")
    return content.getvalue()
