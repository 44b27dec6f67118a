"""The server that all simulators share: scripting, records of what was seen, and HTTP."""

import itertools
import json
import sys
import threading
import time
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from pawbench_mcp.tasks.model.llm import Model
from tests.support.model import JUDGE, KEY, Fail, in_order, turns, verdict

from .prompts import count_images, count_tokens, prefixes
from .replies import Answer, Call, Raw, Reply

KEY_VARIABLE = "SCRIPTED_API_KEY"


@dataclass
class Refusal(Exception):
    """A breach of one of the provider's rules, and the provider's reply to it."""

    rule: str
    reply: Raw


class Simulator(ThreadingHTTPServer):
    """A provider on loopback. `judge` answers for models whose name starts with 'judge', and `agent` for the rest.

    Scripts get a chat-shaped view of the request, in which each assistant message lists the native reasoning
    that came with it under 'returned_reasoning'. A subclass supplies the protocol:

    - `check_access(path, headers, request)` checks the path and the key, and returns the model's name.
    - `check(model, request)` raises a `Refusal` for any other breach.
    - `as_chat(request)` returns the view's messages and tools.
    - `thinks(model, request)` says whether the reply has reasoning, and `reasoning_items(reply)` what must come back.
    - `whole(reply, request)` and `events(reply, request)` format a reply.
    - `error(status, message)`, `unknown_model(model)` and `too_long(tokens)` return the provider's errors.
    """

    daemon_threads = True
    request_queue_size = 128

    route = ""
    """The prefix of LiteLLM's name for a model of this provider."""
    base_path = "/v1"
    models = ()
    """The names that the provider knows. The first is the default."""
    parameters = {}
    """What `model()` sets by default, so that the model reasons."""
    call_prefix = "call_"
    returns_reasoning = True

    def __init__(self, context_tokens=1_000_000, min_cached_tokens=1024):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.context_tokens = context_tokens
        self.min_cached_tokens = min_cached_tokens
        self.agent = turns()
        self.judge = in_order(verdict(0.8))
        self.url = f"http://127.0.0.1:{self.server_port}{self.base_path}"
        self.environment = {KEY_VARIABLE: KEY}

        self.requests = []
        """The native body of every request. `headers` and `paths` are in the same order."""
        self.headers = []
        self.paths = []
        self.refusals = []
        self.chats = []
        """The chat-shaped view of every request that broke no rule."""
        self.replies = []
        """Every `Reply` that was sent, with its token counts."""
        self.lost_reasoning = []
        self.kept_reasoning = 0

        self.cache = set()
        self._lock = threading.Lock()
        self._numbers = itertools.count(1)
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Clients hang up when their cell ends. Any other error is printed."""
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)

    def model(self, name="", **settings):
        """Return a `Model` that reaches this simulator, once the variables in `environment` are set."""
        defaults = {"base_url": self.url, "key_variable": KEY_VARIABLE, "parameters": self.parameters}
        return Model(model=f"{self.route}/{name or self.models[0]}", **(defaults | settings))

    @property
    def images(self):
        """The most images that the model got in one request."""
        return max((sum(map(count_images, chat["messages"])) for chat in self.chats), default=0)

    def assert_no_reasoning_lost(self):
        """Fail if a tool call ever came back without its reasoning, or if there was no reasoning to check."""
        assert not self.lost_reasoning, "\n".join(self.lost_reasoning)
        assert self.kept_reasoning or not self.returns_reasoning, "No tool call with reasoning came back."

    def require(self, condition, rule, message, status=400, **fields):
        if not condition:
            raise Refusal(rule, self.error(status, message, **fields))

    def is_streamed(self, path, request):
        return bool(request.get("stream"))

    def use_cache(self, model, request, chat):
        """Return the prompt's tokens, and those read from and written to the cache, which here needs no marks."""
        found = prefixes(model, [chat["tools"], *chat["messages"]])
        read = max((tokens for digest, tokens in found if digest in self.cache), default=0)
        self.cache.update(digest for digest, tokens in found if tokens >= self.min_cached_tokens)
        return found[-1][1], read, 0

    def respond(self, path, headers, request):
        """Return the HTTP reply, and whether the connection breaks before its end."""
        try:
            chat = self._accept(path, headers, request)
        except Refusal as refusal:
            self.refusals.append(refusal)
            return refusal.reply, False

        said = (self.judge if chat["model"].startswith(JUDGE) else self.agent)(chat)
        if isinstance(said, Raw):
            return said, False
        if isinstance(said, Fail):
            return Raw(said.status, self.error(said.status, said.message).body, said.headers), False

        time.sleep(said.after_seconds)
        said = Answer(**vars(said))
        reply = self._reply(said, request, chat)
        if not chat["stream"]:
            return Raw(200, self.whole(reply, request), pause_seconds=said.pause_seconds), said.breaks_off
        events = list(self.events(reply, request))
        if said.breaks_off:
            events = events[: max(1, len(events) // 2)]
        stream = Raw(200, "".join(events), content_type="text/event-stream", pause_seconds=said.pause_seconds)
        return stream, said.breaks_off

    def _accept(self, path, headers, request):
        with self._lock:
            self.requests.append(request)
            self.headers.append(headers)
            self.paths.append(path)

        try:
            model = self.check_access(path, headers, request)
            if model not in self.models and not model.startswith(JUDGE):
                raise Refusal("model", self.unknown_model(model))
            messages, tools = self.as_chat(request)
            self._compare_reasoning(messages)
            self.check(model, request)
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise Refusal("malformed", self.error(400, f"The request is malformed: {error!r}")) from error

        tokens = count_tokens([tools, messages])
        if tokens > self.context_tokens:
            raise Refusal("too_long", self.too_long(tokens))
        chat = {
            "model": model,
            "messages": messages,
            "tools": tools,
            "stream": self.is_streamed(path, request),
        }
        self.chats.append(chat)
        return chat

    def _compare_reasoning(self, messages):
        for message in messages:
            if not message.get("tool_calls"):
                continue
            issued = [self.reasoning_items(reply) for reply in self._origins(message["tool_calls"][0])]
            returned = message["returned_reasoning"]
            if any(items == returned for items in issued):
                self.kept_reasoning += 1
            elif issued:
                self.lost_reasoning.append(f"Request {len(self.requests)} has {returned}, not {issued[-1]}.")

    def _origins(self, returned):
        """Find the replies with reasoning that may have made this call: by its id, or else by what it asks for."""
        by_id = []
        by_content = []
        function = returned["function"]
        for reply in list(self.replies):
            for call in reply.calls:
                if call.id == returned["id"]:
                    by_id.append(reply)
                elif call.name == function["name"] and _parsed(call.arguments) == _parsed(
                    function["arguments"]
                ):
                    by_content.append(reply)
        return [reply for reply in by_id or by_content if reply.reasoning and self.returns_reasoning]

    def _reply(self, answer, request, chat):
        number = next(self._numbers)
        calls = []
        for index, (name, given) in enumerate(answer.calls):
            arguments = given if isinstance(given, str) else json.dumps(given)
            calls.append(Call(answer.call_id or f"{self.call_prefix}{number:04}n{index}", name, arguments))

        reasoning = ""
        if self.thinks(chat["model"], request):
            reasoning = answer.reasoning or f"Thinking about step {number}."
        reasoning_tokens = count_tokens(reasoning) if reasoning else 0
        with self._lock:
            input_tokens, read, written = self.use_cache(chat["model"], request, chat)

        sign = -1 if answer.usage == "negative" else 1
        reply = Reply(
            number=number,
            model=chat["model"],
            text=answer.text,
            calls=calls,
            reasoning=reasoning,
            finish=answer.finish or ("tool_calls" if calls else "stop"),
            has_usage=answer.usage != "missing",
            input_tokens=sign * input_tokens,
            output_tokens=sign * (count_tokens([answer.text, answer.calls]) + reasoning_tokens),
            reasoning_tokens=reasoning_tokens,
            cache_read_tokens=read,
            cache_write_tokens=written,
        )
        self.replies.append(reply)
        return reply


def _parsed(arguments):
    try:
        return json.loads(arguments)
    except ValueError:
        return arguments


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        headers = {name.lower(): value for name, value in self.headers.items()}
        reply, breaks_off = self.server.respond(self.path, headers, request)

        content = reply.text.encode()
        self.send_response(reply.status)
        self.send_header("content-type", reply.content_type)
        self.send_header("content-length", str(len(content) + breaks_off))
        for name, value in reply.headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        middle = len(content) // 2 if reply.pause_seconds else 0
        self.wfile.write(content[:middle])
        time.sleep(reply.pause_seconds)
        self.wfile.write(content[middle:])
        self.close_connection = self.close_connection or breaks_off
