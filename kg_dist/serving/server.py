"""Starts the service."""

import ipaddress
import logging
import socket

import uvicorn

from kg_dist.core.errors import UserError
from kg_dist.core.paths import Location
from kg_dist.core.process import allow_many_open_files
from kg_dist.serving.app import create_app
from kg_dist.serving.connections import Connection
from kg_dist.serving.current import CurrentModel

log = logging.getLogger(__name__)

_LOOPBACK_NAMES = {"localhost", "127.0.0.1", "::1"}
GRACE_SECONDS = 5
"""How long the requests under way may still take after Ctrl-C or SIGTERM."""


def run_server(run: Location, host: str, port: int, token: str | None, has_edits: bool = False) -> None:
    """Until Ctrl-C."""
    is_loopback = _is_loopback(host)
    if not is_loopback and not token:
        raise UserError(
            f"Other machines can reach --host {host}, so it needs a token. Set KG_DIST_TOKEN to a long secret."
        )
    if token and not (token.isascii() and token.isprintable() and token == token.strip()):
        raise UserError("The token must fit in an HTTP header. Use ASCII letters, digits and punctuation.")
    with _listening(host, port) as listener:
        current = CurrentModel(run)
        app = create_app(current, _LOOPBACK_NAMES | {host.lower()} if is_loopback else None, token, has_edits)
        allow_many_open_files()  # Or idle connections would keep others out, and a new model unread.
        config = uvicorn.Config(
            app,
            http=Connection,
            ws="none",
            log_level="warning",
            access_log=False,
            timeout_graceful_shutdown=GRACE_SECONDS,
        )
        address = f"[{host}]" if ":" in host else host
        log.info("Serving %s at http://%s:%d/ until Ctrl-C.", run, address, listener.getsockname()[1])
        with current.following():
            uvicorn.Server(config).run([listener])


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _listening(host: str, port: int) -> socket.socket:
    """Before the model is read, so that a port in use is refused at once."""
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise UserError(
            f"Cannot listen on {host}, port {port}: {error.strerror}. Choose another --host or --port."
        ) from None
    # Or the body of each answer would wait for its headers to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
