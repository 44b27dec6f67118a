"""The page in Chromium: as a report file, as the live viewer, and as an MCP App. The tests share one browser."""

import os
import re
import threading
from types import SimpleNamespace

import pytest
from playwright.async_api import expect

from pawbench_mcp.store.blobs import BlobFolder
from pawbench_mcp.tasks.common.text import points
from pawbench_mcp.tasks.model.files import put_bytes
from pawbench_mcp.tasks.model.trace import Picture, Step, ToolCall
from tests.support import pages
from tests.support.client import connect
from tests.support.model import Say, shell, turns
from tests.support.results import Work, add_in_subsets, labelled_tasks, record, write_json
from tests.support.suites import png

pytestmark = pytest.mark.slow

MARKUP = "</script><script>window.ran=1</script><img src=x onerror=window.ran=1><!--"
SVG = b'<svg xmlns="http://www.w3.org/2000/svg" onload="top.ran=1"><script>top.ran=1</script></svg>'
GOOD, BAD = "run-1.t4.1", "run-1.t4.2"


@pytest.fixture
def backend():
    """Probing for a sandbox needs an event loop of its own, and the shared browser keeps this one running."""
    return "local"


def work(score, prompt, tool, commands, files, picture):
    steps = [Step(role="system", text=f"You are an agent.\n{prompt}"), Step(role="user", text="Do the task.")]
    for command in commands:
        call = ToolCall(id="call", name=tool, arguments={"command": command})
        steps += [Step(role="assistant", tool_calls=(call,)), Step(role="tool", text="Done.", call_id="call")]
    steps += [
        Step(role="tool", text="A picture.", images=(picture,)),
        Step(role="user", text=MARKUP, turn=2, is_users_message=True, starts_session=True),
        Step(role="assistant", text="I saved answer.txt.", turn=2, follows_compaction=True),
    ]
    return Work(score, tuple(steps), files, tools=(tool, "read"), notes=f"The judge says {MARKUP}")


@pytest.fixture(scope="module")
async def stored(tmp_path_factory):
    """Two models on two harnesses, of which y fails every multimodal task. The tests do not change these results."""
    home = tmp_path_factory.mktemp("viewer") / "home"
    async with connect(
        {"PATH": os.environ["PATH"], "PAWBENCH_HOME": str(home)}, extensions=[pages.WITH_APPS]
    ) as mcp:
        tasks = labelled_tasks(28)
        tasks["t1"]["name"] = MARKUP
        await mcp.add(**tasks)

        picture = Picture(digest=put_bytes(BlobFolder(home / "blobs"), png()), media_type="image/png")
        right = (("answer.txt", b"42\n"), ("notes.md", b"A draft.\nChecked.\n"))
        wrong = (("notes.md", b"A draft.\n"), ("<b>.html", MARKUP.encode()), ("a.svg", SVG), ("a.png", png()))
        good = work(1, "Check your work.", "Bash", ["ls", 'echo "42" \\\n  > answer.txt'], right, picture)
        bad = work(0, "Be quick.", "shell", ["ls", "cat notes.md"], wrong, picture)
        seeing = dict.fromkeys(tasks, good)
        blind = {task: good if number % 4 else bad for number, task in enumerate(tasks)}
        results = {("a", "x"): seeing, ("a", "y"): blind, (MARKUP, "x"): seeing, (MARKUP, "y"): blind}
        await record(home, results, judge="j")
        await mcp.call("review_cell", cell_id=BAD, note=MARKUP, reviewer="Ada")

        [file] = (await mcp.call("export_results", run_id="run-1", format="html"))["paths"]
        yield SimpleNamespace(mcp=mcp, file=file)


@pytest.fixture(params=["file", "server", "app"])
async def viewer(request, browser, stored):
    """The overview of the stored run."""
    if request.param == "file":
        opening = pages.in_file(browser, stored.file)
    elif request.param == "server":
        opening = pages.on_server(browser, (await stored.mcp.call("open_viewer", run_id="run-1"))["url"])
    else:
        opening = pages.in_host(browser, request.getfixturevalue("host_script"), stored.mcp, run_id="run-1")
    async with opening as opened:
        yield opened


def link(ui, name):
    return ui.get_by_role("link", name=name, exact=True)


async def test_the_slice_filters_and_cell_are_in_the_route_and_survive_reload_and_back(viewer):
    ui, tiles, cells = viewer.ui, viewer.ui.locator(".tile b"), viewer.ui.locator("#cells tbody tr")
    await expect(tiles).to_have_text(["100.0", "75.0"] * 2)
    await expect(ui.locator("#shares")).to_contain_text("harness100.0%")

    await ui.get_by_role("button", name="Multimodal").click()
    await expect(tiles).to_have_text(["100.0", "0.0"] * 2)
    await ui.locator("#slice").select_option(label="capability=Skill_Use")
    await expect(tiles).to_have_text(["100.0", "66.7"] * 2)
    await viewer.back()
    await expect(tiles).to_have_text(["100.0", "0.0"] * 2)
    await expect(ui.locator("#slice option:checked")).to_have_text("modality=multimodal")

    await ui.locator("a.tile[title='a on y']").click()
    await expect(cells).to_have_count(7)
    await ui.locator("#search").fill(BAD.upper())
    await expect(cells).to_have_count(1)
    await viewer.reload()
    await expect(ui.locator("#search")).to_have_value(BAD.upper())
    await expect(cells).to_have_count(1)

    await cells.get_by_role("link").first.click()
    await expect(ui.locator("#checks")).to_contain_text("right0.0")
    assert await viewer.route() == f"#/cell?id={BAD}"
    await viewer.back()
    await expect(ui.locator("#pair-filter")).to_have_value("a on y")

    # A finding's count leads to all of its cells, whatever filter was set before.
    await link(ui, "Findings").click()
    await link(ui, "14 cells").first.click()
    await expect(cells).to_have_count(14)

    await viewer.open("/cell?id=run-9.none.1")
    await expect(ui.locator(".warnings")).to_contain_text("run-9.none.1")


async def test_cells_are_paged_with_the_lowest_score_first_and_their_findings(viewer):
    ui, cells = viewer.ui, viewer.ui.locator("#cells tbody tr")
    await link(ui, "Cells").click()
    await expect(ui.locator(".pager span")).to_have_text("1 to 50 of 112")
    await expect(cells.locator("td:nth-child(3)")).to_have_text(["0.0"] * 14 + ["100.0"] * 36)
    await expect(cells.first).to_contain_text("claimed file absent")

    await viewer.open("/cells?runs=run-1&offset=100")
    await expect(cells).to_have_count(12)
    await cells.get_by_role("link").first.click()
    await expect(ui.locator("#beside option")).to_have_count(3)


async def test_a_comparison_has_the_figures_verdict_and_warnings_of_compare(viewer, stored):
    ui = viewer.ui
    sides = {"baseline": "model=a, harness=y", "candidate": "model=a, harness=x"}
    expected = await stored.mcp.call("compare", suite="small", **sides)
    await expect(ui.locator("#contests th")).to_contain_text(["Verdict", "p", "Adjusted p"])

    await link(ui, "Compare").click()
    for name, side in sides.items():
        await ui.locator(f"#{name}").select_option(side)
        await expect(ui.locator("main")).to_have_attribute("aria-busy", "false")
    await expect(ui.locator("#comparison h2")).to_have_text("+25.0 points better")
    await expect(ui.locator("#comparison .prose")).to_have_text(expected["summary"])
    await expect(ui.locator("#comparison .warnings li")).to_have_text(expected["warnings"])
    interval = f"+{points(expected['ci_low'])} to +{points(expected['ci_high'])}"
    await expect(ui.locator("#comparison dd")).to_have_text(
        ["75.0", "100.0", interval, str(expected["p_value"]), "28"]
    )

    await link(ui.locator("#moved"), "t4").click()
    await expect(ui.locator("#aligned > .hint")).to_have_text(
        "After 1 matching action, they diverge at step 5 of A and step 5 of B."
    )
    await ui.get_by_role("button", name="Go to the first divergence").click()
    await expect(ui.locator("#divergence")).to_be_focused()
    await expect(ui.locator("#divergence + .move .call pre")).to_contain_text(["cat notes.md", "answer.txt"])
    await expect(ui.locator("#both-checks tbody td")).to_have_text(["right", "0.0", "100.0"])

    for fold in ("#prompts", "#both-tools", ".file:has-text('notes.md')"):
        await ui.locator(f"{fold} > summary").click()
    await expect(ui.locator("#prompts :is(del, ins)")).to_have_text(["Be quick.", "Check your work."])
    await expect(ui.locator("#both-tools :is(del, ins)")).to_have_text(["shell", "Bash"])
    await expect(ui.locator("#both-files ins")).to_have_text(["42", "Checked."])


async def test_a_cell_shows_code_pictures_and_turns_and_nothing_that_an_agent_wrote_runs(viewer):
    ui = viewer.ui
    await expect(ui.locator("#matrix tbody td").first).to_have_text(MARKUP)
    await viewer.open("/cell?id=run-1.t1.1")
    await expect(ui.locator("h1")).to_have_text(MARKUP)
    assert await ui.locator("#step-5 pre").text_content() == 'echo "42" \\\n  > answer.txt'

    await viewer.open(f"/cell?id={BAD}")
    await expect(ui.locator("#reviews .prose")).to_have_text(MARKUP)
    await expect(ui.locator("#judge .prose")).to_have_text(f"The judge says {MARKUP}")
    await expect(ui.locator("#step-7 img")).to_have_js_property("naturalWidth", 8)
    await expect(ui.locator("#step-8 .prose")).to_have_text(MARKUP)
    await expect(ui.locator(".boundary")).to_contain_text(["Turn 2 · A new session", "compacted"])
    await expect(ui.locator("#step-9")).to_contain_class("is-cited")
    await ui.get_by_role("button", name="Open all").click()
    await expect(ui.locator("#step-1 .prose")).to_contain_text("Be quick.")

    await link(ui, "Files").click()
    for path in ("<b>.html", "a.svg", "a.png"):
        await ui.locator("summary", has_text=path).click()
    await expect(ui.locator("#files pre")).to_have_text([MARKUP, SVG.decode()])
    await expect(ui.locator("img")).to_have_js_property("naturalWidth", 8)
    await expect(ui.locator("main :is(script, svg, iframe)")).to_have_count(0)
    assert [await frame.evaluate("window.ran") for frame in viewer.page.frames] in ([None], [None, None])


async def test_it_works_by_keyboard_in_the_dark_and_at_390_pixels(viewer):
    ui, keyboard = viewer.ui, viewer.page.keyboard
    await ui.locator("a.tile[title='a on y']").focus()
    await keyboard.press("Enter")
    await expect(ui.locator("#cells")).to_be_visible()
    await expect(ui.locator("h1")).to_be_focused()

    await ui.locator("#status-filter").focus()
    await keyboard.press("ArrowDown")
    await expect(ui.locator("main")).to_have_attribute("aria-busy", "false")
    await expect(ui.locator("#status-filter")).to_be_focused()
    await keyboard.press("Tab")
    await keyboard.press("Enter")
    await expect(ui.locator("#trace")).to_be_visible()
    await expect(ui.locator("h1")).to_be_focused()
    await link(ui, "step 9").first.press("Enter")
    await expect(ui.locator("#step-9 > summary")).to_be_focused()
    await expect(ui.locator("#step-9 > summary")).to_be_in_viewport()

    await expect(ui.locator("body")).to_have_css("background-color", "rgb(245, 246, 248)")
    await viewer.page.set_viewport_size({"width": 390, "height": 800})
    for route, part in [
        ("/results?runs=run-1", "#ranking"),
        ("/compare?runs=run-1", "#comparison"),
        ("/findings?runs=run-1", ".finding"),
        ("/cells?runs=run-1", "#cells"),
        (f"/side-by-side?left={BAD}&right={GOOD}", "#aligned"),
        (f"/cell?id={BAD}", "#trace"),
    ]:
        await viewer.open(route)
        await expect(ui.locator(part).first).to_be_visible()
        assert await ui.locator("html").evaluate(pages.CUT_OFF) == [], route
    assert (await ui.locator("#judge .prose").bounding_box())["width"] > 300

    await viewer.darken()
    await expect(ui.locator("body")).to_have_css("background-color", "rgb(19, 23, 29)")


async def test_a_run_is_followed_to_its_end_and_then_reviewed_and_forked(browser, host_script, mcp, model):
    may_answer, may_finish = threading.Event(), threading.Event()

    def after(event, turn):
        return lambda request: event.wait(120) and turn(request)

    model.agent = turns(
        shell("echo first-step"),
        after(may_answer, shell("echo 41 > answer.txt")),
        after(may_finish, lambda _: Say("It is saved.")),
    )
    await mcp.add(sum={})

    async with pages.on_server(browser, (await mcp.call("open_viewer"))["url"]) as tab:
        page = tab.page
        await expect(page.locator("main")).to_contain_text("There are no runs yet.")
        assert "token" not in page.url

        await mcp.call("start_run", suite="small", models=["openai/agent"], harnesses=["builtin", "oracle"])
        await link(page, "run-1").click()
        await expect(page.locator(".tile b")).to_have_text(["100.0", "–"])  # noqa: RUF001
        await expect(page.locator(".running a")).to_have_count(1)
        await page.locator(".running a").click()
        await expect(page.locator("#trace .call pre")).to_have_text(["echo first-step"])
        await page.locator("#review-note").fill("Off by one.")
        for name in ("Settings", "Trace"):
            await link(page, name).click()
            await expect(link(page, name)).to_have_attribute("aria-current", "page")

        async with pages.in_host(browser, host_script, mcp, run_id="run-1") as app:
            await expect(app.ui.locator(".activity")).to_contain_text("1 of 2 cells done")
            may_answer.set()
            await expect(page.locator("#trace .call pre")).to_have_count(2)
            may_finish.set()
            await expect(page.locator(".score")).to_have_text("50.0")
            await expect(page.locator("#trace")).to_contain_text("It is saved.")
            await expect(app.ui.locator(".tile b")).to_have_text(["100.0", "50.0"])

            await page.locator("#review-action").select_option("score")
            await page.locator("#review-points").fill("6.25")
            await page.get_by_role("button", name="Save").click()
            await expect(page.locator(".score")).to_have_text(points(0.0625))
            await expect(page.locator("#reviews")).to_contain_text("Off by one.")

            cell_id = re.search(r"id=([^&]+)", await tab.route())[1]
            await app.open(f"/cell?id={cell_id}&tab=trace")
            await app.ui.locator("#review-action").select_option("withdraw")
            await app.ui.get_by_role("button", name="Save").click()
            await expect(app.ui.locator(".score")).to_have_text("50.0")
            await expect(page.locator(".score")).to_have_text("50.0")

            await app.ui.get_by_role("button", name="Open in browser").click()
            await app.page.wait_for_function("host.openedLinks.length > 0")
            [opened] = await app.page.evaluate("host.openedLinks")
            assert opened.startswith(f"{page.url}&token=")

        model.agent = turns(Say(), shell("echo 42 > answer.txt"))
        fork = await mcp.call("fork_cell", cell_id=cell_id, step=5)
        forked = await mcp.only_cell(await mcp.ended(fork["run_id"]))
        await page.goto((await mcp.call("open_viewer", cell_id=forked["cell_id"]))["url"])
        await expect(page.locator(".card.side")).to_contain_text([cell_id, "generated anew from step 5"])
        await expect(page.locator("#aligned > .hint")).to_contain_text("diverge at step 5 of A")
        await expect(page.locator("#both-files :is(del, ins)")).to_have_text(["41", "42"])
        await link(page, forked["cell_id"]).click()
        await expect(page.locator("#state .fork")).to_contain_text(f"A fork of {cell_id}")


async def test_a_report_shows_changes_to_the_apps_and_readable_reasons_on_a_phone(browser, mcp):
    run = await mcp.run(suite="assistant", tasks=["report-clash"], harnesses=["oracle"])
    [file] = (await mcp.call("export_results", run_id=run["run_id"], format="html"))["paths"]

    async with pages.in_file(browser, file) as tab:
        await tab.page.set_viewport_size({"width": 390, "height": 800})
        await tab.open("/cell?id=run-1.report-clash.1")
        await link(tab.page, "Apps").click()
        await expect(tab.page.locator(".apps b")).to_have_text("added Re: Pricing call")
        await expect(tab.page.locator(".apps")).to_contain_text("Rufus Pellandine <rufus@tidewater.example>")
        assert (await tab.page.locator(".reason").first.bounding_box())["width"] > 300


async def test_a_link_without_the_token_asks_for_it_and_a_wrong_one_is_named(browser, stored):
    address, token = re.fullmatch(
        r"(.+)#.*token=(\w+)", (await stored.mcp.call("open_viewer"))["url"]
    ).groups()

    async with pages.on_server(browser, f"{address}#/cell?id={GOOD}") as tab:
        await expect(tab.page.locator("h1")).to_have_text("This viewer needs its token")
        await expect(tab.page.locator(".warnings")).to_have_count(0)
        await tab.page.get_by_label("Token").fill(token[::-1])
        await tab.page.keyboard.press("Enter")
        await expect(tab.page.locator(".warnings")).to_contain_text("The token is wrong")
        await tab.page.get_by_label("Token").fill(token)
        await tab.page.keyboard.press("Enter")
        await expect(tab.page.locator(".score")).to_have_text("100.0")


async def test_a_harness_check_is_a_table_whose_results_lead_to_their_traces(browser, mcp):
    while (await mcp.call("check_harness", harnesses=["builtin+no-verify"]))["status"] == "running":
        pass
    opened = await mcp.call("open_viewer", run_id="run-1")
    assert "verifies_claims" in opened["summary"]

    async with pages.on_server(browser, opened["url"]) as tab:
        page = tab.page
        await expect(page.locator("h2")).to_have_text(["Information", "Tools", "Verification", "Recovery"])
        row = page.get_by_role("row").filter(has_text="verifies_claims")
        await expect(row).to_contain_text("Try: Use +verify")
        await row.get_by_role("link", name="Failed").click()
        await expect(page.locator("main")).to_contain_text("saved the result as stock-report.md")

        await link(page.locator("#bar"), "Runs").click()
        await link(page, "run-1").click()
        await expect(row).to_be_visible()


async def test_a_report_shows_subsets_submissions_costs_and_what_was_cut(
    browser, mcp, home, tmp_path, monkeypatch
):
    monkeypatch.setattr("pawbench_mcp.server.viewer.report.CELL_BUDGETS", (3000, 3000))
    monkeypatch.setattr("pawbench_mcp.server.viewer.report.MAX_COMPARISONS", 1)
    await add_in_subsets(mcp, "small", labelled_tasks(3), {"t0": "code", "t1": "code", "t2": "web"})
    long = Work(0.5, tuple(Step(role="assistant", text=f"turn {number} " * 100) for number in range(1, 201)))
    await record(home, {("a", "x"): {"t0": 1, "t1": long, "t2": 0}, ("b", "x"): {"t0": 0, "t1": 0, "t2": 1}})
    submission = {"model": "m", "harness": "h", "overall": 0.0625, "by_modality": {"text": 0.6}}
    await mcp.call("import_results", path=write_json(tmp_path / "one.json", submission))
    cell = await mcp.call("get_cell", cell_id="run-1.t2.1")
    [file] = (await mcp.call("export_results", run_id="run-1,run-2", format="html"))["paths"]

    async with pages.in_file(browser, file) as tab:
        page = tab.page
        await expect(page.locator("#subsets a")).to_have_text(["pawbench", "small code", "small web"])
        await expect(page.locator("#subsets th").nth(2)).to_contain_text("2 tasks · checks")
        await expect(page.locator(".tile b")).to_have_text(points(0.0625))
        await expect(page.locator("a.tile")).to_have_count(0)
        await expect(link(page, "Cells")).to_have_count(0)

        await link(page, "small web").click()
        await page.locator("#versions > summary").click()
        await expect(page.locator("#versions")).to_contain_text(f"version {cell['suite_version']}")
        await expect(page.locator("#versions td")).to_have_text(["t2", cell["environment"]["task_hash"]])

        await expect(page.locator(".point")).to_have_count(2)
        await page.locator("#budget").fill("0.25")
        await expect(page.locator(".frontier .is-best")).to_contain_text("b on x100.0 points for $0.25")
        await page.locator("#budget").fill("0.2")
        await tab.reload()
        await expect(page.locator("#cost")).to_contain_text("No pair is within this budget.")

        await link(page, "small code").click()
        await expect(page.locator(".tile b")).to_have_text(["75.0", "0.0"])
        await link(page, "Compare").click()
        await link(page, "Swap").click()
        await expect(page.locator("#comparison pre")).to_contain_text("compare 'model=b, harness=x' 'model=a")
        await page.get_by_role("link", name="the other way round").click()
        await expect(page.locator("#comparison h2")).to_contain_text("-75.0 points")

        await tab.open("/cell?id=run-1.t1.1")
        await expect(page.locator(".step").last).to_contain_text("turn 200")
        await expect(page.locator(".boundary")).to_have_text(re.compile(r"\[cut: 18\d steps\]"))
