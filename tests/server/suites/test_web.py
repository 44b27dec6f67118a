"""Tasks with a simulated web, through the server."""

import json

import pytest

from pawbench_mcp.tasks.formats import read_tasks
from pawbench_mcp.tasks.sources import BUNDLED
from tests.support.marks import ON_REQUEST, isolated, on, on_request
from tests.support.model import Say, shell, tool_names, turns, use
from tests.support.workers import kill_worker

SEARCH_TASKS = [
    "ferry-times",
    "harbour-dues",
    "kettle-recall",
    "permit-form",
    "poster-prices",
    "water-softener",
]


@pytest.fixture
def environment(environment):
    return environment | {"PAWBENCH_LEASE_SECONDS": "4"}


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["isolated", *on_request("docker")], indirect=True)
async def test_the_reference_solutions_pass_and_doing_nothing_earns_nothing(mcp):
    cells = await mcp.cells(await mcp.run(suite="web", harnesses=["oracle", "noop"]))
    assert len(cells) == 2 * len(list((BUNDLED["web"] / "tasks").iterdir()))
    assert {(cell["harness"], cell["score"]) for cell in cells} == {("oracle", 1), ("noop", 0)}


@pytest.mark.slow
@isolated
async def test_an_attempt_keeps_its_requests_when_its_worker_is_killed(mcp):
    attempt = await mcp.call("start_attempt", suite="web", task="class-sign-up")
    cell_id = attempt["attempt_id"]
    form = "name=Odile+Marrowby&email=odile@larkspur.example&class=BK3&membership=none"
    send = f"import urllib.request as u; u.urlopen('https://makerhall.example/signed-up', b'{form}')"

    await mcp.call("run_in_attempt", attempt_id=cell_id, command=f'python3 -c "{send}"')
    await kill_worker(mcp, attempt["run_id"])
    await mcp.call("run_in_attempt", attempt_id=cell_id, command="true")
    assert (await mcp.call("get_artifact", cell_id=cell_id))["files"] == []
    assert (await mcp.call("submit_attempt", attempt_id=cell_id))["score"] == 1

    stored = await mcp.call("get_artifact", cell_id=cell_id, path="@web/requests.json")
    assert attempt["network"]
    assert json.loads(stored["text"]) == [
        {"method": "POST", "url": "https://makerhall.example/signed-up", "status": 200, "body": form}
    ]


@on("local")
async def test_a_task_names_its_sites_and_what_cannot_work_is_refused_beforehand(mcp):
    assert "makerhall.example" in (await mcp.call("get_task", suite="web", task="class-sign-up"))["sites"]
    assert "needs a sandbox" in await mcp.error("start_run", suite="web", harnesses=["oracle"])
    assert "start_attempt" in await mcp.error("grade_output", suite="web", task="ferry-times")

    await mcp.add(live={"labels": {"environment": "open"}})
    refusal = await mcp.error(
        "start_run", suite="small", models=["openai/agent"], harnesses=["builtin+search"]
    )
    assert "only a simulated web" in refusal
    assert (await mcp.call("list_runs"))["runs"] == []


@pytest.mark.slow
async def test_a_users_own_variant_called_search_replaces_the_stock_one(mcp, model):
    await mcp.add(one={})
    await mcp.call("add_variant", name="search", instructions="Use grep.")
    await mcp.run(suite="small", models=["openai/agent"], harnesses=["builtin+search"])

    assert "Use grep." in model.agent_requests[0]["messages"][0]["content"]
    assert "web_search" not in tool_names(model.agent_requests[0])


def searching_when_it_can(tasks):
    """It does the task only if a search has shown it one of the sites."""

    def respond(request):
        said = json.dumps(request["messages"])
        task = next(task for task in tasks if json.dumps(task.prompt)[1:60] in said)
        tool = next((name for name in tool_names(request) if name.endswith("web_search")), None)
        if not tool:
            return Say("I cannot find that out.")
        has_found_a_site = any(f"https://{site}/" in said for site in task.web.sites)
        return turns(use(tool, query=task.prompt), shell(task.solution if has_found_a_site else "true"))(
            request
        )

    return respond


@pytest.mark.slow
@pytest.mark.parametrize(
    ("harness", "backend"),
    [("builtin", "isolated"), pytest.param("hermes", "docker", marks=ON_REQUEST)],
    indirect=["backend"],
)
async def test_a_missing_search_is_found_and_its_experiment_ends_in_better(mcp, model, blobs, harness):
    model.agent = searching_when_it_can(read_tasks(BUNDLED["web"], blobs)[0])
    run = await mcp.run(
        suite="web", tasks=[*SEARCH_TASKS, "class-sign-up"], models=["openai/agent"], harnesses=[harness]
    )
    findings = await mcp.every("diagnose", "findings", run_id=run["run_id"])
    [finding] = [finding for finding in findings if finding["kind"] == "web_search_absent"]
    await mcp.run(**finding["experiment"])
    compared = await mcp.call("compare", **finding["compare"])

    assert finding["experiment"]["harnesses"] == [harness, f"{harness}+search"]
    assert finding["experiment"]["tasks"] == SEARCH_TASKS
    assert (compared["verdict"], compared["difference"]) == ("better", 1)
