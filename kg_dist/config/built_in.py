"""The traits of the built-in models, apart from their code, so that `prepare` can read them without importing torch."""

from typing import Any, ClassVar

from kg_dist.config.traits import EncoderTraits, ScorerTraits


class DistMultTraits(ScorerTraits):
    name = "distmult"
    is_product = can_invert = True
    defaults: ClassVar = {"model.scale": 5.0}


class SimplETraits(ScorerTraits):
    name = "simple"
    is_product = can_invert = True
    parts = 2
    defaults: ClassVar = {"model.scale": 5.0}


class ComplExTraits(ScorerTraits):
    name = "complex"
    is_product = can_invert = True
    parts = 2
    defaults: ClassVar = {"model.scale": 2.5}


class QuatETraits(ScorerTraits):
    name = "quate"
    is_product = can_invert = True
    parts = 4


class RotatETraits(ScorerTraits):
    name = "rotate"
    is_distance = can_invert = True
    parts = 2
    defaults: ClassVar = {"train.margin": 3.0}


class TransETraits(ScorerTraits):
    name = "transe"
    is_distance = can_invert = True
    operations: ClassVar[tuple[str, ...]] = ("l1_distances",)


class TranSparseTraits(TransETraits):
    name = "transparse"
    pretrains_as = TransETraits
    operations = (*TransETraits.operations, "project")

    @classmethod
    def parameter_count(cls, config: Any, relation_count: int) -> int:
        matrices = relation_count * (1 + (config.transparse.matrices == "separate"))
        return super().parameter_count(config, relation_count) + matrices * config.model.width**2 // 3


class RouterTraits(EncoderTraits):
    name = "router"
    has_components = True
    uses_relations = False
    operations = ("route",)


class PlainEncoderTraits(EncoderTraits):
    name = "plain"
    is_identity = True
    uses_neighbours = uses_relations = False
