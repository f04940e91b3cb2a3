"""The routes."""

import asyncio
import csv
import io
import json
from collections.abc import Callable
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

from kg_dist.core.errors import Damaged, InfrastructureError, UserError
from kg_dist.core.text import for_spreadsheet, inert, require_decoded
from kg_dist.inference.answers import browsing, scoring
from kg_dist.inference.model import Model
from kg_dist.serving import requests
from kg_dist.serving.current import CurrentModel, version_of
from kg_dist.serving.guard import Guard
from kg_dist.store.graph import COLUMNS

_PAGE = {
    "/": ("page.html", "text/html"),
    "/page.js": ("page.js", "text/javascript"),
    "/page.css": ("page.css", "text/css"),
}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src data:; base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def create_app(current: CurrentModel, hosts: set[str] | None, token: str | None) -> FastAPI:
    # The interactive documentation would load its scripts from the internet.
    # The bearer scheme is only declared here. The guard checks it.
    schemes = [Depends(HTTPBearer(auto_error=False))] if token else []
    app = FastAPI(title="kg-dist", version=version("kg-dist"), docs_url=None, redoc_url=None, dependencies=schemes)
    app.add_middleware(Guard, hosts=hosts, token=token)
    app.add_exception_handler(UserError, _refuse)
    app.add_exception_handler(RequestValidationError, _refuse)
    # Queries hold Python's lock for most of their time, so more threads would only slow each other. Long work has a
    # thread of its own, and keeps no single query waiting.
    quick, slow = ThreadPoolExecutor(1), ThreadPoolExecutor(1)

    async def answer(
        question: Callable[[Model], Any], form: str = "json", thread: ThreadPoolExecutor = quick
    ) -> Response:
        def work() -> Response:
            found, answered_by = current.ask(question)
            return Response(**_encoded(found, form), headers=_HEADERS | {"X-Model-Version": answered_by})

        return await asyncio.wrap_future(thread.submit(work))

    @app.get("/predict")
    async def predict(asked: Annotated[requests.Predict, Query()]) -> Response:
        """Given two of head, relation and tail, the likeliest third ones."""
        thread = slow if asked.relation is None else quick
        return await answer(lambda model: model.predict(**asked.model_dump(exclude={"format"})), asked.format, thread)

    @app.get("/similar")
    async def similar(asked: Annotated[requests.Similar, Query()]) -> Response:
        """The entities whose vectors are most like this one's."""
        return await answer(lambda model: model.similar(**asked.model_dump(exclude={"format"})), asked.format)

    @app.get("/paths")
    async def paths(asked: Annotated[requests.Paths, Query()]) -> Response:
        """The chains of known facts that support a triple."""
        return await answer(lambda model: model.paths(**asked.model_dump(exclude={"format"})), asked.format)

    @app.post("/score")
    async def score(triples: Annotated[requests.Triples, Body()]) -> Response:
        """Takes a list of triples, each as `[head, relation, tail]` or as an object."""
        rows = [row if isinstance(row, tuple) else (row.head, row.relation, row.tail) for row in triples]
        require_decoded(*(label for row in rows for label in row))
        frame = pl.DataFrame(rows, schema=dict.fromkeys(COLUMNS, pl.String), orient="row")
        return await answer(lambda model: scoring.score_triples(model._loaded, frame), thread=slow)

    @app.get("/search")
    async def search(asked: Annotated[requests.Search, Query()]) -> Response:
        """The entities whose name or label holds the text."""
        return await answer(
            lambda model: _described(model, model._loaded.entities.search(asked.text, asked.k)), thread=slow
        )

    @app.get("/entities")
    async def entities(asked: Annotated[requests.Entities, Query()]) -> Response:
        """The name and the type of each label."""
        return await answer(lambda model: _described(model, list(map(model._loaded.entities.id_of, asked.labels))))

    @app.get("/facts")
    async def facts(asked: Annotated[requests.Facts, Query()]) -> Response:
        """What is known about an entity, by relation and side."""
        return await answer(
            lambda model: browsing.known_facts(model._loaded, model._loaded.entities.id_of(asked.entity), asked.k)
        )

    @app.get("/graph")
    async def graph(asked: Annotated[requests.Arguments, Query()]) -> Response:
        """Its name, its size, its relations and its types."""
        return await answer(_overview)

    @app.get("/health")
    async def health() -> Response:
        """Answers at once, however busy the model is."""
        return JSONResponse({"status": "ok", "model_version": version_of(current.model)})

    for path, (name, kind) in _PAGE.items():
        app.add_api_route(path, _file_route(name, kind), include_in_schema=False)
    return app


def _described(model: Model, ids: list[int]) -> list[browsing.Record]:
    return browsing.describe_entities(model._loaded, ids)


def _overview(model: Model) -> dict[str, Any]:
    loaded = model._loaded
    return {
        "name": loaded.graph.manifest["name"],
        "entities": loaded.entities.count,
        "triples": loaded.known.count,
        "relations": loaded.relations.of(np.arange(loaded.relations.count)).to_list(),
        "types": loaded.types[0],
        "has_rules": loaded.has_rules,
        "example": _described(model, [loaded.entities.id_of(loaded.graph.manifest["degrees"]["hub"])])[0],
    }


def _file_route(name: str, kind: str) -> Callable[[], Any]:
    content = (files("kg_dist.serving") / name).read_bytes()

    async def route() -> Response:
        return Response(content, media_type=kind, headers=_HEADERS)

    return route


def _encoded(found: Any, form: str) -> dict[str, Any]:
    if form == "json":
        records = found.to_dicts() if isinstance(found, pl.DataFrame) else found
        return {"content": json.dumps(records), "media_type": "application/json"}
    # Excel takes a file for UTF-8 only if it starts with a byte-order mark.
    text = io.StringIO("\ufeff")
    text.seek(1)
    csv.writer(text).writerows([found.columns, *(map(for_spreadsheet, row) for row in found.iter_rows())])
    return {"content": text.getvalue(), "media_type": "text/csv"}


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        fault = error.errors()[0]
        place = ".".join(map(str, fault["loc"][1:2]))
        message = f"{place or 'The body'}: {fault['msg']}."
        if fault["loc"][0] == "body":
            where = f" See item {place}, counting from 0." if place and fault["type"] != "json_invalid" else ""
            message = f"Send a JSON list of 1 to {requests.MOST_TRIPLES} [head, relation, tail] in text,"
            message += f" with Content-Type: application/json.{where}"
        return JSONResponse({"detail": inert(message)}, 422, _HEADERS)
    return JSONResponse(
        {"detail": inert(str(error))}, 503 if isinstance(error, InfrastructureError | Damaged) else 400, _HEADERS
    )
