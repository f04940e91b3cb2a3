"""The service, over real sockets on loopback."""

import csv
import http.client
import io
import itertools
import math
import shutil
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import polars as pl
import pytest
from helpers import stream_in_small_blocks
from service_calls import QUERY, call

import kg_dist
from kg_dist.inference.model import Model


@pytest.mark.parametrize(
    ("route", "parts"),
    [
        ("predict", QUERY | {"k": 3, "why": True}),
        ("predict", {"tail": "Town::1", "relation": "lives in", "include_known": True, "candidate_type": "Person"}),
        ("predict", {"head": "Ada Lovelace", "tail": "Town::0"}),
        ("similar", {"entity": "Town::1", "candidates": ["Town::2", "Town::3"]}),
        ("paths", QUERY | {"tail": "Country::0"}),
    ],
)
def test_a_route_gives_the_records_of_its_method(address, served_run, route, parts):
    expected = getattr(kg_dist.load(served_run), route)(**parts).to_dicts()
    assert expected and call(address, f"/{route}", parts)[:2] == (200, expected)
    assert call(address, f"/{route}", body=parts)[:2] == (200, expected)


def test_a_thousand_long_labels_go_by_post(serve, tmp_path):
    labels = [f"http://example.org/{'long/' * 30}{n}" for n in range(1000)]
    rows = [(label, "next", following) for label, following in itertools.pairwise(labels)]
    options = {"model.dim": 8, "train.epochs": 1, "rules.enabled": False, "split.valid": 0, "split.test": 0}
    address = serve(kg_dist.run(rows, out=tmp_path, options=options))
    assert [row["label"] for row in call(address, "/entities", body={"labels": labels})[1]] == labels
    limits = {"candidates": labels, "k": 1000}
    assert len(call(address, "/similar", body=limits | {"entity": labels[0]})[1]) == 999
    query = limits | {"head": labels[0], "relation": "next", "include_known": True}
    assert {row["tail"] for row in call(address, "/predict", body=query)[1]} >= set(labels[1:])
    assert call(address, "/predict", body=query | {"format": "csv"})[1].startswith("\ufeffhead,relation,tail")
    status, answer, _ = call(address, "/predict", query)
    assert (status, "by POST" in answer["detail"]) == (414, True)


@pytest.mark.parametrize("route", ["/", "/health", "/page.js", "/graph"])
def test_head_gives_the_headers_of_get_and_no_body(address, route):
    connection, found = http.client.HTTPConnection(urlsplit(address).netloc, timeout=60), []
    for method in ("HEAD", "GET"):
        connection.request(method, route)
        response = connection.getresponse()
        found.append((response.status, int(response.getheader("Content-Length")), len(response.read())))
    connection.close()
    size = found[1][2]
    assert size and found == [(200, size, 0), (200, size, size)]


def test_a_figure_that_json_cannot_hold_is_null(address, monkeypatch):
    monkeypatch.setattr(Model, "similar", lambda *_, **__: pl.DataFrame({"similarity": [math.nan, -math.inf]}))
    assert call(address, "/similar", {"entity": "Town::1"})[1] == [{"similarity": None}] * 2


def test_score_takes_lists_and_objects(address, served_run):
    rows = [("Person::1", "knows", "Person::41"), ("nobody", "knows", "Person::1")]
    body = [rows[0], dict(zip(("head", "relation", "tail"), rows[1], strict=True))]
    assert call(address, "/score", body=body)[:2] == (200, kg_dist.load(served_run).score(rows).to_dicts())


@pytest.mark.parametrize(
    ("route", "parts", "body", "status", "words"),
    [
        ("/predict", {"head": "Persn::1", "relation": "knows"}, None, 400, "no entity 'Persn::1'. The nearest are"),
        ("/predict", {"head": "Person::1"}, None, 400, "exactly two"),
        ("/predict", QUERY | {"k": 0}, None, 400, "asks for no answers"),
        ("/predict", QUERY | {"k": 1001}, None, 422, "k: Input should be less than or equal to 1000"),
        ("/predict", QUERY | {"k": "many"}, None, 422, "k: "),
        ("/predict", QUERY | {"type": "Town"}, None, 422, "type: "),
        ("/similar", {"entity": "x" * 2001}, None, 422, "2000"),
        ("/predict", QUERY | {"head": ["a", "b"]}, None, 422, "'head' is given twice"),
        ("/paths", QUERY, None, 422, "tail: "),
        ("/score", None, [["a", "b"]], 422, "item 0"),
        ("/score", None, [["a", "r", "b"]] * 1001, 422, "1 to 1000"),
        ("/score", None, b"[[", 422, "JSON list"),
        ("/score", None, b'[["\\ud800", "r", "b"]]', 422, "in text"),
        ("/score", None, [["a", "r", "b"]], 400, "the model lacks"),
        ("/score", {"format": "csv"}, [["a", "r", "b"]], 422, "in its body"),
        ("/predict", {"k": 3}, QUERY, 422, "in its body"),
        ("/predict", None, QUERY | {"k": 1001}, 422, "k: Input should be less than or equal to 1000"),
        ("/predict", None, QUERY | {"type": "Town"}, 422, "type: "),
        ("/predict", None, QUERY | {"\ud800": 1}, 422, ""),
        ("/predict", None, [QUERY], 422, "JSON object"),
        ("/predict", None, b"{", 422, "JSON object"),
        ("/predict", None, b'{"head": "a", "head": "b"}', 422, "'head' is given twice"),
        ("/entities", None, {"labels": ["Town::1"] * 1001}, 422, "at most 1000"),
        ("/entities", None, {"labels": [7]}, 422, "labels: Input should be a valid string"),
        ("/nothing", None, None, 404, "Not Found"),
    ],
)
def test_a_mistake_gets_a_message(address, route, parts, body, status, words):
    found, answer, _ = call(address, route, parts, body)
    assert (found, words in answer["detail"]) == (status, True), answer


def test_a_large_body_is_refused_before_it_is_sent(address):
    assert call(address, "/score", body=b"", headers={"Content-Length": str(2**20 + 1)})[0] == 413
    assert call(address, "/score", body=b"0\r\n\r\n", headers={"Transfer-Encoding": "chunked"})[0] == 411


def test_csv_is_safe_in_a_spreadsheet(address):
    rows = list(csv.DictReader(io.StringIO(call(address, "/predict", QUERY | {"format": "csv"})[1][1:])))
    assert len(rows) == 10 and rows[0]["tail_name"].startswith("'=1+1") and "\u202e" not in rows[0]["head"]


def test_the_routes_for_browsing(address):
    assert [row["label"] for row in call(address, "/search", {"text": "Ada_LÓVEL"})[1]] == ["Person::40"]
    assert call(address, "/search", {"text": "(.*"})[1] == []
    groups = call(address, "/facts", {"entity": "Town::0", "k": 1})[1]
    found = [(group["relation"], group["side"], group["count"], len(group["entities"])) for group in groups]
    assert found == [("lies in", "tail", 1, 1), ("lives in", "head", 4, 1)]
    assert {"/predict", "/similar", "/paths", "/score", "/health"} <= set(call(address, "/openapi.json")[1]["paths"])


@pytest.mark.parametrize("host", ["example.org", "127.0.0.1.example.org:80", "example.org@localhost", "[", ""])
def test_a_foreign_host_name_is_refused(address, host):
    assert [call(address, route, headers={"Host": host})[0] for route in ("/", "/graph")] == [403, 403]
    assert call(address, "/health", headers={"Host": "LOCALHOST:1"})[1]["status"] == "ok"


def test_a_token_guards_all_that_tells_of_the_graph(served_run, serve):
    address = serve(served_run, "secret")
    for given, status in ((None, 401), ("Bearer wrong", 401), ("Basic secret", 401), ("Bearer secret", 200)):
        headers = {"Authorization": given} if given else {}
        assert {call(address, route, headers=headers)[0] for route in ("/graph", "/openapi.json")} == {status}
    assert call(address, "/openapi.json", headers=headers)[1]["paths"]["/predict"]["get"]["security"]
    assert call(address, "/health")[0] == call(address, "/")[0] == 200


def test_the_command_refuses_an_open_address_and_a_port_in_use(served_run, cli, monkeypatch):
    monkeypatch.delenv("KG_DIST_TOKEN", raising=False)
    assert "KG_DIST_TOKEN" in cli("serve", served_run.folder, "--host", "0.0.0.0").err
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "--port" in cli("serve", served_run.folder, "--port", taken.getsockname()[1]).err


@pytest.mark.parametrize("is_large", [False, True])
def test_while_its_folder_is_retrained_each_answer_is_one_models(
    trained, graph, serve, tmp_path, monkeypatch, is_large
):
    folder, query = shutil.copytree(trained, tmp_path / "run"), {"head": "thing 0.0", "relation": "before", "why": True}
    if is_large:
        stream_in_small_blocks(monkeypatch.setattr)
    monkeypatch.setattr("kg_dist.serving.current.POLL_SECONDS", 3 if is_large else 0.05)
    address, is_over = serve(folder), threading.Event()
    expected = {call(address, "/health")[1]["model_version"]: kg_dist.load(folder).predict(**query).to_dicts()}

    def keep_asking(_):
        answers = []
        while not is_over.wait(0.05):
            answers.append(call(address, "/predict", query))
        return answers

    with ThreadPoolExecutor(3) as pool:
        asking = pool.map(keep_asking, range(3))
        try:
            kg_dist.train(graph.folder, out=folder, config=folder / "config.yaml", options={"train.epochs": 9})
            while (version := call(address, "/predict", query)[2]) in expected:
                time.sleep(0.05)
        finally:
            is_over.set()
    expected[version] = kg_dist.load(folder).predict(**query).to_dicts()
    first, second = expected.values()
    assert first != second and call(address, "/predict", query)[1] == second
    assert all((status, answer) == (200, expected[version]) for each in asking for status, answer, version in each)


def test_a_model_that_cannot_be_loaded_shows_in_the_health_until_it_can(
    trained, graph, serve, tmp_path, monkeypatch, caplog
):
    def fail(run):
        failure = next(coming, failures[-1])
        if next(attempts) > len(failures):  # The last one has then been met twice.
            has_failed.set()
        raise failure

    failures = [MemoryError(), OSError("unreadable"), pl.exceptions.PanicException("panic")]
    coming, attempts = iter(failures), itertools.count()
    folder, has_failed = shutil.copytree(trained, tmp_path / "run"), threading.Event()
    monkeypatch.setattr("kg_dist.serving.current.POLL_SECONDS", 0.05)
    address = serve(folder)
    before = call(address, "/health")[1]
    with monkeypatch.context() as patch:
        patch.setattr("kg_dist.serving.current._ready", fail)
        kg_dist.train(graph.folder, out=folder, config=folder / "config.yaml", options={"train.epochs": 9})
        assert has_failed.wait(60)
        assert before["status"] == "ok" and call(address, "/health")[:2] == (200, before | {"status": "stale"})
        assert call(address, "/graph")[::2] == (200, before["model_version"])
        assert [caplog.text.count(f"for now. {failure!r}") for failure in failures] == [1, 1, 1]
    while (after := call(address, "/health")[1])["status"] != "ok":
        time.sleep(0.05)
    assert after["model_version"] != before["model_version"]
