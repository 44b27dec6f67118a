import os
from collections import defaultdict

import pytest

from tests.support.marks import isolated
from tests.support.suites import CHECKS, returning


async def audit(mcp, suite):
    while (page := await mcp.call("audit_suite", suite=suite))["status"] == "running":
        pass
    found = defaultdict(set)
    for finding in await mcp.every("audit_suite", "findings", suite=suite, limit=3):
        found[finding["kind"]].add(finding["task"])
    return found, page["idle_floor"]


async def test_each_defect_is_found_and_a_sound_task_is_not_named(mcp):
    await mcp.add(
        sound={"id": "shared"},
        twin={"id": "shared"},
        absent={"workspace_files": [{"source": "gone.pdf", "dest": "a.pdf"}]},
        keyed={"files": {"groundtruth/answer": "42"}},
        generous={"checks": returning("{'polite': 1}")},
        brittle={"checks": returning("{'right': (here / 'answer.txt').read_text() == '42\\n'}")},
        online={"checks": "import json, urllib.request\n" + CHECKS},
        unsolved={"solution": "echo 41 > answer.txt"},
        unreadable="Prose.",
    )
    found, floor = await audit(mcp, "small")

    assert found == {
        "duplicate_id": {"twin"},
        "missing_asset": {"absent"},
        "answer_key_staged": {"keyed"},
        "idle_score": {"generous"},
        "grader_crash": {"brittle"},
        "needs_network": {"online"},
        "oracle_fails": {"unsolved"},
        "unsupported": {"unreadable.md"},
    }
    assert floor == 1 / 8
    assert (await mcp.call("list_runs"))["total"] == 0


@isolated
@pytest.mark.real("PAWBENCH_TEST_PAWBENCH")
async def test_the_real_pawbench_has_its_known_defects(mcp):
    await mcp.call("add_suite", source=os.environ["PAWBENCH_TEST_PAWBENCH"], name="pawbench")
    found, floor = await audit(mcp, "pawbench")

    assert found["answer_key_staged"] == {"T140", "T141", "T142"}
    # Some copies lack four large PDFs.
    assert len(found["missing_asset"] - {"T010", "T012", "T058", "T135"}) == 15
    assert (len(found["idle_score"]), found["grader_crash"]) == (50, {"T095"})
    assert floor == pytest.approx(0.099, abs=0.001)
