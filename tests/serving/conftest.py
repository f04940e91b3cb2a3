import threading
import time
from contextlib import ExitStack, contextmanager

import pytest
import uvicorn
from helpers import HOSTILE_LABEL, HOSTILE_RELATION, TOWN_OPTIONS, town_triples

import kg_dist
from kg_dist.serving import server


@pytest.fixture(scope="session")
def served_run(tmp_path_factory):
    """Its first person, all countries and one relation have hostile labels or names."""
    renamed = {"Person::0": HOSTILE_LABEL, "citizen of": HOSTILE_RELATION}
    rows = [tuple(renamed.get(label, label) for label in row) for row in town_triples()]
    names = [(f"Country::{n}", f'=1+1 "><script>document.title="broken"</script> land {n}') for n in range(8)]
    rows = [row for row in rows if row[:2] != (HOSTILE_LABEL, HOSTILE_RELATION)]
    options = TOWN_OPTIONS | {"input.entities": [*names, ("Person::40", "Ada Lovelace")], "split.valid": 0.15}
    options["probability.missing"] = 0.25
    return kg_dist.run(rows, out=tmp_path_factory.mktemp("served"), options=options)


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


@pytest.fixture(scope="module")
def address(served_run):
    with serving(served_run) as address:
        yield address


@pytest.fixture
def serve():
    with ExitStack() as stack:
        yield lambda *arguments: stack.enter_context(serving(*arguments))
