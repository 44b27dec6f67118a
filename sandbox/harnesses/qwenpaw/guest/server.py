"""Runs QwenPaw's web server for one cell, and talks to it. It runs on QwenPaw's own Python.

`configure OPTIONS` completes the folders that home.py copied.
`serve` becomes the server.
`send SESSION` gives the message on standard input to that conversation, and exits when the agent has answered.
`stop SESSION` interrupts the turn that is under way in that conversation.
"""

from __future__ import annotations

import json
import os
import shlex
import shutil
import socket
import subprocess
import sys
import time
from http.client import HTTPConnection, HTTPResponse
from pathlib import Path
from typing import Any

HOST = "127.0.0.1"
WORKING = Path(os.environ["QWENPAW_WORKING_DIR"])
PROVIDERS = Path(os.environ["QWENPAW_SECRET_DIR"], "providers")
COMMAND = WORKING / "bin/qwenpaw"

# The server would ask each of these for its models at start-up. The first two are ports on the host's loopback.
KEYLESS_PROVIDERS = ("ollama", "lmstudio", "openrouter", "opencode", "kilo")


def load(path: Path) -> Any:
    return json.loads(path.read_text(encoding="utf-8"))


def save(path: Path, content: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content, indent=1))


def configure_agent(workspace: str, mcp_servers: dict[str, dict[str, Any]]) -> None:
    """Make the workspace the agent's project folder. QwenPaw keeps its own files in another one."""
    path = WORKING / "workspaces/default/agent.json"
    agent = load(path)
    agent["project_dir"] = workspace
    title = agent.setdefault("running", {}).setdefault("auto_title_config", {})
    title["timeout_seconds"] = float(
        os.environ["QWENPAW_LLM_ACQUIRE_TIMEOUT"]
    )  # No variable sets this timer.
    for name, server in mcp_servers.items():
        agent["mcp"]["clients"][name] = {"name": name, **server}
    save(path, agent)


def configure_providers(context_window: int) -> None:
    path = PROVIDERS / "custom/bench.json"
    provider = load(path)
    model = provider["models"][0]
    model.update(max_input_length=context_window, max_input_length_configured=True)
    # Else QwenPaw's catalog decides, for a name that it knows.
    model["config_overrides"] = ["supports_image"]
    save(path, provider)

    for name in KEYLESS_PROVIDERS:
        save(PROVIDERS / f"builtin/{name}.json", {"id": name, "name": name, "enabled": False})


def install_command() -> None:
    """Write a `qwenpaw` command for the agent's shell.

    QwenPaw puts the folder of the Python that runs it first on that shell's PATH. So it is run through a link in a
    folder that holds only this command, and `python` and `pip` remain the task's own.
    """
    folder = COMMAND.parent
    folder.mkdir(exist_ok=True)
    python = folder / "qwenpaw-python"
    python.symlink_to(sys.executable)

    program = Path(sys.executable).with_name("qwenpaw")
    COMMAND.write_text(f'#!/bin/sh\nexec {shlex.join([str(python), "-I", str(program)])} "$@"\n')
    COMMAND.chmod(0o755)


def start_display() -> None:
    """Start a virtual screen for the `desktop_screenshot` tool, if the sandbox has Xvfb."""
    if os.environ.get("DISPLAY") or not shutil.which("Xvfb"):
        return
    command = ["Xvfb", "-displayfd", "1", "-nolisten", "tcp", "-screen", "0", "1280x800x24"]
    display = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    assert display.stdout
    if number := display.stdout.readline().strip():
        os.environ["DISPLAY"] = f":{number}"


def reserve_port() -> int:
    """Choose a free port, and keep it from other cells during the seconds that the server takes to start.

    The server inherits the bound socket. It can still listen on the port, because this socket never does.
    """
    reservation = socket.socket()
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reservation.bind(("", 0))  # On macOS the two sockets may not have the same address.
    reservation.set_inheritable(True)
    port = reservation.getsockname()[1]
    reservation.detach()
    return port


def configure(workspace: str, mcp_servers: dict[str, dict[str, Any]], context_window: int) -> None:
    configure_agent(workspace, mcp_servers)
    configure_providers(context_window)
    install_command()


def serve() -> None:
    start_display()

    port = reserve_port()
    os.environ["QWENPAW_RUNTIME_API_URL"] = f"http://{HOST}:{port}"
    command = str(COMMAND)
    os.execv(
        command, [command, "app", "--host", HOST, "--port", str(port), "--hide-access-paths", "/healthz"]
    )


def request(method: str, path: str, body: object = None) -> HTTPResponse:
    connection = HTTPConnection(HOST, load(WORKING / "config.json")["last_api"]["port"])
    headers = {
        "Content-Type": "application/json",
        "X-QwenPaw-Runtime-Token": os.environ["QWENPAW_RUNTIME_INTERNAL_TOKEN"],
    }
    connection.request(method, f"/api{path}", json.dumps(body) if body else None, headers)
    return connection.getresponse()


def send(session: str, text: str) -> None:
    """Exit with an error unless the agent's turn completes."""
    while request("GET", "/healthz").status == 503:
        time.sleep(0.1)

    message = {"role": "user", "content": [{"type": "text", "text": text}]}
    body = {"session_id": session, "user_id": "default", "channel": "console", "input": [message]}
    response = request("POST", "/console/chat", body)
    if response.status != 200:
        sys.exit(f"QwenPaw refused the message: {response.status} {response.read().decode(errors='replace')}")

    outcome: dict[str, Any] = {}
    for line in response:
        if line.startswith(b"data:"):
            event = json.loads(line[len(b"data:") :])
            if event.get("object") == "response" or event.get("error"):
                outcome = event
    if outcome.get("status") != "completed":
        sys.exit(f"QwenPaw did not complete its turn: {outcome.get('error') or 'its log above may say why.'}")


def stop(session: str) -> None:
    print(request("POST", f"/console/chat/stop?chat_id={session}").read().decode(errors="replace"))


if __name__ == "__main__":
    if sys.argv[1] == "configure":
        configure(**json.loads(sys.argv[2]))
    elif sys.argv[1] == "serve":
        serve()
    elif sys.argv[1] == "stop":
        stop(sys.argv[2])
    else:
        send(sys.argv[2], sys.stdin.buffer.read().decode())
