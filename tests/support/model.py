"""A scripted model behind a real OpenAI-compatible server on loopback. It is the only thing that tests script."""

import itertools
import json
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "sk-made-up-5f1c0d9e7a"
JUDGE = "judge"

_call_numbers = itertools.count(1)


@dataclass
class Say:
    text: str = ""
    calls: list = field(default_factory=list)
    reasoning: str = ""
    after_seconds: float = 0
    breaks_off: bool = False


@dataclass
class Fail:
    status: int
    message: str = "scripted failure"
    headers: dict = field(default_factory=dict)


def use(tool, **arguments):
    return Say(calls=[(tool, arguments)])


def shell(command):
    """A turn that calls whichever shell tool the harness offers."""

    def turn(request):
        offered = tool_names(request)
        if "exec_command" in offered:
            return use("exec_command", cmd=command)
        names = ("shell", "exec", "terminal", "execute_shell_command", "Bash", "bash", "run_shell_command")
        return use(next(name for name in names if name in offered), command=command)

    return turn


def verdict(total, notes="As the rubric says."):
    return Say(json.dumps({"scores": {"quality": total}, "total": total, "notes": notes}))


def tool_names(request):
    return [tool["function"]["name"] for tool in request.get("tools", [])]


def turns(*script):
    """An agent that takes these turns in each conversation, and then says that it is done."""

    def respond(request):
        taken = sum(message["role"] == "assistant" for message in request["messages"])
        turn = script[taken] if taken < len(script) and request.get("tools") else Say("Done.")
        return turn(request) if callable(turn) else turn

    return respond


def in_order(*script):
    """These replies, one for each request. The last is repeated."""
    remaining = list(script)

    def respond(request):
        reply = remaining.pop(0) if len(remaining) > 1 else remaining[0]
        return reply(request) if callable(reply) else reply

    return respond


class ScriptedModel(ThreadingHTTPServer):
    """`judge` answers for models whose name starts with 'judge', and `agent` for the rest."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.agent = turns()
        self.judge = in_order(verdict(0.8))
        self.requests = []
        self.keys = []
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Clients hang up when their cell ends."""

    @property
    def judge_requests(self):
        return [request for request in self.requests if request["model"].startswith(JUDGE)]

    @property
    def agent_requests(self):
        return [request for request in self.requests if not request["model"].startswith(JUDGE)]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.requests.append(request)
        self.server.keys.append(self.headers.get("authorization", "").removeprefix("Bearer "))
        reply = (self.server.judge if request["model"].startswith(JUDGE) else self.server.agent)(request)

        if isinstance(reply, Fail):
            return self.send(reply.status, json.dumps({"error": {"message": reply.message}}), reply.headers)

        time.sleep(reply.after_seconds)
        message = _message(reply)
        envelope = {"id": "scripted", "created": 1, "model": request["model"]}
        usage = {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120}
        finish = {"index": 0, "finish_reason": "tool_calls" if reply.calls else "stop"}

        if not request.get("stream"):
            choices = [{**finish, "message": message}]
            return self.send(
                200, json.dumps({**envelope, "object": "chat.completion", "choices": choices, "usage": usage})
            )

        chunks = [{"choices": [{"index": 0, "delta": delta}]} for delta in _deltas(message)]
        if not reply.breaks_off:
            chunks += [{"choices": [{**finish, "delta": {}}]}, {"choices": [], "usage": usage}]
        events = [json.dumps({**envelope, "object": "chat.completion.chunk", **chunk}) for chunk in chunks]
        body = "".join(
            f"data: {event}\n\n" for event in (events if reply.breaks_off else [*events, "[DONE]"])
        )
        self.close_connection = reply.breaks_off
        return self.send(200, body, {"content-type": "text/event-stream"}, missing_bytes=reply.breaks_off)

    def send(self, status, body, headers=None, missing_bytes=0):
        content = body.encode()
        self.send_response(status)
        length = len(content) + missing_bytes
        for name, value in {
            "content-type": "application/json",
            "content-length": length,
            **(headers or {}),
        }.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)


def _message(reply):
    message = {"role": "assistant", "content": reply.text or None}
    if reply.reasoning:
        message["reasoning_content"] = reply.reasoning
    if reply.calls:
        message["tool_calls"] = [
            {
                "id": f"call_{next(_call_numbers)}",
                "type": "function",
                "function": {
                    "name": name,
                    "arguments": given if isinstance(given, str) else json.dumps(given),
                },
            }
            for name, given in reply.calls
        ]
    return message


def _deltas(message):
    """Text goes word by word, and the halves of parallel calls are interleaved, as providers may send them."""
    yield {"role": "assistant"}
    if "reasoning_content" in message:
        yield {"reasoning_content": message["reasoning_content"]}
    for number, word in enumerate(message["content"].split(" ") if message["content"] else []):
        yield {"content": f" {word}" if number else word}

    calls = list(enumerate(message.get("tool_calls", [])))
    for index, call in calls:
        start = {**call["function"], "arguments": call["function"]["arguments"][:5]}
        yield {"tool_calls": [{**call, "index": index, "function": start}]}
    for index, call in calls:
        yield {"tool_calls": [{"index": index, "function": {"arguments": call["function"]["arguments"][5:]}}]}
