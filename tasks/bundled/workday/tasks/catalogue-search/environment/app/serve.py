"""Serves the page with a stand-in for the API. Short searches are slow, and `overload` fails."""

import json
import time
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

PARTS = [
    {"name": "Nuts & bolts, assorted", "code": "NB-200"},
    {"name": "Wood screw #8", "code": "WS-8"},
    {"name": "Washer <M6> zinc", "code": "WSH_M6_ZINC_DIN125A_BULK_5000_PALLET_EU_WAREHOUSE_NORTH_0042"},
]


class Handler(SimpleHTTPRequestHandler):
    def do_GET(self):
        address = urlsplit(self.path)
        if address.path != "/api/parts":
            return super().do_GET()

        text = parse_qs(address.query).get("q", [""])[0].lower()
        time.sleep(2 / (1 + len(text)))
        found = [part for part in PARTS if text in part["name"].lower()]
        self.send_response(503 if text == "overload" else 200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        return self.wfile.write(json.dumps(found).encode())


handler = partial(Handler, directory=Path(__file__).with_name("public"))
ThreadingHTTPServer(("127.0.0.1", 8000), handler).serve_forever()
