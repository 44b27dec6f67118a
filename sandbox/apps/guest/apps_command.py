#!/usr/bin/env python3
"""The user's mail and calendar.

  apps                                     list the operations
  apps OPERATION [--ARGUMENT VALUE]...     carry one out, and print the result as JSON
  apps OPERATION --help                    describe its arguments
  apps mcp                                 serve the operations as MCP tools on stdio

Separate the items of a list with commas. A switch such as --video needs no value. The value - reads stdin.
"""

from __future__ import annotations

import json
import os
import sys
from http.client import HTTPConnection
from typing import Any
from urllib.parse import urlsplit


def post(message: bytes) -> bytes:
    with open(os.path.realpath(__file__) + ".url") as file:
        url = urlsplit(file.read())

    connection = HTTPConnection(url.netloc)
    connection.request("POST", url.path, message, {"content-type": "application/json"})
    return connection.getresponse().read()


def ask(method: str, **parameters: object) -> dict[str, Any]:
    request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": parameters}
    return json.loads(post(json.dumps(request).encode()))["result"]


def serve_mcp() -> None:
    for line in sys.stdin.buffer:
        reply = post(line) if line.strip() else b""
        if reply:
            print(reply.decode(), flush=True)


def describe(tool: dict[str, Any], in_full: bool) -> str:
    schema = tool["inputSchema"]
    usage: list[str] = [tool["name"]]
    details: list[str] = []
    for name, field in schema["properties"].items():
        option = "--" + name.replace("_", "-")
        usage.append(option if name in schema["required"] else f"[{option}]")
        details.append(f"    {option} ({field['type']}) {' '.join(field.get('description', '').split())}")
    return "\n".join([" ".join(usage), f"    {tool['description']}", *(details if in_full else [])])


def show_help(operation: str) -> None:
    tools = ask("tools/list")["tools"]
    chosen = [tool for tool in tools if tool["name"] == operation]
    if not chosen:
        print(__doc__)
    for tool in chosen or tools:
        print(describe(tool, in_full=bool(chosen)))


def read_arguments(words: list[str]) -> dict[str, object]:
    given: dict[str, list[str]] = {}
    while words:
        option, equals, value = words.pop(0).partition("=")
        if not option.startswith("--"):
            sys.exit(f"{option!r} belongs to no argument. Write --NAME VALUE, and quote a value with spaces.")
        if not equals:
            value = words.pop(0) if words and not words[0].startswith("--") else "true"
        given.setdefault(option[2:].replace("-", "_"), []).append(sys.stdin.read() if value == "-" else value)
    return {name: values[0] if len(values) == 1 else values for name, values in given.items()}


def main(words: list[str]) -> None:
    operation = words[0].replace("-", "_") if words else "help"
    if operation == "mcp":
        serve_mcp()
    elif operation == "help" or {"--help", "-h"}.intersection(words):
        show_help(operation)
    else:
        result = ask("tools/call", name=operation, arguments=read_arguments(words[1:]))
        if result["isError"]:
            sys.exit(result["content"][0]["text"])
        print(result["content"][0]["text"])


if __name__ == "__main__":
    main(sys.argv[1:])
