"""The service follows updates and links, and takes edits from those who may send them."""

import shutil
import time

import pytest
from service_calls import assert_described, call, strict_description

import kg_dist

NEW = ["Person::new", "lives in", "Town::3"]


@pytest.fixture
def run(towns, tmp_path, monkeypatch):
    monkeypatch.setattr("kg_dist.serving.current.POLL_SECONDS", 0.02)
    return shutil.copytree(towns, tmp_path / "run")


def wait_for_a_version_after(address, version):
    deadline = time.monotonic() + 60
    while (answer := call(address, "/graph"))[2] == version:
        assert answer[0] == 200 and time.monotonic() < deadline
        time.sleep(0.01)
    return answer[1]


def test_it_follows_an_update_and_a_link_that_is_pointed_elsewhere(run, trained, serve, tmp_path):
    (link := tmp_path / "current").symlink_to(run)
    _, before, version = call(address := serve(link), "/graph")
    kg_dist.update(run, add=[tuple(NEW)])
    after = wait_for_a_version_after(address, version)
    assert (after["entities"], after["triples"]) == (before["entities"] + 1, before["triples"] + 1)
    version = call(address, "/graph")[2]
    (tmp_path / "next").symlink_to(trained.folder)
    (tmp_path / "next").replace(link)
    shutil.rmtree(run)
    assert "well before" in wait_for_a_version_after(address, version)["relations"]


def test_an_edit_is_stored_and_the_next_request_sees_it(run, serve):
    address, home = serve(run, None, True), {"head": "Person::3", "relation": "lives in", "tail": "Town::3"}
    description = strict_description(address)
    status, counts, version = call(address, "/facts", body={"add": [NEW], "false": [home]})
    assert (status, counts["added"], counts["marked_false"]) == (200, 1, 1)
    assert_described(description, "/facts", "post", 200, counts)
    _, groups, answered_by = call(address, "/facts", {"entity": "Town::3"})
    people = {entity["label"] for group in groups for entity in group["entities"]}
    assert answered_by == version and NEW[0] in people and "Person::3" not in people
    changes = call(address, "/changes")[1]
    assert changes == kg_dist.load(run).changes().to_dicts() and len(changes) == 2
    assert_described(description, "/changes", "get", 200, changes)
    for body in ({"add": [NEW], "remove": [NEW]}, {"add": [[" ", "knows", "b"]]}, {"ad": [NEW]}, {}):
        assert call(address, "/facts", body=body)[0] in (400, 422)


def test_rejected_suggestions_lower_the_others(run, serve):
    address = serve(run, None, True)
    found = call(address, "/discover", {"relation": "knows", "k": 11})[1]
    assert found == kg_dist.load(run).discover("knows", 11).to_dicts()
    *rejected, other = ([row[part] for part in ("head", "relation", "tail")] for row in found)
    for triple in rejected:
        assert call(address, "/facts", body={"reject": [triple]})[0] == 200
    assert call(address, "/score", body=[other])[1][0]["calibrated_score"] < 0.8 * found[-1]["probability"]
    assert call(address, "/graph")[1]["probability"]["reviews"] == 10


def test_edits_need_the_flag_and_the_token_and_come_from_no_other_page(run, serve):
    body, token = {"add": [NEW]}, {"Authorization": "Bearer secret"}
    status, answer, _ = call(serve(run), "/facts", body=body)
    assert status == 403 and "--edits" in answer["detail"]
    address = serve(run, "secret", True)
    assert call(address, "/facts", body=body)[0] == 401
    for headers in ({"Origin": "http://localhost:1"}, {"Origin": "null"}, {"Sec-Fetch-Site": "same-site"}):
        assert call(address, "/facts", body=body, headers=token | headers)[0] == 403
    for kind in ("text/plain", "application/x-www-form-urlencoded", ""):
        assert call(address, "/facts", body=body, headers=token | {"Content-Type": kind})[0] == 422
    assert kg_dist.load(run).changes().is_empty()
    assert call(address, "/facts", body=body, headers=token | {"Origin": address})[0] == 200


def test_the_rules_are_each_relations_most_confident(run, serve):
    expected = kg_dist.load(run).rules().group_by("relation", maintain_order=True).head(2)
    assert call(serve(run), "/rules", {"k": 2})[1] == expected.to_dicts()
