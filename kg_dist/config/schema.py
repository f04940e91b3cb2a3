"""Every option, once: its type, default, check and help, and the stage that it affects.

An option declared with `automatic` gets its real default from the scorer or the graph (see `defaults.py`);
the value given here only stands in until then.
"""

import codecs
import datetime
import os
from collections.abc import Iterator, Mapping
from enum import StrEnum
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PrivateAttr, ValidationInfo, field_validator, model_validator

from kg_dist.config.fields import Option, OptionGroup, Stage, automatic, option, options_in
from kg_dist.config.registry import BY_OPTION, ENCODERS, SCORERS
from kg_dist.config.traits import EncoderTraits, ScorerTraits, Traits
from kg_dist.core.paths import ObjectPath
from kg_dist.core.text import require_decoded


def _set_of_labels(labels: Any) -> Any:
    labels = [labels] if isinstance(labels, str | int) else labels
    if not isinstance(labels, list | tuple | set):
        return labels
    require_decoded(*map(str, labels))
    return sorted({str(label) for label in labels} - {""}) or None


def _time_as_text(time: Any) -> Any:
    return str(time) if type(time) in (int, float) or isinstance(time, datetime.date) else time


def _path_as_text(path: Any) -> Any:
    return os.fspath(path) if isinstance(path, os.PathLike) else str(path) if isinstance(path, ObjectPath) else path


Column = Annotated[int, Field(ge=0)] | str
_DELIMITER_WORDS = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "pipe": "|", "space": " "}


class InputOptions(OptionGroup):
    stage, is_inherited = Stage.PREPARATION, False

    format: (
        Literal["delimited", "jsonl", "parquet", "ntriples", "turtle", "rdfxml", "jsonld", "graphml", "xlsx"] | None
    ) = automatic(None, "The files' format; found from each extension if unset. `jsonl` reads JSON documents too.")
    delimiter: str | None = automatic(
        None, "What stands between fields: itself, or `tab`, `comma`, `semicolon`, `pipe` or `space`.", min_length=1
    )
    quoting: bool | None = automatic(None, "Whether a field may stand in double quotes; all but tab files if unset.")
    header: bool | None = automatic(None, "Whether the first row names the columns; found from common names if unset.")
    columns: list[Column] | None = automatic(
        None, "Head, relation and tail, as `[a,b,c]`: names or 0-based positions.", min_length=2, max_length=3
    )
    relation: str | None = option(
        None, "The relation of every row, for an edge list. `input.columns` then gives its two ends.", min_length=1
    )
    typed_ids: bool | None = automatic(
        None, "Whether ids are unique only within a type, so that labels become `Type::id`; refused if in doubt."
    )
    types: list[str] | None = option(
        None,
        "The types of all heads and of all tails, as `[user,film]`. Labels become `user::1`.",
        min_length=2,
        max_length=2,
    )
    truth: Column | None = option(None, "The column that says whether a row is true.")
    weight: Column | None = option(None, "The column that says how much a row counts.")
    decimal: Literal["point", "comma"] | None = automatic(None, "The weights' decimal mark; found from them if unset.")
    time: Column | None = option(None, "The column that says when a row came about: dates, or numbers.")
    time_format: str | None = option(
        None, "How dates are spelt where the column leaves a doubt, such as `%d/%m/%Y`.", min_length=1
    )
    skip_rows: int = option(0, "Lines to pass over at the top of each file of delimited text or JSON lines.", ge=0)
    encoding: str = option("utf-8", "The files' text encoding.")
    trim: bool = option(
        True, "Remove the padding around labels, and merge those that differ only in spaces or Unicode form."
    )
    unwrap: bool = option(False, "Remove the quotes or brackets around a row, and the quotes or `<>` around a label.")
    bad_rows: Literal["refuse", "skip"] = option("refuse", "What to do with a row that cannot be read as a triple.")
    literals: Literal["drop", "keep"] = option("drop", "What to do with an RDF triple whose object is a literal.")
    duplicates: Literal["merge", "keep"] = option("merge", "What to do with repeated triples.")
    marks: bool = option(True, "Whether a column that `input.truth` does not name may mark false triples.")
    entities: str | None = option(
        None, "A table of the entities' names, types, descriptions and numbers.", min_length=1
    )
    entity_columns: list[Column] | None = automatic(
        None, "Its label, name and type, as `[a,b,c]`, `[a,b]` or `[a,,c]`.", min_length=2, max_length=3
    )
    relations: str | None = option(None, "A table of the relations' labels and display names.", min_length=1)
    same_as: str | None = option(None, "A table of pairs of labels that are one entity.", min_length=1)
    features: str | None = option(
        None, "Parquet with `label` and `vector`: numbers about the entities, for an encoder of your own.", min_length=1
    )
    type_separator: str = option("::", "What ends a label's prefix, which is then its type; nothing for no types.")

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        try:
            "".encode(name)
        except LookupError:
            raise ValueError("no such encoding; common ones are utf-8, utf-16 and windows-1252") from None
        return codecs.lookup(name).name

    @field_validator("delimiter")
    @classmethod
    def _usable_delimiter(cls, delimiter: str | None) -> str | None:
        if delimiter is None:
            return None
        delimiter = _DELIMITER_WORDS.get(delimiter.lower(), delimiter)
        if any(character.isalnum() or character in '"\r\n' for character in delimiter):
            raise ValueError("give punctuation other than a quote, or tab, comma, semicolon, pipe or space")
        return delimiter

    @field_validator("columns", "entity_columns", "types", mode="before")
    @classmethod
    def _brackets_are_optional(cls, columns: Any) -> Any:
        if not isinstance(columns, str):
            return columns
        listed = columns[1:-1] if columns.startswith("[") and columns.endswith("]") else columns
        return [column.strip() for column in listed.split(",")]

    @field_validator("columns", "entity_columns")
    @classmethod
    def _distinct_columns(cls, columns: list[int | str] | None, info: ValidationInfo) -> list[int | str] | None:
        if columns is None:
            return None
        columns = [int(column) if str(column).isdecimal() else column for column in columns]
        # One column may give an entity both its label and its name.
        if info.field_name == "columns" and len(set(columns)) < len(columns):
            raise ValueError("the columns must all be different")
        return columns

    @field_validator("truth", "weight", "time")
    @classmethod
    def _digits_are_a_position(cls, column: int | str | None) -> int | str | None:
        if column == "":
            raise ValueError("give a column's name, or its position from 0")
        return int(column) if isinstance(column, str) and column.isdecimal() else column

    @field_validator("relation")
    @classmethod
    def _usable_label(cls, label: str | None) -> str | None:
        require_decoded(label or "")
        return label

    _paths = field_validator("entities", "relations", "same_as", "features", mode="before")(_path_as_text)

    @property
    def other_files(self) -> dict[str, str]:
        return {key: file for key in ("relations", "same_as", "features") if (file := getattr(self, key))}

    @property
    def extra_columns(self) -> dict[str, int | str]:
        """The columns that were named for a row's truth, weight and time."""
        return {name: column for name in ("truth", "weight", "time") if (column := getattr(self, name)) is not None}


class SplitOptions(OptionGroup):
    stage, is_inherited = Stage.PREPARATION, False

    valid: float = option(0.05, "Share of the triples held out for validation, unless a split is given.", ge=0, lt=1)
    test: float = option(0.05, "Share held out for the test. With both at 0, nothing is tested.", ge=0, lt=1)
    fitting: float | None = automatic(
        None,
        "Without validation triples, the share of train that stands in for them: 5%, but 5,000 triples at most.",
        ge=0,
        le=0.5,
    )
    relations: list[str] | None = option(None, "Hold out triples of these relations only, as `[a,b]`.")
    by: Literal["triple", "head", "tail", "time"] = option(
        "triple", "Hold out random triples, all the triples of a share of the heads or tails, or the latest."
    )
    valid_from: str | None = option(None, "With `split.by=time`: when the validation period starts.", min_length=1)
    test_from: str | None = option(
        None, "When the test period starts. Each takes the place of its share.", min_length=1
    )
    symmetric: list[str] | None = option(None, "Relations whose two directions are split and filtered together.")

    _labels = field_validator("relations", "symmetric", mode="before")(_set_of_labels)
    _times = field_validator("valid_from", "test_from", mode="before")(_time_as_text)


class PrepareOptions(OptionGroup):
    stage, is_inherited = Stage.PREPARATION, False

    seed: int = option(0, "Seed of the ids, the split and the neighbour lists.", ge=0, lt=2**63)
    fanout: int = automatic(64, "Most neighbours stored per entity: 64, or `router.neighbours` if larger.", ge=1)
    partitions: int = automatic(1, "Parquet files per table: one per million triples.", ge=1, le=100_000)


class ModelOptions(OptionGroup):
    encoder: str = option("router", "How an entity gets its vector: Knowledge Router, or its plain row of the table.")
    scorer: str = option("distmult", "How a triple is scored from vectors.")
    dim: int = option(100, "Floats per part of a vector. Parts: 2 for SimplE, ComplEx and RotatE, 4 for QuatE.", ge=1)
    reciprocal: bool = automatic(True, "Learn a second vector for each relation's inverse, to answer head queries.")
    scale: float = automatic(1.0, "Factor on every score.", gt=0)
    query_bias: bool = automatic(False, "Add a learned vector per relation and direction to each query of a product.")
    dropout: float = automatic(0.0, "Dropout on encoded entities.", ge=0, lt=1)
    relation_dropout: float = automatic(0.0, "Dropout on relation vectors.", ge=0, lt=1)

    @field_validator("encoder", "scorer")
    @classmethod
    def _known_model(cls, name: str, info: ValidationInfo) -> str:
        if name not in BY_OPTION[f"model.{info.field_name}"]:
            raise ValueError("no such model")
        return name

    @property
    def scorer_traits(self) -> type[ScorerTraits]:
        return SCORERS.traits(self.scorer)

    @property
    def encoder_traits(self) -> type[EncoderTraits]:
        return ENCODERS.traits(self.encoder)

    @property
    def width(self) -> int:
        """The floats of an entity's vector."""
        return self.scorer_traits.parts * self.dim


class RouterOptions(OptionGroup):
    components: int = option(4, "K, the components of a vector. It must divide `model.dim`.", ge=1)
    iterations: int = option(3, "T, the rounds of routing.", ge=1)
    neighbours: int = option(16, "Most sampled neighbours per entity.", ge=1)
    neighbour_weight: float = automatic(1.0, "Factor on the neighbours' sum; 1 is the paper's.", ge=0)
    sharpness: float = option(1.0, "Factor on the routing scores; 1 is the paper's, and 0 averages.", ge=0, le=40)
    resample: bool = option(False, "Draw fresh neighbours from the stored lists at every training step.")
    exclude_batch_edges: bool = option(False, "In training, leave a batch's own triples out of its neighbourhoods.")
    sampler: Literal["dgl", "torch"] | None = automatic(
        None, "The neighbour sampler; on CPUs, DGL if it is installed.", stage=Stage.EXECUTION, inherited=False
    )


class TranSparseOptions(OptionGroup):
    theta_min: float = option(0.7, "θ_min, the share of zeros in the densest matrix.", ge=0, le=1)
    matrices: Literal["share", "separate"] = option("separate", "One matrix per relation, or one for each side.")
    pattern: Literal["structured", "unstructured"] = option("unstructured", "Non-zeros in a band, or scattered.")
    norm: int = option(1, "The distance, under TransE and RotatE too: 1 for L1, 2 for squared L2.", ge=1, le=2)
    warm_epochs: int = automatic(
        0, "How many of `train.epochs` are trained as TransE first: a third.", inherited=False, ge=0
    )
    penalty: float = option(0.1, "Weight of the penalty on projections longer than 1.", ge=0)


class TrainOptions(OptionGroup):
    epochs: int = automatic(30, "Passes over the training triples.", stage=Stage.SCHEDULE, inherited=False, ge=1)
    batch_size: int = automatic(1024, "Triples per step, on each worker.", inherited=False, ge=1)
    loss: Literal["softmax", "bce", "margin"] = automatic("softmax", "The loss.")
    corruption: Literal["shared", "unif", "bern"] = automatic(
        "shared", "One set of negatives for the batch, or each triple's own with its head or tail replaced."
    )
    negatives: int = automatic(512, "Negatives per query.", ge=1)
    own_negative: bool = automatic(True, "Count a query's own entity among its negatives.")
    popular_negatives: float = automatic(
        0.0, "Draw an entity in proportion to its number of triples to this power; 0 is uniform.", ge=0, le=2
    )
    typed_negatives: float = option(
        0.0, "Share of the queries whose negatives all have their answer's type.", ge=0, le=1
    )
    filtered_negatives: bool = option(False, "Leave out a negative that answers its query in train.")
    question_weight: float = option(1.0, "Factor on the loss of the relations in `eval.relations`.", gt=0)
    margin: float = automatic(1.0, "Margin of the margin loss; under `bce`, the distance that scores even odds.", ge=0)
    optimiser: Literal["adaptive", "sgd"] = option(
        "adaptive", "Row-wise RMSprop for entities with Adam for relations, or SGD on summed gradients."
    )
    lr: float = automatic(0.01, "The entities' learning rate.", gt=0)
    relation_lr_factor: float = automatic(1.0, "The rate of relations and matrices, as a multiple of `lr`.", gt=0)
    lr_decay: float = option(0.5, "The last share of training, over which the rates fall to zero.", ge=0, le=1)
    patience: int | None = option(
        None, "Stop after so many validations in a row without a gain.", stage=Stage.SCHEDULE, ge=1
    )
    tensorboard: bool = option(
        False, "Write the history as TensorBoard events too, in the run's `tensorboard/`.", stage=Stage.EXECUTION
    )
    checkpoint_minutes: float = option(
        5.0,
        "Time between checkpoints within an epoch; one also ends each.",
        stage=Stage.EXECUTION,
        inherited=False,
        ge=0,
    )
    init_from: str | None = option(
        None,
        "An earlier run, or a Parquet table of vectors, to start from by label.",
        inherited=False,
        fixed_because="it brings options of its own",
        min_length=1,
    )

    _paths = field_validator("init_from", mode="before")(_path_as_text)


class RulesOptions(OptionGroup):
    stage = Stage.FITTING

    enabled: bool = option(True, "Mine path rules, re-rank the embedding's answers with them, and give reasons.")
    length: int = automatic(2, "The longest path: from 1 or 2 on a dense graph to 5 on a sparse one.", ge=1, le=8)
    shortlist: int = option(128, "Candidates re-ranked per query; the rules propose a third of them.", ge=3, le=4096)
    budget: int = option(32768, "Most paths of each length that one query follows.", ge=16, le=2**24)
    peers: int = automatic(
        32, "Entities sampled from those that share a neighbour, to see their answers.", ge=8, le=1024
    )
    direct_links: bool = option(True, "Take it as evidence that two entities are already linked by another triple.")


class TextOptions(OptionGroup):
    stage = Stage.FITTING

    enabled: bool = automatic(
        False, "Try names, descriptions and numbers as evidence. They are used if validation shows a gain."
    )
    model: str | None = option(
        None, "A sentence-transformers model, by its name or folder. Without one, TF-IDF is used.", min_length=1
    )
    vectors: str | None = option(None, "Your own text vectors: Parquet with `label` and `vector`.", min_length=1)
    steps: int = automatic(600, "Training steps of the text retriever: 600, or 3,000 with a model or vectors.", ge=1)

    _paths = field_validator("model", "vectors", mode="before")(_path_as_text)


class ProbabilityOptions(OptionGroup):
    stage = Stage.FITTING

    missing: float | None = automatic(
        None,
        "The share of all true facts that the graph is taken to lack: 0.1, unless validation data has false triples.",
        gt=0,
        lt=1,
    )


class EvalOptions(OptionGroup):
    stage = Stage.SELECTION

    max_triples: int = automatic(
        100_000,
        "Evaluate a seeded sample of a split that is larger than this.",
        stage=Stage.FITTING,
        inherited=False,
        ge=1,
    )
    monitor_triples: int = automatic(5_000, "The same for validation during training.", inherited=False, ge=1)
    every: int = automatic(
        1,
        "Epochs between validations: a tenth of the run.",
        stage=Stage.SCHEDULE,
        inherited=False,
        fixed_because="all trials must be measured alike",
        ge=1,
    )
    relations: list[str] | None = option(None, "Evaluate only these relations, as `[a,b]`.")
    side: Literal["both", "head", "tail"] = option("both", "Which end of a triple is asked for.")
    candidate_type: str | None = option(None, "Rank only answers of this type, among the entities of this type.")

    _labels = field_validator("relations", mode="before")(_set_of_labels)


class TuneOptions(OptionGroup):
    stage, is_inherited = Stage.EXECUTION, False

    trials: int = automatic(32, "Most trials of a sweep: 32, or 10,000 if `tune.minutes` is given.", ge=1)
    minutes: float | None = option(None, "Most time for a sweep's trials, over all its resumptions.", gt=0)
    grace: float = option(0.08, "Share of its training before which no trial is stopped; 1 stops none.", gt=0, le=1)
    at_once: int | None = automatic(None, "Trials that run side by side; as many as fit if unset.", ge=1)
    trials_per_gpu: int = option(1, "How many trials of one worker each may share a GPU.", ge=1, le=100)


class ClusterOptions(OptionGroup):
    stage, is_inherited = Stage.EXECUTION, False

    engine: Literal["auto", "ray", "local"] = option("auto", "Ray Train, or this process. See the cluster page.")
    workers: int = option(1, "Training processes. Each owns a range of entities.", ge=1)
    gpu: bool = option(False, "Give each worker a GPU.")
    address: str | None = option(None, "A running Ray cluster, as `HOST:PORT`.")
    threads: int | None = automatic(
        None, "CPU threads per worker, and buckets that `prepare` works on at once; at most 8 if unset.", ge=1
    )
    kernels: Literal["fused", "eager"] = option("fused", "The compiled kernels, or their formulas in plain torch.")
    capture: bool = option(True, "On a GPU, replay the step as a CUDA graph, once that has passed its check.")
    precision: Literal["float32", "bfloat16"] | None = automatic(
        None, "Of the softmax's matrix products. If unset, `bfloat16` on a GPU and `float32` on a CPU."
    )
    memory_gb: float | None = automatic(
        None, "Memory that a worker may use, on its GPU if it has one; its share of the machine if unset.", gt=0
    )
    autoscale: bool = option(False, "The cluster adds nodes on demand, so wait for workers that do not fit yet.")
    wait_minutes: float = option(10.0, "How long to wait for Ray to start the workers, at first or after a loss.", gt=0)
    restarts: int = option(3, "How often training, or a task of `prepare`, restarts after a lost worker or node.", ge=0)

    @property
    def captures(self) -> bool:
        return self.capture and self.kernels == "fused"


class Source(StrEnum):
    """Who set an option."""

    GIVEN = "given"
    """The user, by an argument or a file."""
    INHERITED = "inherited"
    """A prepared graph, or the run that this one starts from."""
    DERIVED = "derived"
    """A rule for its default."""


class Config(OptionGroup):
    seed: int = option(0, "Seed of everything random in training and evaluation.", inherited=False, ge=0, lt=2**63)
    input: InputOptions = InputOptions()
    split: SplitOptions = SplitOptions()
    prepare: PrepareOptions = PrepareOptions()
    model: ModelOptions = ModelOptions()
    router: RouterOptions = RouterOptions()
    transparse: TranSparseOptions = TranSparseOptions()
    train: TrainOptions = TrainOptions()
    rules: RulesOptions = RulesOptions()
    text: TextOptions = TextOptions()
    probability: ProbabilityOptions = ProbabilityOptions()
    eval: EvalOptions = EvalOptions()
    tune: TuneOptions = TuneOptions()
    cluster: ClusterOptions = ClusterOptions()

    plugins: dict[str, Any] = Field(default_factory=dict, exclude=True)
    """By dotted key, the options that the chosen scorer and encoder declare themselves."""
    _sources: dict[str, Source] = PrivateAttr(default_factory=dict)

    def flat(self) -> dict[str, Any]:
        """Every option by its dotted key."""
        return flatten(self.model_dump()) | self.plugins

    def sources(self) -> dict[str, Source]:
        """Of the options that are set. The others have their declared default."""
        return dict(self._sources)

    def chosen(self) -> dict[str, Any]:
        """The options that are set, from whatever source."""
        return {key: value for key, value in self.flat().items() if key in self._sources}

    def given(self) -> dict[str, Any]:
        """The options that the user set."""
        return {key: value for key, value in self.chosen().items() if self._sources[key] == Source.GIVEN}

    def of_stages(self, *stages: Stage) -> dict[str, Any]:
        """The options that are set, and affect one of those stages."""
        return {key: value for key, value in self.chosen().items() if declared(key).stage in stages}

    def options_of(self, model: Traits | type[Traits]) -> Any:
        """An instance of the `Options` class that a scorer or an encoder declares."""
        assert model.Options is not None
        return model.Options(**{name: self.plugins[f"{model.name}.{name}"] for name in model.Options.model_fields})

    @property
    def pretraining_epochs(self) -> int:
        """The first epochs, in which the scorer trains as a simpler one."""
        return self.transparse.warm_epochs if self.model.scorer_traits.pretrains_as else 0

    @model_validator(mode="after")
    def _options_fit_together(self) -> Self:
        for conflict in self._conflicts():
            raise ValueError(conflict)
        return self

    def _conflicts(self) -> Iterator[str]:
        model = self.model
        yield from self._input_conflicts()
        dim, components, neighbours = model.dim, self.router.components, self.router.neighbours
        if dim % components and model.encoder_traits.has_components:
            divisor = min((k for k in range(1, dim + 1) if dim % k == 0), key=lambda k: (abs(k - components), -k))
            yield (
                f"router.components={components} does not divide model.dim={dim}. "
                f"Use router.components={divisor} or model.dim={max(1, round(dim / components)) * components}."
            )
        if (
            "fanout" in self.prepare.model_fields_set
            and neighbours > self.prepare.fanout
            and model.encoder_traits.uses_neighbours
        ):
            yield (
                f"router.neighbours={neighbours} is more than the prepare.fanout={self.prepare.fanout} that are "
                f"stored. Use router.neighbours={self.prepare.fanout}, or prepare with prepare.fanout={neighbours}."
            )
        if model.query_bias and not model.scorer_traits.is_product:
            yield f"model.query_bias is for product scorers, which model.scorer={model.scorer} is not. Drop it."
        if model.query_bias and not model.reciprocal:
            yield "model.query_bias gives each direction its own score, so it needs model.reciprocal=true."
        if not model.reciprocal and not model.scorer_traits.can_invert:
            yield f"model.scorer={model.scorer} cannot invert a relation's vector. Use model.reciprocal=true."
        if self.split.valid + self.split.test >= 1:
            yield "split.valid and split.test leave nothing to train on. Make their sum less than 1."
        symmetric = set(self.split.symmetric or ())
        both = sorted(symmetric.intersection(self.split.relations or symmetric))
        if self.split.by in ("head", "tail") and both:
            yield (
                f"split.by={self.split.by} cannot hold out {both[0]!r}, which is symmetric and so has no "
                f"{self.split.by}s. Leave it out of split.relations, or use split.by=triple."
            )
        warm_epochs, epochs = self.transparse.warm_epochs, self.train.epochs
        if "epochs" in self.train.model_fields_set and warm_epochs >= epochs and model.scorer_traits.pretrains_as:
            yield (
                f"transparse.warm_epochs={warm_epochs} leaves none of train.epochs={epochs} for the matrices. "
                f"Use transparse.warm_epochs={epochs - 1} or less."
            )
        if self.train.typed_negatives and self.train.popular_negatives:
            yield "Typed negatives are drawn uniformly. Use train.popular_negatives=0, or drop train.typed_negatives."
        if self.train.question_weight != 1 and not self.eval.relations:
            yield "train.question_weight applies to the relations in eval.relations. Name them there, or drop it."
        if self.text.model and self.text.vectors:
            yield "text.vectors takes the place of text.model. Drop one of them."
        if self.tune.trials_per_gpu > 1 and self.cluster.workers > 1:
            yield "Only trials of one worker can share a GPU. Drop tune.trials_per_gpu or cluster.workers."
        if self.cluster.engine == "local" and (self.cluster.workers > 1 or self.cluster.address):
            key = "cluster.address" if self.cluster.address else "cluster.workers"
            yield f"cluster.engine=local trains in this one process. Drop {key}, or use cluster.engine=ray."

    def _input_conflicts(self) -> Iterator[str]:
        columns, relation = self.input.columns, self.input.relation
        if columns and len(columns) == 2 and not relation:
            yield "input.columns takes head, relation and tail. For two ends alone, add input.relation=NAME."
        if columns and len(columns) == 3 and relation:
            yield f"With input.relation, give only the two ends: input.columns=[{columns[0]},{columns[2]}]."
        if self.split.by != "time" and (self.split.valid_from or self.split.test_from):
            yield "split.valid_from and split.test_from cut a split by time. Add split.by=time."
        if self.split.by == "time" and (self.text.enabled or self.text.model or self.text.vectors):
            yield "Forecasts use no text. Drop the text. options, or split.by=time."
        if self.split.by == "time" and self.split.relations:
            yield (
                "split.by=time holds out all that comes later, of every relation. "
                "Drop split.relations, and ask about those relations with eval.relations."
            )


def flatten(nested: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """`{"a": {"b": 1}}` as `{"a.b": 1}`."""
    flat: dict[str, Any] = {}
    for name, value in nested.items():
        if isinstance(value, Mapping) and f"{prefix}{name}" not in FIELDS:
            flat |= flatten(value, f"{prefix}{name}.")
        else:
            flat[f"{prefix}{name}"] = value
    return flat


def plugin_options(name: str) -> dict[str, Option]:
    """Those that the scorer or the encoder of that name declares. A built-in one has its own in this file."""
    for registry in BY_OPTION.values():
        if name not in Config.model_fields and name in registry and (group := registry[name].Options):
            return options_in(group, f"{name}.")
    return {}


def declared(key: str) -> Option:
    """Raises `KeyError` if there is no such option."""
    return FIELDS[key] if key in FIELDS else plugin_options(key.rpartition(".")[0])[key]


def _built_in_options() -> dict[str, Option]:
    found = {"seed": options_in(Config, "")["seed"]}
    for name, field in Config.model_fields.items():
        if isinstance(field.default, OptionGroup):
            found |= options_in(type(field.default), f"{name}.")
    return found


FIELDS = _built_in_options()
PREPARATION_KEYS = tuple(key for key, each in FIELDS.items() if each.stage == Stage.PREPARATION)
SCOPE_KEYS = ("eval.relations", "eval.side", "eval.candidate_type")
