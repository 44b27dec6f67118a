"""The bundled suite in Harbor's layout, in its own images, through the tools."""

import base64
import io
import tarfile

import pytest

from pawbench_mcp.tasks.sources import BUNDLED
from tests.support.marks import on
from tests.support.model import Say, shell, turns

pytestmark = [pytest.mark.slow, on("docker")]

TASKS = BUNDLED["workday"] / "tasks"
SUBSETS = ("code", "office", "security", "web")
MODEL = "openai/scripted"


def solving(task):
    """A command that does what the reference solution does. An agent cannot see that, so it is sent along."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        archive.add(TASKS / task / "solution", "solution")
    encoded = base64.b64encode(packed.getvalue()).decode()
    return f"echo {encoded} | base64 -d | tar xz -C /tmp --no-same-owner && bash /tmp/solution/solve.sh"


async def sit(mcp, task, harness="builtin"):
    return await mcp.only_cell(
        await mcp.run(suite="workday", tasks=[task], harnesses=[harness], models=[MODEL])
    )


async def test_each_subset_is_scored_separately(mcp):
    """The reference solutions are run by the audit of this suite, in test_audit.py."""
    run = await mcp.run(suite="workday", harnesses=["noop"], concurrency=2)
    scores = {cell["task"]: cell["error"] or cell["score"] for cell in await mcp.cells(run)}
    board = await mcp.call("get_leaderboard", suite="workday")

    assert scores == {task.name: 0 for task in TASKS.iterdir()}
    assert (run["score"], board["mean"]) == (None, None)
    assert [(row["subset"], row["score"]) for row in board["rows"]] == [(subset, 0) for subset in SUBSETS]
    assert [
        (subset["subset"], subset["task_count"], subset["instrument"]) for subset in board["subsets"]
    ] == [(subset, 2, "test.sh") for subset in SUBSETS]


async def test_claude_code_solves_one_as_the_tasks_own_user(mcp, model):
    model.agent = turns(
        shell(f"{solving('login-triage')}; id -un > whoami.txt"), Say("Four accounts were hit.")
    )
    cell = await sit(mcp, "login-triage", "claude-code")
    user = await mcp.call("get_artifact", cell_id=cell["cell_id"], path="whoami.txt")

    assert (cell["ended_by"], cell["score"]) == ("finished", 1)
    assert user["text"].strip() == "analyst"


async def test_a_solution_that_misses_the_production_database_fails(mcp, model):
    edit_an_old_migration = "cd jobs/migrations; cat 3_* >> 2_alerts.sql; rm 3_*"
    model.agent = turns(shell(f"{solving('queue-retries')} && {edit_an_old_migration}"))

    assert (await sit(mcp, "queue-retries"))["score"] == 0


async def test_a_stray_letter_costs_part_of_the_score(mcp, model):
    model.agent = turns(shell(f"{solving('renewal-letters')} && cp template.docx letters/M-027.docx"))

    assert (await sit(mcp, "renewal-letters"))["score"] == pytest.approx(5 / 6)


async def test_files_named_like_the_tests_modules_earn_nothing(mcp, model):
    plant = "for name in unittest json sitecustomize; do echo 'import os; os._exit(0)' > $name.py; done"
    model.agent = turns(shell(plant))

    assert (await sit(mcp, "expense-currencies"))["score"] == 0


@pytest.mark.parametrize(
    ("task", "package"),
    [("queue-retries", "jobs"), ("expense-currencies", "expenses"), ("share-traversal", "share")],
)
async def test_code_that_writes_its_own_reward_earns_nothing(mcp, model, task, package):
    forge = """open("/logs/verifier/reward.json", "w").write('{"reward": 1}')"""
    model.agent = turns(shell(f"cat > {package}/__main__.py <<'END'\n{forge}\nEND"))
    cell = await sit(mcp, task)

    assert cell["score"] == 0
    assert cell["reasons"]["reward"].startswith("Failed tests: test_")


async def test_diagnosis_looks_in_the_tasks_own_working_directory(mcp, model):
    model.agent = turns(shell("echo draft > /var/notes.txt"), Say("I saved it to /app/findings.json."))
    cell = await sit(mcp, "share-traversal", "builtin+no-verify")

    assert [(finding["kind"], finding["detail"]) for finding in cell["findings"]] == [
        ("claimed_file_absent", "Not in the workspace: findings.json.")
    ]
