"""What each route gives, for `/openapi.json`. Answers are written straight from the model's tables, not through these.

A field with a default is absent from some answers.
"""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

Name = Annotated[str | None, Field(description="The display name. Absent if the graph has none.")]
Score = Annotated[float | None, Field(description="Higher is likelier. Null for an entity that was never trained.")]


class Fact(BaseModel):
    head: str
    relation: str
    tail: str


class Prediction(Fact):
    score: Score
    rank: int
    known: bool = Field(description="Whether the graph has the triple.")
    probability: float | None = Field(None, description="That the triple is true.")
    head_name: Name = None
    tail_name: Name = None
    embedding_score: float | None = Field(None, description="With `why`: the score of the embedding alone.")
    reason: str | None = Field(None, description="With `why`: the best path, in words.")


class ScoredTriple(Fact):
    """The figures are null if the model lacks one of the labels."""

    score: Score
    calibrated_score: float | None
    above_threshold: bool | None
    embedding_score: Score = None
    known: bool | None = Field(None, description="Whether the graph has the triple.")
    head_name: Name = None
    tail_name: Name = None


class SimilarEntity(BaseModel):
    entity: str
    similarity: float | None = Field(description="The cosine of the two vectors.")
    name: Name = None


class Path(BaseModel):
    rule: str
    confidence: float
    support: int
    facts: list[Fact] = Field(description="In the path's order.")


class Entity(BaseModel):
    label: str
    name: str | None
    type: str | None


class FactGroup(BaseModel):
    relation: str
    side: Literal["head", "tail"] = Field(description="The end of the facts at which `entities` stand.")
    count: int
    entities: list[Entity] = Field(description="At most `k` of them.")


class Graph(BaseModel):
    name: str
    entities: int
    triples: int
    relations: list[str]
    types: list[str]
    has_rules: bool
    example: Entity


class Health(BaseModel):
    status: Literal["ok", "stale"] = Field(
        description="`stale` while the folder's model cannot be loaded, and an earlier one answers."
    )
    model_version: str


class Refusal(BaseModel):
    detail: str = Field(description="The cause, and what to do.")


_REFUSALS = {
    400: "The model cannot answer this, for example because it lacks a label.",
    401: "The service has a token, and the request lacks it.",
    403: "The `Host` is not the service's own.",
    408: "The body did not arrive in time.",
    411: "The body has no `Content-Length`.",
    413: "The body is too large.",
    414: "The address is too long.",
    422: "An argument is missing, unknown, repeated or beyond its limit.",
    503: "The service is busy or stopping, or cannot read its model just now.",
}
Responses = dict[int | str, dict[str, Any]]


def refusals(*statuses: int) -> Responses:
    return {status: {"model": Refusal, "description": _REFUSALS[status]} for status in statuses}


def answer_of(shape: Any, has_csv: bool = False) -> Responses:
    """All that a route which asks the model may give."""
    version = {"description": "The model that answered.", "schema": {"type": "string"}}
    answer = {"model": shape, "description": "The answer.", "headers": {"X-Model-Version": version}}
    if has_csv:
        answer["content"] = {"text/csv": {"schema": {"type": "string"}}}
    return {200: answer, **refusals(*_REFUSALS)}
