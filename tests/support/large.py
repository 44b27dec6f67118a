"""Large inputs, made quickly."""

from contextlib import asynccontextmanager

from pawbench_mcp.store.database import Store
from pawbench_mcp.tasks.model.files import FOLDER, Entry
from pawbench_mcp.tasks.model.task import Labels, Suite, Task
from tests.support.results import write_json
from tests.support.suites import CHECKS, PROMPT


def numbered_suite(name, count, *, has_answer_key=False):
    """The tasks are t0, t1 and so on. Every third one has the complexity L1."""
    tasks = [
        Task(
            id=f"t{number}",
            name=f"Task {number} of {name}",
            stem=f"t{number}",
            declared_id=f"t{number}",
            labels=Labels(
                complexity=f"L{1 + number % 3}", capabilities=("Tool_Use",), scenario="Office/Mail"
            ),
            prompt=PROMPT,
            timeout_seconds=60,
            runtime="stock",
            checks=CHECKS,
            answer_keys={"keys/answer.txt": Entry()} if has_answer_key else {},
        )
        for number in range(count)
    ]
    return Suite(name=name, source=name, version="1", tasks=tuple(tasks))


def write_run_file(file, suite, repeats):
    """Write results as PawBench's runner does, and return the path."""
    results = [{"task_id": task.id, "score": 1, "status": "success"} for task in suite.tasks]
    return write_json(file, {"model": "m", "results": results * repeats})


def deep_tree(depth):
    """An `output` folder in which every level has a file, a link to that file, and the next level."""
    tree = {}
    folder = "output"
    for _ in range(depth):
        tree[folder] = FOLDER
        tree[f"{folder}/f"] = Entry(size=1)
        tree[f"{folder}/l"] = Entry(kind="link", target="f")
        folder += "/d"
    return tree


def watch_transactions(monkeypatch, after_each=None):
    """Return a list that gets the number of rows that each write transaction changes from now on."""
    sizes = []
    open_transaction = Store.transaction

    @asynccontextmanager
    async def watched(store):
        async with open_transaction(store) as transaction:
            before = transaction.total_changes
            yield transaction
            sizes.append(transaction.total_changes - before)
        if after_each:
            await after_each()

    monkeypatch.setattr(Store, "transaction", watched)
    return sizes
