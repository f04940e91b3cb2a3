"""The `kg-dist` command."""

import logging
import os
import re
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

import kg_dist
from kg_dist.errors import UserError, explain_os_error
from kg_dist.options import describe_options, load_config, parse_assignments
from kg_dist.results import METRIC_COLUMNS, caveats, metric_records
from kg_dist.tables import Format, print_records, refuse_binary_on_terminal
from kg_dist.terminal import show_messages
from kg_dist.tuning.spaces import load_space

if TYPE_CHECKING:
    from kg_dist.api import Run

log = logging.getLogger(__name__)

app = typer.Typer(
    help="Turn a knowledge-graph dump into a trained link predictor.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

_OPTIONS_HELP = "Options follow as KEY=VALUE; `kg-dist options` lists them."
InputArguments = Annotated[
    list[str] | None,
    typer.Argument(metavar="INPUT... KEY=VALUE...", help=f"Files, folders, globs or a benchmark. {_OPTIONS_HELP}"),
]
RunArgument = Annotated[str, typer.Argument(metavar="RUN", help="A run folder, or its model folder.")]
OutOption = Annotated[
    str | None, typer.Option(metavar="DIR", help="The run folder. Default: a new one under ~/kg-dist-runs.")
]
ConfigOption = Annotated[str | None, typer.Option(metavar="NAME|FILE", help="A recipe, or a YAML file of options.")]
FormatOption = Annotated[Format, typer.Option("--format", help="How to print results.")]


@app.command()
def run(
    arguments: InputArguments = None,
    out: OutOption = None,
    config: ConfigOption = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """Prepare, train and evaluate. With no INPUT, on the built-in graph."""
    refuse_binary_on_terminal(form)
    inputs, options = _split_arguments(arguments, config)
    _print_run(kg_dist.run(inputs, out=out, config=config, options=options), form)


@app.command()
def prepare(
    out: Annotated[str, typer.Option(metavar="DIR", help="The folder for the prepared graph.")],
    arguments: InputArguments = None,
    config: ConfigOption = None,
) -> None:
    """Turn triples into a prepared graph."""
    inputs, options = _split_arguments(arguments, config)
    if not inputs:
        raise UserError("Name the input: files, a folder, a benchmark such as umls, or builtin.")
    kg_dist.prepare(inputs, out=out, config=config, options=options)


@app.command()
def train(
    prepared: Annotated[str, typer.Argument(metavar="PREPARED", help="A prepared graph.")],
    arguments: Annotated[list[str] | None, typer.Argument(metavar="KEY=VALUE...", help=_OPTIONS_HELP)] = None,
    out: OutOption = None,
    config: ConfigOption = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """Train and evaluate on a prepared graph."""
    refuse_binary_on_terminal(form)
    options = parse_assignments(arguments or [])
    _print_run(kg_dist.train(prepared, out=out, config=config, options=options), form)


@app.command()
def tune(
    space: Annotated[str, typer.Option(metavar="NAME|FILE", help="router, transparse, or a YAML file of options.")],
    arguments: InputArguments = None,
    out: Annotated[
        str | None, typer.Option(metavar="DIR", help="The sweep folder. Default: a new one under ~/kg-dist-runs.")
    ] = None,
    config: ConfigOption = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """Search a space of options on validation data, and test the winner."""
    refuse_binary_on_terminal(form)
    inputs, options = _paths_and_options(arguments)
    load_space(space, config, options).any_config()
    sweep = kg_dist.tune(inputs, space=space, out=out, config=config, options=options)
    trials = sweep.trials.drop("failure") if form == Format.TABLE else sweep.trials
    print_records(trials.to_dicts(), tuple(trials.columns), form)
    if form == Format.TABLE:
        print("\nThe winner, trained to its end:\n")
        _print_run(sweep.best, form)


@app.command()
def evaluate(
    run: RunArgument,
    arguments: Annotated[
        list[str] | None,
        typer.Argument(metavar="[FILE] KEY=VALUE...", help="Other triples; eval.max_triples and input. options."),
    ] = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """Rank the run's test split, or the triples in FILE."""
    refuse_binary_on_terminal(form)
    files, options = _split_arguments(arguments, None)
    _print_metrics({"file" if files else "test": kg_dist.evaluate(run, files or None, options=options)}, form, True)


@app.command()
def predict(
    run: RunArgument,
    head: Annotated[str | None, typer.Option(help="The head's label.")] = None,
    relation: Annotated[str | None, typer.Option(help="The relation's label.")] = None,
    tail: Annotated[str | None, typer.Option(help="The tail's label.")] = None,
    k: Annotated[int, typer.Option("-k", help="How many answers.")] = 10,
    include_known: Annotated[bool, typer.Option("--include-known", help="Also list the graph's own triples.")] = False,
    form: FormatOption = Format.TABLE,
) -> None:
    """Give two of head, relation and tail, and get the likeliest third."""
    refuse_binary_on_terminal(form)
    answers = kg_dist.load(run).predict(head=head, relation=relation, tail=tail, k=k, include_known=include_known)
    print_records(answers.to_dicts(), tuple(answers.columns), form)


@app.command()
def self_check(
    arguments: Annotated[
        list[str] | None,
        typer.Argument(metavar="[PREPARED] KEY=VALUE...", help=f"A prepared graph for whole steps. {_OPTIONS_HELP}"),
    ] = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """Check and time the kernels: on the GPU if there is one, else on the CPU."""
    refuse_binary_on_terminal(form)
    graphs, options = _split_arguments(arguments, None)
    if len(graphs) > 1:
        raise UserError(f"Give one prepared graph or none, not {len(graphs)}.")
    from kg_dist.self_check import Finding, check_device

    findings = check_device(graphs[0] if graphs else None, options)
    print_records([finding._asdict() for finding in findings], Finding._fields, form)
    if any(finding.passed is False for finding in findings):
        raise typer.Exit(1)


@app.command()
def options(form: FormatOption = Format.TABLE) -> None:
    """List every KEY=VALUE option."""
    refuse_binary_on_terminal(form)
    print_records(describe_options(), ("key", "default", "values", "help"), form)


def _split_arguments(arguments: list[str] | None, config: str | None) -> tuple[list[str], dict[str, Any]]:
    """Paths and options. The options are checked here, before any slow import."""
    paths, options = _paths_and_options(arguments)
    load_config(config, options)
    return paths, options


def _paths_and_options(arguments: list[str] | None) -> tuple[list[str], dict[str, Any]]:
    # A path may hold `=` too, as in `year=2024/part-0.tsv`.
    assignments = [word for word in arguments or [] if re.match(r"[\w.-]+=", word) and not _names_a_path(word)]
    return [word for word in arguments or [] if word not in assignments], parse_assignments(assignments)


def _names_a_path(word: str) -> bool:
    return os.path.lexists(word.partition("/")[0])


def _print_metrics(results: dict[str, Any], form: Format, detailed: bool) -> None:
    for split, result in results.items():
        for caveat in caveats(split, result):
            log.info("%s", caveat)
    records = [record for split, result in results.items() for record in metric_records(split, result, detailed)]
    if records or form != Format.TABLE:
        print_records(records, METRIC_COLUMNS, form)


def _print_run(finished: "Run", form: Format) -> None:
    results = {split: finished.metrics[split] for split in ("valid", "test") if finished.metrics[split]}
    if not results:
        log.info("No triples were held out, so there are no metrics.")
    _print_metrics(results, form, detailed=False)
    if form == Format.TABLE:
        from kg_dist.inference.examples import example_predictions

        if (examples := example_predictions(finished.folder)) is not None:
            print("\nThe likeliest tails for a few questions, leaving out the training triples:\n")
            print_records(examples.to_dicts(), tuple(examples.columns), form)


def main(arguments: Sequence[str] | None = None) -> None:
    show_messages()
    try:
        app(args=arguments, prog_name="kg-dist")
    except (UserError, OSError) as error:
        log.error("%s", explain_os_error(error) if isinstance(error, OSError) else error)
        sys.exit(2)
