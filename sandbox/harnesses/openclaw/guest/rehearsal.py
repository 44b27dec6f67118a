"""Takes OpenClaw through one turn at install time, so that Node's compile cache holds the code that a cell loads.

Its argument is the folder in which OpenClaw is installed. The state that OpenClaw writes is not kept.
"""

from __future__ import annotations

import json
import os
import secrets
import socket
import subprocess
import sys
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

HOST = "127.0.0.1"
LIMIT_SECONDS = 300

# Node saves its cache when a thread ends in good order, and OpenClaw kills some of its threads and processes.
SAVE_OFTEN = "setInterval(require('node:module').flushCompileCache, 200).unref()"


class Model(BaseHTTPRequestHandler):
    """A scripted model. It asks for one shell command, and then answers."""

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if any(message["role"] == "tool" for message in request["messages"]):
            choice = {"delta": {"content": "Done."}, "finish_reason": "stop"}
        else:
            function = {"name": "exec", "arguments": json.dumps({"command": "true"})}
            call = {"index": 0, "id": "call", "type": "function", "function": function}
            choice = {"delta": {"tool_calls": [call]}, "finish_reason": "tool_calls"}

        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        self.wfile.write(f"data: {json.dumps({'choices': [choice]})}\n\ndata: [DONE]\n\n".encode())


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return probe.getsockname()[1]


def settings(model_port: int) -> dict[str, object]:
    provider = {
        "baseUrl": f"http://{HOST}:{model_port}/v1",
        "api": "openai-completions",
        "apiKey": "none",
        "models": [{"id": "model", "name": "model", "reasoning": True}],
    }
    auth = {"mode": "token", "token": secrets.token_hex()}
    return {
        "models": {"catalogRefresh": {"enabled": False}, "providers": {"bench": provider}},
        "agents": {"defaults": {"model": {"primary": "bench/model"}, "skipBootstrap": True}},
        "gateway": {"mode": "local", "bind": "loopback", "port": free_port(), "auth": auth},
        "update": {"checkOnStart": False},
        "telemetry": {"enabled": False},
        "tools": {},  # With this key, as in a cell that has MCP servers, OpenClaw also loads its migrations.
    }


def take_one_turn(prefix: Path, home: Path) -> None:
    model = ThreadingHTTPServer((HOST, 0), Model)
    threading.Thread(target=model.serve_forever, daemon=True).start()

    (home / ".openclaw").mkdir()
    (home / ".openclaw/openclaw.json").write_text(json.dumps(settings(model.server_port)))
    (home / "save.cjs").write_text(SAVE_OFTEN)
    env = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    env.update(HOME=str(home), NODE_OPTIONS=f'--require="{home}/save.cjs"')
    openclaw = [prefix / "bin/node", prefix / "bin/openclaw"]

    log = home / "gateway.log"
    with log.open("w") as output:
        gateway = subprocess.Popen([*openclaw, "gateway", "run"], env=env, stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + LIMIT_SECONDS
        while "[gateway] ready" not in log.read_text():
            if gateway.poll() is not None or time.monotonic() > deadline:
                raise subprocess.SubprocessError(f"Its gateway did not start. {log.read_text()[-500:]}")
            time.sleep(0.2)

        turn = ["agent", "--agent", "main", "--session-id", "task", "--message", "Begin.", "--json"]
        subprocess.run(
            [*openclaw, *turn], env=env, stdout=subprocess.DEVNULL, timeout=LIMIT_SECONDS, check=True
        )
    finally:
        gateway.kill()


if __name__ == "__main__":
    try:
        take_one_turn(Path(sys.argv[1]), home=Path(tempfile.mkdtemp()))
    except subprocess.SubprocessError as error:
        sys.exit(f"OpenClaw's trial turn failed, so its cells may start more slowly. {error}")
