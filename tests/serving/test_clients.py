"""Clients that stall, idle or leave."""

import http.client
import json
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest
from service_calls import call

from kg_dist.inference.answers import scoring

TRIPLES = [["Person::1", "knows", "Person::41"]]
BODY = json.dumps(TRIPLES).encode()
HEAD = b"POST /score HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
HEAD += b"Content-Length: %d\r\n" % len(BODY)


def connected(address, sent=b""):
    client = socket.create_connection(("127.0.0.1", urlsplit(address).port), timeout=60)
    client.sendall(sent)
    return client


def answer_to(client):
    response = http.client.HTTPResponse(client)
    response.begin()
    return response.status, json.loads(response.read())


def is_closed(client):
    try:
        return client.recv(1) == b""
    except ConnectionResetError:
        return True


@pytest.fixture
def held_scoring(monkeypatch):
    """Scoring waits until it is released, and counts its calls."""

    class Held:
        has_begun, release, calls = threading.Event(), threading.Event(), 0

    def held(*arguments, real=scoring.score_triples):
        Held.calls += 1
        Held.has_begun.set()
        assert Held.release.wait(60)
        return real(*arguments)

    monkeypatch.setattr(scoring, "score_triples", held)
    yield Held
    Held.release.set()


def test_no_work_is_begun_for_a_client_that_has_left(address, held_scoring):
    with ExitStack() as clients:
        for _ in range(8):
            clients.enter_context(connected(address, HEAD + b"\r\n" + BODY))
        assert held_scoring.has_begun.wait(60)
        assert call(address, "/search", {"text": "Ada"})[0] == 200, "A search does not wait for scoring."
    assert call(address, "/graph")[0] == 200
    held_scoring.release.set()
    assert (call(address, "/score", body=TRIPLES)[0], held_scoring.calls) == (200, 2)


def test_a_busy_service_refuses_more_work_but_tells_its_health(address, held_scoring, monkeypatch):
    monkeypatch.setattr("kg_dist.serving.attendance.MOST_REQUESTS", 1)
    with connected(address, HEAD + b"\r\n" + BODY) as client:
        assert held_scoring.has_begun.wait(60)
        status, answer, _ = call(address, "/graph")
        assert (status, "busy" in answer["detail"], call(address, "/health")[0]) == (503, True, 200)
        held_scoring.release.set()
        assert answer_to(client)[0] == 200
    assert call(address, "/graph")[0] == 200


def test_idle_connections_take_nobodys_place(address):
    with ExitStack() as clients:
        for _ in range(1010):
            clients.enter_context(connected(address))
        assert [call(address, route)[0] for route in ("/health", "/graph")] == [200, 200]


@pytest.mark.parametrize("has_asked", [False, True])
@pytest.mark.parametrize("sent", [b"", b"GET /health HTTP/1.1\r\nHo"])
def test_a_connection_without_a_whole_request_is_closed(address, monkeypatch, has_asked, sent):
    monkeypatch.setattr("kg_dist.serving.connections.IDLE_SECONDS", 0.5)
    with connected(address, has_asked * b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n") as client:
        assert not has_asked or answer_to(client)[0] == 200
        client.sendall(sent)
        assert is_closed(client)


def test_a_client_that_waits_for_its_answer_is_not_idle(address, held_scoring, monkeypatch):
    monkeypatch.setattr("kg_dist.serving.connections.IDLE_SECONDS", 0.5)
    with ThreadPoolExecutor(1) as pool:
        asking = pool.submit(call, address, "/score", body=TRIPLES)
        assert held_scoring.has_begun.wait(60)
        with connected(address) as later:
            assert is_closed(later)
        held_scoring.release.set()
        assert asking.result()[0] == 200


@pytest.mark.parametrize("limit", ["STALL_SECONDS", "BODY_SECONDS"])
def test_a_stalled_upload_gets_408(address, monkeypatch, limit):
    monkeypatch.setattr(f"kg_dist.serving.attendance.{limit}", 0.1)
    with connected(address, HEAD + b"\r\n" + BODY[:5]) as client:
        status, answer = answer_to(client)
        assert (status, "did not arrive" in answer["detail"], is_closed(client)) == (408, True, True)


def test_a_body_may_come_in_pieces(address):
    with connected(address, HEAD + b"\r\n" + BODY[:5]) as client:
        time.sleep(0.1)
        client.sendall(BODY[5:])
        assert answer_to(client) == call(address, "/score", body=TRIPLES)[:2]


def test_sigterm_ends_the_service_while_an_upload_stalls(served_run):
    code = "from kg_dist import cli; from kg_dist.serving import attendance, server; server.GRACE_SECONDS = 1; "
    code += "attendance.STALL_SECONDS = attendance.BODY_SECONDS = 600; cli.main()"
    command = [sys.executable, "-c", code, "serve", served_run.folder, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as service:
        try:
            address = next(word for line in service.stderr for word in line.split() if word.startswith("http://"))
            with connected(address, HEAD + b"Expect: 100-continue\r\n\r\n") as client:
                assert b"100 Continue" in client.recv(100)
                service.terminate()
                assert service.wait(60) == -signal.SIGTERM
                assert answer_to(client)[0] == 503 and "Traceback" not in service.stderr.read()
        finally:
            service.kill()
