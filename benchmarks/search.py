"""Time `search_traces`, and the counting of findings in `compare`, over 4,050 cells.

    python -m benchmarks.search

Each cell has a trace of its own, with 20 tool calls and about 100 KB of text from Python's standard library. A search
is set against the least that any search must do: read each trace, check its hash and parse it.
"""

import json
import random
import sys
import sysconfig
from functools import partial
from pathlib import Path

import anyio

from benchmarks.measuring import medians, report, scratch_environment
from pawbench_mcp.store.blobs import BlobFolder
from pawbench_mcp.store.cells import load_trace_digests
from pawbench_mcp.store.database import open_store
from pawbench_mcp.tasks.model.trace import Step, ToolCall
from tests.support.client import connect
from tests.support.results import Work, labelled_tasks, record

TASKS = labelled_tasks(150)
MODELS = 9
HARNESSES = ("builtin", "qwenpaw", "hermes")
CALLS = 20
ROUNDS = 3
MAX_RATIO = 3

TEXT = "".join(
    file.read_text(errors="replace") for file in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
)


def work(luck):
    def passage(length):
        start = luck.randrange(len(TEXT) - length)
        return TEXT[start : start + length]

    steps = [Step(role="system", text=passage(15_000)), Step(role="user", text=passage(1000))]
    for number in range(CALLS):
        call = ToolCall(id=str(number), name="shell", arguments={"command": passage(300)})
        steps.append(Step(role="assistant", reasoning=passage(500), tool_calls=(call,)))
        steps.append(Step(role="tool", call_id=call.id, text=passage(luck.randrange(6000))))
    steps.append(Step(role="assistant", text=passage(500)))
    return Work(luck.random(), tuple(steps), tools=("shell",))


async def main():
    luck = random.Random(1)
    with scratch_environment() as environment:
        home = Path(environment["PAWBENCH_HOME"])
        async with connect(environment, stdio=True) as mcp:
            await mcp.add(**TASKS)
            run_ids = []
            for model in range(MODELS):
                results = {
                    (f"m{model}", harness): {task: work(luck) for task in TASKS} for harness in HARNESSES
                }
                run_ids.append(await record(home, results))
            async with open_store(home) as store:
                digests = list((await load_trace_digests(store, run_ids)).values())
            blobs = BlobFolder(home / "blobs")
            megabytes = sum(blobs.path(digest).stat().st_size for digest in digests) / 1e6
            print(f"{len(digests)} traces, {megabytes:.0f} MB")

            async def read():
                for digest in digests:
                    with blobs.open(digest) as blob:
                        json.load(blob)

            async def search(query, **arguments):
                found = await mcp.call("search_traces", query=query, suite="small", **arguments)
                assert 0 < found["cell_count"] <= found["searched_count"] == len(digests)

            seconds = await medians(
                ROUNDS,
                read=read,
                text=partial(search, "no such file"),
                later=partial(search, "no such file", cursor="100"),
                common=partial(search, "e"),
                regex=partial(search, r"(file|module) not found|errno\.\w+", regex=True),
                compare=partial(mcp.call, "compare", baseline="builtin", candidate="qwenpaw", suite="small"),
            )

    report("A plain search / reading", seconds["text"], seconds["read"], "s", f"at most {MAX_RATIO}")
    report("A later page of it / reading", seconds["later"], seconds["read"], "s", "none")
    report("A search that matches every step / reading", seconds["common"], seconds["read"], "s", "none")
    report("A regular expression / reading", seconds["regex"], seconds["read"], "s", "none")
    report("compare over 2,700 cells / reading", seconds["compare"], seconds["read"], "s", "none")
    return seconds["text"] <= MAX_RATIO * seconds["read"]


if __name__ == "__main__":
    sys.exit(0 if anyio.run(main) else 1)
