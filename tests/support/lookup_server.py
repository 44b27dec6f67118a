"""An MCP server with one tool, on the standard library alone, so that it can run in any sandbox.

Its arguments are its name and its transport. Over HTTP it prints its port, and requires the header X-Pass: open.
"""

import json
import queue
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

NAME, TRANSPORT = sys.argv[1:]
TOOL = {
    "name": f"look_up_{NAME}",
    "description": "Look up a word.",
    "inputSchema": {"type": "object", "properties": {"word": {"type": "string"}}, "required": ["word"]},
}
streams = []


def answer(request):
    """The reply to a message as JSON, or nothing if it needs none."""
    if "id" not in request or "method" not in request:
        return ""

    params = request.get("params") or {}
    results = {
        "initialize": {
            "protocolVersion": params.get("protocolVersion"),
            "capabilities": {"tools": {}},
            "serverInfo": {"name": NAME, "version": "1"},
        },
        "ping": {},
        "tools/list": {"tools": [TOOL]},
        "tools/call": {
            "content": [{"type": "text", "text": f"{NAME} knows {params.get('arguments', {}).get('word')}"}]
        },
    }
    outcome = {"error": {"code": -32601, "message": "No such method."}}
    if request["method"] in results:
        outcome = {"result": results[request["method"]]}
    return json.dumps({"jsonrpc": "2.0", "id": request["id"], **outcome})


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def begin(self, status, kind="application/json"):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.end_headers()

    def do_GET(self):
        if self.headers["X-Pass"] != "open":
            return self.begin(403)
        if TRANSPORT != "sse":
            return self.begin(405)

        replies = queue.Queue()
        streams.append(replies)
        self.begin(200, "text/event-stream")
        self.wfile.write(f"event: endpoint\ndata: /messages?stream={streams.index(replies)}\n\n".encode())
        while True:
            self.wfile.write(f"event: message\ndata: {replies.get()}\n\n".encode())

    def do_POST(self):
        reply = answer(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        if self.headers["X-Pass"] != "open":
            self.begin(403)
        elif not reply:
            self.begin(202)
        elif TRANSPORT != "sse":
            self.begin(200)
            self.wfile.write(reply.encode())
        elif "stream=" in self.path:
            streams[int(self.path.rpartition("=")[2])].put(reply)
            self.begin(202)
        else:
            self.begin(405)


if TRANSPORT == "stdio":
    for line in sys.stdin:
        if reply := answer(json.loads(line)):
            print(reply, flush=True)
else:
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    print(server.server_port, flush=True)
    server.serve_forever()
