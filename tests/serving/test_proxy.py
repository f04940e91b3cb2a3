"""The service as it is deployed: on a network's address, with a proxy for TLS before it."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import kg_dist


def test_clients_and_the_page_work_through_a_tls_proxy(towns, tmp_path):
    has_tools = all(map(shutil.which, ("unshare", "ip", "openssl", "chromium")))
    if not has_tools or subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode:
        pytest.skip("needs ip, openssl, chromium and the right to make a network namespace")
    run, script = shutil.copytree(towns, tmp_path / "run"), Path(__file__).with_name("behind_a_proxy.py")
    outcome = subprocess.run(
        ["unshare", "--net", sys.executable, script, run, tmp_path], capture_output=True, text=True
    )
    assert outcome.returncode == 0, outcome.stderr
    assert json.loads(outcome.stdout) == {"statuses": [200, 401, 200, 403], "tally": "1 accepted, 0 rejected"}
    assert kg_dist.load(run).changes()["change"].to_list() == ["added"]
