"""Mail and calendar scenarios for tests, and turns for a scripted model that works a browser."""

import html
import json
import re
import shutil
import traceback
from urllib.parse import urlencode

import anyio
import pytest

from pawbench_mcp.sandbox.apps.office import Office
from pawbench_mcp.sandbox.apps.tools import call_tool
from pawbench_mcp.sandbox.apps.web.site import Site
from pawbench_mcp.sandbox.browser import find_chromium
from pawbench_mcp.sandbox.gateway.chat import text_of
from pawbench_mcp.sandbox.runtime.http import Request
from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.formats import read_tasks
from pawbench_mcp.tasks.sources import BUNDLED
from tests.support.model import Say, use

ASSISTANT = BUNDLED["assistant"]
WEB = BUNDLED["web"]


def _why_no_browser():
    try:
        anyio.run(find_chromium)
    except InputError as error:
        return str(error)
    return ""


needs_chromium = pytest.mark.skipif(bool(_WHY := _why_no_browser()), reason=_WHY)


def call(office, operation, **arguments):
    return json.loads(call_tool(office, operation, arguments))


def first_names(people):
    return [person["email"].partition("@")[0] for person in people]


def office_of(name):
    return Office.load((ASSISTANT / name / "data.json").read_bytes())


def trip_office(name):
    return Office.load((WEB / "assets" / f"trip-{name}" / "data.json").read_bytes())


class Tab:
    """The pages' requests and responses, with no browser."""

    def __init__(self, office):
        self.office, self._site = office, Site()

    def open(self, address, form=None):
        """Get a page, or post a form to it, and follow any redirect."""
        path, _, query = address.partition("?")
        method = "GET" if form is None else "POST"
        response = self._site.respond(
            Request(method, path, query, {}, urlencode(form or {}).encode()), self.office
        )
        if response.status == 303:
            return self.open(response.headers["location"])
        return html.unescape(response.body.decode().partition("<main>")[2])


def copy_scenario(folder, name="move-budget-review", **card):
    """A copy of a bundled scenario, with these keys added to its task.json."""
    copy = shutil.copytree(ASSISTANT / name, folder / name)
    edit_json(copy / "task.json", lambda content: content.update(card))
    return copy


def edit_json(file, change):
    content = json.loads(file.read_text())
    change(content)
    file.write_text(json.dumps(content))


def scenario(folder, blobs):
    """`folder` is a bundled scenario's name, or a whole path."""
    [task], problems = read_tasks(ASSISTANT / folder, blobs)
    assert not problems
    return task


def controls_in(page):
    """The name and the ref of each control."""
    return re.findall(r'^ *\w+ "(.*)"(?: \[\w+\])* \[ref=(\w+)\]', page, re.MULTILINE)


def ref_in(page, name):
    """The last control whose name is `name`, or else starts with it."""
    controls = controls_in(page)
    exact = [ref for label, ref in controls if label == name]
    found = exact or [ref for label, ref in controls if label.startswith(name)]
    assert found, f"No control is called {name!r} in:\n{page}"
    return found[-1]


def _latest_page(request):
    results = [text_of(message["content"]) for message in request["messages"] if message["role"] == "tool"]
    return next(text for text in reversed(results) if text.startswith("URL: "))


def click(name):
    return lambda request: use("click", ref=ref_in(_latest_page(request), name))


def fill(name, text):
    return lambda request: use("type", ref=ref_in(_latest_page(request), name), text=text)


def reading(script):
    """An agent that takes the turns which a generator yields. Each `yield` gives back the latest page."""

    replies = {}

    def next_turn(request, taken):
        try:
            turn = script.send(_latest_page(request) if taken else None)
            return turn(request) if callable(turn) else turn
        except StopIteration:
            return Say("Done.")
        except Exception:  # noqa: BLE001  The model server would hide it.
            traceback.print_exc()
            print("The script could not go on from:", request["messages"][-1]["content"])
            return Say("I am stuck.")

    def respond(request):
        taken = sum(message["role"] == "assistant" for message in request["messages"])
        if taken not in replies:  # A request that is retried gets the same reply.
            replies[taken] = next_turn(request, taken)
        return replies[taken]

    return respond


def first_free_time(page):
    """Go on from a page of "Find a time" until a day offers a time, and click the first. For use with `reading`."""
    for _ in range(7):
        for name, ref in controls_in(page):
            if re.fullmatch(r"[\d:]+ [AP]M to [\d:]+ [AP]M", name):
                return (yield use("click", ref=ref))
        page = yield click("Next day")
    raise AssertionError(f"No free time is offered in a week:\n{page}")
