"""The commands that make and measure a model."""

import logging
from typing import TYPE_CHECKING, Annotated, Any

import typer

import kg_dist
from kg_dist.cli.arguments import (
    OPTIONS_HELP,
    ConfigOption,
    EntitiesOption,
    FormatOption,
    GraphOption,
    InputArguments,
    LinksOption,
    OutOption,
    RunArgument,
    paths_and_options,
    split_arguments,
)
from kg_dist.cli.tables import Format, print_frame, print_records, refuse_binary_on_terminal
from kg_dist.config.parsing import describe_options, parse_assignments
from kg_dist.core.errors import UserError
from kg_dist.core.paths import locate
from kg_dist.core.wording import probability_basis
from kg_dist.reporting.figures import METRIC_COLUMNS, caveats, metric_records, readable

if TYPE_CHECKING:
    from kg_dist.api import Run

log = logging.getLogger(__name__)

app = typer.Typer()

_MOST_SUSPECT = 20


@app.command()
def run(
    arguments: InputArguments = None,
    out: OutOption = None,
    config: ConfigOption = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """Prepare, train and evaluate. With no INPUT, on the built-in graph."""
    refuse_binary_on_terminal(form)
    inputs, options = split_arguments(arguments, config, out)
    _print_run(kg_dist.run(inputs, out=out, config=config, options=options), form)


@app.command()
def prepare(
    out: Annotated[str, typer.Option(metavar="DIR", help="The folder for the prepared graph.")],
    arguments: InputArguments = None,
    config: ConfigOption = None,
) -> None:
    """Turn triples into a prepared graph."""
    inputs, options = split_arguments(arguments, config)
    if not inputs:
        raise UserError("Name the input: files, a folder, a benchmark such as umls, or builtin.")
    kg_dist.prepare(inputs, out=out, config=config, options=options)


@app.command()
def train(
    prepared: Annotated[str, typer.Argument(metavar="PREPARED", help="A prepared graph.")],
    arguments: Annotated[list[str] | None, typer.Argument(metavar="KEY=VALUE...", help=OPTIONS_HELP)] = None,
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
    from kg_dist.runs.sweep_space import space_for

    refuse_binary_on_terminal(form)
    inputs, options = paths_and_options(arguments)
    space_for(space, config, options, locate(out) if out else None).any_config()  # Before any slow import.
    sweep = kg_dist.tune(inputs, space=space, out=out, config=config, options=options)
    print_frame(sweep.trials.drop("valid_mrr", "failure") if form == Format.TABLE else sweep.trials, form)
    if form == Format.TABLE:
        print("\nThe winner, trained to its end:\n")
        _print_run(sweep.best, form)


@app.command()
def evaluate(
    run: RunArgument,
    arguments: Annotated[
        list[str] | None,
        typer.Argument(metavar="[FILE] KEY=VALUE...", help="Other triples; eval. and input. options."),
    ] = None,
    ranks: Annotated[
        str | None, typer.Option(metavar="FILE", help="Write each triple's ranks to this Parquet file.")
    ] = None,
    links: LinksOption = None,
    graph: GraphOption = None,
    entities: EntitiesOption = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """Rank the run's test split, or the triples in FILE."""
    refuse_binary_on_terminal(form)
    files, options = split_arguments(arguments, None)
    figures = kg_dist.evaluate(
        run, files or None, options=options, ranks=ranks, links=links, graph=graph, entities=entities
    )
    _print_metrics({"file" if files else "test": figures}, form, True)


@app.command()
def audit(
    arguments: InputArguments = None,
    out: Annotated[
        str | None, typer.Option(metavar="DIR", help="The audit folder. Default: a new one under ~/kg-dist-runs.")
    ] = None,
    config: ConfigOption = None,
    folds: Annotated[int, typer.Option(help="Each is judged by a model of the others.")] = 3,
    form: FormatOption = Format.TABLE,
) -> None:
    """Find the triples that look wrong."""
    refuse_binary_on_terminal(form)
    inputs, options = split_arguments(arguments, config)
    judged = kg_dist.audit(inputs, out=out, config=config, options=options, folds=folds)
    if form == Format.TABLE and len(judged) > _MOST_SUSPECT:
        log.info("These are the %d most suspect of %s triples.", _MOST_SUSPECT, f"{len(judged):,}")
    print_frame(judged.head(_MOST_SUSPECT) if form == Format.TABLE else judged, form)


@app.command()
def compare(
    runs: Annotated[list[str], typer.Argument(metavar="RUN RUN...", help="Runs with the same test triples.")],
    form: FormatOption = Format.TABLE,
) -> None:
    """Show how each run differs from the first, and whether that is more than noise."""
    refuse_binary_on_terminal(form)
    print_frame(kg_dist.compare(runs), form)


@app.command()
def self_check(
    arguments: Annotated[
        list[str] | None,
        typer.Argument(metavar="[PREPARED] KEY=VALUE...", help=f"A prepared graph for whole steps. {OPTIONS_HELP}"),
    ] = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """Check and time the kernels: on the GPU if there is one, else on the CPU."""
    refuse_binary_on_terminal(form)
    graphs, options = split_arguments(arguments, None)
    if len(graphs) > 1:
        raise UserError(f"Give one prepared graph or none, not {len(graphs)}.")
    from kg_dist.training.diagnostics.self_check import Finding, check_device

    findings = check_device(graphs[0] if graphs else None, options)
    print_records([finding._asdict() for finding in findings], Finding._fields, form)
    if any(finding.passed is False for finding in findings):
        raise typer.Exit(1)


@app.command()
def options(form: FormatOption = Format.TABLE) -> None:
    """List every KEY=VALUE option."""
    refuse_binary_on_terminal(form)
    print_records(describe_options(), ("key", "default", "values", "help"), form)


def _print_metrics(results: dict[str, Any], form: Format, detailed: bool) -> None:
    for split, result in results.items():
        for caveat in caveats(split, result):
            log.info("%s", caveat)
    records = [record for split, result in results.items() for record in metric_records(split, result, detailed)]
    if form != Format.TABLE:
        print_records(records, METRIC_COLUMNS, form)
    elif records := readable(records):
        print_records(records, tuple(records[0]), form)


def _print_run(finished: "Run", form: Format) -> None:
    results = {split: finished.metrics[split] for split in ("valid", "test") if finished.metrics[split]}
    if not results:
        log.info("No triples were held out, so there are no metrics.")
    _print_metrics(results, form, detailed=False)
    if "probability" in finished.metrics:
        log.info("%s", probability_basis(finished.metrics["probability"]))
    if form == Format.TABLE:
        from kg_dist.inference.answers.examples import example_predictions
        from kg_dist.inference.loaded import LoadedModel

        if (examples := example_predictions(LoadedModel(finished.folder))) is not None:
            which = "leaving out the training triples" if "held_out" in examples.columns else "after the last event"
            print(f"\nThe likeliest answers for a few queries, {which}:\n")
            print_frame(examples, form)
