"""Imports LiteLLM, which takes seconds, and sets it up to fetch nothing and to hide no failure."""

import logging
import os
import re
from functools import cache
from importlib import import_module
from typing import Any

from pawbench_mcp.sandbox.gateway.wire import on_request, on_response
from pawbench_mcp.tasks.common.start_up import collector_paused

_SETTINGS = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",  # Otherwise the import downloads a price table.
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",  # Otherwise the first call to Claude downloads a file.
    "LITELLM_MODE": "PRODUCTION",  # Otherwise it loads the .env of any folder above.
}
_FAILED_FINISH = re.compile(
    "error|abort|cancel|timeout|insufficient|missing|malformed|(unexpected|too_many)_tool_call", re.IGNORECASE
)


class _FinishReasons(dict[str, str]):
    """LiteLLM's table of finish reasons takes a failure for `stop`, and on some routes keeps no trace of it."""

    def get(self, reason: str, default: Any = None, /) -> Any:
        if super().get(reason, "stop") == "stop" and _FAILED_FINISH.search(str(reason)):
            raise ValueError(f"The provider ended its reply with the finish reason '{reason}'.")
        return super().get(reason, default)


@cache
def load_litellm() -> Any:
    os.environ.update(_SETTINGS)
    with collector_paused():
        litellm: Any = import_module("litellm")
    litellm.suppress_debug_info = True
    logging.getLogger("LiteLLM").setLevel(logging.CRITICAL)  # Its errors may quote a key.

    # The simpler `logger_fn` argument is lost on the way to OpenAI's Responses API.
    observer = import_module("litellm.integrations.custom_logger").CustomLogger()
    observer.log_pre_api_call = on_request
    observer.log_post_api_call = on_response
    litellm.input_callback = [observer]

    helpers = vars(import_module("litellm.litellm_core_utils.core_helpers"))
    helpers["_FINISH_REASON_MAP"] = _FinishReasons(helpers.get("_FINISH_REASON_MAP", {}))
    return litellm
