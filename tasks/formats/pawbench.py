"""PawBench's format: one Markdown file per task in `tasks/`, with `assets/` beside that folder."""

import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from pawbench_mcp.tasks.common.errors import InputError, some_of
from pawbench_mcp.tasks.common.limits import TASK_FILE_BYTES, check_size
from pawbench_mcp.tasks.formats.assets import Assets
from pawbench_mcp.tasks.formats.front_matter import FrontMatter, read_front_matter
from pawbench_mcp.tasks.formats.pa_bench import STATE_BYTES, with_apps
from pawbench_mcp.tasks.formats.reading import (
    FRONT_MATTER,
    BrokenTaskError,
    as_saved,
    as_typed,
    check_syntax,
)
from pawbench_mcp.tasks.formats.sections import Section, near_misses, read_sections, section_title
from pawbench_mcp.tasks.model.files import FOLDER, Blobs, overlay
from pawbench_mcp.tasks.model.task import (
    MAX_SIMULATED_TURNS,
    FileEdit,
    GradingType,
    Labels,
    Persona,
    RepositoryTests,
    Task,
    Turn,
    Weights,
    WrongSolution,
)

SECTIONS = (
    "prompt",
    "user persona",
    "expected behavior",
    "grading criteria",
    "automated checks",
    "llm judge rubric",
    "reference solution",
    "wrong solutions",
    "additional notes",
)
_PRIVATE_PROSE = ("expected behavior", "grading criteria", "llm judge rubric", "additional notes")
"""The sections that only the judge or people read."""
_USUAL_SUBHEADINGS = ("prompt", "expected behavior", "grading criteria", "additional notes")
ANSWER_KEY_FOLDERS = ("gt", "groundtruth", "ground_truth")
EMPTY_WORKSPACE = {"output": FOLDER, "sessions": FOLDER}

_RUNNER_SECTIONS = {
    "workspace path": "a data folder mounted at /tmp_workspace",
    "skills": "skills from outside the workspace",
    "env": "environment variables",
    "warmup": "commands before the agent starts",
}
"""WildClawBench's sections, by their lower-case titles."""

_TASK_TITLES = ("prompt", "automated checks", "llm judge rubric", "reference solution")
_RUNNER_TITLES = ("workspace path", "warmup")
_DOCUMENTATION = re.compile(
    r"readme([._-].*)?|agents|claude|gemini|skill|contributing|changelog|licen[cs]e|notice|security|code_of_conduct",
    re.IGNORECASE,
)
_NUMBERED_STEM = re.compile(r"(T\d+)_(?:([^_]+)_)?")
"""The id and the source in a name such as `T053_source_title`. Any other name is the id itself."""

# What other benchmarks' Markdown tasks ask of their runners, and we do not do. A task with one of these keys would run
# differently than its author meant. A key that only describes a task is ignored.
_KEYS_BY_NEED = {
    "commands before the agent starts": "setup_commands setup_script pre_command pre_run warmup",
    "commands after the agent ends": "teardown post_command post_run",
    "installed programs": "prerequisites packages pip_packages apt_packages",
    "environment variables": "env env_vars environment_variables secrets",
    "an image of its own": "image docker_image dockerfile container",
    "services": "services mock_services mcp_servers",
    "a choice of tools": "tools allowed_tools disallowed_tools disabled_tools",
    "skills from outside the workspace": "skills",
    "a system prompt": "system_prompt",
    "a network setting outside labels.environment": "environment network allow_internet allowed_hosts",
    "a time limit outside timeout_seconds": "timeout timeout_sec timeout_minutes time_limit",
    "a limit on steps": "max_steps max_iterations max_tool_calls",
    "files outside the task's workspace_files": "files attachments fixtures workspace workspace_dir workspace_files",
    "turns outside sessions": "turns messages follow_ups followups",
    "a user outside '## User Persona'": "persona user_persona user_agent user_simulator simulated_user",
    "a pause between turns": "delay delay_seconds wait_seconds",
    "checks outside '## Automated Checks'": "grader grading_script verifier",
}
_FILE_KEYS_BY_NEED = {
    "a file in an encoding": "encoding base64 content_base64",
    "a file to download": "url",
    "a file's permissions": "mode executable",
}


def find(root: Path) -> list[Path]:
    if root.is_file():
        return [root]
    versions = sorted(as_saved(root, "data").glob("*"), reverse=True)
    task_folders = [as_saved(parent, "tasks") for parent in [root, *versions]]
    for folder in [*task_folders, root]:
        files = sorted(filter(_is_task_file, folder.glob("*.[mM][dD]")))
        if files:
            return files
    return []


def is_documentation(file: Path) -> bool:
    """Whether a Markdown file has a name that repositories give to their documents, such as AGENTS.md."""
    return bool(_DOCUMENTATION.fullmatch(file.stem))


def looks_like_a_task(file: Path) -> bool:
    """Whether a Markdown file starts with front matter and has one of a task's headings. It may still be broken."""
    try:
        if not file.is_file():
            return False
        with file.open(encoding="utf-8-sig", errors="replace") as opened:
            text = opened.read(TASK_FILE_BYTES)
    except OSError:
        return False
    return text.lstrip().startswith("---") and _has_heading(text, _TASK_TITLES)


def read(path: Path, blobs: Blobs) -> Task:
    front, found = _parse(path)
    sections = defaultdict(Section, found)
    turns = _turns(front)
    prompt = turns[0].message if turns else sections["prompt"].text.strip()
    if not prompt:
        raise BrokenTaskError("There is no prompt. Add a '## Prompt' section.", sections["prompt"].line)

    checks = sections["automated checks"].code("python", "py", "python3", "")
    grading = _grading_type(front, sections, checks)
    assets = Assets(path, front.id, blobs)
    staged, missing = assets.stage(front.workspace_files)
    staged = overlay(EMPTY_WORKSPACE, staged)
    tests = None if grading == "llm_judge" else _repository_tests(front, assets)
    messages = "\n".join([prompt, *(turn.message for turn in turns[1:])])
    answer_keys = {name: entry for name, entry in staged.items() if _is_answer_key(name, messages)}
    stem = as_typed(path.stem)
    task_id, source_in_stem = stem, ""
    if numbered := _NUMBERED_STEM.match(stem):
        task_id, source_in_stem = numbered[1], numbered[2] or ""

    task = Task(
        id=task_id,
        name=front.name or stem,
        stem=stem,
        declared_id=front.id or stem,
        labels=Labels(
            scenario=front.labels.scenario,
            capabilities=front.labels.capabilities,
            complexity=front.labels.complexity,
            modality=front.labels.modality.type,
            channels=front.labels.modality.channels,
            environment=_environment(front),
            source=front.labels.source or source_in_stem,
            grading=grading,
            category=front.category,
            subcategory=front.subcategory,
            tags=tuple(dict.fromkeys([*front.tags, *front.labels.tags])),
        ),
        prompt=prompt,
        turns=() if turns == (Turn(message=prompt),) else turns,
        persona=_persona(front, found),
        unsupported=_unsupported_needs(front, found),
        timeout_seconds=front.timeout_seconds,
        runtime=front.runtime,
        files={name: entry for name, entry in staged.items() if name not in answer_keys},
        missing_files=tuple(missing),
        setup=front.setup.strip(),
        web=assets.web(front.web) if front.web else None,
        answer_keys=answer_keys,
        checker="tests" if tests else "grade",
        repository_tests=tests,
        expected_behavior=sections["expected behavior"].text.strip(),
        criteria=sections["grading criteria"].text.strip(),
        rubric=sections["llm judge rubric"].text.strip(),
        checks="" if grading == "llm_judge" else checks.text,
        solution=sections["reference solution"].code("bash", "sh", "").text,
        weights=Weights(**front.grading_weights.model_dump()),
        wrong_solutions=_wrong_solutions(sections["wrong solutions"]),
        ignored_keys=front.misplaced_labels,
    )
    if front.apps:
        return with_apps(task, assets.text_of(front.apps, STATE_BYTES), front.apps, blobs)
    return task


def _is_task_file(file: Path) -> bool:
    if file.name.startswith(".") or file.is_dir():
        return False
    return not is_documentation(file) or looks_like_a_task(file)


def _has_heading(text: str, titles: tuple[str, ...]) -> bool:
    return any(section_title(line, titles) for line in text.split("\n"))


def _parse(path: Path) -> tuple[FrontMatter, dict[str, Section]]:
    check_size(path, TASK_FILE_BYTES)
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise BrokenTaskError("The file is not UTF-8 text. Save it as UTF-8.", line) from error

    block = FRONT_MATTER.match(text)
    if not block:
        raise BrokenTaskError(
            "There is no front matter. Start the file with YAML between two '---' lines.", 1
        )

    body, body_line = text[block.end() :], block[0].count("\n") + 1
    sections = read_sections(body, SECTIONS, body_line)
    outside_prompt = "\n".join(section.text for title, section in sections.items() if title != "prompt")
    if _has_heading(outside_prompt, _RUNNER_TITLES):
        sections = read_sections(body, [*SECTIONS, *_RUNNER_SECTIONS], body_line)
    _refuse_near_misses(body, body_line, sections)

    front = read_front_matter(block[1], first_line=text.count("\n", 0, block.start(1)) + 1)
    return front, sections


def _refuse_near_misses(body: str, body_line: int, sections: dict[str, Section]) -> None:
    """Reject what looks like the heading of a missing section. Its text would be lost, or given to the agent."""
    missing = [title for title in SECTIONS if title not in sections]
    for miss in near_misses(body, missing, body_line):
        above = [title for title, section in sections.items() if section.line <= miss.line]
        within = above[-1] if above else ""
        if within in _PRIVATE_PROSE and miss.title in _USUAL_SUBHEADINGS and not miss.is_in_open_fence:
            continue

        heading = f"## {miss.title.title().replace('Llm', 'LLM')}"
        effect = "the agent would get the text under it" if within == "prompt" else "the task has none"
        fix = f"Write it as '{heading}'. If it is only text, reword it, or add that section too."
        if miss.is_in_open_fence:
            fix = "Close the code fence above it."
        raise BrokenTaskError(f"'{miss.text[:100]}' does not start a section, so {effect}. {fix}", miss.line)


def _grading_type(front: FrontMatter, sections: dict[str, Section], checks: Section) -> GradingType:
    """Return the declared grading type, or else the implied one. Rejects a task that could not be graded."""
    rubric = sections["llm judge rubric"].text.strip()
    implied = "automated"
    if rubric:
        implied = "hybrid" if checks.text or front.test_command else "llm_judge"
    grading = front.grading_type or implied

    if grading != "llm_judge" and (checks.text or not front.test_command):
        function = "validation_function" if front.apps else "grade"
        if not re.search(rf"\b{function}\b", checks.text):
            message = (
                f"There are no checks. Define {function}() in a python block under '## Automated Checks'."
            )
            raise BrokenTaskError(message, checks.line)
        check_syntax(checks.text, "The checks are not valid Python", checks.line)
    if grading != "automated" and not (rubric or sections["grading criteria"].text.strip()):
        raise BrokenTaskError("The judge has nothing to go by. Add an '## LLM Judge Rubric' section.", 1)
    return grading


def _environment(front: FrontMatter) -> Literal["closed", "open"]:
    """Return the label, or without one what QwenClawBench's key `external_dependency` implies."""
    is_labelled = "environment" in front.labels.model_fields_set
    if not is_labelled and (front.model_extra or {}).get("external_dependency") == "web":
        return "open"
    return front.labels.environment


def _turns(front: FrontMatter) -> tuple[Turn, ...]:
    turns: list[Turn] = []
    for session in front.sessions:
        turn = Turn(
            message=session.prompt.strip(),
            new_session=session.new_session and bool(turns),  # The first turn has nothing to continue.
            edits=tuple(FileEdit(**edit.model_dump()) for edit in session.edits),
            seconds=session.timeout_seconds,
        )
        turns.append(turn)
    return tuple(turns)


def _persona(front: FrontMatter, sections: dict[str, Section]) -> Persona | None:
    if "user persona" not in sections:
        return None

    section = sections["user persona"]
    if not section.text.strip():
        message = "'## User Persona' is empty. Describe the user there, or remove the heading."
        raise BrokenTaskError(message, section.line - 1)
    return Persona(description=section.text.strip(), max_turns=front.max_turns or MAX_SIMULATED_TURNS)


def _wrong_solutions(section: Section) -> tuple[WrongSolution, ...]:
    """Read each bash block as one wrong solution. Its name is the heading above it, or else its number."""
    blocks = section.titled_code("bash", "sh", "")
    if section.text.strip() and not blocks:
        message = "'## Wrong Solutions' has no bash block. Write each wrong solution as one."
        raise BrokenTaskError(message, section.line)

    solutions: list[WrongSolution] = []
    for number, (title, block) in enumerate(blocks, start=1):
        name = title or str(number)
        if any(earlier.name == name for earlier in solutions):
            name = f"{name} ({number})"
        solutions.append(WrongSolution(name=name, script=block.text))
    return tuple(solutions)


def _unsupported_needs(front: FrontMatter, sections: Mapping[str, Section]) -> tuple[str, ...]:
    """List what a task asks for and we lack, each with the key or the section that asks for it."""
    needs = _needs_of(front, _KEYS_BY_NEED)
    for session in front.sessions:
        needs += _needs_of(session, _KEYS_BY_NEED)
    for file in (*front.workspace_files, *front.test_files):
        needs += _needs_of(file, _FILE_KEYS_BY_NEED)

    if front.max_turns and "user persona" not in sections:
        needs.append("a limit on turns without a '## User Persona' (the key max_turns)")
    if (front.model_extra or {}).get("multi_session") and not front.sessions:
        needs.append("turns outside sessions (the key multi_session)")

    for title, need in _RUNNER_SECTIONS.items():
        if title in sections and _has_content(sections[title]):
            needs.append(f"{need} (the section '## {title.title()}')")
    return tuple(dict.fromkeys(needs))


def _needs_of(block: BaseModel, keys_by_need: Mapping[str, str]) -> list[str]:
    needs: list[str] = []
    for key, value in (block.model_extra or {}).items():
        for need, keys in keys_by_need.items():
            if key.replace("-", "_") in keys.split() and _asks_for_something(value):
                needs.append(f"{need} (the key {key})")
    return needs


def _asks_for_something(value: object) -> bool:
    """Whether a value differs from what a task gets anyway."""
    if isinstance(value, str):
        return value.strip().lower() not in ("", "none", "closed", "utf-8", "utf8")
    return bool(value)


def _has_content(section: Section) -> bool:
    lines = map(str.strip, section.text.splitlines())
    return any(line and not line.startswith(("```", "#", "---")) for line in lines)


def _repository_tests(front: FrontMatter, assets: Assets) -> RepositoryTests | None:
    if not front.test_command:
        return None
    files, missing = assets.stage(front.test_files)
    if missing:
        raise InputError(f"These test_files are not in assets/: {some_of(missing, 5)}. Correct their source.")
    return RepositoryTests(
        command=front.test_command.strip(),
        files=files,
        fail_to_pass=front.fail_to_pass,
        pass_to_pass=front.pass_to_pass,
    )


def _is_answer_key(path: str, prompt: str) -> bool:
    """Whether the file is in a folder named like an answer key, which the prompt does not send the agent to."""
    for folder in path.split("/")[:-1]:
        if folder.lower() in ANSWER_KEY_FOLDERS and not re.search(rf"(?<![\w&]){folder}(?![\w-])", prompt):
            return True
    return False
