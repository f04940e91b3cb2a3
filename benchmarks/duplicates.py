"""How many known duplicates `duplicates` puts first, and how its time grows.

Usage: python benchmarks/duplicates.py dbp FOLDER DATA [valid]   the hidden pairs of dbp15k-fr-en
       python benchmarks/duplicates.py planted FOLDER DATA SEED   200 duplicates that are planted in CoDEx-S
       python benchmarks/duplicates.py time FOLDER DATA           wordnets beside a tenth of it
With `valid`, a third of the given pairs is hidden instead, and the test pairs are not looked at.
"""

import random
import sys
import time
from pathlib import Path
from typing import Any

import polars as pl

import kg_dist
from kg_dist.inference.model import Model

# The duplicates owe nothing to the embedding.
BRIEF = {
    "train.epochs": 1, "model.encoder": "plain", "model.dim": 8, "train.negatives": 8, "rules.enabled": False,
    "split.valid": 0.001, "split.test": 0.001, "eval.max_triples": 100,
}  # fmt: skip
PLANTED, SHARED = 200, 0.2


def read(file: Path, has_header: bool = False) -> pl.DataFrame:
    return pl.read_csv(file, separator="\t", has_header=has_header, quote_char=None, infer_schema=False)


def model_of(inputs: Any, out: Path, options: dict[str, Any]) -> Model:
    return kg_dist.load(kg_dist.run(inputs, out=out, options=BRIEF | options))


def pairs_in(table: pl.DataFrame) -> list[frozenset[str]]:
    return [frozenset(row[:2]) for row in table.rows()]


def report(found: pl.DataFrame, hidden: set[frozenset[str]]) -> None:
    hits = sum(pair in hidden for pair in pairs_in(found))
    expected = found["probability"].to_numpy().sum()
    print(f"{hits / len(hidden):.1%} of {len(hidden):,} pairs. The probabilities add up to {expected:,.0f}.")


def dbp(folder: Path, data: Path, is_validation: bool) -> None:
    given = read((data := data / "dbp15k-fr-en") / "pairs-train.tsv.gz")
    given, hidden = (given[:3000], given[3000:]) if is_validation else (given, read(data / "pairs-test.tsv.gz"))
    given.write_csv(file := folder / f"given-{len(given)}.csv", include_header=False)
    options = {"input.entities": data / "entities.tsv.gz", "input.same_as": file}
    model = model_of([data / "fr.tsv.gz", data / "en.tsv.gz"], folder / f"dbp-{len(given)}", options)
    report(model.duplicates(15_000 - len(given)), set(pairs_in(hidden)))


def altered(name: str, draw: random.Random) -> str:
    """One or two changes, and never none."""
    for _ in range(draw.choice([1, 1, 2])):
        words, at = name.split(), draw.randrange(max(1, len(name) - 1))
        changes = [
            name[:at] + name[at + 1 : at + 2] + name[at] + name[at + 2 :],
            name[:at] + draw.choice("aeiou") + name[at:],
        ]
        changes += [f"{name} ({draw.choice(['person', 'old', 'other'])})", name[: max(3, 2 * len(name) // 3)]]
        if len(words) > 1:
            changes += [f"{words[0][0]}. {words[-1]}", f"{words[-1]}, {' '.join(words[:-1])}", words[-1]]
        name = draw.choice([change for change in changes if change != name])
    return name


def planted(folder: Path, data: Path, seed: int) -> None:
    """A fifth of an entity's links go to both halves, and the others to one. No entity has a description."""
    rows, draw = read(data / "codex-s" / "train.tsv.gz").rows(), random.Random(seed)
    names = dict(read(data / "codex-s" / "entities.tsv.gz", has_header=True).select("id", "name").rows())
    chosen = draw.sample(sorted(names), PLANTED)
    names |= {f"{label}b": altered(names[label], draw) for label in chosen}

    def halves(label: str) -> list[str]:
        both = [label, f"{label}b"]
        return [label] if both[1] not in names else both if draw.random() < SHARED else [draw.choice(both)]

    triples = [(head, relation, tail) for old, relation, end in rows for head in halves(old) for tail in halves(end)]
    table = pl.DataFrame(list(names.items()), ["id", "name"], orient="row")
    model = model_of(triples, folder / f"planted-{seed}", {"input.entities": table})
    report(model.duplicates(PLANTED), {frozenset((label, f"{label}b")) for label in chosen})


def growth(folder: Path, data: Path) -> None:
    """The tenth has the triples of every tenth head."""
    whole = read(data / "wordnets" / "triples.tsv.gz")
    tenth, seconds = whole.filter(pl.first().rank("dense") % 10 == 0), []
    for name, rows in (("tenth", tenth), ("tenth", tenth), ("whole", whole)):  # The first turn loads the kernels.
        model, started = model_of(rows, folder / name, {}), time.perf_counter()
        model.duplicates()
        seconds.append(time.perf_counter() - started)
        print(f"{model}: {len(rows):,} triples, {seconds[-1]:.1f} s.")
    print(f"The whole takes {seconds[2] / seconds[1]:.1f} times as long.")


if __name__ == "__main__":
    task, out, source, *rest = sys.argv[1:]
    (place := Path(out).absolute()).mkdir(parents=True, exist_ok=True)
    if task == "dbp":
        dbp(place, Path(source), bool(rest))
    elif task == "planted":
        planted(place, Path(source), int(rest[0]))
    else:
        growth(place, Path(source))
