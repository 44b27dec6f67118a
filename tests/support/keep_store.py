"""Write a store with one of everything through the real server, and keep it for later releases to open.

python -m tests.support.keep_store NAME
"""

import contextlib
import platform
import sqlite3
import sys
import tempfile
from pathlib import Path

import anyio

from tests.conftest import MACHINE
from tests.support.apps import copy_scenario
from tests.support.client import connect
from tests.support.harbor import write_dataset
from tests.support.model import KEY, Fail, Say, ScriptedModel, in_order, shell, turns, use, verdict
from tests.support.results import write_json
from tests.support.stores import KEPT_STORES, dump_store
from tests.support.suites import SOLVE, png, returning, write_suite

CONFIG = """
[retries]
count = 0

[models.priced]
model = "openai/priced"
input_price = 1000
output_price = 0
"""
TASKS = {
    "sum": {"files": {"old.txt": "x", "kept.txt": "café"}, "labels": {"complexity": "L1"}},
    "essay": {"rubric": "Is it clear?", "grading_weights": {"automated": 0.6, "llm_judge": 0.4}},
    "faulty": {"checks": returning("1 / 0")},
    "unreadable": "No front matter.",
}
CONVERSATIONS = {
    "scripted": {"sessions": ["Save 42 to answer.txt.", {"prompt": "Is it saved?", "new_session": True}]},
    "simulated": {"persona": "You like even numbers."},
}
SEPARATE_VERIFIER = 'artifacts = ["/app/answer.txt"]\n[verifier]\nenvironment_mode = "separate"\n'
DRAW = f"python3 -c \"open('chart.png', 'wb').write(bytes.fromhex('{png().hex()}'))\""


async def run_agents(mcp, model):
    """run-1 has a cell of each status. run-2 is judged, and judged again. run-3 meets an outage."""
    await mcp.call("add_suite", source=str(write_suite(Path("small"), **TASKS)))

    model.agent = turns(
        shell(f"{SOLVE}; {DRAW}; ln -s answer.txt link; rm -f old.txt"),
        use("view_image", path="chart.png"),
        Say("It is 42.", reasoning="6 * 7"),
    )
    await mcp.run(suite="small", models=["priced"], label="first")

    model.judge = in_order(verdict(0.8, "Clear."), verdict(0.5, "Too terse."))
    await mcp.run(suite="small", tasks=["essay"], harnesses=["oracle"], judge="openai/judge")
    await mcp.call("regrade_run", run_id="run-2", judge="openai/judge-2")
    await mcp.ended("run-2")

    model.agent = in_order(Fail(500))
    await mcp.run(suite="small", tasks=["sum"], models=["openai/down"])


async def bring_work(mcp):
    """run-4 is an attempt, run-5 a graded output, run-6 a run file and run-7 a submission."""
    await mcp.call("get_task", suite="small", task="sum", include_grading=True)
    attempt_id = (await mcp.call("start_attempt", suite="small", task="sum", label="mine"))["attempt_id"]
    await mcp.call("run_in_attempt", attempt_id=attempt_id, command="echo 41 | tee answer.txt")
    await mcp.call("submit_attempt", attempt_id=attempt_id, answer="It is 41.")
    await mcp.ended("run-4")

    await mcp.call("grade_output", suite="small", task="sum", files=[{"path": "answer.txt", "content": "42"}])
    await mcp.ended("run-5")

    run_file = {"model": "m-7b", "results": [{"task_id": "sum", "score": 0.25, "breakdown": {"right": 0.25}}]}
    submission = {"model": "m-9b", "harness": "hermes", "overall": 0.6, "by_complexity": {"L1": 0.7}}
    path = write_json(Path("hermes/results.json"), [run_file, submission])
    await mcp.call("import_results", path=path, suite="small")


async def run_other_formats(mcp):
    """run-8 is a PA-bench scenario. run-9 has Harbor tasks, with a separate verifier and a shared one."""
    await mcp.call("add_suite", source=str(copy_scenario(Path("office"), "report-clash").parent))
    await mcp.run(suite="office", harnesses=["oracle"])

    dataset = write_dataset(Path("boxed"), apart={"toml": SEPARATE_VERIFIER}, together={})
    await mcp.call("add_suite", source=str(dataset))
    await mcp.run(suite="boxed", harnesses=["oracle"])


async def run_experiments(mcp, model):
    """run-10 tries a variant, and its failed cell is reviewed. run-11 is a fork, and run-12 has conversations."""
    await mcp.call(
        "add_variant",
        name="careful",
        instructions="Check the sum.",
        files=[{"path": "AGENTS.md", "content": "Be brief."}],
        hide_tools=["view_image"],
        parameters={"temperature": 0.25},
    )
    model.agent = turns(shell("echo 41 > answer.txt"))
    await mcp.run(
        suite="small", tasks=["sum"], models=["priced"], harnesses=["builtin+careful"], label="trial"
    )
    await mcp.call("review_cell", cell_id="run-10.sum.1", score=0.75, note="Nearly.", reviewer="assistant")

    model.agent = turns(shell(SOLVE))
    await mcp.call("fork_cell", cell_id="run-10.sum.1", step=3, model="openai/better", hint="It is even.")
    await mcp.ended("run-11")

    await mcp.call("add_suite", source=str(write_suite(Path("talks"), **CONVERSATIONS)))
    model.judge = in_order(Say("Thanks. Is it even?"), Say("[DONE]"))
    await mcp.run(suite="talks", models=["priced"], user_model="openai/judge-user")


async def write_store(home):
    home.mkdir()
    (home / "config.toml").write_text(CONFIG)

    with ScriptedModel() as model:
        provider = {"OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": KEY}
        async with connect(MACHINE | provider | {"PAWBENCH_HOME": str(home)}) as mcp:
            await run_agents(mcp, model)
            await bring_work(mcp)
            await run_other_formats(mcp)
            await run_experiments(mcp, model)

    with contextlib.closing(sqlite3.connect(home / "pawbench.db")) as store, store:
        store.execute("UPDATE runs SET machine = 'elsewhere' WHERE machine IS NOT NULL")


def main(name):
    folder = KEPT_STORES / name
    if folder.exists():
        sys.exit(f"{folder} exists, and a kept store is never rewritten. Give another name.")

    # Suites are added by relative paths, since the store keeps each one's source.
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        anyio.run(write_store, Path(scratch, "home"))
        texts = dump_store(Path(scratch, "home"))

    for private in (scratch, str(Path.cwd()), sys.prefix, f"'{platform.node()}'", KEY):
        if any(private in text for text in texts.values()):
            sys.exit(f"The store holds {private}, so it was not kept.")

    folder.mkdir(parents=True)
    for file, text in texts.items():
        (folder / file).write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
