"""A loopback HTTP server that records requests and answers as it is told."""

import json
import re
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Seen:
    path: str
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def tokens(self):
        return dict(re.findall(r"\[(\w+):([^\]]*)\]", self.json["text"].partition(" ")[0]))

    @property
    def text(self):
        return self.json["text"].partition(" ")[2]


class Stub:
    """Gives each of `script` once, then `default`. An answer is (status, body[, headers]), a function
    from the request to one, or None to hang up."""

    def __init__(self):
        self.seen = []
        self.script = []
        self.default = (202, {"status": "accepted"})
        stub = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers.get("content-length", 0)))
                request = Seen(self.path, {k.lower(): v for k, v in self.headers.items()}, body)
                answer = stub.script.pop(0) if stub.script else stub.default
                stub.seen.append(request)
                if (answer := answer(request) if callable(answer) else answer) is None:
                    return
                status, content, *headers = answer
                content = content if isinstance(content, bytes) else json.dumps(content).encode()
                self.send_response(status)
                for name, value in {
                    "Content-Length": len(content),
                    **(headers[0] if headers else {}),
                }.items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(content)

            do_GET = do_DELETE = do_POST

            def log_message(self, *_):
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.origin = f"http://127.0.0.1:{self.server.server_port}"
        self.url = self.origin + "/mesh/receive"

    def __enter__(self):
        threading.Thread(target=self.server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.server.shutdown()
        self.server.server_close()
