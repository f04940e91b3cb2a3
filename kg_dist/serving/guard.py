"""What is refused before any route: a foreign `Host` name, a missing token, a large body, a repeated argument."""

import secrets
from collections import Counter
from urllib.parse import parse_qsl, urlsplit

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

LARGEST_BODY = 2**20
_LISTS = ("candidates", "labels")
OPEN_PATHS = ("/", "/page.js", "/page.css", "/health")
"""They hold nothing of the graph."""


class Guard:
    def __init__(self, app: ASGIApp, hosts: set[str] | None, token: str | None) -> None:
        """hosts: the names that a request may be addressed to, or None for any."""
        self._app, self._hosts, self._token = app, hosts, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and (
            refusal := self._refusal(scope["path"], Headers(scope=scope)) or _repeat_in(scope)
        ):
            status, message = refusal
            headers = {"WWW-Authenticate": "Bearer"} if status == 401 else None
            return await JSONResponse({"detail": message}, status, headers)(scope, receive, send)
        return await self._app(scope, receive, send)

    def _refusal(self, path: str, headers: Headers) -> tuple[int, str] | None:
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
            return 413, "The body is larger than the limit of 1 MiB. Send fewer triples at a time."
        return None


def _repeat_in(scope: Scope) -> tuple[int, str] | None:
    """FastAPI would take the last value in silence."""
    names = [name for name, _ in parse_qsl(scope["query_string"].decode("latin-1")) if name not in _LISTS]
    if len(set(names)) < len(names):
        return 422, f"{Counter(names).most_common(1)[0][0][:40]!a} is given twice. Ask one query at a time."
    return None


def _name_in(host: str) -> str | None:
    try:
        return urlsplit(f"//{host}").hostname if "@" not in host else None
    except ValueError:
        return None
