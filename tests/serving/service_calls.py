"""Starts and asks a service on loopback, and compares its answers with its description."""

import http.client
import json
import threading
import time
from contextlib import contextmanager
from urllib.parse import urlencode, urlsplit

import jsonschema
import pytest
import uvicorn
from helpers import HOSTILE_LABEL, HOSTILE_RELATION

from kg_dist.serving import server

QUERY = {"head": HOSTILE_LABEL, "relation": HOSTILE_RELATION}


def call(address, route, parts=None, body=None, headers=None):
    """By POST if there is a body. Gives the status, the answer and the model's version."""
    connection = http.client.HTTPConnection(urlsplit(address).netloc, timeout=60)
    content = body if body is None or isinstance(body, bytes) else json.dumps(body)
    headers = {"Content-Type": "application/json"} | (headers or {})
    connection.request("GET" if body is None else "POST", f"{route}?{urlencode(parts or {}, True)}", content, headers)
    response = connection.getresponse()
    content, is_json = response.read(), "json" in response.getheader("Content-Type")
    connection.close()
    return response.status, json.loads(content) if is_json else content.decode(), response.getheader("X-Model-Version")


def strict_description(address):
    """`/openapi.json`, made to refuse a column that it does not declare."""
    found = call(address, "/openapi.json")[1]
    for schema in found["components"]["schemas"].values():
        schema.setdefault("additionalProperties", False)
    return found


def assert_described(description, route, method, status, answer):
    schema = description["paths"][route][method]["responses"][str(status)]["content"]["application/json"]["schema"]
    validator = jsonschema.Draft202012Validator(schema | {"components": description["components"]})
    validator.validate(answer)
    assert not validator.is_valid([{}] if isinstance(answer, list) else {}), "The schema says nothing."


@contextmanager
def serving(run, token=None, has_edits=False):
    started, real = [], uvicorn.Server

    def remembered(config):
        started.append(real(config))
        return started[0]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(uvicorn, "Server", remembered)
        thread = threading.Thread(target=server.run_server, args=(run, "127.0.0.1", 0, token, has_edits))
        thread.start()
        while not (started and started[0].started):
            assert thread.is_alive()
            time.sleep(0.02)
    try:
        yield f"http://127.0.0.1:{started[0].servers[0].sockets[0].getsockname()[1]}"
    finally:
        started[0].should_exit = True
        thread.join()
