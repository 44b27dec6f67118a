"""Passes a reply's text to a harness as it comes, in such a way that the gateway can still retry the call."""

from pawbench_mcp.sandbox.gateway.chat import text_of
from pawbench_mcp.tasks.common.json_values import Json, without_keys


class SentText:
    """What a harness has been sent of one reply, over all tries. Tool calls are held until the reply is whole."""

    def __init__(self) -> None:
        self.text = ""
        self._has_reasoning = False
        self._is_held = False

    def pass_on(self, delta: Json) -> Json:
        """Return the part of a provider's delta that the harness gets now. It may be empty."""
        if self._is_held:
            return {}
        self.text += text_of(delta.get("content"))
        self._has_reasoning |= bool(delta.get("reasoning_content"))
        return without_keys(delta, "role", "tool_calls")

    def start_again(self) -> None:
        """If an earlier try has sent text, hold back the next, which may begin with the same words."""
        self._is_held = bool(self.text)

    def is_abandoned_by(self, message: Json) -> bool:
        """Whether the harness has words of a failed try that are not in the final reply."""
        return not text_of(message.get("content")).startswith(self.text)

    def rest_of(self, message: Json) -> Json:
        """Return a delta with what the harness still lacks of the final reply's text and reasoning."""
        text = text_of(message.get("content"))
        delta: Json = {}
        if message.get("reasoning_content") and not self._has_reasoning and not self.text:
            delta["reasoning_content"] = message["reasoning_content"]
        if text and self.is_abandoned_by(message):
            delta["content"] = f"\n\n{text}"
        elif rest := text.removeprefix(self.text):
            delta["content"] = rest
        return delta
