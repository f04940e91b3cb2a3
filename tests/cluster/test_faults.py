"""What goes wrong on real machines, as far as it shows without starting Ray."""

import pytest
import torch

import kg_dist
from kg_dist.cluster.environment import LOOPBACK_INTERFACE
from kg_dist.cluster.process_group import interface_settings
from kg_dist.cluster.restarts import Restarts
from kg_dist.core.events import Note


def test_a_loss_counts_once_however_often_it_is_reported_or_if_it_never_is():
    events = []
    restarts = Restarts(2, events.append)
    restarts.started()
    assert restarts.waited is None
    for _ in range(15):
        restarts.lost("it died")
    assert restarts.waited is not None
    restarts.started()
    restarts.started()
    assert [event.text[-15:] for event in events if isinstance(event, Note)] == ["Restart 1 of 2.", "Restart 2 of 2."]
    with pytest.raises(kg_dist.UserError, match="restarts=2 are used up"):
        restarts.lost("it died")


def test_workers_that_are_taken_down_after_their_work_are_no_loss():
    restarts = Restarts(0, None)
    restarts.started()
    restarts.ended()
    restarts.lost("taken down")
    assert restarts.waited is None


def test_gloo_gets_the_interface_of_the_node_s_address_if_there_is_one():
    assert interface_settings("127.0.0.1") == {"GLOO_SOCKET_IFNAME": LOOPBACK_INTERFACE}
    assert interface_settings("192.0.2.1") == {}


def test_a_driver_that_is_too_old_is_refused_before_preparing(dump, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(kg_dist.UserError, match="Upgrade the driver"):
        kg_dist.run(dump, out=tmp_path / "run", options={"cluster.gpu": True})
    assert not (tmp_path / "run").exists()
