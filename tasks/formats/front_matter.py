"""The YAML block at the top of a PawBench task."""

from typing import Annotated, Any, Literal, Self, cast

import yaml
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ValidationError,
    model_validator,
)

from ..errors import describe_invalid
from ..model import GradingType, Runtime
from .blocks import AnyCase, Block, OneOrMore
from .broken import BrokenTaskError

FIRST_LINE = 2  # The block starts under the opening `---`.

Weight = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Modality(Block):
    type: Annotated[Literal["text", "multimodal"], AnyCase] = "text"
    channels: Annotated[tuple[str, ...], OneOrMore] = ()


class DeclaredLabels(Block):
    scenario: str = ""
    capabilities: Annotated[tuple[str, ...], OneOrMore] = ()
    modality: Annotated[
        Modality, BeforeValidator(lambda value: {"type": value} if isinstance(value, str) else value)
    ] = Field(default_factory=Modality)
    complexity: Annotated[str, AfterValidator(str.upper)] = ""
    environment: Annotated[Literal["closed", "open"], AnyCase] = "closed"
    source: str = ""


class DeclaredWeights(Block):
    automated: Weight = 0.5
    llm_judge: Weight = 0.5

    @model_validator(mode="after")
    def _something_counts(self) -> Self:
        if self.automated + self.llm_judge == 0:
            raise ValueError("at least one weight must be above 0")
        return self


class WorkspaceFile(Block):
    path: str = ""
    content: str = ""
    source: str = ""
    dest: str = ""

    @model_validator(mode="after")
    def _has_one_form(self) -> Self:
        if not (self.path or (self.source and self.dest)):
            raise ValueError("give either path and content, or source and dest")
        return self


class FrontMatter(Block):
    id: str = ""
    name: str = ""
    category: str = ""
    subcategory: str = ""
    grading_type: Annotated[GradingType, AnyCase] | None = None
    grading_weights: DeclaredWeights = Field(default_factory=DeclaredWeights)
    timeout_seconds: float = Field(default=300, gt=0, le=86_400)
    runtime: Annotated[Runtime, AnyCase] = "full"
    workspace_files: tuple[WorkspaceFile, ...] = ()
    labels: DeclaredLabels = Field(default_factory=DeclaredLabels)


def read_front_matter(text: str) -> FrontMatter:
    """Raises BrokenTaskError, with the line in the whole file."""
    try:
        return FrontMatter.model_validate(yaml.safe_load(text) or {})
    except yaml.MarkedYAMLError as error:
        line = FIRST_LINE + (error.problem_mark.line if error.problem_mark else 0)
        raise BrokenTaskError(f"The front matter is not valid YAML: {error.problem}.", line) from error
    except ValidationError as error:
        message = f"In the front matter, {describe_invalid(error)}"
        raise BrokenTaskError(message, _line_of(text, error.errors()[0]["loc"])) from error
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise BrokenTaskError(f"The front matter is not valid YAML: {error}.", FIRST_LINE) from error


def _line_of(text: str, location: tuple[int | str, ...]) -> int:
    """The line of the deepest node that `location` leads to."""
    node = cast(Any, yaml).compose(text, yaml.SafeLoader)
    for step in location:
        if isinstance(node, yaml.MappingNode):
            node = next((value for key, value in node.value if key.value.lower() == step), node)
        elif isinstance(node, yaml.SequenceNode) and isinstance(step, int):
            node = node.value[step]
    return FIRST_LINE + node.start_mark.line
