"""How an option is declared: its default, its help, and the stage of a run that it affects."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, ClassVar, NamedTuple

from pydantic import BaseModel, ConfigDict, Field
from pydantic.fields import FieldInfo


class Stage(Enum):
    """What may change on resuming, be inherited or be searched follows from this."""

    PREPARATION = auto()
    """It shapes the prepared graph."""
    TRAINING = auto()
    """It shapes every step."""
    SELECTION = auto()
    """It shapes the validation that chooses the epoch, or a sweep's winner."""
    SCHEDULE = auto()
    """It says how long training goes on."""
    FITTING = auto()
    """It shapes what follows the embedding: rules, the probability and the evaluation."""
    EXECUTION = auto()
    """It says where and how the work is done, and not what comes of it."""


@dataclass(frozen=True)
class _Declared:
    """What one option says for itself. None leaves it to its group."""

    stage: Stage | None
    is_inherited: bool | None
    is_automatic: bool
    fixed_because: str | None


def option(
    default: Any,
    description: str,
    *,
    stage: Stage | None = None,
    inherited: bool | None = None,
    fixed_because: str | None = None,
    is_automatic: bool = False,
    **limits: Any,
) -> Any:
    """limits: as pydantic's, such as `ge=0`. fixed_because: why a sweep cannot search it, if its stage could be."""
    field = Field(default, description=description, **limits)
    field.metadata.append(_Declared(stage, inherited, is_automatic, fixed_because))
    return field


def automatic(stand_in: Any, description: str, **declared: Any) -> Any:
    """An option whose default is `auto`. The stand-in serves until the real one follows from the model or the data."""
    return option(stand_in, description, is_automatic=True, **declared)


class OptionGroup(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    stage: ClassVar[Stage] = Stage.TRAINING
    is_inherited: ClassVar[bool] = True
    """Whether a warm start takes these options from the run that it starts from."""


_FIXED_BECAUSE = {
    Stage.PREPARATION: "a sweep prepares its graph once",
    Stage.SELECTION: "all trials must be measured alike",
    Stage.FITTING: "a sweep's trials train embeddings, and this acts only after them",
    Stage.EXECUTION: "it sets how the sweep runs, not the model",
}


class Option(NamedTuple):
    group: type[OptionGroup]
    field: FieldInfo
    stage: Stage
    is_inherited: bool
    is_automatic: bool
    fixed_because: str | None
    """Why a sweep cannot search it. None if it can."""

    @property
    def can_be_off(self) -> bool:
        """Whether its default is `none`: nothing is chosen or detected in its place."""
        return self.field.default is None and not self.is_automatic


def options_in(group: type[OptionGroup], prefix: str) -> dict[str, Option]:
    found = {}
    for name, field in group.model_fields.items():
        own = next((each for each in field.metadata if isinstance(each, _Declared)), _Declared(None, None, False, None))
        stage, is_inherited = (
            own.stage or group.stage,
            group.is_inherited if own.is_inherited is None else own.is_inherited,
        )
        found[prefix + name] = Option(
            group, field, stage, is_inherited, own.is_automatic, own.fixed_because or _FIXED_BECAUSE.get(stage)
        )
    return found
