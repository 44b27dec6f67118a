"""Fits a request to the model, in the same way for every harness. No step changes the request that it is given.

`fit` applies what is known about the model beforehand. `Adaptations` learns the rest from the provider's refusals.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import chain, combinations, islice, takewhile

from pawbench_mcp.sandbox.gateway.chat import (
    ATTACHED_BELOW,
    EXTENSION_PARAMETERS,
    NATIVE,
    SHAPING_PARAMETERS,
    Notes,
    attachments_of,
    content_of,
    text_of,
    text_part,
)
from pawbench_mcp.tasks.common.json_values import Json, mapping, objects, only_keys, without_keys
from pawbench_mcp.tasks.model.llm import Model

MARK = "cache_control"
"""Claude caches a prompt only up to a mark. The gateway sets the marks, so that every harness gets the cache."""
MAX_MARKS = 4

OUTPUT_LIMITS = ("max_tokens", "max_completion_tokens")
_FOR_OPEN_MODELS = (
    "enable_thinking",
    "thinking_budget",
    "preserve_thinking",
    "reasoning",
    "min_p",
    "repetition_penalty",
    "chat_template_kwargs",
)
_ONLY_NATIVE = ("truncation", "safetySettings")
"""The native parameters that affect the answer, and that the chat format has no word for."""

MAX_GUESSES = 15
"""How many sets of a request's new images are left out on trial, before all of them are."""

_WANTS_STREAM = re.compile(r"non-streaming|only supports? stream", re.IGNORECASE)
_ABOUT_ATTACHMENTS = re.compile(
    r"image|\bvision|multi-?modal|\bpdf\b|file content|Unexpected item type in content", re.IGNORECASE
)


def fit(request: Json, model: Model, notes: Notes) -> Json:
    """Return the request as this model can take it. `notes` gets each change that could affect the answer."""
    request = _drop_unusable_native_forms(request, model, notes)
    request = _translate_developer_messages(request, model)
    request = _translate_effort(request, model, notes)
    request = _add_model_parameters(request, model)
    request = _drop_unsupported_parameters(request, model, notes)
    request = _fit_output_limit(request, model, notes)
    request = _make_tools_lenient(request, model)
    request = _write_out_tool_errors(request, notes)
    request = _hide_images(request, model, notes)
    request = _move_images_out_of_tool_results(request, model)
    if model.is_claude and model.prompt_cache:
        return _with_marks(request)
    return _without_marks(request)


def join_text_parts(request: Json, model: Model) -> Json:
    """Send content that is all text as a string. A local model's template may take a list for an empty message."""
    if model.is_claude or NATIVE in request:  # Claude's cache marks are on the parts.
        return request

    messages: list[Json] = []
    for message in request["messages"]:
        if isinstance(message.get("content"), list) and not attachments_of(message):
            message = message | {"content": text_of(message["content"])}
        messages.append(message)
    return request | {"messages": messages}


def without_native_forms(request: Json) -> Json:
    request = _map_parts(without_keys(request, NATIVE), lambda part: without_keys(part, NATIVE))
    for key in request.keys() & {"messages", "tools"}:
        request[key] = [without_keys(item, NATIVE) for item in request[key]]
    return request


@dataclass
class Guess:
    """What one call leaves out on trial, because a refusal did not say which parameter or image it meant."""

    refusal: str = ""
    parameters: tuple[str, ...] = ()
    attachments: frozenset[int] = frozenset()
    other_attachments: Iterator[frozenset[int]] | None = None


@dataclass
class Adaptations:
    """What one cell has learned to leave out, for a model that LiteLLM's table does not describe."""

    notes: Notes
    must_stream: bool = False
    _parameters: set[str] = field(default_factory=set[str])
    _refused_attachments: set[int] = field(default_factory=set[int])
    _accepted_attachments: set[int] = field(default_factory=set[int])

    def apply(self, request: Json, guess: Guess) -> Json:
        request = without_keys(request, *self._parameters, *guess.parameters)
        if MARK in self._parameters:
            request = _without_marks(request)
        left_out = self._refused_attachments | guess.attachments

        def unless_left_out(part: Json) -> Json:
            if part.get("type") != "text" and _fingerprint(part) in left_out:
                return text_part("[An image or a file was left out, because the provider refused it.]")
            return part

        return _map_parts(request, unless_left_out) if left_out else request

    def learn(self, request: Json, refusal: str, guess: Guess) -> bool:
        """Find what the provider refused in this request. Returns whether another try would be different."""
        if _WANTS_STREAM.search(refusal) and not self.must_stream:
            self.must_stream = True
            return True

        if _ABOUT_ATTACHMENTS.search(refusal):
            guess.other_attachments = guess.other_attachments or self._suspects(request)
            guess.attachments = next(guess.other_attachments, frozenset[int]())
            if guess.attachments:
                guess.refusal = refusal
                return True

        candidates = [*only_keys(self.apply(request, guess), SHAPING_PARAMETERS), MARK]
        sent = [name for name in candidates if name not in self._parameters]
        if named := _first_named(sent, refusal):
            self._drop(named, refusal)
            return True

        if unusual := [name for name in sent if name in EXTENSION_PARAMETERS]:
            guess.refusal, guess.parameters = refusal, tuple(unusual)
        return bool(unusual)

    def confirm(self, request: Json, guess: Guess) -> None:
        """The call has worked, so its guess holds for the cell's later calls."""
        for name in guess.parameters:
            self._drop(name, guess.refusal)
        if guess.attachments:
            self.notes.add(
                f"Images or files were replaced by a note, because the provider said: {guess.refusal[:200]}"
            )
        self._refused_attachments |= guess.attachments
        self._accepted_attachments.update(_attachments_in(request))

    def _suspects(self, request: Json) -> Iterator[frozenset[int]]:
        """The sets of attachments to leave out in turn. Small ones come first, so that the model loses the least."""
        sent = [item for item in _attachments_in(request) if item not in self._refused_attachments]
        old = [item for item in sent if item in self._accepted_attachments]
        new = [item for item in sent if item not in self._accepted_attachments]
        of_the_new = chain.from_iterable(combinations(new, size) for size in range(1, len(new)))

        # The oldest go first, in case the provider limits their number.
        sets = [old[: len(new)], *islice(of_the_new, MAX_GUESSES), new, old, sent]
        return iter(dict.fromkeys(frozenset(items) for items in sets if items))

    def _drop(self, parameter: str, refusal: str) -> None:
        self._parameters.add(parameter)
        self.notes.dropped([parameter], f"the provider said: {refusal[:200].rstrip('.')}")


def _drop_unusable_native_forms(request: Json, model: Model, notes: Notes) -> Json:
    """Keep the native forms only for a provider that speaks the harness's protocol."""
    native = mapping(request.get(NATIVE))
    if model.native_protocol and native.get("protocol") == model.native_protocol:
        return request

    why = f"{model.model} does not speak the harness's protocol"
    parameters = mapping(native.get("parameters"))
    notes.dropped([name for name in _ONLY_NATIVE if parameters.get(name, "disabled") != "disabled"], why)
    for tool in objects(request.get("tools")):
        definition = mapping(mapping(tool.get(NATIVE)).get("tool"))
        if mapping(definition.get("format")).get("type") == "grammar":
            name = tool["function"]["name"]
            notes.add(f"The grammar of the tool {name!s:.64} is described but not enforced, because {why}.")
    return without_native_forms(request)


def _translate_developer_messages(request: Json, model: Model) -> Json:
    """Only OpenAI has the role `developer`, and many providers take just one system message, at the start.

    So the leading instructions are joined, and later ones are sent as the user's.
    """
    messages: list[Json] = request["messages"]
    has_developer = any(message.get("role") == "developer" for message in messages)
    if not has_developer or NATIVE in request or model.is_openai_model:
        return request

    leading = list(takewhile(lambda message: message.get("role") in ("system", "developer"), messages))
    fitted: list[Json] = []
    if leading:
        text = "\n\n".join(text_of(message.get("content")) for message in leading)
        fitted.append({"role": "system", "content": text})
    for message in messages[len(leading) :]:
        if message.get("role") == "developer":
            message = message | {"role": "user"}
        fitted.append(message)
    return request | {"messages": fitted}


def _translate_effort(request: Json, model: Model, notes: Notes) -> Json:
    """Anthropic's `output_config.effort` is `reasoning_effort` everywhere else."""
    if model.speaks_anthropic or "output_config" not in request:
        return request

    config = mapping(request["output_config"])
    notes.dropped([f"output_config.{name}" for name in config if name != "effort"], "only Claude takes it")
    request = without_keys(request, "output_config")
    if "effort" in config:
        request.setdefault("reasoning_effort", config["effort"])
    return request


def _add_model_parameters(request: Json, model: Model) -> Json:
    """The parameters of the user's alias override the harness's."""
    if any(name in model.parameters for name in OUTPUT_LIMITS):
        request = without_keys(request, *OUTPUT_LIMITS)
    return request | model.parameters


def _drop_unsupported_parameters(request: Json, model: Model, notes: Notes) -> Json:
    """Leave out the parameters that Anthropic and OpenAI are known to refuse."""
    unsupported: tuple[str, ...] = ()
    if model.speaks_anthropic:
        unsupported = _FOR_OPEN_MODELS
    elif model.is_openai_model:
        unsupported = (*_FOR_OPEN_MODELS, "top_k", "thinking")

    notes.dropped([name for name in unsupported if name in request], f"{model.model} does not take it")
    return without_keys(request, *unsupported)


def _fit_output_limit(request: Json, model: Model, notes: Notes) -> Json:
    """Keep the limit on the reply above the thinking budget, and within what the model allows."""
    budget = mapping(request.get("thinking")).get("budget_tokens")
    for name in OUTPUT_LIMITS:
        asked = request.get(name)
        if not isinstance(asked, int):
            continue

        limit = asked
        if isinstance(budget, int) and budget >= asked:
            limit += budget
        limit = min(limit, model.max_output_tokens or limit)
        if limit != asked:
            notes.add(f"The parameter {name} was changed from {asked} to {limit}, to fit {model.model}.")
            request = request | {name: limit}
    return request


def _make_tools_lenient(request: Json, model: Model) -> Json:
    """OpenAI's Responses API takes a missing `strict` as true, which makes every optional argument required."""
    if "tools" not in request or not model.is_openai_model:
        return request

    tools: list[Json] = []
    for tool in request["tools"]:
        function = mapping(tool.get("function"))
        tools.append(tool | {"function": function | {"strict": bool(function.get("strict"))}})
    return request | {"tools": tools}


def _write_out_tool_errors(request: Json, notes: Notes) -> Json:
    """LiteLLM has no place for a tool result's `is_error`, so the result's text says it."""
    messages: list[Json] = []
    for message in request["messages"]:
        if message.get("is_error"):
            notes.add("A tool result's is_error was sent as the words '[tool error]' before its text.")
            text = f"[tool error] {text_of(message.get('content'))}"
            message = message | {"content": content_of(text, attachments_of(message))}
        messages.append(without_keys(message, "is_error"))
    return request | {"messages": messages}


def _hide_images(request: Json, model: Model, notes: Notes) -> Json:
    if model.sees_images:
        return request

    def hide(part: Json) -> Json:
        if part.get("type") != "image_url":
            return part
        notes.add(f"Images were replaced by a note, because {model.model} cannot see images.")
        return text_part("[An image was left out, because you cannot see images.]")

    return _map_parts(request, hide)


def _move_images_out_of_tool_results(request: Json, model: Model) -> Json:
    """Most providers take images only from the user, so they go in a user message after the turn's results."""
    if model.speaks_anthropic or NATIVE in request:
        return request

    messages: list[Json] = []
    waiting: list[Json] = []
    for message in request["messages"]:
        if waiting and message.get("role") != "tool":
            messages.append({"role": "user", "content": waiting})
            waiting = []
        if message.get("role") == "tool" and (attached := attachments_of(message)):
            waiting += attached
            message = message | {"content": text_of(message["content"]) or ATTACHED_BELOW}
        messages.append(message)
    if waiting:
        messages.append({"role": "user", "content": waiting})
    return request | {"messages": messages}


def _with_marks(request: Json) -> Json:
    """Mark the system prompt and the last message, beside any marks that the harness has set."""
    messages: list[Json] = list(request["messages"])
    free = MAX_MARKS - sum(map(_count_marks, [request, *messages, *request.get("tools", ())]))

    positions: list[int] = []
    if MARK not in request:  # A mark on the request covers the last message.
        positions.append(len(messages) - 1)
    if messages[0].get("role") in ("system", "developer"):
        positions.append(0)
    for position in positions:
        if free > 0 and messages[position].get("content") and not _count_marks(messages[position]):
            messages[position] = _marked(messages[position])
            free -= 1
    return request | {"messages": messages}


def _without_marks(request: Json) -> Json:
    """Remove every mark. LiteLLM would pass them on to other providers, and some refuse them."""
    unmarked = _unmarked(request) | {"messages": [_unmarked(message) for message in request["messages"]]}
    if "tools" in request:
        unmarked["tools"] = [_unmarked(tool) for tool in request["tools"]]
    return unmarked


def _count_marks(item: Json) -> int:
    return sum(MARK in part for part in [item, *objects(item.get("content"))])


def _marked(message: Json) -> Json:
    mark = {MARK: {"type": "ephemeral"}}
    parts = objects(message["content"])
    if message.get("role") == "tool" or not parts:
        return message | mark
    return message | {"content": [*parts[:-1], parts[-1] | mark]}


def _unmarked(item: Json) -> Json:
    copy = without_keys(item, MARK)
    if isinstance(copy.get("content"), list):
        copy["content"] = [_unmarked(part) for part in objects(copy["content"])]
    return copy


def _map_parts(request: Json, change: Callable[[Json], Json]) -> Json:
    """Apply `change` to each part of each message whose content is a list."""
    messages: list[Json] = []
    for message in request["messages"]:
        if isinstance(message.get("content"), list):
            message = message | {"content": [change(part) for part in objects(message["content"])]}
        messages.append(message)
    return request | {"messages": messages}


def _first_named(names: list[str], text: str) -> str:
    """The name that comes first in the text, if any. Providers name the parameter at fault before the others."""
    if not names:
        return ""
    found = re.search(rf"\b({'|'.join(names)})\b", text, re.IGNORECASE | re.ASCII)
    return found[1].lower() if found else ""


def _attachments_in(request: Json) -> list[int]:
    found: list[int] = []
    for message in request["messages"]:
        found += map(_fingerprint, attachments_of(message))
    return list(dict.fromkeys(found))


def _fingerprint(part: Json) -> int:
    return hash(str(part.get("image_url") or part.get("file")))
