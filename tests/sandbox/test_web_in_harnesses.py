"""The real harnesses on a simulated web, with their own tools and with the variants `+search` and `+browser`."""

import json

import pytest

from tests.support.apps import needs_chromium
from tests.support.harnesses import INSTALLABLE, call_mcp_tool, fetch
from tests.support.marks import ON_REQUEST, in_docker_and_on_request_in_bubblewrap, on, on_request
from tests.support.model import shell, turns, use
from tests.support.sites import page, requests_of, web_task

pytestmark = [pytest.mark.slow, needs_chromium]

WORDS = {"fetched": "marlinspike", "curled": "futtock", "searched": "binnacle", "browsed": "gunwale"}
PAGES = {
    f"ship.example/{name}.html": page(f"The {name} page", f"<p>The word on this page is {word}.</p>")
    for name, word in WORDS.items()
}
BY_DEFAULT = ("claude-code", "qwenpaw")


@in_docker_and_on_request_in_bubblewrap
@pytest.mark.parametrize("harness", [*BY_DEFAULT, *on_request(*sorted({*INSTALLABLE} - {*BY_DEFAULT}))])
async def test_a_harness_reads_pages_with_its_own_tools_and_with_ours(cell_runner, model, harness):
    def ours(server, tool, **arguments):
        return lambda request: call_mcp_tool(harness, request, server, tool, **arguments)

    url = "https://ship.example/fetched"
    with_python = f"python3 -c 'import urllib.request as u; print(u.urlopen(\"{url}\").read())'"
    search = ours("websearch", "web_search", query="searched")
    model.agent = turns(
        fetch(harness, url) or shell(with_python),
        shell("curl -sS https://ship.example/curled"),
        use("web_search", search_term="searched") if harness == "qwenpaw" else search,
        ours("chromium", "navigate", url="https://ship.example/browsed"),
    )
    task = web_task(cell_runner, PAGES, timeout_seconds=900)
    episode = await cell_runner.play(
        task, harness + ("+browser" if harness == "qwenpaw" else "+browser+search")
    )

    steps = cell_runner.trace(episode).steps
    results = [step.text[:600] for step in steps if step.role == "tool"]
    assert episode.ended_by == "finished", cell_runner.log(episode)[-3000:]
    assert [word for word in WORDS.values() if word not in json.dumps(model.requests)] == [], str(results)
    assert [url for _, url, status in requests_of(cell_runner, episode) if status == 200] == [
        url,
        "https://ship.example/curled",
        "https://search.example/search?q=searched",
        "https://ship.example/browsed",
    ]
    [shown] = [step for step in steps if step.action]
    assert (shown.url, "gunwale" in shown.text, len(shown.images)) == (
        "https://ship.example/browsed",
        True,
        1,
    )
    assert not [warning for warning in episode.warnings if "never reached" in warning]


@ON_REQUEST
@on("docker")
@pytest.mark.parametrize("harness", ["qwenpaw", "openclaw"])
async def test_a_harnesss_own_browser_opens_a_site_and_runs_its_scripts(cell_runner, model, harness):
    url = "https://ship.example/"
    opening = f"browser = await Browser.connect()\npage = await browser.open({url!r})"
    scripts = {
        "qwenpaw": [use("browser", code=f"{opening}\nprint(await page.snapshot())")],
        "openclaw": [
            use("tool_call", id="browser", args={"action": "open", "targetUrl": url}),
            use("tool_call", id="browser", args={"action": "snapshot"}),
        ],
    }
    model.agent = turns(*scripts[harness])
    written = page("Ship", "<script>document.write('marlin' + 'spike')</script>")
    task = web_task(cell_runner, {"ship.example/index.html": written}, runtime="full", timeout_seconds=900)
    episode = await cell_runner.play(task, harness)

    results = [step.text for step in cell_runner.trace(episode).steps if step.role == "tool"]
    assert "marlinspike" in str(results), cell_runner.log(episode)[-1500:] + str(results)
