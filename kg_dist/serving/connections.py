"""uvicorn's connections, with a limit on idling.

uvicorn's own limit runs only after an answer, and ends with the next byte. So a client that sends nothing, or half a
request, would keep its connection for good.
"""

import asyncio
import json
from http import HTTPStatus

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

IDLE_SECONDS = 10.0
_LONGEST_ADDRESS = 65_535  # httptools parses no more.


class Connection(HttpToolsProtocol):
    url = b""
    _idle_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._start_idling()

    def on_headers_complete(self) -> None:
        super().on_headers_complete()
        self._stop_idling()

    def on_response_complete(self) -> None:
        if not self.pipeline:
            self._start_idling()
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_idling()
        super().connection_lost(exc)

    def send_400_response(self, msg: str) -> None:
        """For a request that cannot be parsed, in the form of all other refusals."""
        status = HTTPStatus.BAD_REQUEST
        if len(self.url) > _LONGEST_ADDRESS:
            status = HTTPStatus.REQUEST_URI_TOO_LONG
            msg = (
                f"The address is longer than {_LONGEST_ADDRESS:,} bytes. Send the arguments by POST, as a JSON object."
            )
        body = json.dumps({"detail": msg})
        headers = f"content-type: application/json\r\ncontent-length: {len(body)}\r\nconnection: close"
        self.transport.write(f"HTTP/1.1 {status.value} {status.phrase}\r\n{headers}\r\n\r\n{body}".encode())
        self.transport.close()

    def _start_idling(self) -> None:
        self._stop_idling()
        self._idle_timer = self.loop.call_later(IDLE_SECONDS, self._expire, self.transport.get_write_buffer_size())

    def _stop_idling(self) -> None:
        if self._idle_timer:
            self._idle_timer.cancel()

    def _expire(self, unsent_before: int) -> None:
        if self.transport.get_write_buffer_size() < unsent_before:  # The client is still reading a long answer.
            self._start_idling()
        else:
            self.transport.abort()
