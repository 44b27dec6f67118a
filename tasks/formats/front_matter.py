"""The YAML block at the top of a PawBench task."""

import re
from contextlib import suppress
from typing import Annotated, Any, Literal, Self, cast

import yaml
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)
from yaml.reader import ReaderError

from pawbench_mcp.tasks.common.errors import InputError, describe_invalid
from pawbench_mcp.tasks.formats.reading import (
    AnyCase,
    Block,
    BrokenTaskError,
    OneOrMore,
    OpenBlock,
    short_for,
)
from pawbench_mcp.tasks.model.files import relative_path
from pawbench_mcp.tasks.model.task import GradingType, Runtime

MAX_DECLARED_TURNS = 100

_NO_BREAK_SPACE = "\N{NO-BREAK SPACE}"
_PASTED_LAYOUT = re.compile(rf"^ *(?:- +)?(?:-|\w+:)?{_NO_BREAK_SPACE}", re.MULTILINE)

_FILE_TEXT_KEYS = ("content", "old", "new")
_FILE_KEYS = ("workspace_files", "path", "source", "dest", "apps", "web", "folder")
_LABEL_KEYS = ("category", "subcategory", "scenario", "capabilities", "channels", "complexity", "tags")
_TEST_KEYS = ("test_command", "test_files", "fail_to_pass", "pass_to_pass")
_TEXT_KEYS = ("id", "name", "sessions", "prompt", *_TEST_KEYS, *_FILE_KEYS, *_FILE_TEXT_KEYS, *_LABEL_KEYS)
"""The keys that hold text or a list of texts, at any depth."""
_YAML_TAG = "tag:yaml.org,2002:"
_GUESSED_TYPES = ("int", "float", "bool", "timestamp", "value", "merge")


def _split_at_commas(tags: object) -> object:
    if not isinstance(tags, str):
        return tags
    return [tag.strip() for tag in tags.split(",") if tag.strip()]


def _joined_lines(script: object) -> object:
    """Take a list of commands as a script, and `false` or `none` as no script."""
    if not script or str(script).strip().lower() == "none":
        return ""
    if isinstance(script, list) and all(isinstance(line, str) for line in cast(list[object], script)):
        return "\n".join(cast(list[str], script))
    return cast(object, script)


Tags = Annotated[tuple[str, ...], BeforeValidator(_split_at_commas)]
Weight = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Seconds = Annotated[float, Field(gt=0, le=86_400)]


class Modality(Block):
    type: Annotated[Literal["text", "multimodal"], AnyCase] = "text"
    channels: Annotated[tuple[str, ...], OneOrMore] = ()


class DeclaredLabels(OpenBlock):
    scenario: str = ""
    capabilities: Annotated[tuple[str, ...], OneOrMore] = ()
    modality: Annotated[Modality, short_for("type")] = Field(default_factory=Modality)
    complexity: Annotated[str, AfterValidator(str.upper)] = ""
    environment: Annotated[Literal["closed", "open"], AnyCase] = "closed"
    source: str = ""
    tags: Tags = ()


class DeclaredWeights(Block):
    automated: Weight = 0.5
    llm_judge: Weight = 0.5

    @model_validator(mode="after")
    def _something_counts(self) -> Self:
        if self.automated + self.llm_judge == 0:
            raise ValueError("at least one weight must be above 0")
        return self


class WorkspaceFile(OpenBlock):
    path: str = ""
    content: str = ""
    source: str = ""
    dest: str = ""

    @model_validator(mode="after")
    def _has_one_form(self) -> Self:
        if not (self.path or (self.source and self.dest)):
            raise ValueError("give a path in assets/, or path and content, or source and dest")
        return self


class DeclaredEdit(Block):
    path: str
    action: Annotated[Literal["create", "overwrite", "append", "edit", "delete"], AnyCase]
    content: str = ""
    old: str = ""
    new: str = ""

    @field_validator("path")
    @classmethod
    def _stays_in_the_workspace(cls, path: str) -> str:
        try:
            return relative_path(path)
        except InputError as error:
            raise ValueError(str(error)) from None

    @model_validator(mode="after")
    def _fits_its_action(self) -> Self:
        if self.action == "edit":
            if self.content or not self.old:
                raise ValueError("the action edit replaces text; give old and new, and no content")
        elif self.old or self.new:
            raise ValueError(f"the action {self.action} does not use old or new; remove them, or use edit")
        elif self.action == "delete" and self.content:
            raise ValueError("the action delete does not use content; remove it, or use overwrite")
        return self


class Session(OpenBlock):
    """One message from the user. The format calls it a session even if it continues the conversation."""

    id: str = ""
    prompt: str = ""
    new_session: bool = False
    timeout_seconds: Seconds | None = None
    edits: tuple[DeclaredEdit, ...] = ()

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if not self.prompt.strip():
            raise ValueError("there is no prompt; add 'prompt:' with the user's message")
        return self


class DeclaredWeb(Block):
    folder: str = Field(min_length=1)
    fails_once: Annotated[tuple[str, ...], OneOrMore] = ()


SessionOrPrompt = Annotated[Session, short_for("prompt")]
FileOrPath = Annotated[WorkspaceFile, short_for("source", "dest")]


def _with_judge_key_respelt(weights: object) -> object:
    """Read `llmjudge` and `llm-judge` as `llm_judge`, unless that key is there too."""
    if not isinstance(weights, dict) or "llm_judge" in weights:
        return cast(object, weights)
    items = cast(dict[object, object], weights).items()
    return {re.sub(r"(?i)^llm[ -]?judge$", "llm_judge", str(key)): value for key, value in items}


class FrontMatter(OpenBlock):
    id: str = ""
    name: str = ""
    category: str = ""
    subcategory: str = ""
    tags: Tags = ()
    grading_type: Annotated[GradingType, AnyCase] | None = None
    grading_weights: Annotated[DeclaredWeights, BeforeValidator(_with_judge_key_respelt)] = Field(
        default_factory=DeclaredWeights
    )
    timeout_seconds: Seconds = 300
    runtime: Annotated[Runtime, AnyCase] = "full"
    workspace_files: tuple[FileOrPath, ...] = ()
    setup: Annotated[str, BeforeValidator(_joined_lines)] = ""
    apps: str = ""
    web: Annotated[DeclaredWeb | None, short_for("folder")] = None
    test_command: str = ""
    test_files: tuple[FileOrPath, ...] = ()
    fail_to_pass: Annotated[tuple[str, ...], OneOrMore] = ()
    pass_to_pass: Annotated[tuple[str, ...], OneOrMore] = ()
    labels: DeclaredLabels = Field(default_factory=DeclaredLabels)
    sessions: tuple[SessionOrPrompt, ...] = ()
    max_turns: int | None = Field(default=None, ge=1, le=MAX_DECLARED_TURNS)

    @model_validator(mode="after")
    def _tests_have_a_command(self) -> Self:
        if (self.test_files or self.fail_to_pass or self.pass_to_pass) and not self.test_command.strip():
            raise ValueError("tests are named, but nothing runs them; add test_command")
        return self

    @model_validator(mode="after")
    def _has_one_kind_of_web(self) -> Self:
        if self.web and self.labels.environment == "open":
            raise ValueError(
                "a task with a simulated web reaches nothing else; remove web, or the label open"
            )
        if self.apps and self.test_command:
            raise ValueError("a task with apps is graded on their state; remove apps or test_command")
        return self

    @property
    def misplaced_labels(self) -> tuple[str, ...]:
        """The keys that name a label in a place where it is not read, each with the fix."""
        found: list[str] = []
        for key in ("scenario", "capabilities", "modality", "complexity"):
            if key in (self.model_extra or {}) and key not in self.labels.model_fields_set:
                found.append(f"{key} (move it under labels)")
        for key in ("category", "subcategory"):
            if key in (self.labels.model_extra or {}) and key not in self.model_fields_set:
                found.append(f"labels.{key} (move it out of labels)")
        return tuple(found)


def read_front_matter(text: str, first_line: int) -> FrontMatter:
    """Parse and validate front matter. Raises BrokenTaskError, whose line number refers to the whole file."""
    text = "\n" * (first_line - 1) + text
    _refuse_pasted_layout(text)
    try:
        return FrontMatter.model_validate(_load(text, first_line))
    except ValidationError as error:
        message = f"In the front matter, {describe_invalid(error)}"
        raise BrokenTaskError(message, _line_of(text, error.errors()[0]["loc"])) from error


class _Loader(yaml.SafeLoader):
    def construct_scalar(self, node: yaml.ScalarNode | yaml.MappingNode) -> str:
        """Join surrogate pairs. JSON escapes an emoji as such a pair, and PyYAML does not join it."""
        return super().construct_scalar(node).encode("utf-16", "surrogatepass").decode("utf-16", "replace")

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        """Keep text as it is written. YAML would read `007` as 7, `12:30` as 750 and `no` as false."""
        super().flatten_mapping(node)
        for position, (key, value) in enumerate(node.value):
            name = key.value.lower() if isinstance(key, yaml.ScalarNode) else ""
            if name not in _TEXT_KEYS:
                continue
            if isinstance(value, yaml.SequenceNode):
                items = [_as_written(item, name) for item in value.value]
                written = yaml.SequenceNode(value.tag, items, value.start_mark, value.end_mark)
            else:
                written = _as_written(value, name)
            node.value[position] = key, written


def _as_written(node: yaml.Node, key: str) -> yaml.Node:
    """Return a scalar as text. It is a new node, since an alias may use the old one as a number."""
    guessed = node.tag.removeprefix(_YAML_TAG)
    is_text = guessed in _GUESSED_TYPES or (guessed == "null" and key in _FILE_TEXT_KEYS)
    if is_text and isinstance(node, yaml.ScalarNode):
        return yaml.ScalarNode(f"{_YAML_TAG}str", node.value, node.start_mark, node.end_mark)
    return node


def _load(text: str, first_line: int) -> object:
    try:
        content: object = yaml.load(text, _Loader) or {}
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else first_line
        raise BrokenTaskError(f"The front matter is not valid YAML: {error.problem}.", line) from error
    except ReaderError as error:
        message = f"The front matter has the control character U+{error.character:04X}. Remove it."
        raise BrokenTaskError(message, text.count("\n", 0, error.position) + 1) from error
    except (ValueError, LookupError, AttributeError, RecursionError) as error:  # As from `!!bool maybe`.
        raise BrokenTaskError(f"The front matter is not valid YAML: {error}.", first_line) from error

    if not isinstance(content, dict):
        raise BrokenTaskError("The front matter has no keys. Write it as lines of 'key: value'.", first_line)
    return cast(object, content)


def _refuse_pasted_layout(text: str) -> None:
    """Reject no-break spaces used as layout, which text copied from a web page often has.

    YAML reads them as part of a key, so a label indented with them would be silently ignored. Inside a quoted or
    block value they are content, and are allowed.
    """
    if _NO_BREAK_SPACE not in text:
        return

    literals: list[range] = []
    with suppress(yaml.YAMLError):
        for token in cast(Any, yaml).scan(text, _Loader):
            if isinstance(token, yaml.ScalarToken) and not token.plain:
                literals.append(range(token.start_mark.index, token.end_mark.index))

    for found in _PASTED_LAYOUT.finditer(text):
        if not any(found.end() - 1 in literal for literal in literals):
            message = (
                "The front matter is spaced with a no-break space (U+00A0). Replace it with a plain space."
            )
            raise BrokenTaskError(message, text.count("\n", 0, found.start()) + 1)


def _line_of(text: str, location: tuple[int | str, ...]) -> int:
    """Return the line of the deepest node that `location` leads to."""
    node = cast(Any, yaml).compose(text, _Loader)
    for step in location:
        if isinstance(node, yaml.MappingNode):
            node = next((value for key, value in node.value if key.value.lower() == step), node)
        elif isinstance(node, yaml.SequenceNode) and isinstance(step, int):
            node = node.value[step]
    return node.start_mark.line + 1
