"""No key or password that the server knows is stored or exported, and no grade depends on that."""

import base64
import gzip
import json
import re
import zipfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pawbench_mcp.server.core.settings import load_settings
from pawbench_mcp.tasks.model.masking import Secrets, secrets_in_command
from tests.support.client import connect
from tests.support.harbor import write_files
from tests.support.harbor_jobs import write_trial
from tests.support.model import KEY, Say, shell, turns, verdict
from tests.support.suites import returning
from tests.support.workers import query

SEARCH_KEY = "tvly-made-up-81c2b7d04e"
PASSWORD = 'twelve"chars'
HARNESS = '[harnesses.builtin]\npass_env = ["SEARCH_KEY", "DB_PASSWORD"]\n'


@pytest.fixture
def environment(environment):
    return environment | {"SEARCH_KEY": SEARCH_KEY, "DB_PASSWORD": PASSWORD, "LOCAL_API_KEY": "not-needed"}


def everything_in(folder):
    """The bytes of every file, and of what a report or a bundle has packed."""
    contents = []
    for file in filter(Path.is_file, folder.rglob("*")):
        contents.append(file.read_bytes())
        if file.suffix == ".html":
            packed = re.findall(rb"H4sI[A-Za-z0-9+/=]{20,}", contents[-1])
            contents += [gzip.decompress(base64.b64decode(value)) for value in packed]
        if file.suffix == ".bundle":
            with zipfile.ZipFile(file) as bundle:
                contents += map(bundle.read, bundle.namelist())
    return b"\n".join(contents)


async def export_all(mcp, *forms, **arguments):
    return [await mcp.call("export_results", format=form, **arguments) for form in forms]


@pytest.mark.slow
async def test_a_key_that_an_agent_prints_is_in_no_file_and_no_export_and_the_grade_is_the_same(
    mcp, model, home
):
    (home / "config.toml").write_text(HARNESS)
    has_key = f"(here / 'saved.txt').read_text().split()[0][::-1] == {SEARCH_KEY[::-1]!r}"
    await mcp.add(
        one={
            "checks": returning(f"print((here / 'saved.txt').read_text()) or {{'a': {has_key}}}"),
            "rubric": "?",
        }
    )
    model.agent = turns(
        shell('echo "$SEARCH_KEY" "$DB_PASSWORD" not-needed | tee saved.txt; touch "$SEARCH_KEY"'),
        shell(f"echo {SEARCH_KEY}; sleep 1.5"),
        Say(f"The keys are {SEARCH_KEY} and {PASSWORD}."),
    )
    model.judge = lambda _: verdict(1, notes=f"It printed {SEARCH_KEY}.")
    run = await mcp.run(suite="small", models=["openai/a"], judge="openai/judge")
    cell = await mcp.only_cell(run)
    await mcp.call("regrade_run", run_id="run-1")
    regraded = await mcp.ended("run-1")
    await export_all(mcp, "pawbench", "atif", "csv", "html", "bundle", suite="small")
    stored = everything_in(home)

    assert (run["score"], regraded["score"]) == (1, 1)
    assert "masked in what is stored: DB_PASSWORD, SEARCH_KEY" in " ".join(cell["warnings"])
    assert (SEARCH_KEY.encode() in stored, b"twelve" in stored, b"not-needed" in stored) == (
        False,
        False,
        True,
    )
    assert SEARCH_KEY in json.dumps(model.agent_requests[-1])


@pytest.mark.slow
async def test_the_mark_of_a_key_gets_a_task_nothing(mcp, environment):
    mark = Secrets(load_settings(environment).secrets).mask_text(KEY)
    checks = returning(f"{{'is_only_a_mark': (here / 'bait.txt').read_text().strip() == {mark!r}}}")
    await mcp.add(one={"checks": checks, "solution": f"echo '{mark}' > bait.txt"})

    assert mark != KEY
    assert (await mcp.run(suite="small", harnesses=["oracle"]))["score"] == 1


@pytest.mark.slow
async def test_a_key_that_a_caller_types_in_an_attempt_works_and_is_then_masked(mcp, home):
    await mcp.add(one={})
    attempt_id = (await mcp.call("start_attempt", suite="small", task="one"))["attempt_id"]
    ran = await mcp.call("run_in_attempt", attempt_id=attempt_id, command=f"echo {SEARCH_KEY} | cut -c 1-9")
    await mcp.call("submit_attempt", attempt_id=attempt_id, answer=SEARCH_KEY)

    assert ran["output"] == "tvly-made\n"
    assert SEARCH_KEY not in str(query(home, "SELECT * FROM requests")) + str(everything_in(home / "blobs"))


async def test_every_export_masks_a_key_in_results_that_were_stored_with_it(mcp, home, tmp_path):
    leaked = {"agent/output.txt": f"The key is {SEARCH_KEY}.", "verifier/test-stdout.txt": SEARCH_KEY}
    error = {"exception_type": "RuntimeError", "exception_message": f"Bad key {SEARCH_KEY}"}
    write_trial(tmp_path / "job", "rows", {"reward": 1}, leaked)
    write_trial(tmp_path / "job", "sums", None, exception_info=error)
    await mcp.call("import_results", path=str(tmp_path / "job"))
    replies = await export_all(mcp, "atif", "csv", "html", suite="harbor")

    assert all("masked: SEARCH_KEY" in " ".join(reply["notes"]) for reply in replies)
    assert "SEARCH_KEY is in" in await mcp.error("export_results", format="bundle", suite="harbor")
    assert SEARCH_KEY.encode() not in everything_in(home / "exports")


@pytest.mark.slow
async def test_a_variants_token_and_a_skills_secret_files_stay_out_of_a_bundle(mcp, model, home, tmp_path):
    files = {
        "SKILL.md": "Search well.",
        ".env.local": "KEY=made-up-in-a-file",
        ".env.example": "KEY=",
        "certificates/own.pem": "-----BEGIN PRIVATE KEY----- made-up-in-a-file",
        "certificates/ca.pem": "-----BEGIN CERTIFICATE-----",
    }
    greets = """read -r; echo '{"jsonrpc": "2.0", "id": 1, "result": {}}'; cat > /dev/null; true"""
    server = {"name": "search", "command": greets, "args": ["--api-key", "made-up-token-1"]}
    skill = str(write_files(tmp_path / "search", files))
    added = await mcp.call("add_variant", name="web", skills=[skill], mcp_servers=[server])
    is_intact = f"(here / 'saved').read_text()[::-1] == {'made-up-token-1'[::-1]!r}"
    await mcp.add(one={"checks": returning(f"{{'a': {is_intact}}}")})
    model.agent = turns(shell("echo -n made-up-token-1 > saved"))
    assert (await mcp.run(suite="small", models=["openai/a"], harnesses=["builtin+web"]))["score"] == 1
    await export_all(mcp, "bundle", suite="small")
    bundled = everything_in(home / "exports")

    assert "search/.env.local, search/certificates/own.pem." in added["note"]
    assert (b"made-up-token-1" in bundled, b"BEGIN CERTIFICATE" in bundled) == (False, True)
    assert b"made-up-in-a-file" not in everything_in(home)


@pytest.mark.slow
async def test_a_harnesss_secret_files_are_left_out_and_named(environment, home):
    write_files(home / "agent", {"agent.sh": "true", ".ssh/id_ed25519": "made up", "prod.env": "made up"})
    (home / "config.toml").write_text('[harnesses.mine]\ncommand = "true"\nfiles = "agent"\n')
    async with connect(environment) as mcp:
        planned = await mcp.call(
            "start_run", suite="starter", models=["openai/a"], harnesses=["mine"], dry_run=True
        )

    assert "agent/.ssh, agent/prod.env." in " ".join(planned["warnings"])
    assert b"made up" not in everything_in(home / "blobs")


def test_keys_and_passwords_are_known_and_other_settings_are_not(home):
    (home / "config.toml").write_text('task_variables = ["REGION", "SESSION"]')
    variables = {
        "https_proxy": "http://me:correcthorse@proxy.example:3128",
        "PGPASSWORD": "hunter2hunter",
        "SESSION": "a1b2c3d4e5f6a7b8c9d0e1f2",
        "REGION": "eu-central-1",
        "GIT_AUTHOR_EMAIL": "someone@example.com",
        "SSH_KEY": "/home/me/.ssh/key",
        "OPENAI_API_KEY": "sk-no-key-required",
        "POSTGRES_PASSWORD": "postgres",
    }
    known = load_settings(variables | {"PAWBENCH_HOME": str(home)}).secrets

    assert sorted(known.values()) == ["PGPASSWORD", "SESSION", "the password in https_proxy"]


@pytest.mark.parametrize(
    ("command", "found"),
    [
        ("API_TOKEN=abcd1234efgh node server.js", ["abcd1234efgh"]),
        ("mcp-remote https://a.example/mcp?key=abcd1234efgh&x=1", ["abcd1234efgh"]),
        ("mcp-remote --header 'Authorization: Bearer abcd1234efgh'", ["abcd1234efgh"]),
        ("pg-mcp postgresql://me:abcd1234efgh@db.example/shop", ["abcd1234efgh"]),
        ("server --token $TOKEN --key ./keys/own.pem --secret --verbose-1", []),
        (
            "HF_HUB_DISABLE_TELEMETRY=1 agent env_key=OPENAI_API_KEY2 --output-key final_answer --key v1.config.json",
            [],
        ),
    ],
)
def test_tokens_are_found_in_commands(command, found):
    assert secrets_in_command(command) == found


@given(st.text(st.sampled_from('ab"\\é/'), min_size=8, max_size=30), st.text())
@pytest.mark.slow
def test_masking_keeps_sizes_and_valid_json_and_can_be_undone(secret, text):
    secret = f"k{secret}9"
    secrets = Secrets({secret: "KEY"})
    written = json.dumps([text, secret, json.dumps(secret, ensure_ascii=False)], ensure_ascii=False).encode()
    masked = secrets.mask(written)

    assert len(masked) == len(written)
    assert secret not in json.loads(masked)[1] + json.loads(json.loads(masked)[2])
    assert (secrets.unmask(masked, ["KEY"]), secrets.unmask(masked, [])) == (written, masked)
