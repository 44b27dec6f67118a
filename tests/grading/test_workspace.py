"""Laying out a workspace whose folders are very deep, and following its links."""

import cProfile
import pstats

import pytest

from pawbench_mcp.grading.checkers.python_checks import for_checks
from pawbench_mcp.tasks.model.files import FOLDER, Entry, LinkResolver
from tests.support.large import deep_tree, numbered_suite
from tests.support.marks import isolated
from tests.support.suites import SOLVE


def test_twice_the_depth_takes_twice_the_calls():
    [task] = numbered_suite("one", 1).tasks
    calls = []
    for depth in (100, 200):
        profile = cProfile.Profile()
        laid_out = profile.runcall(for_checks, deep_tree(depth), task)
        calls.append(pstats.Stats(profile).total_calls)

        assert (
            laid_out["d/" * (depth - 1) + "l"].target
            == "../" * (depth - 1) + "output/" + "d/" * (depth - 1) + "f"
        )

    assert calls[1] < 2.1 * calls[0]


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ("file", "a/file"),
        ("./../a//file", "a/file"),
        ("/workspace/to-a/file", "a/file"),
        ("../../../workspace/a", "a"),
        ("../to-a/..", ""),
        ("link", None),
        ("absent", None),
        ("absent/../file", None),
        ("../..", None),
        ("/proc/self/cwd/a/file", None),
    ],
)
def test_a_link_leads_where_linux_would_take_it(target, expected):
    tree = {
        "a": FOLDER,
        "a/file": Entry(),
        "a/link": Entry(kind="link", target=target),
        "to-a": Entry(kind="link", target="a"),
    }

    assert LinkResolver(tree, "/workspace").resolve("a/link") == expected


@pytest.mark.slow
@isolated
async def test_a_folder_too_deep_for_a_path_is_cut_with_a_warning_and_the_answer_counts(mcp):
    dig = "import os\nfor _ in range(2500): os.mkdir('d'); os.symlink('d', 'link'); os.chdir('d')"
    await mcp.add(deep={"solution": f'{SOLVE}; mkdir output; cd output; python3 -c "{dig}"'})
    cell = await mcp.only_cell(await mcp.run(suite="small", harnesses=["oracle"]))

    assert cell["score"] == 1
    assert "File name too long" in " ".join(cell["warnings"])
