"""The routes."""

import asyncio
import csv
import io
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from importlib.resources import files
from typing import Annotated, Any

import numpy as np
import polars as pl
from fastapi import Body, Depends, FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.security import HTTPBearer
from pydantic_core import to_json

from kg_dist.core.errors import Damaged, InfrastructureError, UserError, as_infrastructure_error
from kg_dist.core.text import for_spreadsheet, require_decoded
from kg_dist.core.wording import probability_basis
from kg_dist.inference.answers import browsing, scoring
from kg_dist.inference.model import Model
from kg_dist.serving import requests, responses
from kg_dist.serving.attendance import Attendance
from kg_dist.serving.current import CurrentModel, version_of
from kg_dist.serving.guard import HEADERS, Guard, refusal, refuse_other_pages, refuse_repeated_keys
from kg_dist.store.graph import COLUMNS

Route = Callable[[Any], Awaitable[Response]]

_PAGE = {
    "/": ("page.html", "text/html"),
    "/page.js": ("page.js", "text/javascript"),
    "/page.css": ("page.css", "text/css"),
}


def create_app(current: CurrentModel, hosts: set[str] | None, token: str | None, has_edits: bool = False) -> FastAPI:
    # The interactive documentation would load its scripts from the internet.
    app = FastAPI(title="kg-dist", version=version("kg-dist"), docs_url=None, redoc_url=None)
    app.add_middleware(Attendance)
    app.add_middleware(Guard, hosts=hosts, token=token)  # The last one added comes first.
    for kind in (UserError, OSError, RequestValidationError):
        app.add_exception_handler(kind, _refuse)
    # The bearer scheme is only declared here. The guard checks it.
    schemes = [Depends(HTTPBearer(auto_error=False))] if token else []
    _add_questions(app, current, schemes)
    _add_edits(app, current, schemes, has_edits)

    @app.get("/health", response_model=responses.Health, responses=responses.refusals(403))
    async def health() -> Response:
        """Answers at once, however busy the model is."""
        status = "stale" if current.is_stale else "ok"
        return JSONResponse({"status": status, "model_version": version_of(current.model)}, headers=HEADERS)

    for path, (name, media_type) in _PAGE.items():
        app.add_api_route(path, _file_route(name, media_type), include_in_schema=False)
    return app


def _add_questions(app: FastAPI, current: CurrentModel, schemes: list[Any]) -> None:
    # Queries hold Python's lock for most of their time, so more threads would only slow each other. Long work has a
    # thread of its own, and keeps no single query waiting. So have searches, which are long on a large graph, and for
    # which somebody who types is waiting, and discoveries, which take longest of all.
    quick, slow, searching, discovering = (ThreadPoolExecutor(1) for _ in range(4))
    for_bodies = [*schemes, Depends(refuse_repeated_keys)]

    async def answer(
        question: Callable[[Model], Any], form: str = "json", thread: ThreadPoolExecutor = quick
    ) -> Response:
        def work() -> Response:
            found, answered_by = current.ask(question)
            return Response(**_encoded(found, form), headers=HEADERS | {"X-Model-Version": answered_by})

        return await asyncio.wrap_future(thread.submit(work))

    def route(arguments: type[requests.Arguments], shape: Any, also_post: bool = False) -> Callable[[Route], None]:
        """Adds the route that the function names. A POST takes the same arguments as a JSON object."""

        def add(respond: Route) -> None:
            async def by_get(asked: Annotated[arguments, Query()]) -> Response:  # type: ignore[valid-type]
                return await respond(asked)

            async def by_post(asked: Annotated[arguments, Body()]) -> Response:  # type: ignore[valid-type]
                return await respond(asked)

            name, answers = respond.__name__, responses.answer_of(shape, issubclass(arguments, requests.Table))
            described: dict[str, Any] = {"name": name, "description": respond.__doc__, "responses": answers}
            app.get(f"/{name}", dependencies=schemes, **described)(by_get)
            if also_post:
                app.post(f"/{name}", dependencies=for_bodies, **described)(by_post)

        return add

    @route(requests.Predict, list[responses.Prediction], also_post=True)
    async def predict(asked: requests.Predict) -> Response:
        """Given two of head, relation and tail, the likeliest third ones."""
        thread = slow if asked.relation is None else quick
        return await answer(lambda model: model.predict(**asked.model_dump(exclude={"format"})), asked.format, thread)

    @route(requests.Similar, list[responses.SimilarEntity], also_post=True)
    async def similar(asked: requests.Similar) -> Response:
        """The entities whose vectors are most like this one's."""
        return await answer(lambda model: model.similar(**asked.model_dump(exclude={"format"})), asked.format)

    @route(requests.Paths, list[responses.Path], also_post=True)
    async def paths(asked: requests.Paths) -> Response:
        """The chains of known facts that support a triple."""
        return await answer(lambda model: model.paths(**asked.model_dump(exclude={"format"})), asked.format)

    @route(requests.Discover, list[responses.Discovery], also_post=True)
    async def discover(asked: requests.Discover) -> Response:
        """The likeliest missing triples of a relation, or of the whole graph."""
        return await answer(lambda model: _discovered(model, asked.relation, asked.k), asked.format, discovering)

    @route(requests.Duplicates, list[responses.Duplicate], also_post=True)
    async def duplicates(asked: requests.Duplicates) -> Response:
        """The pairs that are likeliest to be one entity."""
        arguments = asked.model_dump(exclude={"format"})
        return await answer(lambda model: model.duplicates(**arguments), asked.format, discovering)

    @route(requests.Rules, list[responses.Rule], also_post=True)
    async def rules(asked: requests.Rules) -> Response:
        """The most confident rules of a relation, or of each."""
        return await answer(lambda model: _best_rules(model, asked), asked.format, slow)

    @route(requests.Table, list[responses.Change])
    async def changes(asked: requests.Table) -> Response:
        """What updates have added, removed and marked false."""
        return await answer(Model.changes, asked.format, slow)

    @app.post("/score", dependencies=for_bodies, responses=responses.answer_of(list[responses.ScoredTriple]))
    async def score(triples: Annotated[requests.Triples, Body()]) -> Response:
        """Takes a list of triples, each as `[head, relation, tail]` or as an object."""
        frame = _frame(triples)
        return await answer(lambda model: scoring.score_triples(model._loaded, frame), thread=slow)

    @route(requests.Search, list[responses.Entity])
    async def search(asked: requests.Search) -> Response:
        """The entities whose name or label holds the text."""
        return await answer(
            lambda model: _described(model, model._loaded.entities.search(asked.text, asked.k)), thread=searching
        )

    @route(requests.Entities, list[responses.Entity], also_post=True)
    async def entities(asked: requests.Entities) -> Response:
        """The name and the type of each label."""
        return await answer(lambda model: _described(model, list(map(model._loaded.entities.id_of, asked.labels))))

    @route(requests.Facts, list[responses.FactGroup])
    async def facts(asked: requests.Facts) -> Response:
        """What is known about an entity, by relation and side."""
        return await answer(
            lambda model: browsing.known_facts(model._loaded, model._loaded.entities.id_of(asked.entity), asked.k)
        )

    @route(requests.Arguments, responses.Graph)
    async def graph(asked: requests.Arguments) -> Response:
        """Its name, its size, its relations and its types, and what its probabilities rest on."""
        return await answer(_overview)


def _add_edits(app: FastAPI, current: CurrentModel, schemes: list[Any], has_edits: bool) -> None:
    writing, checks = ThreadPoolExecutor(1), [Depends(refuse_other_pages), Depends(refuse_repeated_keys)]

    async def update(asked: Annotated[requests.Update, Body()]) -> Response:
        """Stores changes with the model, as `kg-dist update` does. Accepted and rejected suggestions also move its
        probability.
        """
        rows, is_review = [], []
        for kind, (truth, is_verdict) in requests.EDITS.items():
            rows.append(_frame(getattr(asked, kind)).with_columns(true=pl.lit(truth, pl.Boolean)))
            is_review += [is_verdict] * len(rows[-1])
        if not is_review:
            raise UserError(f"Send at least one triple, under {', '.join(requests.EDITS)}.")
        counts, now = await asyncio.wrap_future(writing.submit(current.update, pl.concat(rows), np.array(is_review)))
        return JSONResponse(counts.row(0, named=True), headers=HEADERS | {"X-Model-Version": now})

    async def refuse() -> Response:
        return refusal(403, "This service takes no edits. Start it with --edits.")

    if has_edits:
        app.post("/facts", dependencies=[*schemes, *checks], responses=responses.answer_of(responses.Counts))(update)
    else:
        app.post("/facts", include_in_schema=False)(refuse)


def _frame(triples: list[Any]) -> pl.DataFrame:
    rows = [row if isinstance(row, tuple) else (row.head, row.relation, row.tail) for row in triples]
    require_decoded(*(label for row in rows for label in row))
    return pl.DataFrame(rows, schema=dict.fromkeys(COLUMNS, pl.String), orient="row")


def _discovered(model: Model, relation: str | None, k: int) -> pl.DataFrame:
    """In this process, whatever cluster is at hand."""
    from kg_dist.inference.curation.discovery import discover

    asked = None if relation is None else model._loaded.relations.id_of(relation)
    return discover(model._loaded, asked, k, lambda loaded, task, batches: (task(loaded, each) for each in batches))


def _described(model: Model, ids: list[int]) -> list[browsing.Record]:
    return browsing.describe_entities(model._loaded, ids)


def _best_rules(model: Model, asked: requests.Rules) -> pl.DataFrame:
    from kg_dist.inference.explain.reasons import rules_table

    relation = None if asked.relation is None else model._loaded.relations.id_of(asked.relation)
    found = rules_table(model._loaded, relation, asked.k)
    return found.drop("body") if asked.format == "csv" else found


def _overview(model: Model) -> dict[str, Any]:
    loaded = model._loaded
    probability = loaded.probability.described() if loaded.probability else None
    return {
        "name": loaded.graph.manifest["name"],
        "entities": loaded.entities.count,
        "triples": loaded.fact_count,
        "relations": loaded.relations.of(np.arange(loaded.relations.count)).to_list(),
        "types": loaded.types[0],
        "has_rules": loaded.has_rules,
        "example": _described(model, [loaded.entities.id_of(loaded.graph.manifest["degrees"]["hub"])])[0],
        "probability": probability,
        "probability_basis": probability_basis(probability),
    }


def _file_route(name: str, kind: str) -> Callable[[], Any]:
    content = (files("kg_dist.serving") / name).read_bytes()

    async def route() -> Response:
        return Response(content, media_type=kind, headers=HEADERS)

    return route


def _encoded(found: Any, form: str) -> dict[str, Any]:
    if form == "json":
        records = found.to_dicts() if isinstance(found, pl.DataFrame) else found
        return {"content": to_json(records, inf_nan_mode="null"), "media_type": "application/json"}
    # Excel takes a file for UTF-8 only if it starts with a byte-order mark.
    text = io.StringIO("\ufeff")
    text.seek(1)
    csv.writer(text).writerows([found.columns, *(map(for_spreadsheet, row) for row in found.iter_rows())])
    return {"content": text.getvalue(), "media_type": "text/csv"}


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        return refusal(422, _in_words(error.errors()[0], request.url.path))
    if isinstance(error, OSError):
        error = as_infrastructure_error(error)
    return refusal(503 if isinstance(error, InfrastructureError | Damaged) else 400, str(error))


def _in_words(fault: dict[str, Any], path: str) -> str:
    """fault: the first that pydantic found."""
    place = "" if fault["type"] == "json_invalid" else ".".join(map(str, fault["loc"][1:2]))
    if path == "/score":
        where = f" See item {place}, counting from 0." if place else ""
        wanted = f"a JSON list of 1 to {requests.MOST_TRIPLES} [head, relation, tail] in text"
        return f"Send {wanted}, with Content-Type: application/json.{where}"
    if place:
        return f"{place}: {fault['msg']}."
    return "Send the arguments as a JSON object, with Content-Type: application/json."
