"""A scripted model that notices when two cells use it at once."""

import json
import re
import threading
from itertools import groupby

from tests.support.model import Say, shell, turns, verdict
from tests.support.suites import SOLVE


def jobs(*names, **task):
    return {name: {"prompt": f"Job {name}: save 42 to answer.txt.", **task} for name in names}


class Watcher:
    """Scripts the model, and notes whom each call is from. A task whose name starts with `hold` waits for `release`."""

    def __init__(self):
        self.release = threading.Event()
        self.agent = turns(shell(SOLVE))
        self.seconds = 0.03
        self.calls = []
        self.overlaps = []
        self._under_way = []

    def __call__(self, request):
        text = json.dumps(request["messages"])
        role = "agent" if "tools" in request else "user" if "You play the user" in text else "judge"
        call = (request["model"], role, re.search(r"Job (\w+)", text)[1])
        self.overlaps += [(call, other) for other in self._under_way if other[0] == call[0]]
        self.calls.append(call)
        if call[2].startswith("hold") and role == "agent":
            self.release.wait(500)
        else:
            self._under_way.append(call)
            threading.Event().wait(self.seconds)
            self._under_way.remove(call)

        if role == "user":
            return Say("[DONE]" if "Is it even?" in text else "Is it even?")
        return self.agent(request) if role == "agent" else verdict(1)

    def visits(self, model="agent"):
        """The task of each stretch of calls. One that is named twice has had another cell's call among its own."""
        tasks = [task for name, role, task in self.calls if name == model and role != "judge"]
        return [task for task, _ in groupby(tasks)]
