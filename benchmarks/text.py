"""What texts are worth to new entities of WN18RR, and what they cost.

Usage: python benchmarks/text.py new FOLDER DATA [KEY=VALUE...]   the hypernyms of 1,000 entities that are new
       python benchmarks/text.py time FOLDER DATA                 a run with TF-IDF beside one without text
For `time`, FOLDER must be new.
"""

import sys
import time
from pathlib import Path

import polars as pl

import kg_dist
from kg_dist.config.parsing import parse_assignments

HIDDEN, HYPERNYM = 1000, "_hypernym"


def read(file: Path, columns: list[str] | None = None) -> pl.DataFrame:
    return pl.read_csv(
        file, separator="\t", has_header=not columns, new_columns=columns, quote_char=None, infer_schema=False
    )


def new_entities(folder: Path, data: Path, assignments: list[str]) -> None:
    """They are heads of test triples. No split has a triple of theirs, and the run does not see their texts."""
    splits = {name: read(data / f"{name}.tsv.gz", ["head", "relation", "tail"]) for name in ("train", "valid", "test")}
    asked, table = splits["test"].filter(relation=HYPERNYM), read(data / "entities.tsv.gz")
    hidden = asked["head"].unique().sort().sample(HIDDEN, seed=0).implode()
    hidden_ends = pl.sum_horizontal(pl.col("head", "tail").is_in(hidden))
    (folder / "graph").mkdir(parents=True, exist_ok=True)
    for name, rows in splits.items():
        rows.filter(hidden_ends == 0).write_csv(folder / "graph" / f"{name}.tsv", separator="\t", include_header=False)
    options = {"input.entities": table.filter(~pl.col("id").is_in(hidden))} | parse_assignments(assignments)
    run = kg_dist.run(folder / "graph", out=folder / "run", options=options)
    new, asked = table.filter(pl.col("id").is_in(hidden)), asked.filter(pl.col("head").is_in(hidden), hidden_ends == 1)
    trained = splits["train"].filter(hidden_ends == 0).unpivot(["head", "tail"])["value"].implode()
    links = splits["train"].filter(hidden_ends == 1, pl.any_horizontal(pl.col("head", "tail").is_in(trained)))
    links = links.filter(pl.col("relation") != HYPERNYM)
    linked = asked.filter(pl.col("head").is_in(pl.concat([links["head"], links["tail"]]).implode()))
    for title, triples, entities, facts in (
        ("A text and no link", asked, new, None),
        ("Those that have other links: their text alone", linked, new, None),
        ("Their other links alone", linked, None, links),
        ("Both", linked, new, links),
    ):
        mrr = [
            kg_dist.evaluate(run, triples, options={"eval.side": side}, entities=entities, links=facts)["filtered"][
                "mrr"
            ]
            for side in ("tail", "head")
        ]
        print(f"{title}: {len(triples)} triples, MRR {mrr[0]:.3f} of the hypernym, {mrr[1]:.3f} of the new entity.")


def beside_no_text(folder: Path, data: Path) -> None:
    seconds = []
    for name, options in (("without", {}), ("with", {"input.entities": data / "entities.tsv.gz"})):
        started = time.perf_counter()
        run = kg_dist.run("wn18rr", out=folder / name, options=options)
        seconds.append(time.perf_counter() - started)
        print(f"{name} text: {seconds[-1]:.0f} s, test MRR {run.metrics['test']['filtered']['mrr']:.4f}.")
    print(f"Text adds {seconds[1] / seconds[0] - 1:.0%}.")


if __name__ == "__main__":
    task, out, source, *rest = sys.argv[1:]
    if task == "new":
        new_entities(Path(out), Path(source, "wn18rr"), rest)
    else:
        beside_no_text(Path(out), Path(source, "wn18rr"))
