"""The commands that put queries to a trained model."""

import importlib.util
import logging
from collections.abc import Iterator
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import typer

import kg_dist
from kg_dist.cli.arguments import EntitiesOption, FormatOption, GraphOption, LinksOption, RunArgument, split_arguments
from kg_dist.cli.tables import (
    Format,
    TripleFormat,
    check_triple_format,
    print_frame,
    print_triples,
    refuse_binary_on_terminal,
)
from kg_dist.config.parsing import only_these, parse_assignments
from kg_dist.core.errors import UserError

if TYPE_CHECKING:
    import polars as pl

    from kg_dist.inference.model import Model

log = logging.getLogger(__name__)

app = typer.Typer()

Head = Annotated[str | None, typer.Option(metavar="LABEL", help="The head's label or display name.")]
Relation = Annotated[str | None, typer.Option(metavar="LABEL", help="The relation's label.")]
Tail = Annotated[str | None, typer.Option(metavar="LABEL", help="The tail's label or display name.")]
Count = Annotated[int, typer.Option("-k", help="How many answers.")]
CandidateType = Annotated[str | None, typer.Option("--type", metavar="TYPE", help="Only entities of this type.")]
Candidates = Annotated[str | None, typer.Option(metavar="FILE", help="Only these entities, one label on each line.")]
Layout = Annotated[list[str] | None, typer.Argument(metavar="KEY=VALUE...", help="input. options for files of facts.")]
TripleFormatOption = Annotated[TripleFormat, typer.Option("--format", help="How to print results.")]
Base = Annotated[str | None, typer.Option(metavar="IRI", help="With --format ntriples: for labels that are no IRIs.")]
At = Annotated[str | None, typer.Option(metavar="TIME", help="For forecasts: use only what came before this time.")]
_PATHS_CONSIDERED = 100


class ExportFormat(StrEnum):
    PARQUET = "parquet"
    NUMPY = "numpy"
    PROJECTOR = "projector"


@app.command()
def predict(
    run: RunArgument,
    arguments: Annotated[
        list[str] | None,
        typer.Argument(metavar="KEY=VALUE...", help="input. options for the files; cluster.address."),
    ] = None,
    head: Head = None,
    relation: Relation = None,
    tail: Tail = None,
    queries: Annotated[str | None, typer.Option(metavar="FILE", help="Triples with one part empty or `?`.")] = None,
    k: Count = 10,
    include_known: Annotated[bool, typer.Option("--include-known", help="Also list the graph's own triples.")] = False,
    only_new: Annotated[bool, typer.Option("--only-new", help="In a forecast, leave out past facts.")] = False,
    at: At = None,
    candidate_type: CandidateType = None,
    candidates: Candidates = None,
    why: Annotated[bool, typer.Option("--why", help="Add each answer's reason, and the embedding's score.")] = False,
    links: LinksOption = None,
    entities: EntitiesOption = None,
    graph: GraphOption = None,
    out: Annotated[str | None, typer.Option(metavar="FILE", help="Write the answers to this Parquet file.")] = None,
    form: TripleFormatOption = TripleFormat.TABLE,
    base: Base = None,
) -> None:
    """Give two of head, relation and tail, and get the likeliest third."""
    if out and form == TripleFormat.NTRIPLES:
        raise UserError("--out writes Parquet. Send N-Triples to a file with `> FILE.nt`.")
    check_triple_format(TripleFormat.TABLE if out else form, base)
    options = parse_assignments(arguments or [])
    if include_known and only_new:
        raise UserError("--include-known and --only-new ask for opposite things. Drop one.")
    if queries is not None and (head, relation, tail) != (None, None, None):
        raise UserError("Give either --queries, or two of --head, --relation and --tail.")
    if (queries, links, graph, entities) == (None,) * 4 and options:
        raise UserError(f"{next(iter(options))} has no effect without --queries, --links or --graph. Drop it.")
    import polars as pl

    from kg_dist.runs.destinations import output_file

    file, model = None if out is None else output_file(out), _model(run, links, entities, options, graph)
    wanted = {"k": k, "why": why, "at": at, **_limits(candidate_type, candidates)}
    wanted["include_known"] = include_known or (False if only_new else None)
    if queries is None:
        answers = iter([model.predict(head=head, relation=relation, tail=tail, **wanted)])
    else:
        answers = model.predict_batches(queries, options=options, **wanted)
    if file:
        log.info("%s answers are in %s", f"{_write_parquet(answers, file):,}", file)
    else:
        print_triples(pl.concat(answers), form, base)


@app.command()
def query(
    run: RunArgument,
    parts: Annotated[
        list[str], typer.Argument(metavar="HEAD RELATION TAIL...", help="Patterns. An end such as '?x' is a variable.")
    ],
    k: Count = 10,
    answer: Annotated[
        str | None, typer.Option(metavar="VARIABLE", help="What is asked for. Default: the first.")
    ] = None,
    only_new: Annotated[bool, typer.Option("--only-new", help="Leave out what follows from known facts.")] = False,
    at: At = None,
    links: LinksOption = None,
    entities: EntitiesOption = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """Answer a question of several facts that share variables."""
    refuse_binary_on_terminal(form)
    if len(parts) % 3:
        raise UserError(
            f"The patterns have {len(parts)} parts. Give three for each, and quote variables and labels with spaces."
        )
    patterns = [parts[at : at + 3] for at in range(0, len(parts), 3)]
    print_frame(
        _model(run, links, entities, {}).query(patterns, k, answer=answer, include_known=not only_new, at=at), form
    )


@app.command()
def discover(
    run: RunArgument,
    arguments: Annotated[
        list[str] | None, typer.Argument(metavar="KEY=VALUE...", help="input. options for --links; cluster.address.")
    ] = None,
    relation: Relation = None,
    k: Annotated[int, typer.Option("-k", help="How many triples.")] = 100,
    at: At = None,
    links: LinksOption = None,
    entities: EntitiesOption = None,
    form: TripleFormatOption = TripleFormat.TABLE,
    base: Base = None,
) -> None:
    """List the likeliest missing triples of a relation, or of the whole graph."""
    check_triple_format(form, base)
    on_cluster = [word for word in arguments or [] if word.startswith("cluster.")]
    model = _model(
        run, links, entities, _layout([word for word in arguments or [] if word not in on_cluster], links or entities)
    )
    print_triples(model.discover(relation, k, at=at, options=parse_assignments(on_cluster)), form, base)


@app.command()
def duplicates(
    run: RunArgument,
    k: Annotated[int, typer.Option("-k", help="How many pairs.")] = 100,
    candidate_type: CandidateType = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """List the pairs that are likeliest to be one entity."""
    refuse_binary_on_terminal(form)
    print_frame(kg_dist.load(run).duplicates(k, candidate_type=candidate_type), form)


@app.command()
def score(
    run: RunArgument,
    arguments: Annotated[list[str], typer.Argument(metavar="FILE KEY=VALUE...", help="Triples, and input. options.")],
    at: At = None,
    links: LinksOption = None,
    entities: EntitiesOption = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """Score the triples in FILE, and say how likely each is."""
    refuse_binary_on_terminal(form)
    files, options = split_arguments(arguments, None)
    if not files:
        raise UserError("Name a file of triples to score.")
    print_frame(_model(run, links, entities, options).score(files, at=at, options=options), form)


@app.command()
def paths(
    run: RunArgument,
    head: Annotated[str, typer.Option(metavar="LABEL", help="The head's label or display name.")],
    relation: Annotated[str, typer.Option(metavar="LABEL", help="The relation's label.")],
    tail: Annotated[str, typer.Option(metavar="LABEL", help="The tail's label or display name.")],
    arguments: Layout = None,
    k: Annotated[int, typer.Option("-k", help="How many paths.")] = 10,
    at: At = None,
    links: LinksOption = None,
    entities: EntitiesOption = None,
    graph: GraphOption = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """List the chains of known facts that support a triple."""
    refuse_binary_on_terminal(form)
    model = _model(run, links, entities, _layout(arguments, links or graph or entities), graph)
    found = model._paths_in_words(head, relation, tail, k, at) if form == Format.TABLE else None
    if found is None:
        found = model.paths(head=head, relation=relation, tail=tail, k=k, at=at)
    if not len(found):
        log.info("No path supports this triple.")
    if len(found) or form != Format.TABLE:
        print_frame(found, form)


@app.command()
def rules(run: RunArgument, relation: Relation = None, form: FormatOption = Format.TABLE) -> None:
    """List the mined rules, the most confident of each relation first."""
    from kg_dist.inference.explain.reasons import for_people

    refuse_binary_on_terminal(form)
    found = kg_dist.load(run).rules(relation)
    print_frame(for_people(found) if form == Format.TABLE else found, form)


@app.command()
def similar(
    run: RunArgument,
    entity: Annotated[str, typer.Argument(metavar="ENTITY", help="A label or a display name.")],
    arguments: Layout = None,
    k: Count = 10,
    candidate_type: CandidateType = None,
    candidates: Candidates = None,
    links: LinksOption = None,
    entities: EntitiesOption = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """List the entities whose vectors are most like this one's."""
    refuse_binary_on_terminal(form)
    print_frame(
        _model(run, links, entities, _layout(arguments, links or entities)).similar(
            entity, k, **_limits(candidate_type, candidates)
        ),
        form,
    )


@app.command()
def explain(
    run: RunArgument,
    entity: Annotated[str | None, typer.Argument(metavar="[ENTITY]", help="A label or a display name.")] = None,
    arguments: Layout = None,
    head: Head = None,
    relation: Relation = None,
    tail: Tail = None,
    at: At = None,
    links: LinksOption = None,
    entities: EntitiesOption = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """Show how an entity's neighbours were routed, or the paths that support a triple and the parts of its score."""
    refuse_binary_on_terminal(form)
    if entity is not None and head is not None and entity.startswith("input."):
        arguments = [entity, *(arguments or [])]
        entity = None
    model = _model(run, links, entities, _layout(arguments, links or entities))
    explanation = model.explain(entity, head=head, relation=relation, tail=tail, at=at)
    if form != Format.TABLE:
        return print_frame(explanation, form)
    from kg_dist.cli.sections import entity_sections, triple_sections

    if head is not None and relation is not None and tail is not None:
        sections = triple_sections(explanation, model._paths_in_words(head, relation, tail, _PATHS_CONSIDERED, at))
    else:
        sections = entity_sections(explanation)
    for title, table in sections:
        print(f"{title}\n")
        if table is not None:
            print_frame(table, form)
            print()
    return None


@app.command()
def export(
    run: RunArgument,
    out: Annotated[str, typer.Option(metavar="DIR", help="A new folder.")],
    arguments: Layout = None,
    links: LinksOption = None,
    entities: EntitiesOption = None,
    form: Annotated[ExportFormat, typer.Option("--format", help="For which program.")] = ExportFormat.PARQUET,
) -> None:
    """Write the vectors by label, with all that scoring needs."""
    log.info(
        "The vectors are in %s",
        _model(run, links, entities, _layout(arguments, links or entities)).export(out, format=form.value),
    )


@app.command()
def update(
    run: RunArgument,
    arguments: Layout = None,
    add: Annotated[str | None, typer.Option(metavar="FILE", help="Facts to add, and triples marked false.")] = None,
    remove: Annotated[str | None, typer.Option(metavar="FILE", help="Triples that become unknown again.")] = None,
    entities: EntitiesOption = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """Store changes to the graph with the model, without training."""
    refuse_binary_on_terminal(form)
    if add is None and remove is None and entities is None:
        raise UserError("Give --add FILE, --remove FILE or --entities FILE.")
    print_frame(
        kg_dist.update(
            run, add=add, remove=remove, entities=entities, options=_layout(arguments, add or remove or entities)
        ),
        form,
    )


@app.command()
def changes(run: RunArgument, form: TripleFormatOption = TripleFormat.TABLE, base: Base = None) -> None:
    """List what updates have added, removed and marked false. As N-Triples, it lists the added facts."""
    check_triple_format(form, base)
    found = kg_dist.load(run).changes()
    print_triples(found.filter(change="added") if form == TripleFormat.NTRIPLES else found, form, base)


@app.command()
def report(run: Annotated[str, typer.Argument(metavar="RUN", help="A finished run's folder.")]) -> None:
    """Write RUN/report.html anew."""
    log.info("The report is %s", kg_dist.report(run))


@app.command()
def serve(
    run: RunArgument,
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="Any but loopback needs a token.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    token: Annotated[
        str | None, typer.Option(metavar="TEXT", envvar="KG_DIST_TOKEN", help="What clients must send as a bearer.")
    ] = None,
    edits: Annotated[bool, typer.Option("--edits", help="Let clients update the model, by POST /facts.")] = False,
) -> None:
    """Answer over HTTP, with a page to explore."""
    if not all(map(importlib.util.find_spec, ("fastapi", "uvicorn"))):
        raise UserError("`serve` needs FastAPI and uvicorn. Install them with `pip install 'kg-dist[serve]'`.")
    from kg_dist.serving.server import run_server

    run_server(run, host, port, token, edits)


@app.command()
def mcp(run: RunArgument) -> None:
    """Give an agent read-only tools, over the Model Context Protocol on standard input and output."""
    if not importlib.util.find_spec("mcp"):
        raise UserError("`mcp` needs the package mcp. Install it with `pip install 'kg-dist[mcp]'`.")
    from kg_dist.serving.agent_tools import run_agent_tools

    run_agent_tools(run)


def _model(
    run: str, links: str | None, entities: str | None, options: dict[str, Any], graph: str | None = None
) -> "Model":
    layout = {key: value for key, value in options.items() if not key.startswith("cluster.")}
    model = kg_dist.load(run) if graph is None else kg_dist.load(run).on_graph(graph, options=layout)
    model = model if entities is None else model.with_entities(entities, options=layout)
    return model if links is None else model.with_links(links, options=layout)


def _layout(arguments: list[str] | None, facts: str | None) -> dict[str, Any]:
    only_these(options := parse_assignments(arguments or []), "input.")
    if options and facts is None:
        raise UserError(f"{next(iter(options))} has no effect without a file of facts, as with --links. Drop it.")
    return options


def _limits(candidate_type: str | None, candidates: str | None) -> dict[str, Any]:
    from kg_dist.ingest.model_inputs import read_labels

    return {"candidate_type": candidate_type, "candidates": None if candidates is None else read_labels(candidates)}


def _write_parquet(frames: "Iterator[pl.DataFrame]", file: Any) -> int:
    import pyarrow.parquet as pq

    from kg_dist.store.files import replacing

    first = next(frames).to_arrow()
    count = len(first)
    with replacing(file) as stream, pq.ParquetWriter(stream, first.schema, compression="zstd") as writer:
        writer.write_table(first)
        for frame in frames:
            writer.write_table(frame.to_arrow())
            count += len(frame)
    return count
