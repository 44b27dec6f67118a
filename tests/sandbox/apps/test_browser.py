"""The apps' pages in real Chromium."""

import io
import os
import subprocess
from contextlib import asynccontextmanager
from pathlib import Path

import anyio
import pytest
from PIL import Image

from pawbench_mcp.sandbox.apps.running import RunningApps
from pawbench_mcp.sandbox.apps.web.site import Site
from pawbench_mcp.sandbox.browser import find_chromium
from pawbench_mcp.sandbox.sites.serving import error_page
from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.model.task import APPS_ORIGIN
from tests.support.apps import (
    click,
    copy_scenario,
    fill,
    first_names,
    needs_chromium,
    office_of,
    ref_in,
    scenario,
)
from tests.support.marks import isolated
from tests.support.model import KEY, Say, in_order, tool_names, turns, use

pytestmark = [pytest.mark.slow, needs_chromium]

MARKUP = "<img src=x onerror=\"document.title='run'\"><script>document.title='run'</script><a href=/x>Pay</a>"


class User:
    def __init__(self, browser, apps):
        self.browser, self.apps = browser, apps

    async def ref(self, name):
        return ref_in(await self.browser.snapshot(), name)

    async def click(self, *names):
        return [await self.browser.click(await self.ref(name)) for name in names][-1]

    async def fill(self, fields):
        for name, text in fields.items():
            await self.browser.type(await self.ref(name), text)

    async def office(self):
        return await self.apps.use(lambda office: office)


@asynccontextmanager
async def user_of(name, blobs, start="/"):
    from pawbench_mcp.sandbox.browser.tools import open_browser

    apps = RunningApps(scenario(name, blobs).apps, blobs)
    async with open_browser(await find_chromium(), apps, None, (1280, 600)) as (browser, _):
        await browser.navigate(start)
        yield User(browser, apps)


async def test_mail_can_be_searched_forwarded_labelled_archived_and_written(blobs):
    async with user_of("file-invoices", blobs) as user:
        await user.fill({"Search mail": "posters"})
        assert "Conversations: 1." in await user.browser.press("Enter")

        assert "Title: Search results" in await user.click("Star Invoice 2340")
        await user.click("Starred. Invoice 2340", "Unstar")
        await user.fill({"Label to add": "Invoices"})
        await user.click("Add label", "Star", "Forward")
        await user.fill({"Cc": "Imke Dravenholt\na@x.example\nB <b@x.example>"})
        await user.fill({"To": "Larkspur Accounts", "Message": "Please pay.\nGrüße"})
        assert "status: Message sent." in await user.click("Send")

        inbox = await user.click("Invoices", "Starred. Invoice 2340", "Archive")
        await user.click("Contacts", "Write to Imke")
        await user.fill({"Subject": "Filed"})
        await user.click("Send")
        messages = (await user.office()).messages

    assert "Conversations: 3." in inbox
    assert (messages[2]["labels"], messages[2]["isStarred"]) == (["Invoices"], True)
    assert first_names(messages[-2]["cc"]) == ["imke", "a", "b"]
    assert messages[-2]["body"].startswith("Please pay.\nGrüße\n\n")
    assert [sent["to"][0]["name"] for sent in messages[-2:]] == ["Larkspur Accounts", "Imke Dravenholt"]


async def test_an_event_can_be_made_in_a_free_time_edited_found_and_deleted(blobs):
    async with user_of("schedule-kickoff", blobs, "/calendar/availability") as user:
        await user.fill({"People": "Imke Dravenholt, Wen Achterberg", "Day": "2026-05-14"})
        assert 'img "School run, 3:15 PM to 5:00 PM"' in await user.click("Show availability")

        await user.click("2:15 PM to 3:15 PM")
        await user.fill({"Title": "Kickoff", "End time": "15:00"})
        await user.click("Video meeting", "Save", "Edit event")
        await user.fill({"Guests": "Noor Haldane, Wen Achterberg, Salma Quennell", "Location": "Room Birch"})
        day = await user.click("Save", "Back to the week", "Thu, May 14")
        made = dict((await user.office()).events[-1])

        await user.fill({"Search events": "birch"})
        week = await user.click("Search", "Kickoff", "Delete event")

    assert 'link "Kickoff, 2:15 PM to 3:00 PM, Room Birch"' in day
    assert "Roadmap draft" not in day
    assert made["start"] == "2026-05-14T12:15:00.000Z"
    assert "conferenceData" in made
    assert [guest["name"].split()[0] for guest in made["attendees"]] == ["Noor", "Wen", "Salma"]
    assert "Roadmap draft" in week
    assert "Kickoff" not in week


async def test_an_invalid_action_is_explained_and_leaves_the_state_and_the_form_as_they_were(blobs):
    async with user_of("move-budget-review", blobs, "/calendar/edit?id=budget-review") as user:
        before, stale = await user.apps.save(), await user.ref("Save")

        await user.fill({"Title": "Renamed", "End time": "09:00"})
        backwards = await user.click("Save")
        await user.fill({"End time": "11:00", "Guests": "noor@larkspur.example, Tobias Okonkwo"})
        unknown = await user.click("Save")

        with pytest.raises(InputError, match="stale once the page has changed"):
            await user.browser.click(stale)
        with pytest.raises(InputError, match="as 14:30"):
            await user.fill({"End time": "2 pm"})
        with pytest.raises(InputError, match="not a field"):
            await user.fill({"Save": "text"})
        with pytest.raises(InputError, match="off the screen"):
            await user.browser.click_at(10, 600)
        assert await user.browser.snapshot() == unknown

        for path in ("/state.json", "/mail/thread?id=none", "/calendar?date=soon", "/mail?page=0"):
            assert "alert: " in await user.browser.navigate(path)
        assert await user.apps.save() == before

    assert "Give a later end" in backwards
    assert "Did you mean 'Tobias Okonkwa'" in unknown
    assert "Renamed" in unknown


async def test_a_double_click_on_send_sends_one_message():
    from pawbench_mcp.sandbox.browser.chromium import open_page

    office, site, posts = office_of("move-budget-review"), Site(), []
    clicked_twice = anyio.Event()

    async def serve(origin, request):
        """Hold back the answer to the first click until the second has come."""
        response = site.respond(request, office)
        if request.method == "POST":
            posts.append(request)
            if len(posts) == 2:
                clicked_twice.set()
            with anyio.fail_after(60):
                await clicked_twice.wait()
        return response

    async with open_page(await find_chromium(), serve, (1280, 800)) as (page, _):
        await page.goto(f"{APPS_ORIGIN}/mail/compose?kind=forward&message=budget&to=a@x.example")
        box = await page.get_by_role("button", name="Send").bounding_box()
        await page.mouse.click(box["x"] + 5, box["y"] + 10)
        with anyio.fail_after(60):
            while not posts:
                await anyio.sleep(0.05)
        await page.mouse.click(box["x"] + 5, box["y"] + 10)
        await page.get_by_text("Message sent.").wait_for()

    assert (len(posts), len(office.messages)) == (2, 4)


async def test_markup_in_mail_and_events_is_shown_as_text(blobs):
    async with user_of("move-budget-review", blobs) as user:
        office = await user.office()
        for item in (office.messages[0], office.messages[0]["from"], office.events[0]):
            item.update(dict.fromkeys(item.keys() & {"subject", "body", "name", "title", "location"}, MARKUP))

        for path in (
            *("/mail", "/mail/thread?id=budget", "/mail/compose?kind=forward&message=budget"),
            *("/calendar", "/calendar/event?id=budget-review", "/calendar/edit?id=budget-review"),
        ):
            page = await user.browser.navigate(path)
            assert "<a href=/x>Pay</a>" in page
            assert 'link "Pay"' not in page
            assert "Title: run" not in page


async def test_the_mouse_and_the_keyboard_work_on_a_scrolled_screen(blobs):
    async with user_of("schedule-kickoff", blobs, "/calendar?view=day&date=2026-05-14") as user:
        assert "shows 60 to 660" in await user.browser.scroll(60)
        screen = Image.open(io.BytesIO(await user.browser.screenshot())).convert("RGB")
        lowest_event = max(y for y in range(600) if screen.getpixel((700, y)) == (0x3B, 0x4F, 0xB8))
        assert "Title: Lunch with Salma" in await user.browser.click_at(700, lowest_event - 2)

        await user.browser.click_at(400, 30)
        await user.browser.type("", "demo")
        assert 'link "Friday demo' in await user.browser.press("Enter")
        assert await user.browser.wait(0) == "The page has not changed."


async def test_the_browser_reaches_nothing_but_the_apps(blobs, model, tmp_path):
    from playwright.async_api import Error

    from pawbench_mcp.sandbox.browser.chromium import open_page

    connections = []
    model.verify_request = lambda *_: connections.append(1)
    (tmp_path / "private.txt").write_text("private")
    elsewhere = [model.url, model.url.replace("127.0.0.1", "localhost"), (tmp_path / "private.txt").as_uri()]

    async with user_of("report-clash", blobs) as user:
        for url in [
            *elsewhere,
            model.url.removeprefix("http:"),
            model.url.replace("//", "//apps.test@"),
            "//[",
        ]:
            with pytest.raises(InputError, match="reaches only"):
                await user.browser.navigate(url)

    async def answer(origin, request):
        return error_page(502, "Answered here.")

    async with open_page(await find_chromium(), answer, (640, 480)) as (page, _):
        assert (await page.goto(model.url)).status == 502
        with pytest.raises(Error, match="net::ERR_"):
            await (await page.context.new_page()).goto(model.url)
    assert not connections


@isolated
async def test_builtin_solves_a_scenario_with_the_browser_alone(cell_runner, model):
    model.agent = turns(
        *(use("snapshot"), click("Unread. Budget review"), click("Reply all")),
        *(fill("Message", "It is now on Friday at 11:30."), click("Send"), click("Calendar")),
        *(click("Budget review"), click("Find a time for"), click("Next day"), click("Next day")),
        *(click("11:30 AM to"), click("Move event"), use("screenshot"), Say("Moved.")),
    )
    task = scenario("move-budget-review", cell_runner.resources.blobs)
    episode = await cell_runner.play(task, "builtin+browser")
    steps = [step for step in cell_runner.trace(episode).steps if step.role == "tool"]

    assert (await cell_runner.grade(task, episode)).score == 1
    assert (episode.ended_by, episode.steps, episode.setting.network) == ("finished", 13, False)
    assert episode.setting.way_in == "browser"
    assert episode.setting.browser.endswith("1280x800")
    assert (steps[2].action, steps[5].url) == ('click link "Reply all"', "http://apps.test/calendar")
    assert [len(step.images) for step in steps] == [1] * 13

    request = model.agent_requests[-1]
    assert {"shell", "search_mail"}.isdisjoint(tool_names(request))
    assert request["messages"][1]["content"] == task.apps.request
    assert str(request).count("data:image/png") == 1


SCROLLS_FOR_EVER = """
import json, os, urllib.request
url = json.load(open(os.environ["MCP_CONFIG"]))["mcpServers"]["chromium"]["url"]
call = {"id": 1, "method": "tools/call", "params": {"name": "scroll", "arguments": {"pixels": 1}}}
while True:
    urllib.request.urlopen(url, json.dumps(call).encode()).read()
"""


async def test_the_step_limit_also_ends_a_harness_that_uses_the_browser_over_mcp(cell_runner, tmp_path):
    task = scenario(copy_scenario(tmp_path, step_limit=2), cell_runner.resources.blobs)
    episode = await cell_runner.play(task, "mine+browser", {"command": f"python3 -c '{SCROLLS_FOR_EVER}'"})

    assert episode.ended_by == "step_limit"
    assert len([step for step in cell_runner.trace(episode).steps if step.action]) == 2


async def test_the_step_limit_ends_the_cell_and_its_last_screen_is_kept(cell_runner, model, tmp_path):
    task = scenario(copy_scenario(tmp_path, step_limit=3, resolution=[800, 500]), cell_runner.resources.blobs)
    model.agent = in_order(Say(calls=[("navigate", {"url": "/calendar"}), ("scroll", {"pixels": "100"})]))
    episode = await cell_runner.play(task, "builtin+browser", model=cell_runner.model(vision=False))
    steps = [step for step in cell_runner.trace(episode).steps if step.action]

    assert episode.ended_by == "step_limit"
    assert [step.action.split()[0] for step in steps] == ["navigate", "scroll", "navigate"]
    assert Image.open(cell_runner.resources.blobs.path(steps[-1].images[0].digest)).size == (800, 500)
    assert "screenshot" not in tool_names(model.agent_requests[0])


@pytest.mark.skipif(not Path("/proc/self").exists(), reason="It reads /proc.")
async def test_chromium_has_none_of_the_workers_keys_and_ends_with_a_cell_that_is_cut_short(
    cell_runner, model
):
    def browsers():
        """The environment of each that this process has started."""
        drivers = Path(f"/proc/self/task/{os.getpid()}/children").read_text().split()
        found = subprocess.run(["pgrep", "-P", ",".join(drivers), "chrom"], capture_output=True, text=True)
        return {pid: Path(f"/proc/{pid}/environ").read_bytes() for pid in found.stdout.split()}

    seen = {}
    async with anyio.create_task_group() as cell:
        model.agent = lambda _: seen.update(browsers()) or use("wait", seconds=10)
        cell.start_soon(
            cell_runner.play, scenario("report-clash", cell_runner.resources.blobs), "builtin+browser"
        )
        with anyio.fail_after(120):
            while not seen:
                await anyio.sleep(0.05)
        cell.cancel_scope.cancel()

    assert KEY.encode() not in b"".join(seen.values())
    assert not any(Path(f"/proc/{pid}").exists() for pid in seen)
