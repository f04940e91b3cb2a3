"""What each route takes, and its limits. The names are those of the Python methods."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

MOST_ANSWERS = MOST_TRIPLES = MOST_LABELS = 1000
LONGEST_LABEL = 2000

Label = Annotated[str, Field(max_length=LONGEST_LABEL)]
Count = Annotated[int, Field(le=MOST_ANSWERS)]
Labels = Annotated[list[Label], Field(max_length=MOST_LABELS)]


class Arguments(BaseModel):
    """A name that is mistyped is refused, since it would otherwise change the answer in silence."""

    model_config = ConfigDict(extra="forbid")


class Table(Arguments):
    format: Literal["json", "csv"] = "json"


class Listing(Table):
    k: Count = 10


class Dated(Arguments):
    at: Label | float | None = Field(
        None, description="For a model that forecasts: use only what came before this time."
    )


class Predict(Listing, Dated):
    head: Label | None = None
    relation: Label | None = None
    tail: Label | None = None
    include_known: bool | None = None
    candidate_type: Label | None = None
    candidates: Labels | None = None
    why: bool = False


class Similar(Listing):
    entity: Label
    candidate_type: Label | None = None
    candidates: Labels | None = None


class Paths(Listing, Dated):
    head: Label
    relation: Label
    tail: Label


class Patterns(Listing, Dated):
    patterns: Annotated[list[tuple[Label, Label, Label]], Field(max_length=MOST_TRIPLES)]
    answer: Label | None = Field(None, description="The variable that is asked for, if not the first.")
    include_known: bool = True


class Triple(Arguments):
    head: Label
    relation: Label
    tail: Label


Triples = Annotated[list[tuple[Label, Label, Label] | Triple], Field(min_length=1, max_length=MOST_TRIPLES)]


class Discover(Listing, Dated):
    relation: Label | None = None
    k: Annotated[Count, Field(ge=1)] = 100


class Duplicates(Listing):
    candidate_type: Label | None = None
    k: Annotated[Count, Field(ge=1)] = 100


class Rules(Listing):
    relation: Label | None = None
    k: Annotated[Count, Field(ge=1, description="For each relation.")] = 10


Filled = Annotated[Label, Field(pattern=r"\S")]


class Edit(Arguments):
    head: Filled
    relation: Filled
    tail: Filled
    time: Filled | int | float | None = Field(None, description="For a model whose facts are events.")


Edits = Annotated[list[tuple[Filled, Filled, Filled] | Edit], Field(max_length=MOST_TRIPLES)]
EDITS = {
    "add": (True, False),
    "remove": (None, False),
    "false": (False, False),
    "accept": (True, True),
    "reject": (False, True),
}
"""What each list's triples become, and whether they are verdicts on the model's suggestions."""


class Update(Arguments):
    add: Edits = []
    remove: Edits = []
    false: Edits = []
    accept: Edits = []
    reject: Edits = []


class Search(Arguments):
    text: Annotated[Label, Field(min_length=1)]
    k: Annotated[Count, Field(ge=1)] = 10


class Facts(Dated):
    entity: Label
    k: Annotated[Count, Field(ge=1, description="For each relation and side.")] = 10
    relation: Label | None = None
    side: Literal["head", "tail"] | None = None
    offset: Annotated[int, Field(ge=0, lt=2**31, description="How many to pass over, for a later page.")] = 0


class Entities(Arguments):
    labels: Labels
