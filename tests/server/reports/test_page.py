"""The report, in a real browser with no network."""

import shutil
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from playwright.async_api import async_playwright, expect

from pawbench_mcp.sandbox.gateway.trace.model import Step
from tests.support.results import Work, add_in_subsets, command, labelled_tasks, record, write_json
from tests.support.suites import png

pytestmark = pytest.mark.slow

MARKUP = "</script><script>document.title='ran'</script><img src=x onerror=\"document.title='ran'\"><!--"


@asynccontextmanager
async def opened(file):
    """Fails if the page has an error or asks for anything but itself."""
    chromium = shutil.which("chromium") or pytest.skip("Install chromium to test the report.")
    faults = []
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium)
        page = await browser.new_page(offline=True)
        page.on("pageerror", faults.append)
        page.on("console", lambda message: faults.append(message.text))
        page.on("request", lambda request: request.url == Path(file).as_uri() or faults.append(request.url))
        await page.goto(Path(file).as_uri())
        yield page
        await browser.close()
    assert not faults


async def report_on(mcp, run_id):
    return (await mcp.call("export_results", run_id=run_id, format="html"))["paths"][0]


async def test_a_reader_goes_from_the_matrix_by_way_of_a_finding_to_a_cell(mcp, home):
    await mcp.add(**labelled_tasks(28))
    steps = (Step(role="user", text="The prompt."), Step(role="assistant", text="I saved answer.txt."))
    careless = Work(0, steps=steps, files=(("notes.md", b"A draft."), ("chart.png", png())))
    blind = {f"t{number}": 1 if number % 4 else careless for number in range(28)}
    seeing = dict.fromkeys(blind, 1)
    run_id = await record(
        home, {("a", "x"): seeing, ("a", "y"): blind, ("b", "x"): seeing, ("b", "y"): blind}
    )

    async with opened(await report_on(mcp, run_id)) as page:
        await expect(page.locator(".tile b")).to_have_text(["100.0", "75.0"] * 2)
        await expect(page.locator("#shares")).to_contain_text("harness100.0%")

        await page.get_by_role("button", name="Multimodal").click()
        await expect(page.locator(".tile b")).to_have_text(["100.0", "0.0"] * 2)
        await expect(page.locator("#contests b")).to_have_text(["worse"] * 2)
        await page.select_option("#slice", label="capability=Skill_Use")
        await expect(page.locator(".tile b")).to_have_text(["100.0", "66.7"] * 2)

        await page.locator("#findings").get_by_role("button", name="4", exact=True).click()
        await expect(page.locator("#listing tbody tr")).to_have_count(4)
        await page.locator("#listing .link").first.click()
        await expect(page.locator("dialog .cited pre")).to_have_text("I saved answer.txt.")
        await expect(page.locator("dialog table")).to_contain_text("right0.0")
        await page.locator("dialog summary", has_text="notes.md").click()
        await expect(page.get_by_text("A draft.")).to_be_visible()
        await expect(page.locator("dialog img")).to_have_js_property("naturalWidth", 8)


async def test_suites_and_subsets_stand_side_by_side_with_their_versions(mcp, home):
    await add_in_subsets(mcp, "small", labelled_tasks(3), {"t0": "code", "t1": "code", "t2": "web"})
    await add_in_subsets(mcp, "other", labelled_tasks(1), {"t0": "office"})
    first = await record(home, {"t0": 1, "t1": 0.5, "t2": 0})
    second = await record(home, {"t0": 0.25}, suite="other")
    cell = await mcp.call("get_cell", cell_id=f"{first}.t2.1")

    async with opened(await report_on(mcp, f"{first},{second}")) as page:
        await expect(page.locator("#subsets .link")).to_have_text(["other office", "small code", "small web"])
        await expect(page.locator("#subsets b")).to_have_text(["25.0", "75.0", "0.0"])
        await expect(page.locator("#subsets th").nth(2)).to_contain_text("2 tasks · checks")
        await expect(page.locator("#listing .link")).to_have_text([f"{second}.t0.1"])

        await page.get_by_role("button", name="small web").click()
        await expect(page.locator(".tile b")).to_have_text(["0.0"])
        await expect(page.locator("#versions")).to_contain_text(f"version {cell['suite_version']}")
        await expect(page.locator("#versions td")).to_have_text(["t2", cell["environment"]["task_hash"]])


async def test_what_users_and_agents_wrote_stays_text(mcp, home):
    await mcp.add(t0={"name": MARKUP, "labels": {"complexity": MARKUP}})
    work = Work(
        0, steps=(Step(role="assistant", text=MARKUP),), files=(("<b>.html", MARKUP.encode()),), notes=MARKUP
    )
    run_id = await record(home, {(MARKUP, MARKUP): {"t0": work}}, judge="j")

    async with opened(await report_on(mcp, run_id)) as page:
        await page.locator("#listing .link").click()
        await expect(page.locator("dialog pre")).to_have_text([MARKUP] * 3)
        await expect(page.locator("#matrix th").nth(1)).to_have_text(MARKUP)
        await expect(page.locator("img")).to_have_count(0)
        await expect(page).to_have_title("small: benchmark report")


async def test_submissions_alone_make_a_report(environment, tmp_path):
    submission = {"model": "m", "harness": "h", "overall": 0.5, "by_modality": {"text": 0.6}}
    await command(environment, "import", write_json(tmp_path / "one.json", submission))
    await command(environment, "report", "-o", tmp_path / "report.html")

    async with opened(tmp_path / "report.html") as page:
        await page.get_by_role("button", name="Text").click()
        await expect(page.locator(".tile")).to_have_text("60.0")
        await expect(page.locator("#cells")).to_be_hidden()


async def test_a_report_of_4050_long_cells_shows_a_few_at_a_time_and_opens_any(mcp, home):
    tasks = labelled_tasks(150)
    await mcp.add(**tasks)
    steps = tuple(Step(role="assistant", text=f"turn {number} " * 100) for number in range(1, 201))
    pairs = [(f"model-{number // 3}", f"harness-{number % 3}") for number in range(27)]
    file = await report_on(
        mcp, await record(home, dict.fromkeys(pairs, dict.fromkeys(tasks, Work(1, steps))))
    )

    async with opened(file) as page:
        await expect(page.locator("#listing")).to_contain_text("4050 cells")
        assert await page.locator("*").count() < 2000

        await page.select_option("#pair", "model-8 on harness-2")
        await page.fill("#query", "t149")
        await page.get_by_role("button", name="run-1.t149.27").click()
        await expect(page.locator("dialog summary").last).to_contain_text("turn 200")
        await expect(page.locator("dialog")).to_contain_text("steps]")
