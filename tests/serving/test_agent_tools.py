"""`kg-dist mcp`, through the package's own client."""

import asyncio
import os
import sys

import pytest
from mcp import Client, StdioServerParameters
from service_calls import call

PATTERNS = [["?x", "lives in", "?town"], ["?town", "lies in", "Country::0"]]
ASKED = {
    "search": {"text": "lovelace"},
    "facts": {"entity": "Ada Lovelace", "k": 2},
    "predict": {"head": "Person::1", "relation": "knows", "why": True},
    "paths": {"head": "Person::1", "relation": "knows", "tail": "Person::41"},
    "query": {"patterns": PATTERNS, "k": 3},
    "discover": {"relation": "knows", "k": 3},
}
REFUSED = [
    ("predict", {"head": "Persn::1", "relation": "knows"}, "The nearest are"),
    ("predict", {"haed": "Person::1"}, "haed"),
    ("search", {"text": "a", "k": 10**6}, "k: "),
    ("update", {}, "no tool 'update'"),
]


@pytest.fixture(scope="module")
def session(served_run):
    """The tools, and what they answer."""

    async def talk():
        command = ["-m", "kg_dist", "mcp", str(served_run.folder)]
        async with Client(StdioServerParameters(command=sys.executable, args=command, env=dict(os.environ))) as client:
            calls = [*((name, arguments) for name, arguments, _ in REFUSED), *ASKED.items()]
            return (await client.list_tools()).tools, [await client.call_tool(*each) for each in calls]

    return asyncio.run(talk())


def test_the_tools_only_read_and_answer_as_the_routes_do(session, address):
    tools, results = session
    assert [tool.name for tool in tools] == list(ASKED) and all(tool.annotations.read_only_hint for tool in tools)
    for (name, arguments), result in zip(ASKED.items(), results[len(REFUSED) :], strict=True):
        status, expected, _ = call(address, f"/{name}", **{"body" if name == "query" else "parts": arguments})
        assert (status, result.is_error) == (200, False) and result.structured_content == {"rows": expected}


def test_a_mistake_gets_its_cause_and_the_session_goes_on(session):
    for (_, _, words), result in zip(REFUSED, session[1], strict=False):
        assert result.is_error and words in result.content[0].text
