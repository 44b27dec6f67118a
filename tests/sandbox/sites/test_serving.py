"""A task's sites, as a sandbox reaches them, and what grading is told of the requests."""

import json
import socket

import pytest

from pawbench_mcp.sandbox.runtime.http import Request
from pawbench_mcp.sandbox.runtime.network import connecting
from pawbench_mcp.sandbox.sites import serving
from pawbench_mcp.tasks.model.episode import read_web_requests
from pawbench_mcp.tasks.model.failure import TaskError
from tests.support.marks import ON_REQUEST, isolated, on_both_isolating
from tests.support.sites import page, requests_of, web_task

FILES = {
    "shop.example/index.html": page("Shop"),
    "shop.example/prices.html": page("Prices"),
    "shop.example/café menu.txt": "Crêpes",
    "shop.example/help/index.html": page("Help"),
    "shop.example/Saved/Index.HTM": page("Saved"),
    "shop.example/item.php?id=2": page("Item"),
    "shop.example/item.php?id=3.html": page("Item"),
    "shop.example/about": page("About"),
    "shop.example/logo.png": b"\x89PNG",
    "bank.example/secret.html": page("Bank"),
}

GET = """
get() { python3 - "$@" <<'END'
import sys, urllib.request
try:
    print(urllib.request.urlopen(sys.argv[1], *(body.encode() for body in sys.argv[2:]), timeout=60).read()[-15:])
except OSError:
    print("failed")
END
}
"""


@pytest.fixture
def sites(cell_runner):
    task = web_task(cell_runner, FILES, web={"folder": "sites", "fails_once": "shop.example/prices"})
    return serving.Sites(task.web, cell_runner.resources.blobs)


async def get(sites, path, body=b""):
    path, _, query = path.partition("?")
    return await sites.answer(
        "https://shop.example", Request("POST" if body else "GET", path, query, {}, body)
    )


async def test_a_url_finds_its_file_as_on_a_static_host(sites):
    async def seen(path):
        response = await get(sites, path)
        return response.status, response.headers.get("location") or response.content_type

    html = (200, "text/html; charset=utf-8")
    assert [await seen(path) for path in ("/", "/index.html?a=1", "/help/", "/help/index.html")] == [html] * 4
    for path in ("/saved/", "/Saved/index.htm", "/item.php?id=2", "/item.php?id=3", "/about"):
        assert await seen(path) == html
    assert (await get(sites, "/item.php?id=4")).status == 404
    assert await seen("/help?topic=a") == (308, "/help/?topic=a")
    assert await seen("/caf%C3%A9%20menu.txt") == await seen("/cafe%CC%81%20menu.txt")
    assert await seen("/caf%C3%A9%20menu.txt") == (200, "text/plain; charset=utf-8")
    assert await seen("/logo.png") == (200, "image/png")


@pytest.mark.parametrize(
    "path",
    [
        "/../bank.example/secret.html",
        "/%2e%2e/bank.example/secret.html",
        "/../../../tasks/sample.md",
        "//etc/passwd",
        "/%00",
        "https://bank.example/secret.html",
    ],
)
async def test_no_path_leads_out_of_a_site(sites, path):
    assert (await get(sites, path)).status == 404


async def test_a_page_fails_once_under_any_of_its_addresses_even_after_a_restart(sites, cell_runner):
    assert (await get(sites, "/prices.html?a=1")).status == 503
    restarted = serving.Sites(
        cell_runner.task(web={"folder": "sites", "fails_once": "shop.example/prices"}).web,
        cell_runner.resources.blobs,
    )
    await restarted.restore(await sites.save())
    assert [(await get(restarted, "/prices")).status for _ in range(2)] == [200, 200]


async def test_past_a_limit_a_site_refuses_so_that_nothing_is_done_unrecorded(sites, blobs, monkeypatch):
    monkeypatch.setattr(serving, "MAX_REQUESTS", 2)
    statuses = [(await get(sites, "/", body)).status for body in (b"\xff" * 20_000, b"a=1", b"a=2")]

    assert statuses == [413, 200, 429]
    assert [request.status for request in read_web_requests(blobs, await sites.save())] == [413, 200]
    assert "after the first 2" in sites.warnings()[0]


async def test_a_file_that_the_store_has_lost_is_an_error_and_not_a_missing_page(sites, cell_runner, blobs):
    blobs.path(cell_runner.task(web="sites").web.files["shop.example/logo.png"].digest).unlink()
    with pytest.raises(TaskError):
        await get(sites, "/logo.png")


@pytest.mark.slow
@on_both_isolating
@pytest.mark.parametrize("is_redirected", [True, False])
async def test_only_the_tasks_names_answer_and_the_worker_opens_no_connection(
    cell_runner, model, monkeypatch, is_redirected
):
    async def cannot_redirect(*_):
        return "It is not allowed here."

    looked_up = []
    resolve = socket.getaddrinfo
    monkeypatch.setattr(
        socket, "getaddrinfo", lambda *name, **more: looked_up.append(name) or resolve(*name, **more)
    )
    if not is_redirected:
        monkeypatch.setattr(connecting, "_redirect", cannot_redirect)
    own_server = model.url.replace("127.0.0.1", "host.docker.internal")
    script = f"""{GET} {{
        get http://shop.example/
        get https://shop.example/help
        get https://bank.example/secret to=me
        get https://other.example/
        get http://www.shop.example/
        get http://shop.example:8080/
        get {own_server}/chat/completions '{{"model": "agent", "messages": []}}'
    }} > seen"""
    episode = await cell_runner.do(web_task(cell_runner, FILES), script)

    seen = cell_runner.files(episode.workspace)["seen"].decode().splitlines()
    assert [line.partition("<h1>")[2][:4] or line for line in seen] == [
        "Shop",
        "Help",
        "Bank",
        *["failed"] * 4,
    ]
    assert requests_of(cell_runner, episode) == [
        ("GET", "http://shop.example/", 200),
        ("GET", "https://shop.example/help", 308),
        ("GET", "https://shop.example/help/", 200),
        ("POST", "https://bank.example/secret", 200),
    ]
    assert (looked_up, model.requests, episode.setting.network) == ([], [], False)
    assert "other.example" in episode.warnings[0]


@pytest.mark.slow
@on_both_isolating
async def test_no_private_key_is_in_the_sandbox_or_the_store(cell_runner, home, tmp_path, monkeypatch):
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(temporary))
    script = f"""{GET} get https://shop.example/ > seen; env >> seen
        find /tmp /home /etc/chromium /etc/opt -type f -exec cat {{}} + >> seen; true"""
    episode = await cell_runner.do(web_task(cell_runner, FILES), script)

    seen = cell_runner.files(episode.workspace)["seen"]
    assert b"Shop" in seen
    assert seen.count(b"BEGIN CERTIFICATE") == 1
    kept = [file.read_bytes() for folder in (home, temporary) for file in folder.rglob("*") if file.is_file()]
    assert not [content for content in (seen, *kept) if b"PRIVATE KEY" in content]


@pytest.mark.slow
@isolated
async def test_a_search_with_curl_may_have_any_characters(cell_runner):
    task = web_task(cell_runner, {"rope.example/index.html": page("绳子")})
    episode = await cell_runner.do(task, "curl -sS 'https://search.example/search?q=绳子' > found")

    assert b"https://rope.example/" in cell_runner.files(episode.workspace)["found"]
    assert requests_of(cell_runner, episode) == [
        ("GET", "https://search.example/search?q=%E7%BB%B3%E5%AD%90", 200)
    ]


@pytest.mark.slow
@isolated
async def test_the_checks_and_the_judge_read_the_requests(cell_runner, model):
    def checks(parameters, requests):
        bodies = f"[request['body'] for request in {requests}]"
        return f"def grade({parameters}): return {{'sent': {bodies} == ['a=1', '', '']}}"

    script = f"{GET} get https://shop.example/ a=1" + "; get https://shop.example/none" * 2
    task = web_task(cell_runner, FILES, checks=checks("transcript, path, web_requests", "web_requests"))
    episode = await cell_runner.do(task, script)
    versions = [
        task,
        cell_runner.task(web="sites", checks=checks("**given", "given['web_requests']")),
        cell_runner.task(
            web="sites", checks="def grade(transcript, path): return {'plain': 1}", rubric="Good?"
        ),
    ]
    grades = [await cell_runner.grade(version, episode, judged=True) for version in versions]

    assert [grade.automated for grade in grades] == [1, 1, 1]
    shown = json.dumps(model.judge_requests)
    assert r"POST https://shop.example/ -> 200, with the body \"a=1\"" in shown
    assert "GET https://shop.example/none -> 404 (2 times)" in shown


@pytest.mark.slow
@ON_REQUEST
@on_both_isolating
async def test_the_task_environments_programs_trust_the_sites(cell_runner):
    url = "https://shop.example/"
    programs = {
        "curl": f"curl -sS {url}",
        "wget": f"wget -qO- {url}",
        "node": f"node -e 'fetch(\"{url}\").then(reply => reply.text()).then(console.log)'",
        "requests": f"python3 -c 'import requests; print(requests.get(\"{url}\").text)'",
        "chromium": f"chromium --headless --no-sandbox --dump-dom {url}",
    }
    script = "\n".join(f"{command} > {name} 2>&1" for name, command in programs.items())
    episode = await cell_runner.do(web_task(cell_runner, FILES, runtime="full"), f"{script}\ntrue")

    printed = cell_runner.files(episode.workspace)
    assert {name: printed[name][-300:] for name in programs if b"<h1>Shop" not in printed[name]} == {}
