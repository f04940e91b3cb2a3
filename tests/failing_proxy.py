"""Passes HTTP on to the server at its argument, or answers 503. It prints its port on loopback.

Each line of its input is `PATH SECONDS`: fail for so long, from the first request whose path holds that. It answers
with the number of requests since the line before. It is a process of its own, since Arrow may wait with Python's lock.
"""

import http.client
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

state = {"requests": 0, "from_path": "/", "seconds": 0, "began": None}


class Proxy(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def forward(self):
        body = self.read_body()
        state["requests"] += 1
        if state["from_path"] in self.path and state["began"] is None:
            state["began"] = time.monotonic()
        if state["began"] and time.monotonic() < state["began"] + state["seconds"]:
            content = b"<Error><Code>SlowDown</Code></Error>"
            status, headers = 503, [("Content-Length", len(content))]
        else:
            connection = http.client.HTTPConnection(sys.argv[1])
            connection.request(self.command, self.path, body, dict(self.headers))
            response = connection.getresponse()
            status, headers, content = response.status, response.getheaders(), response.read()
            if response.chunked:
                headers = [("Content-Length", len(content))]
            connection.close()
        self.send_response_only(status)
        for header in headers:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(content * (self.command != "HEAD"))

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


ThreadingHTTPServer.request_queue_size = 64
with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as server:
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(server.server_port, flush=True)
    for path, seconds in map(str.split, sys.stdin):
        count = state["requests"]
        state.update(requests=0, from_path=path, seconds=float(seconds), began=None)
        print(count, flush=True)
