"""The routes."""

import asyncio
import csv
import io
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from importlib.resources import files
from typing import Annotated, Any, get_args

import numpy as np
import polars as pl
from fastapi import Body, Depends, FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.security import HTTPBearer
from pydantic_core import to_json

from kg_dist.core.errors import Damaged, InfrastructureError, UserError, as_infrastructure_error
from kg_dist.core.text import for_spreadsheet, require_decoded
from kg_dist.inference.answers import scoring
from kg_dist.inference.loaded import LoadedModel
from kg_dist.inference.model import Model
from kg_dist.ingest.columns.extra import one_time
from kg_dist.serving import requests, responses
from kg_dist.serving.attendance import Attendance
from kg_dist.serving.current import CurrentModel, version_of
from kg_dist.serving.guard import HEADERS, PAGE_FILES, Guard, refusal, refuse_other_pages, refuse_repeated_keys
from kg_dist.serving.questions import QUESTIONS, Lane, Question
from kg_dist.store.graph import COLUMNS

_MEDIA_TYPES = {"html": "text/html", "js": "text/javascript", "css": "text/css"}


def create_app(current: CurrentModel, hosts: set[str] | None, token: str | None, has_edits: bool = False) -> FastAPI:
    # The interactive documentation would load its scripts from the internet.
    app = FastAPI(title="kg-dist", version=version("kg-dist"), docs_url=None, redoc_url=None)
    app.add_middleware(Attendance)
    app.add_middleware(Guard, hosts=hosts, token=token)  # The last one added comes first.
    for kind in (UserError, OSError, RequestValidationError):
        app.add_exception_handler(kind, _refuse)
    # The bearer scheme is only declared here. The guard checks it.
    schemes = [Depends(HTTPBearer(auto_error=False))] if token else []
    _add_questions(app, current, schemes, has_edits)
    _add_edits(app, current, schemes, has_edits)

    @app.get("/health", response_model=responses.Health, responses=responses.refusals(403))
    async def health() -> Response:
        """Answers at once, however busy the model is."""
        status = "stale" if current.is_stale else "ok"
        return JSONResponse({"status": status, "model_version": version_of(current.model)}, headers=HEADERS)

    for path, file in PAGE_FILES.items():
        app.add_api_route(path, _file_route(file), include_in_schema=False)
    return app


def _add_questions(app: FastAPI, current: CurrentModel, schemes: list[Any], has_edits: bool) -> None:
    threads = {lane: ThreadPoolExecutor(1) for lane in get_args(Lane)}
    for_bodies = [*schemes, Depends(refuse_repeated_keys)]

    async def answer(question: Callable[[Model], Any], lane: Lane, form: str = "json") -> Response:
        def work() -> Response:
            found, answered_by = current.ask(question)
            return Response(**_encoded(found, form), headers=HEADERS | {"X-Model-Version": answered_by})

        return await asyncio.wrap_future(threads[lane].submit(work))

    def add(question: Question) -> None:
        def found(model: Model, asked: Any) -> Any:
            own = question.answer(model, asked)
            return own | {"has_edits": has_edits} if question.shape is responses.Graph else own

        async def respond(asked: Any) -> Response:
            lane = question.lane(asked) if callable(question.lane) else question.lane
            return await answer(lambda model: found(model, asked), lane, getattr(asked, "format", "json"))

        async def by_get(asked: Annotated[question.arguments, Query()]) -> Response:  # type: ignore[name-defined]
            return await respond(asked)

        async def by_post(asked: Annotated[question.arguments, Body()]) -> Response:  # type: ignore[name-defined]
            return await respond(asked)

        answers = responses.answer_of(question.shape, issubclass(question.arguments, requests.Table))
        described: dict[str, Any] = {"name": question.name, "description": question.description, "responses": answers}
        if "GET" in question.methods:
            app.get(f"/{question.name}", dependencies=schemes, **described)(by_get)
        if "POST" in question.methods:
            app.post(f"/{question.name}", dependencies=for_bodies, **described)(by_post)

    for question in QUESTIONS:
        add(question)

    @app.post("/score", dependencies=for_bodies, responses=responses.answer_of(list[responses.ScoredTriple]))
    async def score(triples: Annotated[requests.Triples, Body()]) -> Response:
        """Takes a list of triples, each as `[head, relation, tail]` or as an object."""
        frame = _frame(triples)
        return await answer(lambda model: scoring.score_triples(model._at(None), frame), "slow")


def _add_edits(app: FastAPI, current: CurrentModel, schemes: list[Any], has_edits: bool) -> None:
    writing, checks = ThreadPoolExecutor(1), [Depends(refuse_other_pages), Depends(refuse_repeated_keys)]

    async def update(asked: Annotated[requests.Update, Body()]) -> Response:
        """Stores changes with the model, as `kg-dist update` does. Accepted and rejected suggestions also move its
        probability.
        """
        rows, is_review = [], []
        for kind, (truth, is_verdict) in requests.EDITS.items():
            edits = getattr(asked, kind)
            times = pl.Series([_time_of(edit, current.model._base) for edit in edits], dtype=pl.Float64)
            rows.append(_frame(edits).with_columns(true=pl.lit(truth, pl.Boolean), time=times))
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


def _time_of(edit: Any, model: LoadedModel) -> float | None:
    if (time := getattr(edit, "time", None)) is None:
        if model.has_events:
            raise UserError("This model's facts are events. Send each as an object with head, relation, tail and time.")
        return None
    if not (kind := model.graph.kind_of_times()):
        raise UserError("This graph has no times. Leave out `time`.")
    return one_time(time, "time", kind, model.config.input.time_format)


def _frame(triples: list[Any]) -> pl.DataFrame:
    rows = [row if isinstance(row, tuple) else (row.head, row.relation, row.tail) for row in triples]
    require_decoded(*(label for row in rows for label in row))
    return pl.DataFrame(rows, schema=dict.fromkeys(COLUMNS, pl.String), orient="row")


def _file_route(file: str) -> Callable[[], Any]:
    content, kind = (files("kg_dist") / file).read_bytes(), _MEDIA_TYPES[file.rpartition(".")[2]]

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
