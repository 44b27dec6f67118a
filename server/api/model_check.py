"""Tries a model with one small real call, so that a wrong key or region shows before a run starts."""

import io
import os

import anyio

from pawbench_mcp.sandbox.gateway import provider
from pawbench_mcp.sandbox.gateway.chat import arguments_of, image_part, text_of, text_part
from pawbench_mcp.sandbox.gateway.failures import CallError
from pawbench_mcp.sandbox.gateway.gateway import Gateway
from pawbench_mcp.sandbox.gateway.spending import FreeLedger
from pawbench_mcp.sandbox.gateway.unparsed import WrittenCall, find_written_call, without_thought
from pawbench_mcp.sandbox.harnesses.choice import FIRST_REQUEST_TOKENS, window_needed
from pawbench_mcp.sandbox.runtime.retries import Retries
from pawbench_mcp.server.core.context import ServerContext
from pawbench_mcp.server.core.models import find_model, require_served_window
from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.common.json_values import Json, objects
from pawbench_mcp.tasks.common.pictures import data_url
from pawbench_mcp.tasks.model import Frozen
from pawbench_mcp.tasks.model.failure import InternalError, ProviderError
from pawbench_mcp.tasks.model.llm import Model

ANSWER_SECONDS = 180
SLOW_SECONDS = 30
_COLOUR = "green"
_TOOL_NAME = "report_colour"
_TOOL = {
    "type": "function",
    "function": {
        "name": _TOOL_NAME,
        "description": "Report a colour.",
        "parameters": {
            "type": "object",
            "properties": {"colour": {"type": "string"}},
            "required": ["colour"],
        },
    },
}


class ModelCheck(Frozen):
    model: Model
    host: str
    calls_tools: bool
    written_call: WrittenCall | None
    """A call that the reply held as text."""
    sees_images: bool | None
    """Null if no image was sent, because the model is known to be text-only."""
    windows_needed: dict[str, int]
    """The tokens that each harness needs, for those that the model has no room for."""
    notes: list[str]


async def check_model(context: ServerContext, name: str) -> ModelCheck:
    """Ask the model to report an image's colour through a tool. Raises InputError, with the fix, if the call fails."""
    settings = context.settings
    os.environ.update(settings.environment)  # LiteLLM reads the keys from here, as in a worker.
    model = find_model(name, settings)
    await require_served_window(model, settings.environment)
    await provider.warm_up()
    gateway = Gateway(model, Retries(count=0), FreeLedger())
    started = anyio.current_time()
    try:
        with anyio.fail_after(ANSWER_SECONDS):
            reply = await gateway.complete(_request(model))
    except TimeoutError:
        raise InputError(
            f"{model.model} gave no answer within {ANSWER_SECONDS} s, and no error either. Its server may be busy, "
            "or still loading the model, so try again. If it is always this slow, most tasks will run out of time."
        ) from None
    except (ProviderError, CallError) as error:
        raise InputError(f"{error} {_advice(model)}") from None
    except InternalError as error:
        raise InputError(str(error)) from None

    calls = objects(reply.message.get("tool_calls"))
    text = without_thought(text_of(reply.message.get("content")))
    said = f"{text} {[arguments_of(call) for call in calls]}"
    windows = {harness: window_needed(harness) for harness in FIRST_REQUEST_TOKENS}
    return ModelCheck(
        model=model,
        host=reply.host,
        calls_tools=bool(calls),
        written_call=find_written_call(text, [_TOOL_NAME]),
        sees_images=_COLOUR in said.lower() if model.sees_images else None,
        windows_needed={harness: size for harness, size in windows.items() if size > model.context_window},
        notes=[*gateway.notes, *_notes_on_speed(anyio.current_time() - started)],
    )


def _notes_on_speed(seconds: float) -> list[str]:
    if seconds < SLOW_SECONDS:
        return []
    return [
        f"This small call took {seconds:.0f} s. Unless the model was only being loaded, give its runs "
        "--timeout-multiplier, and its alias max_concurrency = 1."
    ]


def _request(model: Model) -> Json:
    content: list[Json] | str = "Call report_colour with the colour of snow."
    if model.sees_images:
        content = [text_part("Call report_colour with the colour of this image."), image_part(_plain_image())]
    return {"messages": [{"role": "user", "content": content}], "tools": [_TOOL], "max_tokens": 2000}


def _plain_image() -> str:
    from PIL import Image  # This is slow to import, and seldom needed.

    content = io.BytesIO()
    Image.new("RGB", (64, 64), _COLOUR).save(content, "PNG")
    return data_url(content.getvalue(), "image/png")


def _advice(model: Model) -> str:
    if model.base_url:
        return "Check the alias's base_url and key_variable in config.toml, and that its server is running."
    if model.provider == "dashscope":
        return (
            "A DashScope key works only in its own region. Set DASHSCOPE_BASE_URL to that region's address."
        )
    return "Keys and addresses are settings. `doctor` shows the home folder, whose .env can hold them."
