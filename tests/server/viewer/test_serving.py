"""The live viewer's server: who may ask it, what reading has as an effect, and how it is opened."""

import re
import signal
import sqlite3
import subprocess
from contextlib import asynccontextmanager, closing

import httpx2
import pytest

from pawbench_mcp.store.blobs import BlobFolder
from tests.support.client import connect
from tests.support.http import COMMAND, serve_http
from tests.support.pages import WITH_APPS
from tests.support.results import command, labelled_tasks, record

NOTE = {"cell_id": "run-1.t0.1", "reviewer": "Ada", "note": "Fine."}
RUNS = {"query": "runs"}


@asynccontextmanager
async def viewer_at(url):
    """An HTTP client for the viewer that a link leads to, with that link's token."""
    page, token = re.fullmatch(r"(\S+)#\S*token=(\w+)", url.strip()).groups()
    headers = {"Authorization": f"Bearer {token}"}
    async with httpx2.AsyncClient(base_url=page, headers=headers, trust_env=False, timeout=60) as http:
        yield http


async def ask(mcp, query, **arguments):
    return await mcp.call("viewer_data", query=query, arguments=arguments)


@pytest.mark.slow
async def test_data_and_reviews_need_the_token_and_the_right_host_and_origin(mcp, home):
    await mcp.add(t0={})
    await record(home, {"t0": 1})
    url = (await mcp.call("open_viewer"))["url"]
    assert url.startswith("http://127.0.0.1:")
    assert (await mcp.call("open_viewer"))["url"] == url

    async with viewer_at(url) as http:
        token = http.headers["Authorization"].removeprefix("Bearer ")
        for headers, status in [
            ({"Authorization": ""}, 401),
            ({"Authorization": f"Bearer {token[:-1]}"}, 401),
            ({"Authorization": "", "Cookie": f"token={token}"}, 401),
            ({"Origin": "https://other.test"}, 403),
            ({"Origin": "null"}, 403),
            ({"Host": "other.test", "Origin": "http://other.test"}, 421),
        ]:
            assert (await http.post("query", json=RUNS, headers=headers)).status_code == status
            assert (await http.post("review", json=NOTE, headers=headers)).status_code == status
        assert (await http.get("review")).status_code == 405
        assert "access-control-allow-origin" not in (await http.options("review")).headers
        assert (await mcp.call("get_cell", cell_id=NOTE["cell_id"]))["reviews"] == []

        page = await http.get(url.partition("#")[0], headers={"Authorization": ""})
        assert "frame-ancestors 'none'" in page.headers["content-security-policy"]
        assert "run-1" not in page.text
        assert token not in page.text

        for endpoint, body, advice in [
            ("query", {"query": "delete"}, "Unknown query"),
            ("query", {"query": "runs", "arguments": {"offset": -1}}, "offset"),
            ("query", {"query": "cell", "arguments": {"cell_id": "none"}}, "Unknown cell"),
            ("review", NOTE | {"score": 2}, "score"),
        ]:
            refusal = await http.post(endpoint, json=body)
            assert refusal.status_code == 400
            assert advice in refusal.text
        assert (await http.post("review", json=NOTE | {"score": 0.5})).json() == {"score": 0.5}


@pytest.mark.slow
async def test_a_shared_server_serves_the_viewer_with_a_token_that_calls_no_tool(environment):
    with serve_http(environment | {"PAWBENCH_ALLOWED_HOSTS": "bench.test"}) as served:
        async with served.connect() as mcp:
            url = (await mcp.call("open_viewer"))["url"]
        assert url.startswith(served.url.replace("/mcp", "/view#"))
        assert served.token not in url

        async with viewer_at(url) as http:
            behind_proxy = {"Host": "bench.test", "Origin": "https://bench.test"}
            assert (await http.post("query", json=RUNS, headers=behind_proxy)).json()["total"] == 0
            with_own_token = {"Authorization": f"Bearer {served.token}"}
            assert (await http.post("query", json=RUNS, headers=with_own_token)).status_code == 200
            assert (await http.post(served.url, json={})).status_code == 401


@pytest.mark.slow
async def test_view_prints_a_link_and_serves_until_it_is_interrupted(mcp, home, environment):
    await mcp.add(t0={})
    await record(home, {"t0": 1})
    code, printed = await command(environment, "view", "run-7", "--no-browser")
    assert code == 2
    assert "Unknown run 'run-7'" in printed

    arguments = [*COMMAND, "view", "run-1.t0.1", "--no-browser"]
    with subprocess.Popen(
        arguments,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        # If the tests were started in the background, the command would inherit a SIGINT that is ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            url = process.stdout.readline()
            async with viewer_at(url) as http:
                assert (await http.post("query", json=RUNS)).json()["total"] == 1
        finally:
            process.send_signal(signal.SIGINT)
        assert "#/cell?id=run-1.t0.1&" in url
        assert "Traceback" not in process.stderr.read()
        assert process.wait() == 0


async def test_only_a_host_with_apps_is_offered_the_tool_of_the_page(mcp, environment):
    assert "viewer_data" not in [tool.name for tool in (await mcp.client.list_tools()).tools]

    async with connect(environment, extensions=[WITH_APPS]) as host:
        tools = {tool.name: tool for tool in (await host.client.list_tools()).tools}
    assert tools["viewer_data"].meta["ui"]["visibility"] == ["app"]
    assert len(tools) <= 40  # Cursor's limit.


@pytest.mark.slow
async def test_open_viewer_says_in_words_what_the_page_shows(mcp, home):
    await mcp.add(t0={}, t1={})
    await record(home, {("a", "x"): {"t0": 1, "t1": 1}})
    await record(home, {("a", "y"): {"t0": 0.5, "t1": 0}})

    run = await mcp.call("open_viewer", run_id="run-2")
    cells = await mcp.call("open_viewer", cell_id="run-2.t0.1", compare_with="run-1.t0.1")
    runs = await mcp.call("open_viewer", run_id="run-2", compare_with="run-1")

    assert (
        run["summary"]
        == "run-2 on small is finished: 2 of 2 cells done. a on y scores 25.0 points on 2 tasks."
    )
    assert "#/side-by-side?left=run-1.t0.1&right=run-2.t0.1&" in cells["url"]
    assert "run-2.t0.1 (a on y) scored 50.0" in cells["summary"]
    assert runs["summary"] == (await mcp.call("compare", baseline="run-1", candidate="run-2"))["summary"]
    assert "needs a run_id or a cell_id" in await mcp.error("open_viewer", compare_with="run-1")


@pytest.mark.slow
async def test_reading_reveals_the_grading_in_the_same_cases_as_the_tools(mcp, home):
    def revealed():
        with closing(sqlite3.connect(home / "pawbench.db")) as store:
            return {task for (task,) in store.execute("SELECT task FROM seen WHERE part = 'grading'")}

    await mcp.add(a={"rubric": "It is 42."}, b={})
    idle = await mcp.only_cell(await mcp.run(suite="small", tasks=["a"], harnesses=["noop"]))
    solved = await mcp.only_cell(await mcp.run(suite="small", tasks=["b"], harnesses=["oracle"]))
    for query in ("overview", "findings", "cells"):
        await ask(mcp, query, suite="small")
    await ask(mcp, "cell", cell_id=solved["cell_id"])
    await ask(mcp, "trace", cell_id=idle["cell_id"])
    records = (await ask(mcp, "files", cell_id=idle["cell_id"]))["records"]
    assert revealed() == set()

    await ask(mcp, "trace", cell_id=solved["cell_id"])
    assert revealed() == {"b"}
    [judge_input] = [record["path"] for record in records if "judge-input" in record["path"]]
    assert "It is 42." in (await ask(mcp, "file", cell_id=idle["cell_id"], path=judge_input))["text"]
    assert revealed() == {"a", "b"}


@pytest.mark.slow
async def test_the_first_screens_and_polling_read_no_trace_and_notice_a_change(mcp, home, monkeypatch):
    monkeypatch.setattr("pawbench_mcp.server.viewer.queries.MAX_CELLS_EXAMINED_AT_ONCE", 2)
    await mcp.add(**labelled_tasks(3))
    await record(home, {"t0": 1, "t1": 0, "t2": 0.5})
    before = await ask(mcp, "pulse")

    with monkeypatch.context() as patch:
        patch.delattr(BlobFolder, "open")
        assert (await ask(mcp, "runs"))["runs"][0]["counts"] == {"scored": 3}
        assert (await ask(mcp, "reports", runs="run-1"))["runs"][0]["score"] == 0.5
        assert (await ask(mcp, "scope", runs="run-1"))["has_cells"]
        assert (await ask(mcp, "overview", runs="run-1"))["board"]["rows"][0]["score"] == 0.5
        assert await ask(mcp, "pulse") == before
    assert [(await ask(mcp, "findings", runs="run-1"))["cells_left"] for _ in range(2)] == [1, 0]
    assert [cell[-1] for cell in (await ask(mcp, "cells", runs="run-1"))["cells"]] == [1, 0, 0.5]

    await mcp.call("review_cell", cell_id="run-1.t1.1", score=0.75)
    assert [cell[-1] for cell in (await ask(mcp, "cells", runs="run-1"))["cells"]] == [1, 0.75, 0.5]
    assert await ask(mcp, "pulse") != before
    assert (await ask(mcp, "overview", runs="run-1"))["board"]["rows"][0]["score"] == 0.75
