"""What is refused before any route: a foreign `Host` name, a missing token, a large body, a repeated argument."""

import json
import secrets
from collections import Counter
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from kg_dist.core.text import inert

LARGEST_BODY = 2**20
_LISTS = ("candidates", "labels")
PAGE_FILES = {
    "/": "serving/page/page.html",
    "/parts.css": "reporting/parts.css",
    **{
        f"/{name}": f"serving/page/{name}"
        for name in ("page.css", "page.js", "service.js", "parts.js", "entity.js", "review.js", "search.js")
    },
}
OPEN_PATHS = (*PAGE_FILES, "/health")
"""They hold nothing of the graph."""
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src data:; base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def refusal(status: int, message: str, headers: dict[str, str] | None = None) -> JSONResponse:
    return JSONResponse({"detail": inert(message)}, status, HEADERS | (headers or {}))


class Guard:
    def __init__(self, app: ASGIApp, hosts: set[str] | None, token: str | None) -> None:
        """hosts: the names that a request may be addressed to, or None for any."""
        self._app, self._hosts, self._token = app, hosts, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        if fault := self._fault(scope["path"], Headers(scope=scope)) or _fault_in_query(scope):
            challenge = {"WWW-Authenticate": "Bearer"} if fault[0] == 401 else None
            return await refusal(*fault, challenge)(scope, receive, send)
        # HEAD is answered as GET is. uvicorn, which keeps its own scope, leaves the body out.
        return await self._app({**scope, "method": "GET"} if scope["method"] == "HEAD" else scope, receive, send)

    def _fault(self, path: str, headers: Headers) -> tuple[int, str] | None:
        # A web page can make its own name resolve to loopback, and would then read the answers.
        if self._hosts is not None and _name_in(headers.get("host", "")) not in self._hosts:
            return 403, "This service answers only to its own address. Ask it as localhost."
        scheme, _, given = headers.get("authorization", "").partition(" ")
        has_token = scheme.lower() == "bearer" and secrets.compare_digest(given.encode(), (self._token or "").encode())
        if self._token and path not in OPEN_PATHS and not has_token:
            return 401, "Send the service's token, in the header `Authorization: Bearer TOKEN`."
        if "transfer-encoding" in headers:
            return 411, "Send the body with a Content-Length."
        if int(headers.get("content-length", 0)) > LARGEST_BODY:
            return 413, "The body is larger than the limit of 1 MiB. Send fewer triples or labels at a time."
        return None


async def refuse_repeated_keys(request: Request) -> None:
    """In a body of JSON. Whatever else is wrong with it is left for its route to say."""

    def check(pairs: list[tuple[str, Any]]) -> None:
        if message := _repeat_among([key for key, _ in pairs]):
            raise HTTPException(422, message, HEADERS)

    with suppress(ValueError, RecursionError):
        json.loads(await request.body(), object_pairs_hook=check)


async def refuse_other_pages(request: Request) -> None:
    """For what writes. Another site's page can send a form unasked, but JSON only after a preflight, which fails."""
    headers = request.headers
    origin, site = headers.get("origin"), headers.get("sec-fetch-site")
    # A browser's own word comes first, since a proxy may have changed the `Host`.
    is_own = site == "same-origin" if site else origin is None or origin.partition("://")[2] == headers.get("host")
    if not is_own:
        raise HTTPException(403, "Only the service's own page, or a program, may send edits.", HEADERS)
    if headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise HTTPException(422, "Send the edits as a JSON object, with Content-Type: application/json.", HEADERS)


def _fault_in_query(scope: Scope) -> tuple[int, str] | None:
    names = [name for name, _ in parse_qsl(scope["query_string"].decode("latin-1"), keep_blank_values=True)]
    if names and scope["method"] == "POST":
        return 422, f"A POST takes everything in its body, so {names[0][:40]!a} in the address would have no effect."
    message = _repeat_among([name for name in names if name not in _LISTS])
    return (422, message) if message else None


def _repeat_among(names: list[str]) -> str | None:
    """FastAPI would take the last value in silence."""
    if len(set(names)) < len(names):
        return f"{Counter(names).most_common(1)[0][0][:40]!a} is given twice. Ask one query at a time."
    return None


def _name_in(host: str) -> str | None:
    try:
        return urlsplit(f"//{host}").hostname if "@" not in host else None
    except ValueError:
        return None
