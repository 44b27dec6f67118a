"""A task's sites in the browser of `+browser`."""

import pytest

from pawbench_mcp.sandbox.browser import find_chromium
from pawbench_mcp.sandbox.sites.serving import Sites
from pawbench_mcp.tasks.model.episode import read_web_requests
from tests.support.apps import needs_chromium, ref_in
from tests.support.sites import page, web_task

pytestmark = [pytest.mark.slow, needs_chromium]

FORM = """<form method=post action=/done target=_blank>
<label>Email <input type=email name=email></label> <label>Count <input type=number name=count></label>
<label>Size <select name=size><option>Small<option value=l>Large<option disabled>Huge</select></label>
<label><input type=radio name=post value=fast checked> Fast</label>
<label><input type=radio name=post value=slow> Slow</label>
<button>Order</button> <button disabled>Later</button></form>
<details><summary>Terms</summary>No refunds.</details>
<noscript><p>Call us.</p></noscript> <p>Was <s>90</s> now 80</p> <iframe src=https://news.example/box></iframe>"""
LONG_CELL = f"<table><tr><td>{'word ' * 200}The fee is 40.<td>b</table>"
LINKS = """<a href=/list.csv download>List</a> <a href=/tool.zip>Tool</a> <a href=https://gone.example/>Gone</a>
<a href="https://news.example/long" target=_blank>News</a>"""


@pytest.fixture
async def act(cell_runner, model, blobs):
    from pawbench_mcp.sandbox.browser.tools import browser_toolset, open_browser

    script = f"<script>document.title = 'ran'; fetch('{model.url}')</script><img src='{model.url}/a.png'>"
    files = {
        "shop.example/index.html": page("Shop", FORM + LONG_CELL + LINKS + script),
        "news.example/box.html": page("In a frame"),
        "shop.example/done.html": page("Done"),
        "shop.example/list.csv": "item,price\nrope,4",
        "shop.example/tool.zip": b"PK\x03\x04",
        "news.example/long.html": page(
            "Long", "".join(f"<p>Line {n}. {'word ' * 60}</p>" for n in range(250))
        ),
    }
    sites = Sites(web_task(cell_runner, files).web, blobs)
    async with open_browser(await find_chromium(), None, sites, (800, 600)) as (browser, _):
        toolset = browser_toolset(browser, blobs, sees_images=False)

        async def act(tool, control="", **arguments):
            if control:
                arguments["ref"] = ref_in(await browser.snapshot(), control)
            return (await toolset.call(tool, arguments)).text

        act.sites = sites
        yield act


async def test_every_kind_of_field_can_be_filled_and_a_pages_scripts_never_run(act, blobs, model):
    home = await act("navigate", url="shop.example")
    assert "Title: Shop" in home
    shown = ("No refunds.", "Call us.", 'deletion: "90"', "In a frame", "The fee is 40.")
    assert [text for text in shown if text not in home] == [], home

    await act("type", "Email", text="a@b.example")
    assert "did not work" in await act("type", "Count", text="three")
    await act("type", "Count", text="3")
    assert "Large" in await act("type", "Size", text="Huge")
    await act("type", "Size", text="large")
    await act("click", "Slow")
    assert "disabled" in await act("click", "Later")
    assert "Title: Done" in await act("click", "Order")

    requests = read_web_requests(blobs, await act.sites.save())
    assert [request.body for request in requests] == ["", "", "email=a%40b.example&count=3&size=l&post=slow"]
    assert model.requests == []


async def test_files_dead_links_and_long_pages_are_all_answered_in_words(act):
    async def follow(link):
        await act("navigate", url="https://shop.example/")
        return await act("click", link)

    assert "rope,4" in await follow("List")
    assert "cannot show a file of the type application/zip" in await follow("Tool")
    assert "cannot be reached" in await follow("Gone")
    for url in (
        "https://gone.example/",
        "file:///etc/passwd",
        "javascript:alert(1)",
        "http://apps.test/mail",
    ):
        assert "cannot be reached" in await act("navigate", url=url)

    parts = [await follow("News"), await act("snapshot"), await act("snapshot")]
    assert "part 3 of 3" in parts[2]
    assert all(f"Line {number}." in "".join(parts) for number in range(250))
    assert await act("snapshot") == parts[0]
