"""Passes HTTP on to the S3 server at its argument, with the faults that it is told. It prints its port on loopback.

Each line of its input is a JSON object with fields of `Faults`, which replace those before. It answers with the number
of requests since the line before. It is a process of its own, since Arrow may wait with Python's lock.
"""

import http.client
import json
import sys
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

# As long as Amazon's, which is longer than many objects.
ERROR = (
    '<?xml version="1.0" encoding="UTF-8"?><Error><Code>{}</Code><Message>Refused by the proxy.</Message>'
    f"<RequestId>{'0' * 16}</RequestId><HostId>{'0' * 200}</HostId></Error>"
)


@dataclass
class Faults:
    path: str = "/"
    seconds: float = 0
    """Answer 503 for so long, from the first request whose path holds `path`."""
    reads: int = 0
    """Answer 503 to so many GETs whose path holds `path`."""
    prefix: str | None = None
    """Deny what Amazon denies to keys that are limited to this `/BUCKET/PREFIX/`."""
    refuses_copies: bool = False
    """As Amazon does for objects of more than 5 GB."""
    late: list[str] = field(default_factory=list)
    """Each PUT whose path holds one of these arrives once more with the next line, the oldest last."""
    requests: int = 0
    began: float | None = None
    held: list[tuple] = field(default_factory=list)


def pass_on(*request):
    connection = http.client.HTTPConnection(sys.argv[1])
    connection.request(*request)
    response = connection.getresponse()
    content = response.read()
    connection.close()
    return response.status, [("Content-Length", len(content))] if response.chunked else response.getheaders(), content


def refusal(status, code):
    content = ERROR.format(code).encode()
    return status, [("Content-Length", len(content))], content


class Proxy(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def forward(self):
        status, headers, content = self.answer(self.read_body())
        self.send_response_only(status)
        for header in headers:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(content * (self.command != "HEAD"))

    def answer(self, body):
        faults.requests += 1
        if faults.path in self.path and faults.began is None:
            faults.began = time.monotonic()
        if faults.began and time.monotonic() < faults.began + faults.seconds:
            return refusal(503, "SlowDown")
        if faults.reads and self.command == "GET" and faults.path in self.path:
            faults.reads -= 1
            return refusal(503, "SlowDown")
        if faults.prefix and not self.subject().startswith(faults.prefix):
            return refusal(403, "AccessDenied")
        if faults.refuses_copies and "x-amz-copy-source" in self.headers:
            return refusal(400, "InvalidRequest")
        request = self.command, self.path, body, dict(self.headers)
        if self.command == "PUT" and any(name in self.path for name in faults.late):
            faults.held.append(request)
        answer = pass_on(*request)
        # Only keys that may list the whole bucket are told that an object does not exist.
        return refusal(403, "AccessDenied") if faults.prefix and answer[0] == 404 else answer

    def subject(self):
        """The key that is asked about, or the prefix that is listed. Deleting many names its keys only in the body."""
        address = urlsplit(self.path)
        if address.query.startswith("delete"):
            return faults.prefix
        listed = parse_qs(address.query).get("prefix")
        return f"{address.path.rstrip('/')}/{listed[0]}" if listed else unquote(address.path)

    def read_body(self):
        """As it was sent, in chunks too."""
        del self.headers["Expect"]
        if "Transfer-Encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while size := int(line := self.rfile.readline(), 16):
            body += line + self.rfile.read(size + 2)
        return body + line + self.rfile.readline()

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward
    disable_nagle_algorithm = True


faults = Faults()
ThreadingHTTPServer.request_queue_size = 64
with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as server:
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(server.server_port, flush=True)
    for line in sys.stdin:
        before, faults = faults, Faults(**json.loads(line))
        assert all(pass_on(*request)[0] == 200 for request in reversed(before.held))
        print(before.requests, flush=True)
