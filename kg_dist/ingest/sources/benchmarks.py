"""The public benchmarks that may be named instead of a file."""

import logging
from typing import NamedTuple

import polars as pl

from kg_dist.store.graph import COLUMNS, SPLITS, PreparedGraph

log = logging.getLogger(__name__)


class Counts(NamedTuple):
    """Triples are counted once each, and only the true ones."""

    entities: int
    relations: int
    train: int
    valid: int
    test: int

    def __str__(self) -> str:
        return ", ".join(f"{count:,} {name}" for name, count in self._asdict().items())


class Benchmark(NamedTuple):
    counts: Counts
    credit: str
    repository: str
    """On GitHub."""
    paths: tuple[str, ...]
    """One archive, or the files of the splits."""


def _temporal(counts: Counts, prefix: str) -> Benchmark:
    paths = tuple(f"TemporalKGs/{prefix}_{split}.txt" for split in SPLITS)
    return Benchmark(counts, "García-Durán et al. 2018", "mniepert/mmkb", paths)


def _conve(counts: Counts, credit: str, name: str) -> Benchmark:
    return Benchmark(counts, credit, "TimDettmers/ConvE", (f"{name}.tar.gz",))


def _bordes(counts: Counts, name: str) -> Benchmark:
    return Benchmark(counts, "Bordes et al. 2013", "ttrouill/complex", (f"datasets/{name}.zip",))


BENCHMARKS = {
    "fb15k-237": _conve(Counts(14_541, 237, 272_115, 17_535, 20_466), "Toutanova and Chen 2015", "FB15k-237"),
    "wikidata": _temporal(Counts(11_153, 96, 53_252, 11_894, 11_752), "wikidata/wiki"),
    "icews14": _temporal(Counts(7_128, 230, 42_690, 7_331, 7_419), "icews14/icews_2014"),
    "icews05-15": _temporal(Counts(10_488, 251, 142_771, 28_795, 28_752), "icews05-15/icews_2005-2015"),
    "wn11": Benchmark(
        Counts(38_588, 11, 110_361, 2_606, 10_493),
        "Socher et al. 2013",
        "bi-graph/KGdatasets",
        ("datasets/wordnet11.zip",),
    ),
    "fb13": Benchmark(
        Counts(75_043, 13, 316_232, 5_908, 23_733),
        "Socher et al. 2013",
        "yao8839836/kg-bert",
        tuple(f"data/FB13/{name}.tsv" for name in ("train", "dev", "test")),
    ),
    "wn18": _bordes(Counts(40_943, 18, 141_442, 5_000, 5_000), "wn18"),
    "wn18rr": _conve(Counts(40_943, 11, 86_835, 3_034, 3_134), "Dettmers et al. 2018", "WN18RR"),
    "fb15k": _bordes(Counts(14_951, 1_345, 483_142, 50_000, 59_071), "fb15k"),
    "codex-s": Benchmark(
        Counts(2_034, 42, 32_888, 1_827, 1_828),
        "Safavi and Koutra 2020",
        "tsafavi/codex",
        tuple(f"data/triples/codex-s/{name}.txt" for name in (*SPLITS, "valid_negatives", "test_negatives")),
    ),
    "umls": _conve(Counts(135, 46, 5_216, 652, 661), "McCray 2003", "umls"),
    "nations": _conve(Counts(14, 55, 1_592, 199, 201), "Rummel", "nations"),
}


def count(rows: pl.DataFrame) -> Counts:
    """rows: those of a `Dump`."""
    true = rows.filter("true").unique([*COLUMNS, "split"])
    entities = pl.concat([rows["head"], rows["tail"]]).n_unique()
    return Counts(entities, rows["relation"].n_unique(), *(int((true["split"] == split).sum()) for split in SPLITS))


def warn_unless_published(name: str, graph: PreparedGraph) -> None:
    found = Counts(graph.entity_count, graph.relation_count, *map(graph.triple_count, SPLITS))
    if found != BENCHMARKS[name].counts:
        log.warning("This copy of %s has %s, but the benchmark has %s.", name, found, BENCHMARKS[name].counts)
