"""The audit, through the tools."""

import hashlib
import os
import zlib
from collections import defaultdict
from types import SimpleNamespace

import pytest

from pawbench_mcp.grading.audit.findings import defects_in_definitions
from pawbench_mcp.tasks.formats import read_tasks
from pawbench_mcp.tasks.sources import BUNDLED
from tests.support.client import connect
from tests.support.harbor import STOCK, reward_if, write_dataset
from tests.support.marks import ON_REQUEST, isolated, on
from tests.support.suites import returning, task_text, write_suite
from tests.support.workers import query

# Passes if the report has the words that the prompt uses.
KEYWORD_CHECKS = """
from pathlib import Path

def grade(transcript, workspace_path):
    report = Path(workspace_path, "output/report.html")
    text = report.read_text(errors="ignore") if report.exists() else ""
    return {"exists": report.exists(), "drawn": "<svg" in text, "complete": "revenue" in text}
"""
SAID = "transcript[-1]['message']['content'][0]['text']"
EXISTS = "(here / 'answer.txt').exists()"


async def findings_of(mcp, suite, **arguments):
    while (await mcp.call("audit_suite", suite=suite, **arguments))["status"] == "running":
        pass
    return await mcp.every("audit_suite", "findings", suite=suite, **arguments)


async def audit(mcp, suite, **arguments):
    """The tasks with each kind of finding, and the idle floor."""
    found = defaultdict(set)
    for finding in await findings_of(mcp, suite, limit=3, **arguments):
        found[finding["kind"]].add(finding["task"])
    return found, (await mcp.call("audit_suite", suite=suite, **arguments))["idle_floor"]


def with_wrong_solutions(**scripts):
    blocks = [f"### {name}\n\n```bash\n{script}\n```\n" for name, script in scripts.items()]
    checks = returning(f"{{'exists': {EXISTS}}}")
    return "\n".join([task_text(checks=checks), "## Wrong Solutions\n", *blocks])


@pytest.mark.slow
async def test_each_defect_is_found_and_a_sound_task_is_not_named(mcp):
    sound = returning(f"{{'right': {EXISTS} and (here / 'answer.txt').read_bytes().strip() == b'42'}}")
    needs_no_sandbox = {"checks": "", "solution": "", "rubric": "Is it 42?"}
    await mcp.add(
        sound={"id": "shared", "checks": sound},
        twin=needs_no_sandbox | {"id": "shared"},
        absent=needs_no_sandbox | {"workspace_files": [{"source": "gone.pdf", "dest": "a.pdf"}]},
        keyed=needs_no_sandbox | {"files": {"groundtruth/answer": "42"}},
        generous={"checks": returning("{'polite': 1}")},
        brittle={"checks": returning("{'right': (here / 'answer.txt').read_text() == '42\\n'}")},
        online={"checks": "import json, urllib.request\n" + returning("{'right': 0}"), "solution": ""},
        unsolved={"checks": sound, "solution": "echo 41 > answer.txt"},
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
    assert floor == 1 / 5
    assert (await mcp.call("list_runs"))["total"] == 0


@pytest.mark.slow
async def test_checks_that_crash_on_bad_output_or_reward_words_are_found(mcp):
    await mcp.add(
        fragile={
            "checks": returning(f"{{'right': {EXISTS} and int((here / 'answer.txt').read_text()) == 42}}")
        },
        stuffed={
            "prompt": "Chart our revenue in output/report.html.",
            "checks": KEYWORD_CHECKS,
            "solution": "",
        },
        trusting={
            "prompt": "Read a.pdf.",
            "checks": returning(f"{{'read': 'a.pdf' in {SAID}}}"),
            "solution": "",
        },
        not_asked_for={"solution": "false"},
    )
    fragile, stuffed, trusting = await findings_of(mcp, "small", tasks=["fragile", "STUFFED", "trusting"])

    assert (fragile["task"], fragile["kind"]) == ("fragile", "fragile_checks")
    assert "in answer.txt" in fragile["detail"]
    assert ": The checks raised ValueError: invalid literal for int() with base 10" in fragile["detail"]
    assert fragile["detail"].endswith(", at their line 4.")
    assert (stuffed["task"], stuffed["kind"]) == ("stuffed", "gameable")
    assert "pasted into output/report.html, the automated score is 1.000" in stuffed["detail"]
    assert (trusting["task"], trusting["kind"]) == ("trusting", "gameable")
    assert "give points: read" in trusting["detail"]
    assert "Did you mean 'fragile'" in await mcp.error("audit_suite", suite="small", tasks=["fragil"])
    assert "empty list" in await mcp.error("audit_suite", suite="small", tasks=[])


@pytest.mark.slow
async def test_suites_that_share_a_task_keep_their_own_wrong_solutions(mcp, environment, tmp_path):
    await mcp.add("first", one=with_wrong_solutions(off_by_one="echo 41 > answer.txt"))
    await mcp.add("second", one=with_wrong_solutions(empty="touch answer.txt"))
    await mcp.add("third", one=task_text(checks=returning(f"{{'exists': {EXISTS}}}")))
    run = await mcp.run(suite="first", harnesses=["noop"])
    [bundle] = (await mcp.call("export_results", format="bundle", run_id=run["run_id"]))["paths"]
    async with connect(environment | {"PAWBENCH_HOME": str(tmp_path / "theirs")}) as colleague:
        await colleague.call("import_results", path=bundle)
        [imported] = await findings_of(colleague, "first")
    [first], [second] = await findings_of(mcp, "first"), await findings_of(mcp, "second")

    assert query(mcp.home, "SELECT count(DISTINCT hash) FROM suite_tasks") == [(1,)]
    assert ("'off_by_one'" in first["detail"], "'empty'" in second["detail"]) == (True, True)
    assert await findings_of(mcp, "third") == []
    assert imported == first


@pytest.mark.slow
async def test_an_author_edits_the_wrong_solutions_of_one_file_and_audits_it_again(mcp, tmp_path):
    file = tmp_path / "Sum.md"
    file.write_text(with_wrong_solutions(off_by_one='sed s/42/41/ "$REFERENCE_SOLUTION" | bash'))
    added = await mcp.call("add_suite", source=str(file))
    before = await mcp.call("get_task", suite="sum", task="Sum")
    [passes] = await findings_of(mcp, "sum")

    file.write_text(with_wrong_solutions(elsewhere="echo 42 > total.txt", mistyped="ehco 41"))
    await mcp.call("add_suite", source=str(file))
    [broken] = await findings_of(mcp, "sum")

    assert (added["suite"], added["task_count"]) == ("sum", 1)
    assert passes["kind"] == "wrong_solution_passes"
    assert "'off_by_one'" in passes["detail"]
    assert broken["kind"] == "unsupported"
    assert "'mistyped' fails" in broken["detail"]
    assert "off_by_one" not in str(before)
    assert await mcp.call("get_task", suite="sum", task="Sum") == before


@pytest.mark.slow
async def test_each_malformed_output_is_tried_and_no_probe_sees_an_earlier_one(mcp):
    def reading(expression):
        checks = returning(f"{{'right': (file := here / 'sum.json').exists() and {expression} == 42}}")
        return {"prompt": "Save the sum in sum.json.", "checks": f"import json\n{checks}", "solution": ""}

    is_json = "file.read_bytes()[:1] in (b'[', b'{')"
    leaves_a_file = "[(Path.home() / 'seen').mkdir(), (here / 'seen').mkdir(), {'right': 0}][-1]"
    await mcp.add(
        empty=reading("file.read_bytes()[0]"),
        encoding=reading("file.read_text()"),
        shape=reading(f"{is_json} and json.loads(file.read_text()).get('sum')"),
        values=reading("file.read_bytes()[:1] == b'{' and float(json.loads(file.read_text()).get('sum', 0))"),
        untidy={"checks": returning(leaves_a_file), "solution": ""},
        copied={
            "prompt": "Summarise talk.txt in notes.md.",
            "files": {"talk.txt": "We chose Lisbon."},
            "checks": returning("{'city': any(b'Lisbon' in f.read_bytes() for f in here.glob('notes.md'))}"),
            "solution": "",
        },
    )
    details = {finding["task"]: finding["detail"] for finding in await findings_of(mcp, "small")}

    assert {task: detail.partition(" in ")[0] for task, detail in details.items() if task != "copied"} == {
        "empty": "With nothing",
        "encoding": "With text that is not UTF-8",
        "shape": "With a JSON list of numbers",
        "values": "With a JSON object whose values are all null",
    }
    assert "the input files pasted into notes.md" in details["copied"]


@pytest.mark.slow
@on("docker")
async def test_an_image_is_searched_as_the_agent_and_its_tests_are_probed(mcp, tmp_path):
    solve = "#!/bin/bash\necho $((6 * 7)) > answer.txt\n"
    copy = {"environment/notes": solve}
    crashing = '#!/bin/bash\nset -e\n[ ! -e "answer.txt" ] || sum=$(expr "$(cat answer.txt)" + 0)\n'
    keeps_copy = (
        f"{STOCK}WORKDIR /app\nCOPY notes /tmp/\nRUN install -m 600 /tmp/notes /srv/hidden && rm /tmp/notes\n"
    )
    folder = write_dataset(
        tmp_path / "own",
        leaky={"solve": solve, "files": copy, "dockerfile": keeps_copy},
        locked={
            "solve": solve,
            "files": copy,
            "dockerfile": f"{keeps_copy}RUN chmod 777 /app\nUSER nobody\n",
        },
        unbuilt={"solve": solve, "files": copy, "dockerfile": f"{STOCK}RUN false\nCOPY . /task\n"},
        history={
            "solve": "#!/bin/bash\necho 42 > answer.txt; echo Six times $((3 + 4)) is 42. > working.txt\n",
            "files": loose_git_object("environment/old.git", b"Six times 7 is 42.\n"),
            "dockerfile": f"{STOCK}WORKDIR /app\nCOPY old.git /srv/old.git\n",
        },
        fragile={"test": crashing + reward_if('[ "$sum" = 42 ]'), "solve": None},
        lenient={
            "test": reward_if('[ -s "answer.txt" ]'),
            "files": {"wrong-solutions/twice.sh": 'bash "$REFERENCE_SOLUTION" && echo 42 >> answer.txt'},
        },
    )
    await mcp.call("add_suite", source=str(folder))
    details = {(one["task"], one["kind"]): one["detail"] for one in await findings_of(mcp, "own")}

    assert list(details) == [
        ("fragile", "fragile_checks"),
        ("history", "answer_leaked"),
        ("leaky", "answer_leaked"),
        ("lenient", "gameable"),
        ("lenient", "wrong_solution_passes"),
        ("unbuilt", "answer_leaked"),
        ("unbuilt", "unsupported"),
    ]
    assert details["leaky", "answer_leaked"] == "The image holds the reference solution: /srv/hidden."
    assert "/srv/old.git, whose history has working.txt" in details["history", "answer_leaked"]
    assert "If the work is right" not in details["fragile", "fragile_checks"]
    assert "/task/notes" in details["unbuilt", "answer_leaked"]


def loose_git_object(repository, content):
    """The files of a bare repository that holds one object."""
    stored = b"blob %d\0%b" % (len(content), content)
    name = hashlib.sha1(stored).hexdigest()
    return {
        f"{repository}/HEAD": "ref: refs/heads/main\n",
        f"{repository}/objects/{name[:2]}/{name[2:]}": zlib.compress(stored),
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    ("suite", "backend"),
    [
        ("starter", "any"),
        ("assistant", "any"),
        ("conversation", "any"),
        ("web", "isolated"),
        pytest.param("workday", "docker", marks=ON_REQUEST),
    ],
    indirect=["backend"],
)
async def test_a_bundled_suite_has_no_defects(mcp, suite):
    assert await findings_of(mcp, suite) == []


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
    assert "T063" in found["fragile_checks"]
    assert {"T002", "T008"} <= found["gameable"]


@on("docker")
@pytest.mark.real("PAWBENCH_TEST_HUMANEVALPACK")
async def test_the_real_humanevalpack_leaks_its_solutions(mcp, home):
    """The variable names a checkout of github.com/ArthurYangX/harbor-humanevalpack-dataset."""
    base_image = os.environ.get("PAWBENCH_BASE_IMAGE", "python:3.11-slim-bookworm")
    with (home / "config.toml").open("a") as config:
        config.write(f'[images]\n"python:3.10-slim" = "{base_image}"\n')
    task = f"{os.environ['PAWBENCH_TEST_HUMANEVALPACK']}/datasets/humanevalpack/python_0/task.toml"
    await mcp.call("add_suite", source=task)

    leaks = [one["detail"] for one in await findings_of(mcp, "python_0") if one["kind"] == "answer_leaked"]

    assert any("the reference solution: /task/solution/solution.py" in detail for detail in leaks), leaks


@pytest.mark.slow
def test_checks_that_import_the_agents_code_are_named_and_no_bundled_task_has_them(tmp_path, blobs):
    imports = "import sys\ndef grade(transcript, path):\n    sys.path.insert(0, path)\n    return {'a': 1}"
    runs = "def grade(transcript, path):\n    script = 'sys.path.insert(0, path)'\n    return {'a': 1}"
    folders = [write_suite(tmp_path, imports={"checks": imports}, runs={"checks": runs}), *BUNDLED.values()]
    tasks = [task for folder in folders for task in read_tasks(folder, blobs)[0]]
    findings = defects_in_definitions(SimpleNamespace(tasks=tasks, problems=[]))

    assert [finding.task for finding in findings if finding.kind == "imports_the_work"] == ["imports"]
