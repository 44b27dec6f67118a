"""A skill that is a link is copied, and no link brings in a secret or a stranger's choice of this host's files."""

import subprocess

import pytest

from pawbench_mcp.server.core.variants import VariantSettings, read_variant
from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.formats import read_tasks
from pawbench_mcp.tasks.model.files import read_bytes
from tests.support.harbor import write_dataset, write_files
from tests.support.suites import task_text

SKILL = "---\nname: sums\n---\nUse digits.\n"


def link(folder, links):
    for name, target in links.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).symlink_to(target)
    return folder


def skills_of(source, blobs, secret_files=None):
    settings = VariantSettings(skills=(str(source),))
    skills = read_variant("mine", settings, blobs, [] if secret_files is None else secret_files).skills
    return {path: entry.target or read_bytes(blobs, entry.digest).decode() for path, entry in skills.items()}


def test_a_users_folder_may_link_to_skills_anywhere(tmp_path, blobs):
    write_files(tmp_path, {"store/a/SKILL.md": SKILL, "store/a/.env": "KEY=1", "store/b/SKILL.md": SKILL})
    links = {"a": "../store/a", "b/SKILL.md": tmp_path / "store/b/SKILL.md", "photos": "..", "up": "."}
    secret_files = []

    skills = skills_of(link(tmp_path / "skills", links), blobs, secret_files)

    assert skills == {"a/SKILL.md": SKILL, "b/SKILL.md": SKILL}
    assert secret_files == ["a/.env"]


def test_a_skill_that_a_repository_links_twice_is_one_skill_with_the_files_that_it_shares(tmp_path, blobs):
    write_files(tmp_path, {"skills/a/SKILL.md": SKILL, "common/rates.md": "7"})
    link(tmp_path, {".claude/skills": "../skills", "skills/a/rates.md": "../../common/rates.md"})
    link(tmp_path, {"skills/a/README.md": "SKILL.md"})

    assert skills_of(tmp_path, blobs) == {"a/SKILL.md": SKILL, "a/rates.md": "7", "a/README.md": "SKILL.md"}


@pytest.mark.parametrize(
    ("name", "target", "cause"),
    [
        ("b/SKILL.md", "../../diary.md", "leads out"),
        ("a/notes", "../../diary.md", "leads out"),
        ("b/SKILL.md", "../.env", "may hold secrets"),
        ("a/config", "../b/.git/config", "may hold secrets"),
        ("a/projects", "../../projects", "leads out"),
        ("c", "../gone", "leads to nothing"),
        ("b/SKILL.md", "SKILL.md", "leads to nothing"),
    ],
)
def test_a_variants_link_to_anything_else_is_refused(tmp_path, blobs, name, target, cause):
    files = {
        "skills/a/SKILL.md": SKILL,
        "skills/.env": "KEY=1",
        "skills/b/.git/config": "",
        "diary.md": "Private.",
    }
    write_files(tmp_path, files | {"projects/one/SKILL.md": SKILL})

    with pytest.raises(InputError, match=cause):
        skills_of(link(tmp_path / "skills", {name: target}), blobs)


def test_a_cloned_repository_cannot_link_to_the_users_skills(tmp_path, blobs):
    write_files(tmp_path, {"private/SKILL.md": SKILL})
    repository = link(tmp_path / "theirs", {"skills/a": tmp_path / "private"})
    commit = "git init -q && git add . && git -c user.name=a -c user.email=a@example.com commit -qm skills"
    subprocess.run(commit, shell=True, cwd=repository, check=True)

    for source in (repository.as_uri(), repository, repository / "skills"):
        with pytest.raises(InputError, match="leads out"):
            skills_of(source, blobs)


def test_a_harbor_task_gets_copies_of_the_suites_skills_and_keeps_the_links_that_work(tmp_path, blobs):
    write_dataset(tmp_path, {"common/a/SKILL.md": SKILL}, one={})
    links = {
        "skills/a": "../../../../common/a",
        "skills/b/SKILL.md": "../../../../../common/a/SKILL.md",
        "skills/installed": "/opt/only-in-the-image",
        ".claude/skills": "../skills",
        "answer": "../solution/solve.sh",
    }
    link(tmp_path / "tasks/one/environment", links)

    [task], problems = read_tasks(tmp_path, blobs)
    context = task.container.build.context

    assert not problems
    assert [context[f"skills/{name}/SKILL.md"].size for name in "ab"] == [len(SKILL)] * 2
    kept = [path for path, entry in context.items() if entry.kind == "link"]
    assert sorted(kept) == [".claude/skills", "answer", "skills/installed"]


@pytest.mark.parametrize(
    ("target", "cause"), [("private", "leads out"), ("suite/keyed", "may hold secrets: keyed/.env")]
)
def test_a_harbor_task_is_refused_for_a_skill_from_outside_or_with_secrets(tmp_path, blobs, target, cause):
    write_files(tmp_path, {"private/SKILL.md": SKILL, "suite/keyed/SKILL.md": SKILL, "suite/keyed/.env": ""})
    suite = link(
        write_dataset(tmp_path / "suite", one={}), {"tasks/one/environment/skills/a": tmp_path / target}
    )

    tasks, [problem] = read_tasks(suite, blobs)

    assert not tasks
    assert cause in problem.message


def test_a_markdown_tasks_linked_skill_is_copied_and_a_dead_link_is_named(tmp_path, blobs):
    write_files(tmp_path, {"tasks/one.md": task_text(workspace_files=["skills"]), "common/a/SKILL.md": SKILL})
    link(tmp_path / "assets/skills", {"a": "../../common/a", "gone": "../nowhere", "again": "."})

    [task], _ = read_tasks(tmp_path, blobs)

    assert [path for path in task.files if path.startswith("skills")] == ["skills/a/SKILL.md"]
    assert task.missing_files == ("skills/gone",)


def test_an_asset_cannot_link_to_the_secrets_beside_a_suite(tmp_path, blobs):
    write_files(tmp_path, {"tasks/one.md": task_text(workspace_files=["notes.txt"]), ".env": "KEY=1"})

    tasks, [problem] = read_tasks(link(tmp_path, {"assets/notes.txt": "../.env"}), blobs)

    assert not tasks
    assert "may hold secrets" in problem.message
