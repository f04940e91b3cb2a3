"""What each route gives, for `/openapi.json`. Answers are written straight from the model's tables, not through these.

A field with a default is absent from some answers.
"""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

Name = Annotated[str | None, Field(description="The display name. Absent if the graph has none.")]
Probability = Annotated[
    float | None,
    Field(ge=0, le=1, description="That the triple is true. `/graph` says what it rests on, or why there is none."),
]


class Fact(BaseModel):
    head: str
    relation: str
    tail: str


class Prediction(Fact):
    score: float = Field(description="Higher is likelier, among the answers to one query.")
    rank: int
    known: bool = Field(description="Whether the graph has the triple.")
    probability: Probability
    head_name: Name = None
    tail_name: Name = None
    embedding_score: float | None = Field(None, description="With `why`: the score of the embedding alone.")
    reason: str | None = Field(None, description="With `why`: its reason, in words.")


class ScoredTriple(Fact):
    """All figures are null if the model lacks one of the labels, and the scores if it never trained on one."""

    score: float | None = Field(description="Higher is likelier.")
    calibrated_score: Probability
    above_threshold: bool | None = Field(description="Whether the model would class the triple as true.")
    embedding_score: float | None = Field(description="The score of the embedding alone.")
    known: bool | None = Field(description="Whether the graph has the triple.")
    head_name: Name = None
    tail_name: Name = None


class SimilarEntity(BaseModel):
    entity: str
    similarity: float | None = Field(description="The cosine of the two vectors.")
    name: Name = None


class Discovery(Fact):
    probability: Probability
    reason: str | None
    head_name: Name = None
    tail_name: Name = None


class Duplicate(BaseModel):
    entity: str
    other: str
    probability: float = Field(description="That the two are one entity.")
    reason: str
    entity_name: Name = None
    other_name: Name = None


class Change(Fact):
    change: Literal["added", "removed", "false"]
    time: str | None = Field(None, description="Of an event.")


class Counts(BaseModel):
    added: int
    removed: int
    marked_false: int
    unchanged: int = Field(description="Triples that were already as the update says.")
    not_found: int = Field(description="Triples to remove that the graph lacks, and false ones with an unknown label.")
    since_training: int = Field(description="All the changes that the model now has.")


class Step(BaseModel):
    relation: str
    inverse: bool


class RuleFigures(BaseModel):
    rule: str
    confidence: float
    support: int
    pairs: int = Field(
        description="What the support is a part of: the pairs of the rule's paths whose head has an answer."
    )
    support_is_estimate: bool = Field(description="Whether it is scaled up from a sample of the graph.")


class Rule(RuleFigures):
    relation: str
    body: list[Step]


class Path(RuleFigures):
    facts: list[Fact] = Field(description="In the path's order.")
    times: list[str] | None = Field(None, description="In a forecast: when each fact last occurred.")


class Assignment(BaseModel):
    """It also has a column for each variable, without its `?`."""

    model_config = ConfigDict(extra="allow")

    probability: float
    known: bool = Field(description="Whether the graph has all its facts.")
    predicted: str | None = Field(description="The others, in words.")


class Entity(BaseModel):
    label: str
    name: str | None
    type: str | None
    shown: str = Field(description="What to call it: its name, told apart from others like it, or else its label.")
    description: str | None


class Relation(BaseModel):
    label: str
    shown: str
    is_symmetric: bool
    head_type: str | None = Field(description="The type that most of its heads have.")
    tail_type: str | None


class FactGroup(BaseModel):
    relation: str
    side: Literal["head", "tail"] = Field(description="The end of the facts at which `entities` stand.")
    count: int
    entities: list[Entity] = Field(description="At most `k` of them.")


class ProbabilityBasis(BaseModel):
    basis: Literal["assumed", "marked", "forecast"] = Field(
        description="`marked` if it was fitted on validation triples that were marked true and false."
    )
    missing: float | None = Field(
        description="If `assumed`: the share of all true facts that the graph is taken to lack."
    )
    horizon: str | None = Field(None, description="Of a forecast: within how long the triple is to occur.")
    reviews: int = Field(0, description="The accepted and rejected suggestions that have moved it.")


class Graph(BaseModel):
    name: str
    entities: int
    triples: int
    relations: list[str]
    relation_details: list[Relation]
    types: list[str]
    has_rules: bool
    has_edits: bool
    forecasts_after: str | None = Field(description="If it forecasts: `at` must be later than this.")
    example: Entity
    probability: ProbabilityBasis | None = Field(
        description="What probabilities rest on. Null if the model gives none."
    )
    probability_basis: str = Field(description="The same, as a sentence.")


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
    403: "The `Host` is not the service's own, or an edit comes from another site's page.",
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
