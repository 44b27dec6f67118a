"""A variant as a user describes it, in `add_variant` or in `config.toml`, and the checks on that description."""

import json
import re
import shlex
from pathlib import Path, PurePosixPath
from typing import Annotated, Any

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, ValidationError

from pawbench_mcp.sandbox.gateway.chat import SHAPING_PARAMETERS
from pawbench_mcp.sandbox.harnesses import HARNESSES
from pawbench_mcp.tasks.common.errors import InputError, describe_invalid, some_of, unknown
from pawbench_mcp.tasks.common.json_values import Json
from pawbench_mcp.tasks.common.limits import MEGABYTE
from pawbench_mcp.tasks.common.paths import user_path
from pawbench_mcp.tasks.folders import SKILL_FILE, SkillCopier, reach_of, read_checkout
from pawbench_mcp.tasks.git import is_git_url, without_password
from pawbench_mcp.tasks.model import Frozen
from pawbench_mcp.tasks.model.files import (
    Blobs,
    Entry,
    TextFile,
    Tree,
    file_entry,
    parents,
    read_bytes,
    relative_path,
    subtree,
)
from pawbench_mcp.tasks.model.harness import STOCK_VARIANTS, Variant, VariantServer, plain_variant_name
from pawbench_mcp.tasks.skills import is_fixture, without_evals
from pawbench_mcp.tasks.sources import fetched

MAX_VARIANT_BYTES = 64 * MEGABYTE
MAX_INSTRUCTIONS_LENGTH = 100_000
_NAME = re.compile(r"[a-z0-9][a-z0-9.-]{0,39}")
_SERVER_NAME = re.compile(r"[a-zA-Z][\w-]{0,31}", re.ASCII)


Probability = Annotated[float, Field(ge=0, le=1)]


class Parameters(Frozen):
    """What each parameter can hold with any provider. A provider may have narrower limits."""

    temperature: NonNegativeFloat | None = None
    top_p: Probability | None = None
    min_p: Probability | None = None
    top_k: int | None = None
    max_tokens: PositiveInt | None = None
    max_completion_tokens: PositiveInt | None = None
    stop: str | list[str] | None = None
    seed: int | None = None
    response_format: Json | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    repetition_penalty: PositiveFloat | None = None
    logit_bias: dict[str, float] | None = None
    verbosity: str | None = None
    reasoning_effort: str | Json | None = None
    reasoning: Json | None = None
    thinking: Json | None = None
    enable_thinking: bool | None = None
    preserve_thinking: bool | None = None
    thinking_budget: int | None = None
    output_config: Json | None = None
    chat_template_kwargs: Json | None = None
    tool_choice: str | Json | None = None
    parallel_tool_calls: bool | None = None


class ServerSettings(Frozen):
    name: str
    command: str
    args: tuple[str, ...] = ()


class VariantSettings(Frozen):
    """The arguments of `add_variant`, or a `[variants.NAME]` table."""

    instructions: str = ""
    files: tuple[TextFile, ...] = ()
    skills: tuple[str, ...] = ()
    mcp_servers: tuple[ServerSettings, ...] = ()
    hide_tools: tuple[str, ...] = ()
    parameters: dict[str, Any] = {}


def read_variant(name: str, settings: VariantSettings, blobs: Blobs, secret_files: list[str]) -> Variant:
    """Check a variant, and store its files and skills. Raises InputError. Does blocking I/O, and may run git.

    Its skills' evals are left out. So are their files that hold secrets, which are added to `secret_files`.
    """
    name = _checked_name(name)
    _check_parameters(settings.parameters)
    if len(settings.instructions) > MAX_INSTRUCTIONS_LENGTH:
        raise InputError(
            f"Instructions may have {MAX_INSTRUCTIONS_LENGTH} characters. Put the rest in a file."
        )

    files = _read_files(settings.files, blobs)
    skills = {skill: without_evals(tree, blobs) for skill, tree in _take_skills(files).items()}
    for source in settings.skills:
        for skill, tree in _read_skills(source, blobs, secret_files).items():
            if skill in skills:
                raise InputError(f"Two skills are called {skill}. Rename one's folder, or leave one out.")
            skills[skill] = tree
    for skill, tree in skills.items():
        if tree[SKILL_FILE].kind != "file":
            raise InputError(f"The {SKILL_FILE} of the skill {skill} is not a file. Put one in its place.")
        tree[SKILL_FILE] = _checked_skill_file(skill, tree[SKILL_FILE], blobs)

    variant = Variant(
        name=name,
        instructions=settings.instructions.strip(),
        files=files,
        skills={f"{skill}/{path}": entry for skill, tree in skills.items() for path, entry in tree.items()},
        mcp_servers=_checked_servers(settings.mcp_servers),
        hide_tools=tuple(sorted({tool.strip() for tool in settings.hide_tools})),
        parameters=settings.parameters,
    )
    if variant == Variant(name=name):
        raise InputError(
            f"The variant {name} would change nothing. Give {some_of(VariantSettings.model_fields)}."
        )
    if sum(entry.size for entry in [*variant.files.values(), *variant.skills.values()]) > MAX_VARIANT_BYTES:
        raise InputError(
            f"A variant may hold {MAX_VARIANT_BYTES // MEGABYTE} MB. Name only the skills to test."
        )
    return variant


def _check_parameters(parameters: dict[str, Any]) -> None:
    """Raise InputError for a wrong name or value.

    LiteLLM takes keys and endpoints as parameters too, so only those that shape the answer are allowed.
    """
    for name in parameters:
        if name not in SHAPING_PARAMETERS:
            problem = unknown("parameter", name, SHAPING_PARAMETERS)
            raise InputError(
                f"{problem} A variant cannot set a key, an endpoint or a model. An alias in config.toml can."
            )

    try:
        json.dumps(parameters, allow_nan=False)
    except (TypeError, ValueError):
        raise InputError("A parameter's value cannot be sent as JSON. Use plain numbers and text.") from None

    try:
        Parameters.model_validate(parameters, strict=True)
    except ValidationError as error:
        raise InputError(
            f"A parameter has a value that no provider takes. {describe_invalid(error)}."
        ) from None


def _checked_name(written: str) -> str:
    name = plain_variant_name(written).removeprefix("+")
    if not _NAME.fullmatch(name):
        raise InputError(
            f"{written[:60]!r} cannot name a variant. Use up to 40 letters, digits, dots and hyphens, as in 'terse'."
        )
    is_a_switch = any(name in harness.switches for harness in HARNESSES.values())
    if is_a_switch or (name in STOCK_VARIANTS and name != "search"):
        raise InputError(f"+{name} is a variant that comes with pawbench-mcp. Choose another name.")
    return name


def _checked_servers(servers: tuple[ServerSettings, ...]) -> tuple[VariantServer, ...]:
    checked: dict[str, VariantServer] = {}
    for server in servers:
        if not _SERVER_NAME.fullmatch(server.name) or server.name == "apps" or server.name in checked:
            raise InputError(
                f"{server.name[:60]!r} cannot name this MCP server. Give each its own name, other than 'apps', of "
                "up to 32 letters, digits, hyphens and underscores."
            )
        command = f"{server.command} {shlex.join(server.args)}".strip()
        if not command or "\0" in command:
            raise InputError(
                f"The MCP server {server.name} needs a command, as in 'python3 tools/server.py'."
            )
        checked[server.name] = VariantServer(name=server.name, command=command)
    return tuple(checked.values())


def _read_files(files: tuple[TextFile, ...], blobs: Blobs) -> Tree:
    tree: Tree = {}
    for file in files:
        path = relative_path(file.path)
        if path in tree or path == "~":
            raise InputError(f"Give each file a path of its own. {path} is not one.")
        is_script = file.content.startswith("#!")
        tree[path] = file_entry(blobs, file.content.encode(errors="replace"), executable=is_script)

    for path in tree:
        if folder := next((parent for parent in parents(path) if parent in tree), None):
            raise InputError(f"{folder} is given both as a file and as the folder of {path}. Rename one.")
    return tree


def _take_skills(files: Tree) -> dict[str, Tree]:
    """Take each `skills/NAME/` that has a SKILL.md out of the files, and return those skills by name."""
    skills: dict[str, Tree] = {}
    for path in list(files):
        if found := re.fullmatch(rf"skills/([^/]+)/{re.escape(SKILL_FILE)}", path):
            skills[found[1]] = subtree(files, f"skills/{found[1]}")

    for name, tree in skills.items():
        for path in tree:
            del files[f"skills/{name}/{path}"]
    return skills


def _read_skills(source: str, blobs: Blobs, secret_files: list[str]) -> dict[str, Tree]:
    """Read the skill in a folder or a repository, or every skill below it."""
    if not is_git_url(source):
        _require_folder(user_path(source))
    with fetched(source) as (root, _):
        copier = SkillCopier(root, blobs, reach_of(root), secret_files)
        tree = copier.copy_into(read_checkout(root, blobs, secret_files), root)
    if SKILL_FILE in tree:
        return {root.name: without_evals(tree, blobs)}

    skills: dict[str, Tree] = {}
    for path in map(PurePosixPath, tree):
        if path.name == SKILL_FILE and not is_fixture(path):
            skill = without_evals(subtree(tree, str(path.parent)), blobs)
            # A repository often links one skill into the folders of several harnesses.
            if skills.setdefault(path.parent.name, skill) != skill:
                raise InputError(
                    f"Two skills in {without_password(source)} are called {path.parent.name}. Give one's folder."
                )
    if not skills:
        raise InputError(
            f"{without_password(source)} holds no {SKILL_FILE}. A skill is a folder with that file."
        )
    return skills


def _checked_skill_file(skill: str, entry: Entry, blobs: Blobs) -> Entry:
    """Harnesses pass over a skill that they cannot read, or whose front matter follows a byte order mark."""
    content = read_bytes(blobs, entry.digest)
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise InputError(f"The {SKILL_FILE} of the skill {skill} is not UTF-8 text. Save it as UTF-8.")
    if not text.strip():
        raise InputError(
            f"The {SKILL_FILE} of the skill {skill} is empty. Write the skill's instructions in it."
        )
    return entry if text.encode() == content else file_entry(blobs, text.encode())


def _require_folder(path: Path) -> None:
    if path.name == SKILL_FILE and path.is_file():
        raise InputError(f"A skill is the whole folder that holds its {SKILL_FILE}. Give {path.parent}.")
    if not path.is_dir():
        raise InputError(f"There is no folder at {path}. Give a skill's folder, or a git URL.")
