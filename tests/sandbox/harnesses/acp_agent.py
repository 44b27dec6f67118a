"""The least that an ACP agent can be. It asks permission, and then writes its prompt to a file."""

import json
import sys
from pathlib import Path


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


print("A banner, which is not JSON.", flush=True)
for line in sys.stdin:
    request = json.loads(line)
    if request["method"] == "session/prompt":
        options = [{"optionId": "no", "kind": "reject_once"}, {"optionId": "yes", "kind": "allow_once"}]
        send(method="session/update", params={})
        send(id=request["id"], method="session/request_permission", params={"options": options})
        if json.loads(next(sys.stdin))["result"]["outcome"]["optionId"] == "yes":
            Path("heard.txt").write_text(request["params"]["prompt"][0]["text"])
    send(id=request["id"], result={"sessionId": "1", "stopReason": "end_turn"})
