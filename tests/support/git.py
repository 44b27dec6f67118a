"""A real git server on loopback."""

import socketserver
import subprocess
import threading

from tests.support.suites import write_suite


class GitServer(socketserver.TCPServer):
    """Serves a suite of one task at each of `names`. It answers only while `is_open` is set."""

    def __init__(self, root, *names):
        for name in names:
            folder = write_suite(root / name, one={})
            for step in (["init"], ["add", "."], ["commit", "-m", "Add a task"]):
                identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
                subprocess.run(["git", *identity, *step], cwd=folder, check=True, capture_output=True)

        super().__init__(("127.0.0.1", 0), None)
        self.root = root
        self.url = f"git://127.0.0.1:{self.server_address[1]}"
        self.fetches = 0
        self.is_open = threading.Event()
        self.is_open.set()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.is_open.set()
        self.shutdown()
        self.server_close()

    def finish_request(self, request, client_address):
        self.fetches += 1
        self.is_open.wait()
        daemon = ["git", "daemon", "--inetd", "--export-all", f"--base-path={self.root}"]
        subprocess.run(daemon, stdin=request, stdout=request)
