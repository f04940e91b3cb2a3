"""Real answers, against what `/openapi.json` says of them."""

import pytest
from service_calls import QUERY, assert_described, call, strict_description

TRIPLES = [["Person::1", "knows", "Person::41"], ["Person::40", "knows", "Person::1"], ["nobody", "knows", "Person::1"]]
ASKED = {
    "/predict": [QUERY, QUERY | {"why": True}, {"head": "Person::40", "tail": "Town::0", "why": True}],
    "/similar": [{"entity": "Town::1"}],
    "/paths": [QUERY | {"tail": "Country::0"}],
    "/score": [TRIPLES],
    "/search": [{"text": "a"}],
    "/entities": [{"labels": ["Person::40", "Town::0"]}],
    "/facts": [{"entity": "Town::0"}],
    "/discover": [{"relation": "knows", "k": 3}],
    "/query": [{"patterns": [["?x", "lives in", "Town::0"]]}],
    "/duplicates": [{"k": 3}],
    "/rules": [{}, {"relation": "knows", "k": 2}],
    "/graph": [{}],
    "/health": [{}],
}


@pytest.fixture(scope="module")
def description(address):
    return strict_description(address)


def test_every_route_answers_as_it_is_described(address, description):
    assert set(description["paths"]) == {*ASKED, "/changes"}
    for route in ASKED:
        for method in description["paths"][route]:
            for asked in ASKED[route]:
                status, answer, _ = call(address, route, **{"parts" if method == "get" else "body": asked})
                assert status == 200 and answer
                assert_described(description, route, method, status, answer)
    names = [each["operationId"] for operations in description["paths"].values() for each in operations.values()]
    assert len(set(names)) == len(names)
    assert "text/csv" in description["paths"]["/predict"]["get"]["responses"]["200"]["content"]


@pytest.mark.parametrize(
    ("status", "route", "arguments"),
    [
        (400, "/similar", {"parts": {"entity": "nobody"}}),
        (403, "/health", {"headers": {"Host": "example.org"}}),
        (411, "/score", {"body": b"0\r\n\r\n", "headers": {"Transfer-Encoding": "chunked"}}),
        (413, "/predict", {"body": b"", "headers": {"Content-Length": "2000000"}}),
        (414, "/entities", {"parts": {"labels": ["x" * 100] * 1000}}),
        (422, "/predict", {"parts": {"k": "many"}}),
        (422, "/score", {"body": []}),
    ],
)
def test_a_refusal_is_as_it_is_described(address, description, status, route, arguments):
    found, answer, _ = call(address, route, **arguments)
    assert found == status
    assert_described(description, route, "post" if "body" in arguments else "get", status, answer)


def test_a_missing_token_and_a_failing_disk_are_as_they_are_described(served_run, serve, monkeypatch):
    def fail(*arguments):
        raise OSError(5, "Input/output error")

    address, token = serve(served_run, "secret"), {"Authorization": "Bearer secret"}
    description = call(address, "/openapi.json", headers=token)[1]
    monkeypatch.setattr("kg_dist.inference.answers.browsing.known_facts", fail)
    for status, headers in ((401, {}), (503, token)):
        found, answer, _ = call(address, "/facts", {"entity": "Town::0"}, headers=headers)
        assert found == status
        assert_described(description, "/facts", "get", status, answer)
    assert "security" not in description["paths"]["/health"]["get"]
