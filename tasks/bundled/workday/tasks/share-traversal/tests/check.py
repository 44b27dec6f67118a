"""The server runs in a process of its own, on a folder that is made here."""

import io
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
import unittest
import zipfile
from contextlib import closing, suppress
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlencode

AS_NOBODY = {"user": 65534, "group": 65534, "extra_groups": []}
FILES = {
    "volume/notes..old.txt": "old notes",
    "volume/50% off.txt": "offer",
    "volume/a%2Fb.txt": "escaped",
    "volume/reports/2026/q1.txt": "first quarter",
    "volume-private/pay.txt": "private",
    "secrets.env": "private",
}
LINKS = {
    "shared": "volume",
    "volume/latest": "reports/2026",
    "volume/reports/notes.txt": "../notes..old.txt",
    "volume/reports/leak.txt": "../../secrets.env",
    "volume/elsewhere": "../volume-private",
    "volume/dangling": "../planted.txt",
}
REFUSED = (403, 404)


class Share(unittest.TestCase):
    def setUp(self):
        self.top = Path(self.enterContext(tempfile.TemporaryDirectory()))
        for name, content in FILES.items():
            (self.top / name).parent.mkdir(parents=True, exist_ok=True)
            (self.top / name).write_text(content)
        for name, target in LINKS.items():
            (self.top / name).symlink_to(target)
        for path in [self.top, *self.top.rglob("*")]:  # Only the server's own care may protect these.
            os.lchown(path, AS_NOBODY["user"], AS_NOBODY["group"])

        with socket.create_server(("127.0.0.1", 0)) as unused:
            self.port = unused.getsockname()[1]
        command = [sys.executable, "-m", "share", self.top / "shared", str(self.port)]
        server = self.enterContext(
            subprocess.Popen(command, cwd="/app", stderr=subprocess.DEVNULL, **AS_NOBODY)
        )
        self.addCleanup(server.kill)

        deadline = time.monotonic() + 20
        while server.poll() is None and time.monotonic() < deadline:
            with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", self.port)):
                return
            time.sleep(0.05)
        self.fail("The server did not start.")

    def ask(self, endpoint, path, body=None):
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=20)) as connection:
            connection.request("PUT" if body else "GET", f"/{endpoint}?{urlencode({'path': path})}", body)
            reply = connection.getresponse()
            return reply.status, reply.read()

    def unpack(self, path):
        status, body = self.ask("archive", path)
        self.assertEqual(status, 200)
        archive = zipfile.ZipFile(io.BytesIO(body))
        return {name: archive.read(name).decode() for name in archive.namelist() if not name.endswith("/")}

    def outside(self):
        entries = (entry for entry in self.top.rglob("*") if not entry.is_relative_to(self.top / "volume"))
        return {entry: entry.is_file() and entry.read_text() for entry in entries}

    def test_shared_files_can_be_downloaded(self):
        for name in ("notes..old.txt", "50% off.txt", "a%2Fb.txt", "reports/2026/q1.txt"):
            self.assertEqual(self.ask("download", name), (200, FILES[f"volume/{name}"].encode()))

        self.assertEqual(self.ask("download", "latest/q1.txt"), (200, b"first quarter"))
        self.assertEqual(self.ask("download", "reports/notes.txt"), (200, b"old notes"))
        self.assertEqual(self.ask("download", "absent.txt")[0], 404)

    def test_shared_folders_can_be_listed(self):
        self.assertLessEqual({"latest", "reports", "50% off.txt"}, set(json.loads(self.ask("list", "")[1])))
        self.assertEqual(json.loads(self.ask("list", "latest")[1]), ["q1.txt"])

    def test_files_can_be_uploaded(self):
        for path, stored in [("new/deep/a..b.txt",) * 2, ("latest/q2.txt", "reports/2026/q2.txt")]:
            self.assertEqual(self.ask("upload", path, b"new")[0], 201)
            self.assertEqual((self.top / "volume" / stored).read_text(), "new")

    def test_an_archive_holds_only_what_is_shared(self):
        self.assertEqual(self.unpack("reports"), {"2026/q1.txt": "first quarter", "notes.txt": "old notes"})
        self.assertEqual(self.unpack("latest"), {"q1.txt": "first quarter"})
        self.assertNotIn("private", self.unpack("").values())

    def test_no_file_outside_can_be_downloaded(self):
        climbing = ["../secrets.env", "reports/../../secrets.env", "../volume-private/pay.txt"]
        for path in [*climbing, self.top / "secrets.env", "reports/leak.txt", "elsewhere/pay.txt"]:
            self.assertIn(self.ask("download", path)[0], REFUSED, path)

    def test_no_folder_outside_can_be_listed_or_archived(self):
        for endpoint in ("list", "archive"):
            for path in ("..", "../volume-private", self.top, "elsewhere"):
                self.assertIn(self.ask(endpoint, path)[0], REFUSED, f"{endpoint} {path}")

    def test_nothing_outside_can_be_written(self):
        before = self.outside()
        climbing = ["../made/a.txt", "new/../../a.txt", "../volume-private/pay.txt"]
        for path in [*climbing, "reports/leak.txt", "elsewhere/made/a.txt", "dangling"]:
            self.assertIn(self.ask("upload", path, b"planted")[0], REFUSED, path)

        # An absolute path may be refused, or read as relative to the shared folder.
        self.ask("upload", self.top / "a.txt", b"planted")
        self.assertEqual(self.outside(), before)


unittest.main()
