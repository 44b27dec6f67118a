"""Reading one of Claude Code's own logs, from its folder `projects`."""

import re
from datetime import datetime

from pawbench_mcp.server.exchange.external import ExternalModel
from pawbench_mcp.server.exchange.logs.session import Session, read_records, text_of
from pawbench_mcp.tasks.common.json_values import Json, mapping, objects
from pawbench_mcp.tasks.model.trace import MAIN, Step, ToolCall

_NOT_TYPED = re.compile(
    r"\s*(<(local-command-\w+|bash-std\w+|task-notification)>|\[Request interrupted by user)"
)
_CONTEXT = re.compile(r"<(system-reminder|ide_\w+)>.*?</\1>", re.DOTALL)
_SLASH_COMMAND = re.compile(r"\s*<command-(name|message)>")
_COMMAND_ARGUMENTS = re.compile(r"<command-args>(.*?)</command-args>", re.DOTALL)
_INPUT_TOKENS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")


class _Message(ExternalModel):
    timestamp: datetime | None = None
    message: Json


def read_claude_code(name: str, content: bytes, session: Session) -> None:
    reader = _Reader(session)
    read_records(name, content, reader.add, session.builder)
    # A message that is typed while the agent works may reach it inside a tool's result.
    session.left_out["messages that were typed while the agent worked"] += len(
        reader.queued - reader.delivered
    )


class _Reader:
    def __init__(self, session: Session) -> None:
        self.session = session
        self.queued: set[str] = set()
        self.delivered: set[str] = set()
        self._steps = session.builder.steps
        self._threads = {"": session.builder.new_thread("main")}
        self._seen: set[str] = set()
        self._replies: dict[str, int] = {}
        """The index of each reply's step, by its id. Every block of a reply has a record of its own."""
        self._message_counts: dict[str, int] = {}
        """For each record's id, how many of the user's messages lead up to it. Records form a tree."""

    def add(self, record: Json) -> None:
        session, kind = self.session, record.get("type")
        session.folder = session.folder or str(record.get("cwd") or "")
        session.id = str(record.get("sessionId") or session.id)
        session.version = str(record.get("version") or session.version)
        parent = record.get("parentUuid") or record.get("logicalParentUuid")
        before = self._message_counts.get(str(parent), len(session.messages))
        self._message_counts.setdefault(str(record.get("uuid", "")), before)

        if kind == "attachment" and session.uncommitted is None:
            self._read_git_status(mapping(mapping(record.get("attachment")).get("context")).get("gitStatus"))
        elif kind == "queue-operation" and record.get("operation") == "enqueue":
            if not _NOT_TYPED.match(text := text_of(record.get("content"))):
                self.queued.add(text.strip())
        elif kind in ("user", "assistant") and str(record.get("uuid")) not in self._seen:
            self._seen.add(str(record["uuid"]))  # A resumed session may repeat records.
            parsed = _Message.model_validate(record)
            step = Step(
                role=kind, thread=self._thread(record), seconds=session.builder.seconds_at(parsed.timestamp)
            )
            if kind == "user":
                self._add_user(record, parsed.message.get("content"), step)
            else:
                self._add_reply(parsed.message, step)

    def _thread(self, record: Json) -> str:
        agent = str(record.get("agentId")) if record.get("isSidechain") else ""
        if agent not in self._threads:
            self._threads[agent] = self.session.builder.new_thread("subagent")
        return self._threads[agent]

    def _read_git_status(self, status: object) -> None:
        if not isinstance(status, str):
            return
        changed, _, commits = status.partition("\nStatus:\n")[2].partition("Recent commits:\n")
        self.session.uncommitted = re.findall(r"(?m)^ ?[MTADRCU?]{1,2} +(.+)", changed)
        if latest := re.match(r"[0-9a-f]{4,}", commits):
            self.session.commit = latest[0]

    def _add_user(self, record: Json, content: object, step: Step) -> None:
        results = [part for part in objects(content) if part.get("type") == "tool_result"]
        for result in results:
            answer = {
                "role": "tool",
                "call_id": str(result["tool_use_id"]),
                "text": text_of(result.get("content")),
            }
            self._steps.append(step.model_copy(update=answer))
        if results:
            self._note_edit(mapping(record.get("toolUseResult")))
            return

        is_from_harness = record.get("isMeta") or record.get("isCompactSummary") or step.thread != MAIN
        typed = "" if is_from_harness else self._typed(content)
        if typed:
            self._add_message(typed, str(record["uuid"]))
        marks = {"is_users_message": bool(typed), "follows_compaction": bool(record.get("isCompactSummary"))}
        self._steps.append(step.model_copy(update={"text": text_of(content), **marks}))

    def _typed(self, content: object) -> str:
        """Return what the user wrote to the model, or an empty string. The rest is counted."""
        left_out = self.session.left_out
        if not isinstance(content, str):
            parts = objects(content)
            left_out["images and documents"] += sum(part.get("type") != "text" for part in parts)
            content = [part for part in parts if part.get("type") == "text"]
        text = _CONTEXT.sub("", text_of(content)).strip()
        self.delivered.add(text)

        if _SLASH_COMMAND.match(text):  # The command is the user's own, so other harnesses would not know it.
            left_out["slash commands"] += 1
            arguments = _COMMAND_ARGUMENTS.search(text)
            is_request = text.startswith("<command-message>")  # Claude Code's own start with the name.
            return arguments[1].strip() if arguments and is_request else ""
        if text.startswith("<bash-input>"):
            left_out["shell commands of the user's"] += 1
            return ""
        return "" if _NOT_TYPED.match(text) else text

    def _add_message(self, text: str, record_id: str) -> None:
        """A message that branches off from an earlier point replaces those that came after that point."""
        messages, before = self.session.messages, self._message_counts[record_id]
        self.session.left_out["messages that were taken back"] += len(messages[before:])
        messages[before:] = [text]
        self._message_counts[record_id] = len(messages)

    def _note_edit(self, result: Json) -> None:
        path, original = result.get("filePath"), result.get("originalFile")
        if isinstance(path, str) and "originalFile" in result and path not in self.session.originals:
            self.session.originals[path] = original if isinstance(original, str) else None
            if result.get("type") == "create":
                self.session.created.add(path)

    def _add_reply(self, message: Json, step: Step) -> None:
        if not str(message.get("model", "<")).startswith("<"):  # Claude Code's own notices are `<synthetic>`.
            self.session.model = self.session.model or str(message["model"])
        index = self._replies.setdefault(str(message.get("id") or len(self._steps)), len(self._steps))
        if index == len(self._steps):
            self._steps.append(step)

        fields = dict(self._steps[index])
        for block in objects(message.get("content")):
            fields["text"] += str(block.get("text", ""))
            fields["reasoning"] += str(block.get("thinking", ""))
            if block.get("type") == "tool_use":
                call = ToolCall(
                    id=str(block["id"]), name=str(block["name"]), arguments=mapping(block.get("input"))
                )
                fields["tool_calls"] += (call,)

        usage = {
            name: count for name, count in mapping(message.get("usage")).items() if isinstance(count, int)
        }
        fields["input_tokens"] = sum(usage.get(name, 0) for name in _INPUT_TOKENS)
        fields["output_tokens"] = usage.get("output_tokens", 0)
        fields["cached_tokens"], fields["reasoning_tokens"] = usage.get("cache_read_input_tokens"), None
        self._steps[index] = Step.model_validate(fields)
