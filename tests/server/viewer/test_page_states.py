"""The page in Chromium, on runs that are stopped, partial or part of a study."""

import base64
import re
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest
from playwright.async_api import expect

from pawbench_mcp.store.blobs import BlobFolder
from pawbench_mcp.tasks.model.files import put_bytes
from pawbench_mcp.tasks.model.trace import Picture, Step
from tests.conftest import MACHINE
from tests.support import pages
from tests.support.client import connect
from tests.support.model import KEY, Say, shell, turns
from tests.support.results import Work, play, record, split_tasks
from tests.support.skills import opening_on_request, write_skill
from tests.support.suites import png

pytestmark = pytest.mark.slow

DEV, TEST = split_tasks(8)
PDF = pages.pdf("Total: 42")
IDLE = Work(0, files=())
REPORTS = {
    "small": "run-1,run-2,run-3",
    "two": "run-1,run-7",
    "stopped": "run-4",
    "queued": "run-5",
    "long": "run-6",
}


@pytest.fixture
def backend():
    """Probing for a sandbox needs an event loop of its own, and the shared browser keeps this one running."""
    return "local"


def from_sources(*sources):
    """The server and the MCP App answer with the same code, so most tests need only one of the two."""
    return pytest.mark.parametrize("viewer", sources, indirect=True)


def talk(message):
    return (Step(role="user", text=message, is_users_message=True), Step(role="assistant", text="Done."))


async def add_study(mcp):
    """run-1 has a finding, run-2 is its experiment, and run-3 confirms a variant."""
    await mcp.add(**{task: {} for task in DEV + TEST})
    handicapped = "builtin+no-verify"
    await play(
        mcp, lambda _, task: IDLE if task in DEV[:3] else 0.5, slice="split=dev", harnesses=[handicapped]
    )
    experiment = (await mcp.call("diagnose", run_id="run-1"))["findings"][0]["experiment"]
    await play(mcp, lambda harness, _: IDLE if harness == handicapped else 1, **experiment)
    await mcp.call("add_variant", name="twice", instructions="Check <b>twice</b>.")
    sides = ["builtin", "builtin+twice"]
    await play(mcp, lambda harness, _: sides.index(harness), slice="split=test", harnesses=sides)
    await mcp.call("add_note", run_id="run-3", text="Keep get_run's <i>rule</i>.")


@pytest.fixture(scope="module")
async def stored(tmp_path_factory):
    home = tmp_path_factory.mktemp("viewer") / "home"
    settings = {"PAWBENCH_HOME": str(home), "PAWBENCH_SANDBOX": "local", "OPENAI_API_KEY": KEY}
    async with connect(MACHINE | settings, extensions=[pages.WITH_APPS]) as mcp:
        await add_study(mcp)
        await mcp.add("other", **{task: {} for task in DEV})
        partial = dict.fromkeys(DEV, "queued") | {DEV[0]: 1, DEV[1]: 0.5}
        await record(home, {("a", "x"): partial, ("a", "y"): partial}, suite="other", status="interrupted")
        await record(home, dict.fromkeys(DEV, "queued"), suite="other", status="queued")

        picture = Picture(
            digest=put_bytes(BlobFolder(home / "blobs"), png((600, 400))), media_type="image/png"
        )
        browsing = Work(1, (Step(role="tool", action="click", images=(picture,)),) * 30, (("sums.pdf", PDF),))
        free = [Work(1, talk("Save 42."), cost_usd=0), Work(1, talk("Save 41."), cost_usd=0)]
        pairs = {("dear", "x"): {DEV[0]: browsing}, ("free", "x"): {DEV[0]: free}}
        await record(home, pairs, suite="other")

        await record(home, {("b", "x"): dict.fromkeys(DEV, 1)})

        files = {}
        for name, run_ids in REPORTS.items():
            [files[name]] = (await mcp.call("export_results", run_id=run_ids, format="html"))["paths"]
        yield SimpleNamespace(mcp=mcp, files=files)


@pytest.fixture
async def viewer(request, browser, stored):
    """`show` opens a route. For a report file, it also needs the name of the report that has those runs."""
    if request.param == "file":
        opening = pages.in_file(browser, stored.files["small"])
    elif request.param == "server":
        opening = pages.on_server(browser, (await stored.mcp.call("open_viewer"))["url"])
    else:
        opening = pages.in_host(browser, request.getfixturevalue("host_script"), stored.mcp)

    async with opening as opened:

        async def show(report, route):
            if request.param == "file":
                opened.address = Path(stored.files[report]).as_uri()
            await opened.open(route)

        opened.show, opened.source = show, request.param
        yield opened


def link(ui, name):
    return ui.get_by_role("link", name=name, exact=True)


@from_sources("file", "server")
async def test_a_stopped_run_says_so_everywhere_and_a_queued_one_has_no_findings_yet(viewer):
    ui = viewer.ui
    await viewer.show("stopped", "/results?runs=run-4")
    await expect(ui.locator(".activity .warnings")).to_contain_text("run-4 has stopped.")
    await expect(ui.locator("a.tile")).to_have_text([re.compile(r"25.0% of tasks scored6 stopped$")] * 2)
    await expect(ui.locator("#ranking tbody tr").first).to_contain_text("25.0%75.018.8 to 93.8")
    await expect(ui.locator("#contests .badge")).to_have_text(["untested", "provisional"])
    await expect(ui.locator("main progress")).to_have_count(0)
    await link(ui, "Compare").click()
    await expect(ui.locator("#comparison .badge")).to_have_text(["untested", "provisional"])
    await link(ui, "Cells").click()
    await expect(ui.locator("#cells .badge").last).to_have_text("stopped")

    await viewer.show("queued", "/findings?runs=run-5")
    await expect(ui.locator("#diagnosis")).to_contain_text("No cell has finished yet.")
    await expect(ui.locator("#diagnosis")).not_to_contain_text("No rule found")


@from_sources("file", "app")
async def test_a_finding_leads_to_its_experiment_and_a_study_to_its_conclusion(viewer, stored):
    ui, finding = viewer.ui, viewer.ui.locator("#finding-claimed_file_absent")
    await viewer.show("small", "/findings?runs=run-1")
    await expect(finding.locator("pre")).to_contain_text("--harness builtin+no-verify --harness builtin")
    await expect(finding.locator(".tried")).to_contain_text("run-2 inconclusive")
    await expect(ui.locator("#unexplained li")).to_have_count(5)
    if viewer.source != "file":
        await expect(ui.locator("#slice option:checked")).to_have_text("split=dev")
        await link(finding, "run-2").click()
        await expect(ui.locator("#comparison h2")).to_contain_text("+100.0 points")
        await link(ui.locator("#bar"), "Runs").click()
        await expect(ui.locator("#runs tbody tr").last).to_contain_text("small · split=dev")

    await link(ui.locator("#bar"), "Studies").click()
    await link(ui, "openai/a on builtin").click()
    study = await stored.mcp.call("get_study", suite="small", model="openai/a")
    await expect(ui.locator("#conclusion h2")).to_have_text("twice confirmed")
    await expect(ui.locator("#conclusion .prose")).to_contain_text(study["summary"])
    await expect(ui.locator("#notes .prose")).to_have_text("Keep get_run's <i>rule</i>.")
    await expect(ui.locator("#variants details[open]")).to_contain_text("Check <b>twice</b>.")
    outcomes = [result["outcome"] for run in study["runs"] for result in run["results"]]
    await expect(ui.locator("#study-runs .badge")).to_have_text(outcomes)
    await viewer.page.set_viewport_size({"width": 390, "height": 800})
    assert await ui.locator("html").evaluate(pages.CUT_OFF) == []


@from_sources("server")
async def test_a_new_note_appears_on_an_open_study(viewer, stored):
    await viewer.show("small", "/study?suite=other&model=dear&harness=x")
    await expect(viewer.ui.locator("#conclusion")).to_be_visible()
    await stored.mcp.call("add_note", run_id="run-6", text="Too dear.")
    await expect(viewer.ui.locator("#notes .prose")).to_have_text("Too dear.", timeout=20_000)


@from_sources("file", "server", "app")
async def test_a_step_has_a_link_a_document_a_download_and_a_free_model_wins_a_budget(viewer):
    ui, page = viewer.ui, viewer.page
    cell = f"/cell?id=run-6.{DEV[0]}.1"
    await viewer.show("long", f"{cell}&step=20")
    await expect(ui.locator("#trace img")).to_have_count(30)
    await expect(ui.locator("#step-19 img")).to_have_js_property("naturalWidth", 600)
    await expect(ui.locator("#step-20 > summary")).to_be_in_viewport()
    await link(ui.locator("#step-21"), "21").click()
    assert await viewer.route() == f"#{cell}&step=21"

    await link(ui, "Files").click()
    await expect(ui.locator(".file img")).to_be_visible()
    if viewer.source == "app":
        await ui.get_by_role("button", name="Download").click()
        await page.wait_for_function("host.downloads.length > 0")
        assert base64.b64decode(await page.evaluate("host.downloads[0].blob")) == PDF
    else:
        async with page.expect_download() as started:
            await ui.get_by_role("button", name="Download").click()
        download = await started.value
        assert (download.suggested_filename, (await download.path()).read_bytes()) == ("sums.pdf", PDF)

    await viewer.show("long", f"/side-by-side?left=run-6.{DEV[0]}.2&right=run-6.{DEV[0]}.3")
    await expect(ui.locator("#aligned > .hint")).to_have_text("They diverge at step 1 of A and step 1 of B.")
    await viewer.show("long", "/results?runs=run-6&budget=0.3")
    await expect(ui.locator(".frontier .is-best")).to_contain_text("free on x100.0 points for $0.00")


@from_sources("file", "server")
async def test_a_findings_count_in_a_comparison_of_two_runs_lists_that_sides_cells(viewer):
    ui = viewer.ui
    await viewer.show("two", "/compare?runs=run-7&baseline=run-1&candidate=run-7")
    await link(ui.locator("#finding-counts"), "3").click()
    await expect(ui.locator("#flagged small")).to_have_text([f"run-1.{task}.1" for task in sorted(DEV[:3])])
    await ui.locator("#flagged a").first.click()
    await expect(ui.locator("#cell-findings")).to_be_visible()
    await viewer.back()
    await expect(ui.locator("#flagged li")).to_have_count(3)


async def test_the_apps_tab_of_a_running_cell_fills_in_when_it_ends(browser, mcp, model):
    may_finish = threading.Event()
    moving = shell("~/bin/apps move_event --event_id budget-review --start 2026-05-15T11:30")
    model.agent = turns(moving, lambda _: Say(str(may_finish.wait(120))))
    await mcp.call("start_run", suite="assistant", tasks=["move-budget-review"], models=["openai/a"])
    url = (await mcp.call("open_viewer", cell_id="run-1.move-budget-review.1"))["url"]

    async with pages.on_server(browser, url) as tab:
        await link(tab.page, "Apps").click()
        await expect(tab.page.locator(".cell")).to_contain_text("This is shown when the cell has ended.")
        may_finish.set()
        await expect(tab.page.locator(".apps ins").first).to_have_text("Fri 15 May 2026, 11:30")


async def test_a_run_shows_its_skills_rates_and_a_cell_the_skills_that_it_opened(
    browser, mcp, model, tmp_path
):
    model.agent = opening_on_request()
    skill = str(write_skill(tmp_path, ["[at once] Price it.", "How dear is it?"], ["What is 2 + 2?"]))
    await mcp.call("add_variant", name="mine", skills=[skill])
    await mcp.call("add_suite", source=skill, name="evals")
    [rates] = (await mcp.run(suite="evals", models=["openai/a"], harnesses=["builtin+mine"]))["skills"]
    [file] = (await mcp.call("export_results", run_id="run-1", format="html"))["paths"]

    async with pages.in_file(browser, file) as tab:
        await expect(tab.page.locator("#skills td > b")).to_have_text(["parcel-rates", "50.0%", "0.0%"])
        await link(tab.page, rates["missed"][0]).click()
        await tab.page.locator("#cells tbody a").first.click()
        await expect(tab.page.locator("#state")).to_contain_text("Skills openednone")
