"""One cell that tries a harness's sessions, MCP servers and added skills. A real harness is slow to start.

episode = await run_sessions(cell_runner, "hermes")
assert_sessions_work(cell_runner, episode)
assert_mcp_servers_work(cell_runner, episode)
"""

import json
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from unittest.mock import AsyncMock, patch

from pawbench_mcp.sandbox.episode.environment import AgentSandbox
from pawbench_mcp.sandbox.gateway.chat import text_of
from pawbench_mcp.sandbox.harnesses.base import Harness
from pawbench_mcp.tasks.model.container import McpServer
from tests.support.model import Say, shell, tool_names
from tests.support.suites import PROMPT, SOLVE

SERVER_NAMES = {"stdio": "piped", "streamable-http": "posted", "sse": "streamed"}
PASS = {"X-Pass": "open"}
BROKEN = McpServer(name="broken", command="bash", args=("-c", "echo no such database >&2; exit 3"))
ADDED_SKILL = "---\nname: knot-tying\ndescription: How we tie knots.\n---\nUse a bowline.\n"

MESSAGES = (PROMPT, "Look up the heron.", "Start afresh, and read the answer.", "Thank you, that is all.")
REPLIES = ("It is 42.", "All of them know it.", "The file says 42.", "You are welcome.")

LOOKUP_SERVER = Path(__file__).with_name("lookup_server.py").read_text()


async def start_server(sandbox, transport):
    """Start `lookup_server.py` in the sandbox, unless its client has to, and describe it."""
    name = SERVER_NAMES[transport]
    program = f"{sandbox.scratch}/lookup_server.py"
    await sandbox.write(program, LOOKUP_SERVER)
    if transport == "stdio":
        return McpServer(name=name, command="python3", args=(program, name, transport))

    started = await sandbox.run(["bash", "-c", 'head -n 1 < <(python3 "$@")', "-", program, name, transport])
    url = f"http://127.0.0.1:{int(started.stdout)}/mcp"
    return McpServer(name=name, transport=transport, url=url, headers=PASS)


@contextmanager
def equipped(*servers, transports=("stdio", "streamable-http", "sse")):
    """Give the harness in each cell a skill, these servers, and a working one for each transport.

    A variant could add only servers on standard streams.
    """
    open_session = Harness.open_session

    @asynccontextmanager
    async def equip_and_open(harness, context):
        if not context.session:
            sandbox = context.sandbox
            for transport in transports:
                context.added_mcp_servers += (await start_server(sandbox, transport),)
            context.added_mcp_servers += servers
            context.added_skills = f"{sandbox.scratch}/added-skills"
            await sandbox.write(f"{context.added_skills}/knot-tying/SKILL.md", ADDED_SKILL)

        async with open_session(harness, context) as session:
            yield session

    with patch.object(Harness, "open_session", equip_and_open):
        yield


def going_on_after_a_timeout():
    """Let a turn follow one that ran out of time, as a Harbor task's steps do."""
    return patch.object(AgentSandbox, "end_turn", AsyncMock(return_value=True))


def look_up_everywhere(request):
    """A turn that calls the tool of every server, under whatever name the harness gives it."""
    return Say(calls=[(name, {"word": "heron"}) for name in tool_names(request) if "look_up_" in name])


def by_message(scripts):
    """An agent that takes the turns in `scripts[text]` after a user's message that holds the text."""

    def respond(request):
        taken = 0
        for message in reversed(request["messages"] if request.get("tools") else []):
            taken += message["role"] == "assistant"
            said = text_of(message.get("content")) if message["role"] == "user" else ""
            if known := [text for text in scripts if text in said]:
                script = scripts[max(known, key=said.rindex)]
                turn = script[min(taken, len(script) - 1)]
                return turn(request) if callable(turn) else turn
        return Say("NO_REPLY")  # For a title, or a conversation that the harness has started by itself.

    return respond


async def run_sessions(cell_runner, harness, command=SOLVE, look_up=look_up_everywhere, **task_arguments):
    """Run two sessions of two turns each. The first turn runs `command`, and the second is `look_up`."""
    actions = ([shell(command)], [look_up], [shell("echo read-$(cat answer.txt)")], [])
    cell_runner.scripted.agent = by_message(
        {
            message: [*calls, Say(reply)]
            for message, calls, reply in zip(MESSAGES, actions, REPLIES, strict=True)
        }
    )
    sessions = [{"prompt": message, "new_session": message == MESSAGES[2]} for message in MESSAGES]
    task = cell_runner.task(sessions=sessions, timeout_seconds=900, **task_arguments)
    with equipped():
        return await cell_runner.play(task, harness)


def results_in_turn(cell_runner, episode, turn):
    return [
        step.text for step in cell_runner.trace(episode).steps if step.role == "tool" and step.turn == turn
    ]


def assert_sessions_work(cell_runner, episode):
    """Each turn recalls its own session and no other, and the files and the added skill are there in both."""
    assert (episode.ended_by, episode.failure) == ("finished", None), cell_runner.log(episode)

    requests = [
        json.dumps(request) for request in cell_runner.scripted.agent_requests if request.get("tools")
    ]
    recalled = []
    for message in MESSAGES:
        first = next(request for request in requests if message in request)
        recalled.append([text for text in (*MESSAGES, *REPLIES) if text in first and text != message])
        assert "knot-tying" in first

    assert recalled == [[], [MESSAGES[0], REPLIES[0]], [], [MESSAGES[2], REPLIES[2]]]
    assert "read-42" in results_in_turn(cell_runner, episode, 3)[0]
    assert cell_runner.trace(episode).answer == REPLIES[3]


def assert_mcp_servers_work(cell_runner, episode, transports=tuple(SERVER_NAMES)):
    """A tool was called over each transport."""
    results = " ".join(results_in_turn(cell_runner, episode, 2))
    answered = [transport for transport, name in SERVER_NAMES.items() if f"{name} knows heron" in results]

    assert answered == list(transports), results or cell_runner.log(episode)
