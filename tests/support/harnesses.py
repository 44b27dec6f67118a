"""The harnesses that can be installed, and how a scripted model uses the tools that differ between them."""

import json

from tests.support.model import tool_names, use

INSTALLABLE = (
    *("claude-code", "codex", "gemini-cli", "hermes", "openclaw"),
    *("opencode", "pi", "qwen-code", "qwenpaw"),
)


def look_at(harness, path):
    """A turn that shows the model a picture."""
    return {
        "builtin": use("view_image", path=path),
        "claude-code": use("Read", file_path=path),
        "codex": use("view_image", path=path),
        "gemini-cli": use("read_file", file_path=path),
        "hermes": use("vision_analyze", image_url=path, question="What is it?"),
        "openclaw": use("read", path=path),
        "opencode": use("read", filePath=path),
        "pi": use("read", path=path),
        "qwen-code": use("read_file", file_path=path),
        "qwenpaw": use("view_image", image_path=path),
    }[harness]


def fetch(harness, url):
    """A turn that reads a page with the harness's own tool. It is None for a harness that has none."""
    return {
        "builtin": use("fetch", url=url),
        "claude-code": use("WebFetch", url=url, prompt="What does it say?"),
        "gemini-cli": use("web_fetch", url=url),
        "openclaw": use("tool_call", id="web_fetch", args={"url": url}),
        "opencode": use("webfetch", url=url, format="text"),
        "qwen-code": use("web_fetch", url=url, prompt="What does it say?"),
        "qwenpaw": use("web_fetch", url=url),
    }.get(harness)


def call_mcp_tool(harness, request, server, tool, **arguments):
    """pi calls a server's tools from a script, and Qwen Code and OpenClaw through `tool_call`."""
    name = f"mcp__{server}__{tool}"
    if harness == "pi":
        return use("codemode", code=f"return await tools.{name}({json.dumps(arguments)})")
    if harness == "qwen-code":
        return use("tool_call", name=name, arguments=arguments)
    offered = [offered for offered in tool_names(request) if offered.endswith(tool)]
    if harness == "openclaw" and not offered:
        return use("tool_call", id=f"{server}__{tool}", args=arguments)
    # A harness's own tool can end in the same way, as Hermes's `browser_navigate` does.
    [only] = [candidate for candidate in offered if server in candidate] or offered
    return use(only, **arguments)
