"""Defaults that follow from the scorer, the loss or the graph's statistics. A graph's name plays no part."""

import math
from typing import Any

from kg_dist.config.fields import Stage
from kg_dist.config.parsing import with_defaults
from kg_dist.config.schema import FIELDS, Config
from kg_dist.config.traits import Traits
from kg_dist.core.errors import UserError

_PEERS_BUDGET = 70_000_000
_SIMILARITY = {
    "model.reciprocal": True,
    "model.scale": 1.0,
    "model.dropout": 0.3,
    "model.relation_dropout": 0.1,
    "train.loss": "softmax",
}
_DISTANCE = {
    "model.reciprocal": False,
    "model.scale": 1.0,
    "model.dropout": 0.0,
    "model.relation_dropout": 0.0,
    "train.loss": "margin",
}

TRIPLES_PER_PARTITION = 1_000_000
_FEWEST_STEPS = 2_000
_LARGEST_GPU_BATCH = 2048
_SCORES_PER_VALIDATION, _FEWEST_SCORES_PER_EVALUATION = 1_000_000_000, 2_000_000_000


def for_preparation(config: Config) -> Config:
    """Resolve the options that reading and preparing need, except the partition count."""
    return with_defaults(config, {"prepare.fanout": fanout_for(config.router.neighbours)})


def fanout_for(neighbours: int) -> int:
    return max(64, neighbours)


def for_training(config: Config, entities: int, train_triples: int, leakage: float = 0.0) -> Config:
    """Resolve every remaining option. Each rule may use the results of those before it.

    leakage: the share of the validation triples that repeat or reverse a link of train.
    """
    scorer, encoder = config.model.scorer_traits, config.model.encoder_traits
    family = (_DISTANCE if scorer.is_distance else _SIMILARITY) | (
        {} if scorer.can_invert else {"model.reciprocal": True}
    )
    config = with_defaults(config, family | _declared_defaults(scorer) | _declared_defaults(encoder))
    config = with_defaults(config, {"train.corruption": "bern" if config.train.loss == "margin" else "shared"})
    shared = config.train.corruption == "shared"
    # Only the softmax has the logQ correction, which makes up for an uneven draw.
    is_corrected = config.train.loss == "softmax" and not config.train.typed_negatives
    is_sparse = train_triples < 5 * entities
    # A run that continues another has few epochs, so each needs more steps.
    batches = 128 if config.train.init_from else 16
    config = with_defaults(
        config,
        {
            "train.negatives": 512 if shared else 4,
            "train.popular_negatives": 0.75 if is_corrected else 0.0,
            "train.own_negative": True,
            "train.margin": 1.0,
            "train.lr": 0.01,
            "train.relation_lr_factor": 0.02 if config.train.optimiser == "sgd" else 1.0,
            "train.batch_size": _batch_size(train_triples, batches, config.cluster.gpu),
            "router.neighbour_weight": _neighbour_weight(is_sparse, leakage),
            "model.query_bias": is_sparse and scorer.is_product and config.model.reciprocal,
            "rules.peers": _peers(train_triples, config.split.by == "time"),
        },
    )
    # Ranking a sample from both sides may take as many scores as an epoch does.
    scores = max(_FEWEST_SCORES_PER_EVALUATION, train_triples * (1 + shared) * config.train.negatives // 2)
    config = with_defaults(config, {"eval.max_triples": _clamp(scores // entities, 1_000, 100_000)})
    steps_per_epoch = math.ceil(train_triples / config.train.batch_size)
    epochs = max(_clamp(math.ceil(_FEWEST_STEPS / steps_per_epoch), 30, 100), 3 * config.transparse.warm_epochs)
    config = with_defaults(config, {"train.epochs": epochs})
    return with_defaults(
        config,
        {
            "transparse.warm_epochs": config.train.epochs // 3 if scorer.pretrains_as else 0,
            "tune.trials": most_trials(config),
            "eval.every": math.ceil(config.train.epochs / 10),
            "eval.monitor_triples": min(
                config.eval.max_triples, _clamp(_SCORES_PER_VALIDATION // entities, 500, 5_000)
            ),
        },
    )


def _peers(train_triples: int, is_forecast: bool) -> int:
    """Larger samples give truer counts for the rules with constants. A forecast has too many queries for them."""
    affordable = _clamp(_PEERS_BUDGET // max(1, train_triples), 32, 1024)
    return 32 if is_forecast else 2 ** int(math.log2(affordable))


def most_trials(config: Config) -> int:
    return with_defaults(config, {"tune.trials": 10_000 if config.tune.minutes else 32}).tune.trials


def _declared_defaults(model: type[Traits]) -> dict[str, Any]:
    """Any other option has been acted on by now, in the checks, the preparation or the choice of workers."""
    for key in model.defaults:
        if (
            key not in FIELDS
            or not FIELDS[key].is_automatic
            or FIELDS[key].stage in (Stage.PREPARATION, Stage.EXECUTION)
        ):
            raise UserError(
                f"{model.__name__}.defaults cannot set {key}, only model and training options whose default is auto. "
                "Give it to the run instead."
            )
    return dict(model.defaults)


def _batch_size(train_triples: int, batches: int, is_gpu: bool) -> int:
    """A GPU's step costs little more with more triples, but the validation MRR falls with fewer steps."""
    usual, long_epoch = (2 ** int(math.log2(max(1, train_triples // count))) for count in (batches, 128))
    return max(_clamp(usual, 64, 1024), min(long_epoch, _LARGEST_GPU_BATCH) * is_gpu)


def _neighbour_weight(is_sparse: bool, leakage: float) -> float:
    # A link is recalled from the rows of its two ends, which blur when they also serve as their neighbours' messages.
    if leakage >= 0.1:
        return 0.1
    # On a sparse graph an entity's own row is weakly trained, and its neighbours would outweigh it.
    return 0.25 if is_sparse else 1.0


def _clamp(value: int, low: int, high: int) -> int:
    return max(low, min(value, high))
