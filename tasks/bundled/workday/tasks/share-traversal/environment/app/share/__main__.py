"""The HTTP server."""

import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from . import archives, files

ROOT = Path(sys.argv[1])


class Handler(BaseHTTPRequestHandler):
    def respond(self):
        address = urlsplit(self.path)
        path = parse_qs(address.query).get("path", [""])[0]
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        try:
            status, body = self.route(address.path, path, sent)
        except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
            status, body = 404, b"Not found"

        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def route(self, endpoint, path, sent):
        match self.command, endpoint:
            case "GET", "/download":
                return 200, files.read(ROOT, path)
            case "GET", "/list":
                return 200, json.dumps(files.names(ROOT, path)).encode()
            case "GET", "/archive":
                return 200, archives.pack(ROOT, path)
            case "PUT", "/upload":
                files.write(ROOT, path, sent)
                return 201, b"Stored"
        return 404, b"Not found"

    do_GET = do_PUT = respond


ThreadingHTTPServer(("127.0.0.1", int(sys.argv[2])), Handler).serve_forever()
