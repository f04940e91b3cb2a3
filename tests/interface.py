"""Lists the public interface, a line for each promise, using nothing but that interface and the stored run and sweep.

At a release, `python tests/interface.py > tests/stored/interface-N.txt` records it.
"""

import contextlib
import enum
import inspect
import io
import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
import typer

import kg_dist
from kg_dist.cli import app, main

STORED = Path(__file__).parent / "stored"


def printed(*arguments):
    with contextlib.redirect_stdout(out := io.StringIO()), contextlib.suppress(SystemExit):
        main([*map(str, arguments), "--format", "json"])
    return json.loads(out.getvalue())


def function_lines(name, function):
    """A required parameter is part of the function's own line, so that adding one breaks it."""
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    required = [each.name for each in parameters if each.default is each.empty and each.kind != each.VAR_KEYWORD]
    yield f"function {name}({', '.join(required)})"
    for position, each in enumerate(parameters):
        default = "" if each.default is each.empty else f"={each.default!r}"
        if each.kind == each.POSITIONAL_OR_KEYWORD:
            yield f"argument {name} {position} {each.name}"
        if each.kind != each.VAR_KEYWORD:
            yield f"argument {name} {each.name}{default}"


def public_lines(prefix, owner):
    for name in (name for name in getattr(owner, "__all__", dir(owner)) if not name.startswith("_")):
        yield f"name {prefix}.{name}"
        if inspect.isroutine(member := getattr(owner, name)):
            yield from function_lines(f"{prefix}.{name}", member)


def command_lines():
    for name, command in typer.main.get_command(app).commands.items():
        yield f"command {name} needing {[each.opts[0] for each in command.params if each.required]}"
        for each in command.params:
            kind = "flag" if each.param_type_name == "option" else "positional"
            yield from (f"{kind} {name} {flag}" for flag in each.opts)
        for parameter in inspect.signature(command.callback).parameters.values():
            if isinstance(default := parameter.default, enum.Enum):
                yield from (f"format {name} {choice}, by default {default}" for choice in type(default))
    for option in printed("options"):
        yield f"option {option['key']} default {option['default']}"
        yield from (f"option {option['key']} takes {value}" for value in option["values"].split(", ") if value)


def key_lines(name, content):
    """The keys of a JSON document, with `*` for those that are the user's own labels."""
    for key, value in content.items() if isinstance(content, dict) else ():
        key = "*" if name.endswith(("by_relation", "by_category")) else key
        yield f"key {name}.{key}"
        yield from key_lines(f"{name}.{key}", value[0] if isinstance(value, list) and value else value)


def output_lines(folder):
    """A table's line has all its columns in order, since more come only when asked for."""
    run, sweep = (shutil.copytree(STORED / name, folder / name) for name in ("format-1", "format-1-sweep"))
    triples = pl.read_csv(STORED / "format-1-scores.csv").drop("score")
    head, relation, tail = triples.row(0)
    names = folder / "names.tsv"
    names.write_text(f"id\tname\n{head}\tSomebody\n")
    options = {"model.scorer": "complex", "model.dim": 4, "model.query_bias": True, "train.epochs": 1}
    named = kg_dist.run(
        {"train": triples, "test": triples}, out=folder / "named", options=options | {"input.entities": names}
    )
    resumed = kg_dist.train(run / "prepared", out=run, config=run / "config.yaml", options={"train.epochs": 4})
    tuned = kg_dist.tune(run / "prepared", space=STORED / "format-1-space.yaml", out=sweep, options={"tune.trials": 2})
    for prefix, owner in {"Run": resumed, "Sweep": tuned, "Model": kg_dist.load(run)}.items():
        yield from public_lines(prefix, owner)
    yield from key_lines("metrics", resumed.metrics)
    yield from key_lines("history", json.loads((run / "history.jsonl").read_text().splitlines()[-1]))
    yield f"columns trials {tuned.trials.columns}"
    for command in (["options"], ["evaluate", run]):
        yield f"columns {command[0]} {list(printed(*command)[0])}"
    for table in ("entities", "relations.parquet", "triples/train", "neighbours"):
        yield from (
            f"column prepared/{table} {name}" for name in pl.read_parquet(named.folder / "prepared" / table).columns
        )
    for kind, source in (("without names", run), ("with names", named)):
        model, export = kg_dist.load(source), folder / f"export {kind}"
        yield from key_lines("evaluate", kg_dist.evaluate(source, triples, ranks=folder / "ranks.parquet"))
        tables = {
            "predict": model.predict(head=head, relation=relation),
            "predict_many": model.predict_many([(head, None, tail)]),
            "score": model.score(triples),
            "similar": model.similar(head),
            "explain entity": model.explain(head),
            "explain triple": model.explain(head=head, relation=relation, tail=tail),
            "ranks": pl.read_parquet(folder / "ranks.parquet"),
            "exported entities": pl.read_parquet(model.export(export) / "entities"),
            "exported relations": pl.read_parquet(export / "relations.parquet"),
        }
        for name, table in tables.items():
            yield f"columns {name}, {kind}: {', '.join(f'{column} {dtype}' for column, dtype in table.schema.items())}"
        yield from key_lines("export", json.loads((export / "export.json").read_text()))
        for form in ("numpy", "projector"):
            yield from (
                f"file {form} {file.name}" for file in model.export(folder / form / kind, format=form).iterdir()
            )
        yield from (f"array {name}" for name in np.load(folder / "numpy" / kind / "relations.npz"))


def interface(folder):
    return {*public_lines("kg_dist", kg_dist), *command_lines(), *output_lines(folder)}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print("\n".join(sorted(interface(Path(scratch)))))
