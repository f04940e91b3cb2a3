"""What a scorer or an encoder declares about itself, for the code that never builds one.

`models.Scorer` and `models.Encoder` inherit these attributes. Defaults, option checks and the memory estimate read
them, and nothing tests a model's name.
"""

from collections.abc import Mapping
from typing import Any, ClassVar

from kg_dist.config.fields import OptionGroup


class Traits:
    name: ClassVar[str]
    """The value of `model.scorer` or `model.encoder` that chooses it. Stored models refer to it by this alone."""
    defaults: ClassVar[Mapping[str, Any]] = {}
    """By dotted key, its own values for model and training options whose default is `auto`."""
    Options: ClassVar[type[OptionGroup] | None] = None
    """Options of its own. Their keys start with its name."""
    operations: ClassVar[tuple[str, ...]] = ()
    """The kernels that it needs, beyond those of every model. Each takes seconds to compile, so others are left out."""

    @classmethod
    def parameter_count(cls, config: Any, relation_count: int) -> int:
        """Roughly how many floats it trains, for the memory estimate."""
        return 0


class ScorerTraits(Traits):
    parts: ClassVar[int] = 1
    """A vector is this many parts of `model.dim` floats, side by side: a real and an imaginary part make 2."""
    is_product: ClassVar[bool] = False
    """Whether the score is the dot product of a query vector and the candidate's vector."""
    is_distance: ClassVar[bool] = False
    """Whether the score is minus a distance. Entity vectors are then kept no longer than 1."""
    can_invert: ClassVar[bool] = False
    """Whether a formula gives the inverse relations' vectors. If not, `model.reciprocal` must learn them."""
    pretrains_as: ClassVar["type[ScorerTraits] | None"] = None
    """The simpler scorer that it trains as for its first `transparse.warm_epochs`."""

    @classmethod
    def parameter_count(cls, config: Any, relation_count: int) -> int:
        return 2 * relation_count * config.model.width * (1 + config.model.query_bias)


class EncoderTraits(Traits):
    uses_neighbours: ClassVar[bool] = True
    """Whether it needs sampled neighbours."""
    uses_relations: ClassVar[bool] = True
    """Whether it needs each neighbour's relation and direction too. They cost 4 bytes a neighbour."""
    is_identity: ClassVar[bool] = False
    """Whether an entity's vector is simply its row of the entity table."""
    has_components: ClassVar[bool] = False
    """Whether it cuts each row into `router.components` of unit length, and so ignores the row's own length."""
