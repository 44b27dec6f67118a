"""Write a store with one of everything through the real server, and keep it and its bundle for later releases.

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
from tests.support.projects import claude_code_log, claude_reply, write_log
from tests.support.results import labelled_tasks, write_json
from tests.support.sites import write_web
from tests.support.skills import opening_on_request, write_skill
from tests.support.stores import BUNDLE, KEPT_STORES, dump_store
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
OWN_TASKS = {
    "tested": {"checks": "", "setup": "echo built > built.txt", "test_command": "grep 42 answer.txt"},
    "fetched": {
        "web": "sites",
        "solution": "curl -sS https://sums.example/ > answer.txt",
        "checks": "def grade(transcript, path, web_requests): return {'asked': len(web_requests) == 1}",
    },
}
STUDY = {"suite": "many", "models": ["openai/studied"]}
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


async def run_a_study(mcp, model):
    """run-13 is a race with a note."""
    await mcp.call("add_suite", source=str(write_suite(Path("many"), **labelled_tasks(8))))
    await mcp.call("add_variant", name="bold", instructions="Be bold.")
    model.agent = lambda request: turns(shell(SOLVE if "Be bold." in str(request) else "true"))(request)
    await mcp.run(**STUDY, harnesses=["builtin", "builtin+bold", "builtin+verify"], until="settled")
    await mcp.call("add_note", run_id="run-13", text="Boldness helps.")


async def run_own_work(mcp, model):
    """run-14 tests a skill. run-15 has a setup, a project's tests and a simulated web. run-16 is an agent's log."""
    skill = str(write_skill(Path("skills"), should=["Price it [at once]."], should_not=["Say hello."]))
    await mcp.call("add_variant", name="parcels", skills=[skill])
    await mcp.call("add_suite", source=skill, name="evals")
    model.agent = opening_on_request()
    await mcp.run(suite="evals", models=["openai/skilled"], harnesses=["builtin+parcels"], repeats=1)

    write_web(Path("own"), {"sums.example/index.html": "42"})
    await mcp.call("add_suite", source=str(write_suite(Path("own"), **OWN_TASKS)))
    await mcp.run(suite="own", harnesses=["oracle"])

    log = claude_code_log("/project", "Say hello.", claude_reply("m1", {"type": "text", "text": "Hello."}))
    await mcp.call("import_results", path=str(write_log(Path("session.jsonl"), log)))


async def add_what_no_bundle_holds(mcp):
    """run-17 is deleted, and run-18 is a harness check."""
    await mcp.run(**STUDY, harnesses=["builtin", "builtin+recover"], sample=2)
    await mcp.call("delete_run", run_id="run-17")
    while (await mcp.call("check_harness", harnesses=["builtin"]))["status"] == "running":
        pass


async def write_store(home):
    """Returns the bundle of its runs."""
    home.mkdir()
    (home / "config.toml").write_text(CONFIG)

    with ScriptedModel() as model:
        provider = {"OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": KEY}
        async with connect(MACHINE | provider | {"PAWBENCH_HOME": str(home)}) as mcp:
            await run_agents(mcp, model)
            await bring_work(mcp)
            await run_other_formats(mcp)
            await run_experiments(mcp, model)
            await run_a_study(mcp, model)
            await run_own_work(mcp, model)

            run_ids = [f"run-{number}" for number in range(1, 17)]
            [bundle] = (await mcp.call("export_results", format="bundle", run_id=",".join(run_ids)))["paths"]
            await add_what_no_bundle_holds(mcp)

    with contextlib.closing(sqlite3.connect(home / "pawbench.db")) as store, store:
        store.execute("UPDATE runs SET machine = 'elsewhere' WHERE machine IS NOT NULL")
    return Path(bundle).read_bytes()


def main(name):
    folder = KEPT_STORES / name
    if folder.exists():
        sys.exit(f"{folder} exists, and a kept store is never rewritten. Give another name.")

    # Suites are added by relative paths, since the store keeps each one's source.
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        bundle = anyio.run(write_store, Path(scratch, "home"))
        texts = dump_store(Path(scratch, "home"))

    for private in (scratch, str(Path.cwd()), sys.prefix, f"'{platform.node()}'", KEY):
        if any(private in text for text in texts.values()):
            sys.exit(f"The store holds {private}, so it was not kept.")

    folder.mkdir(parents=True)
    for file, text in texts.items():
        (folder / file).write_text(text, encoding="utf-8")
    (folder / BUNDLE).write_bytes(bundle)


if __name__ == "__main__":
    main(*sys.argv[1:])
