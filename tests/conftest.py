import logging
import os
import secrets
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
from helpers import CHECKOUT, TOWN_OPTIONS, clustered_triples, prepare_splits, town_splits, write_tsv
from hypothesis import HealthCheck, settings
from object_store import BUCKET, seaweed

import kg_dist
from kg_dist.cli import main
from kg_dist.config.schema import InputOptions
from kg_dist.core.paths import locate
from kg_dist.ingest.sources.inputs import resolve_input
from kg_dist.ops.catalogue import EAGER, cpu_kernels
from kg_dist.store.graph import PreparedGraph

pytest.register_assert_rewrite("pair_suite")
settings.register_profile(
    "seeded", derandomize=True, max_examples=40, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """The slowest file goes first, so that the others run beside it."""
    items.sort(key=lambda item: item.get_closest_marker("ray") is None)


@pytest.fixture(autouse=True)
def own_environment(tmp_path_factory, monkeypatch, request):
    """No test sees the user's home, cache or cluster, and none downloads from another machine."""
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("XDG_CACHE_HOME", str(home / "cache"))
    monkeypatch.setenv("MPLCONFIGDIR", str(tmp_path_factory.getbasetemp() / "matplotlib"))
    monkeypatch.setenv("KG_DIST_MIRROR", "http://127.0.0.1:9")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    if not request.node.get_closest_marker("report"):  # Drawing one takes longer than most tests' training.
        monkeypatch.setattr("kg_dist.api.report", lambda run: None)
    yield
    logger = logging.getLogger("kg_dist")
    logger.handlers, logger.propagate = [], True
    logger.setLevel(logging.NOTSET)


@pytest.fixture(params=["eager", "fused"])
def kernels(request):
    return EAGER if request.param == "eager" else cpu_kernels()


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys):
    def call(*arguments):
        with pytest.raises(SystemExit) as stopped:
            main([str(argument) for argument in arguments])
        return Outcome(stopped.value.code, *capsys.readouterr())

    return call


@pytest.fixture
def read(tmp_path):
    def call(content, name="dump.tsv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return resolve_input(tmp_path / name, InputOptions(**options)).read()

    return call


@pytest.fixture
def prepare(tmp_path_factory):
    def call(rows, options=None):
        folder = tmp_path_factory.mktemp("case")
        return PreparedGraph(kg_dist.prepare(write_tsv(folder / "a.tsv", rows), out=folder / "graph", options=options))

    return call


@pytest.fixture(scope="session")
def dump(tmp_path_factory):
    return write_tsv(tmp_path_factory.mktemp("dump") / "clusters.tsv", clustered_triples())


@pytest.fixture(scope="session")
def graph(dump, tmp_path_factory):
    options = {"split.valid": 0.1, "split.test": 0.1, "prepare.partitions": 3, "input.type_separator": " "}
    return PreparedGraph(kg_dist.prepare(dump, out=tmp_path_factory.mktemp("graph"), options=options))


@pytest.fixture(scope="session")
def trained(graph, tmp_path_factory):
    options = {"model.dim": 16, "train.epochs": 6, "train.lr": 0.05}
    return kg_dist.train(graph.folder, out=tmp_path_factory.mktemp("trained"), options=options)


@pytest.fixture(scope="session")
def towns(tmp_path_factory):
    """A run whose rules do much better than its embedding."""
    graph = prepare_splits(folder := tmp_path_factory.mktemp("towns"), **town_splits())
    return kg_dist.train(graph.folder, out=folder / "run", options=TOWN_OPTIONS)


@pytest.fixture(scope="session")
def object_store(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch, seaweed(tmp_path_factory.mktemp("s3"), patch.setenv) as variables:
        yield variables


@pytest.fixture
def bucket(object_store):
    """An empty folder in an object store."""
    if not object_store:
        pytest.skip("needs SeaweedFS's weed on the PATH")
    return locate(f"s3://{BUCKET}/{secrets.token_hex(4)}")


@pytest.fixture(scope="session")
def installed_example(tmp_path_factory):
    """A folder into which pip has installed the example's package. It is on no path yet."""
    site = tmp_path_factory.mktemp("site")
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-index", "--no-build-isolation", "--target"]
    subprocess.run([*install, site, CHECKOUT / "examples" / "own-models"], check=True)
    return site


@pytest.fixture
def benchmark_data():
    if not os.environ.get("KG_DIST_DATA"):
        pytest.skip("needs the benchmarks in the folder that KG_DIST_DATA names")
    return Path(os.environ["KG_DIST_DATA"])
