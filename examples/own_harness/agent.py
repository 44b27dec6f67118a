"""A whole harness: one tool and one loop, on the standard library. config.toml beside it says how to add it."""

import json
import os
import subprocess
import sys
import urllib.request
from pathlib import Path

HISTORY = Path(__file__).with_name("history.json")

SHELL = {
    "name": "shell",
    "description": "Run a bash command.",
    "parameters": {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]},
}


def ask(messages):
    """The gateway is on loopback, and the key is a token that is good for this cell only."""
    body = {
        "model": os.environ["MODEL"],
        "messages": messages,
        "tools": [{"type": "function", "function": SHELL}],
    }
    request = urllib.request.Request(
        f"{os.environ['OPENAI_BASE_URL']}/chat/completions",
        json.dumps(body).encode(),
        {"Authorization": f"Bearer {os.environ['OPENAI_API_KEY']}"},
    )
    with urllib.request.urlopen(request) as response:
        return json.load(response)["choices"][0]["message"]


def work(messages):
    """Take one turn, and add all that happens in it to `messages`."""
    while calls := (reply := ask(messages)).get("tool_calls"):
        messages.append(reply)
        for call in calls:
            command = json.loads(call["function"]["arguments"])["command"]
            result = subprocess.run(["bash", "-c", command], capture_output=True, text=True, errors="replace")
            messages.append(
                {"role": "tool", "tool_call_id": call["id"], "content": result.stdout + result.stderr}
            )
    messages.append(reply)
    return reply.get("content", "")


if __name__ == "__main__":
    history = json.loads(HISTORY.read_text()) if "--continue" in sys.argv else []
    history.append({"role": "user", "content": sys.stdin.read()})
    print(work(history))
    HISTORY.write_text(json.dumps(history))
