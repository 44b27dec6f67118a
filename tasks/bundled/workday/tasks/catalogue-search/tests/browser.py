"""Headless Chromium, driven through its DevTools pipe. Both web tasks have a copy, since a task stands alone."""

import itertools
import json
import os
import signal
import subprocess
import tempfile
import threading
import time
import unittest
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

# Chromium reads commands from descriptor 3, and answers on 4.
CHROMIUM = """exec chromium --headless --no-sandbox --disable-gpu --disable-dev-shm-usage --no-first-run \
    --disable-background-networking --remote-debugging-pipe --user-data-dir="$HOME" 3<&0 4>&1 >/dev/null 2>&1"""
PATIENCE_SECONDS = 20
KEY_CODES = {"Backspace": 8, "Enter": 13}


class Browser:
    def __init__(self, home):
        self.process = subprocess.Popen(
            ["bash", "-c", CHROMIUM],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"HOME": home},
            start_new_session=True,
        )
        self.numbers = itertools.count(1)
        self.unread = b""

    def send(self, method, session=None, **parameters):
        command = {"id": next(self.numbers), "method": method, "params": parameters}
        addressed = command | ({"sessionId": session} if session else {})
        self.process.stdin.write(json.dumps(addressed).encode() + b"\0")
        self.process.stdin.flush()

        while (message := self.receive()).get("id") != command["id"]:
            pass
        if "error" in message:
            raise RuntimeError(f"{method}: {message['error']}")
        return message["result"]

    def receive(self):
        while b"\0" not in self.unread:
            if not (more := self.process.stdout.read1()):
                raise EOFError("Chromium has gone.")
            self.unread += more
        message, _, self.unread = self.unread.partition(b"\0")
        return json.loads(message)

    def close(self):
        with self.process:
            os.killpg(self.process.pid, signal.SIGKILL)


class Site(SimpleHTTPRequestHandler):
    """Serves the page. A subclass adds the API, which `self.server.test` steers."""

    def answer(self, status, document):
        body = json.dumps(document).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class PageTest(unittest.TestCase):
    """Each test has a tab and a server of its own."""

    site = Site

    @classmethod
    def setUpClass(cls):
        cls.browser = Browser(cls.enterClassContext(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        cls.addClassCleanup(cls.browser.close)

    def setUp(self):
        handler = partial(self.site, directory="/app/public")
        self.server = self.enterContext(ThreadingHTTPServer(("127.0.0.1", 0), handler))
        self.server.test = self
        threading.Thread(target=self.server.serve_forever, args=[0.05], daemon=True).start()
        self.addCleanup(self.server.shutdown)

        tab = self.browser.send("Target.createTarget", url="about:blank")
        self.addCleanup(self.browser.send, "Target.closeTarget", **tab)
        session = self.browser.send("Target.attachToTarget", flatten=True, **tab)["sessionId"]
        self.send = partial(self.browser.send, session=session)
        self.send("Emulation.setFocusEmulationEnabled", enabled=True)

    def visit(self, path="/", width=1100):
        self.send(
            "Emulation.setDeviceMetricsOverride", width=width, height=900, deviceScaleFactor=1, mobile=False
        )
        self.read("window.isOldPage = true")
        self.send("Page.navigate", url=f"http://127.0.0.1:{self.server.server_port}{path}")
        self.expect(lambda: self.read("!window.isOldPage && document.readyState"), "complete")

    def read(self, expression):
        reply = self.send("Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True)
        self.assertNotIn("exceptionDetails", reply, expression)
        return reply["result"].get("value")

    def expect(self, look, expected):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while look() != expected and time.monotonic() < deadline:
            time.sleep(0.05)
        self.assertEqual(look(), expected)

    def settle(self):
        """Gives the page time to do what it should not."""
        self.read("new Promise((resolve) => setTimeout(resolve, 700))")

    def shows(self, text):
        return text in self.read("document.body.innerText")

    def fill(self, selector, text):
        self.read(f"document.querySelector('{selector}').focus(); document.activeElement.select()")
        if text:
            self.send("Input.insertText", text=text)
        else:
            self.press("Backspace")

    def press(self, key):
        named = {"key": key, "code": key, "windowsVirtualKeyCode": KEY_CODES[key]}
        self.send("Input.dispatchKeyEvent", type="keyDown", text="\r" if key == "Enter" else "", **named)
        self.send("Input.dispatchKeyEvent", type="keyUp", **named)

    def click(self, selector):
        x, y = self.read(f"""{{
            const element = document.querySelector('{selector}');
            element.scrollIntoView({{block: "center"}});
            const box = element.getBoundingClientRect();
            [box.x + box.width / 2, box.y + box.height / 2]
        }}""")
        for kind in ("mousePressed", "mouseReleased"):
            self.send("Input.dispatchMouseEvent", type=kind, x=x, y=y, button="left", clickCount=1)
