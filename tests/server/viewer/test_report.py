"""What a report file holds. test_page.py shows it in a browser."""

import random

import pytest
from PIL import Image

from pawbench_mcp.server.viewer.page import joined_script
from pawbench_mcp.tasks.model.files import put_bytes
from pawbench_mcp.tasks.model.trace import Picture, Step
from tests.support.pages import embedded
from tests.support.results import Work, labelled_tasks, record


async def report_on(mcp, run_ids):
    return (await mcp.call("export_results", run_id=run_ids, format="html"))["paths"][0]


@pytest.mark.slow
async def test_every_stored_comparison_and_contest_is_what_compare_gives(mcp, home):
    luck = random.Random(3)
    tasks = labelled_tasks(12)
    await mcp.add(**tasks)

    def outcomes(lowest):
        return {task: Work(round(luck.uniform(lowest, lowest + 0.5), 2), files=()) for task in tasks}

    await record(home, {("a", "x"): outcomes(0.5), ("a", "y"): outcomes(0.3) | {"t1": "error"}}, judge="j")
    await record(home, {("b", "x"): outcomes(0.2), ("b", "y"): outcomes(0)}, judge="k")
    file = await report_on(mcp, "run-1,run-2")
    [stored] = embedded(file, "comparisons")
    checked = [one for one in stored if one["slice"] in ("all tasks", "complexity=L2")]

    assert sum(one["slice"] == "complexity=L2" for one in stored) == 4 * 3 + 2 + 2
    assert ("run-1", "run-2") in [(one["baseline"], one["candidate"]) for one in checked]
    assert any(len(one["comparison"]["warnings"]) > 1 for one in checked)
    for one in checked:
        sides = {name: one[name] for name in ("baseline", "candidate", "slice", "suite")}
        expected = await mcp.call("compare", **sides)
        reworded = {"by_slice": one["comparison"]["by_slice"][:12], "next": expected["next"]}
        assert one["comparison"] | reworded == expected

    overall = {
        (one["baseline"], one["candidate"]): one["comparison"] for one in stored if "=" not in one["slice"]
    }
    contests = embedded(file, "data")["answers"]["overview"][0]["answer"]["contests"]
    assert len(contests) == 4
    for contest in contests:
        assert contest["change"].items() <= overall[tuple(contest["sides"])].items()
        assert contest["adjusted_p_value"] >= contest["change"]["p_value"]


@pytest.mark.slow
async def test_models_are_still_compared_when_baselines_are_added(mcp, home):
    await mcp.add(t0={})
    pairs = [*((f"m{number}", "x") for number in range(5)), ("none", "oracle"), ("none", "noop")]
    await record(home, {pair: {"t0": 1} for pair in pairs})
    contests = embedded(await report_on(mcp, "run-1"), "data")["answers"]["overview"][0]["answer"]["contests"]

    assert [(contest["baseline"], contest["candidate"]) for contest in contests] == [
        ("m0 on x", f"m{number} on x") for number in range(1, 5)
    ]


@pytest.mark.slow
async def test_small_cells_leave_their_budget_to_a_browser_cell(mcp, home, blobs, tmp_path, monkeypatch):
    monkeypatch.setattr("pawbench_mcp.server.viewer.report.TEXT_BUDGET", 2_000_000)
    Image.effect_noise((160, 160), 80).save(tmp_path / "screen.png")
    picture = Picture(digest=put_bytes(blobs, (tmp_path / "screen.png").read_bytes()), media_type="image/png")
    browsing = Work(1, (Step(role="tool", action="click", images=(picture,)),) * 40)
    await mcp.add(t0={})
    await record(home, {("a", "x"): {"t0": browsing}, ("none", "noop"): {"t0": [0] * 140}})

    assert len(embedded(await report_on(mcp, "run-1"), "details")[0]["screens"]) == 40


async def test_the_graded_file_comes_before_scratch_files_and_the_rest_are_counted(mcp, home):
    scratch = tuple((f"scratch-{number}.txt", b"x") for number in range(120))
    await mcp.add(t0={"prompt": "Write output/tags.csv."})
    await record(home, {"t0": Work(1, files=(*scratch, ("output/tags.csv", b"a,b")))})
    [detail] = embedded(await report_on(mcp, "run-1"), "details")

    assert (detail["files"][0]["path"], detail["files"][0]["text"]) == ("output/tags.csv", "a,b")
    assert (len(detail["files"]), detail["listing"]["file_count"]) == (100, 121)


def test_each_module_is_defined_once_and_after_those_that_it_imports(tmp_path):
    (tmp_path / "parts").mkdir()
    (tmp_path / "base.js").write_text("export const one = 1;\nconst hidden = 2;\n")
    (tmp_path / "parts/two.js").write_text(
        'import { one } from "../base.js";\nexport async function two() {}\n'
    )
    (tmp_path / "main.js").write_text(
        'import {\n  two,\n} from "./parts/two.js";\nimport { one } from "./base.js";\n'
    )
    lines = joined_script(tmp_path, "main.js").splitlines()

    assert [line.split('"')[1] for line in lines if line.startswith("modules")] == [
        "base.js",
        "parts/two.js",
        "main.js",
    ]
    assert [line for line in lines if line.startswith("return")] == [
        "return { one };",
        "return { two };",
        "return {  };",
    ]
    assert not [line for line in lines if line.startswith(("import", "export"))]
