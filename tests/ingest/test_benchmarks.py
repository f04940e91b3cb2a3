import functools
import http.server
import shutil
import threading

import pytest
from helpers import labelled, write_tsv

import kg_dist
from kg_dist.ingest.sources.benchmarks import BENCHMARKS, Benchmark, Counts
from kg_dist.store.graph import SPLITS, PreparedGraph

TOY = {
    "train": [("a", "r", "b"), ("b", "r", "c"), ("b", "r", "c")],
    "dev": [("a", "r", "c")],
    "test": [("c", "q", "a")],
}
COUNTS = Counts(entities=3, relations=2, train=2, valid=1, test=1)


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A loopback server with a toy benchmark as loose files and in archives. Gives its folder and its requests."""
    repository = tmp_path / "site" / "owner" / "repo" / "raw" / "HEAD"
    for split, rows in TOY.items():
        write_tsv(repository / "toy" / f"toy-{split}.txt", rows)
    (repository / "toy" / "README").write_text("Not triples.")
    for kind in ("gztar", "zip"):
        shutil.make_archive(str(repository / "toy"), kind, repository, "toy")
    requests = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *arguments):
            requests.append(self.path)

    with http.server.HTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=tmp_path / "site")) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("KG_DIST_MIRROR", f"http://127.0.0.1:{server.server_port}")
        yield repository, requests
        server.shutdown()


def register(monkeypatch, paths, counts=COUNTS):
    monkeypatch.setitem(BENCHMARKS, "toy", Benchmark(counts, "nobody", "owner/repo", tuple(paths)))


@pytest.mark.parametrize("paths", [["toy.tar.gz"], ["toy.zip"], [f"toy/toy-{split}.txt" for split in TOY]])
def test_a_benchmark_is_downloaded_once(mirror, monkeypatch, tmp_path, paths):
    register(monkeypatch, paths)
    for out in ("first", "second"):
        graph = PreparedGraph(kg_dist.prepare("Toy", out=tmp_path / out))
        assert (labelled(graph, "valid"), labelled(graph, "test")) == (TOY["dev"], TOY["test"])
    assert len(mirror[1]) == len(paths)


@pytest.mark.parametrize(
    ("path", "counts", "words"),
    [
        ("toy.zip", COUNTS._replace(train=3), "has .* 2 train.* 3 train"),
        ("absent.zip", COUNTS, "404"),
        ("page.zip", COUNTS, "Could not download"),
        ("toy/README", COUNTS, "does not hold its triples"),
    ],
)
def test_a_bad_download_is_refused_and_not_kept(mirror, monkeypatch, tmp_path, path, counts, words):
    (mirror[0] / "page.zip").write_text("<html>Please sign in</html>")
    register(monkeypatch, [path], counts)
    with pytest.raises(kg_dist.UserError, match=f"{words}.*KG_DIST_DATA"):
        kg_dist.prepare("toy", out=tmp_path / "graph")
    register(monkeypatch, ["toy.zip"])
    assert PreparedGraph(kg_dist.prepare("toy", out=tmp_path / "graph")).triple_count("train") == 2


def test_a_local_copy_is_used_without_a_download_and_checked(mirror, monkeypatch, tmp_path, caplog):
    register(monkeypatch, ["toy.zip"], COUNTS._replace(entities=4))
    monkeypatch.setenv("KG_DIST_DATA", str(mirror[0]))
    kg_dist.prepare("toy", out=tmp_path / "graph")
    assert mirror[1] == []
    assert "has 3 entities" in caplog.text


@pytest.mark.parametrize("name", BENCHMARKS)
def test_each_benchmark_prepares_to_its_published_counts(benchmark_data, tmp_path, name):
    if not (benchmark_data / name).is_dir():
        pytest.skip(f"KG_DIST_DATA has no {name}")
    graph = PreparedGraph(kg_dist.prepare(name, out=tmp_path))
    assert (graph.entity_count, graph.relation_count, *map(graph.triple_count, SPLITS)) == BENCHMARKS[name].counts
