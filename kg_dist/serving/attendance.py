"""A request's time in the service: it must arrive promptly, find room, and be dropped if its client leaves."""

import asyncio

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from kg_dist.serving.guard import OPEN_PATHS, refusal

MOST_REQUESTS = 1000
STALL_SECONDS, BODY_SECONDS = 10.0, 60.0
"""For each next piece of a body, and for all of it."""


class Attendance:
    def __init__(self, app: ASGIApp) -> None:
        self._app, self._under_way = app, 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] in OPEN_PATHS:
            return await self._app(scope, receive, send)
        if self._under_way >= MOST_REQUESTS:
            return await refusal(503, "The service is busy. Ask again in a moment.")(scope, receive, send)
        self._under_way += 1
        try:
            await self._attend(scope, receive, send)
        except asyncio.CancelledError:  # uvicorn's time for shutting down is over, and it would log a traceback.
            await refusal(503, "The service is stopping. Ask again when it is back.")(scope, receive, send)
        finally:
            self._under_way -= 1
        return None

    async def _attend(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            body = await _whole_body(receive)
        except TimeoutError:
            late = refusal(408, "The body did not arrive in time. Send it again.", {"Connection": "close"})
            await late(scope, receive, send)
            return
        if body is None:
            return
        received: asyncio.Queue[Message] = asyncio.Queue()
        received.put_nowait({"type": "http.request", "body": body})
        answering = asyncio.ensure_future(self._app(scope, received.get, send))
        leaving = asyncio.create_task(_disconnection(receive))
        try:
            await asyncio.wait([answering, leaving], return_when=asyncio.FIRST_COMPLETED)
            if answering.done():
                answering.result()
        finally:
            answering.cancel()  # This also takes its work out of the thread's queue.
            leaving.cancel()


async def _whole_body(receive: Receive) -> bytes | None:
    """None if the client has left."""
    pieces = []
    async with asyncio.timeout(BODY_SECONDS):
        while True:
            async with asyncio.timeout(STALL_SECONDS):
                message = await receive()
            if message["type"] == "http.disconnect":
                return None
            pieces.append(message["body"])
            if not message.get("more_body"):
                return b"".join(pieces)


async def _disconnection(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
