"""The least that an ACP agent can be. It asks permission, and then writes its session's prompts to a file.

Its arguments are the remote MCP transports that it claims. It never answers the prompt "Wait." unless it is cancelled.
"""

import json
import sys
from pathlib import Path


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def is_allowed(request):
    options = [{"optionId": "no", "kind": "reject_once"}, {"optionId": "yes", "kind": "allow_once"}]
    send(method="session/update", params={})
    send(id=request["id"], method="session/request_permission", params={"options": options})
    return json.loads(next(sys.stdin))["result"]["outcome"]["optionId"] == "yes"


print("A banner, which is not JSON.", flush=True)
capabilities = {"mcpCapabilities": dict.fromkeys(sys.argv[1:], True)}
heard = []
for line in sys.stdin:
    request = json.loads(line)
    params = request["params"]
    if request["method"] == "session/new" and params["mcpServers"]:
        Path("servers.json").write_text(json.dumps(params["mcpServers"]))
    if request["method"] == "session/prompt" and params["sessionId"] == "1" and is_allowed(request):
        heard.append(params["prompt"][0]["text"])
        if heard[-1] == "Wait.":
            heard.append(json.loads(next(sys.stdin))["method"])
        with Path("heard.txt").open("a") as file:
            print(*heard, file=file)
    result = {"agentCapabilities": capabilities, "sessionId": "1", "stopReason": "end_turn"}
    send(id=request["id"], result=result)
