"""Small tasks in Harbor's layout."""

from pawbench_mcp.tasks.formats import read_tasks
from tests.support.suites import PROMPT

STOCK = "FROM python:3.11-slim-bookworm\n"
WITHOUT_PYTHON = f"{STOCK}RUN rm -f /usr/bin/python3* /usr/local/bin/python*\n"


def reward_if(condition):
    return f"#!/bin/bash\nif {condition}; then echo 1; else echo 0; fi > /logs/verifier/reward.txt\n"


def task_files(
    toml="",
    dockerfile=f"{STOCK}WORKDIR /app\n",
    test=None,
    solve="#!/bin/bash\necho 42 > answer.txt\n",
    files=None,
):
    """A file that is given as None is left out."""
    standard = {
        "instruction.md": PROMPT,
        "task.toml": toml,
        "environment/Dockerfile": dockerfile,
        "tests/test.sh": test or reward_if('[ "$(cat answer.txt)" = 42 ]'),
        "solution/solve.sh": solve,
    }
    return {path: content for path, content in (standard | (files or {})).items() if content is not None}


def write_files(folder, files):
    for path, content in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def write_dataset(folder, shared=None, **tasks):
    """Each keyword names a task, and holds the arguments of `task_files`. `shared` lies beside tasks/."""
    for name, task in tasks.items():
        write_files(folder / "tasks" / name, task_files(**task))
    return write_files(folder, shared or {})


def load_harbor_task(folder, blobs, **arguments):
    tasks, problems = read_tasks(write_dataset(folder, sample=arguments), blobs)
    assert not problems
    return tasks[0]


COMPOSITE = """\
[dataset]
id = "{id}"
version = "2.1"

[verifier]
schema = "workbuddy.verifier.v1"
engine = "composite"
"""


def write_document_task(folder, front="", body=PROMPT, files=None):
    """Write a task in BenchFlow's layout. A file that is given as None is left out."""
    standard = {
        "task.md": f"---\nschema_version: '1.3'\n{front}\n---\n\n{body}\n",
        "environment/Dockerfile": f"{STOCK}WORKDIR /app\n",
        "verifier/test.sh": reward_if("cmp answer.txt /verifier/key && cmp answer.txt /tests/key"),
        "verifier/key": "42\n",
        "oracle/solve.sh": "#!/bin/bash\ncp /oracle/answer answer.txt\n",
        "oracle/answer": "42\n",
    }
    written = {path: content for path, content in (standard | (files or {})).items() if content is not None}
    return write_files(folder, written)


def compose(main, others=""):
    """The files of a task whose compose file has these settings for `main`, and then these lines."""
    return {"environment/docker-compose.yaml": f"services:\n  main: {main}\n{others}"}
