"""The scorers and encoders by name: built in, registered by the running program, or installed as entry points.

A class is imported only when it is first needed, so that checking the options does not import torch.
"""

import inspect
import re
from collections.abc import Collection, Iterable, Mapping
from importlib.metadata import EntryPoint, entry_points
from pkgutil import resolve_name
from typing import Any, Generic, TypeVar

from kg_dist.config.fields import OptionGroup
from kg_dist.config.traits import EncoderTraits, ScorerTraits, Traits
from kg_dist.core.errors import UserError

Model = TypeVar("Model", bound=Traits)


class Registry(Generic[Model]):
    def __init__(self, kind: str, base: type[Model], built_in: Mapping[str, str]) -> None:
        """built_in: each name's `module:Class` within `kg_dist.models`. `config.built_in` has its `ClassTraits`."""
        self.kind, self.base, self.built_in = kind, base, built_in
        self.registered: dict[str, type[Model]] = {}
        self._imported: dict[str, type[Model]] = {}

    def names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self.built_in, *sorted({*self.registered, *self._installed().names})]))

    def __contains__(self, name: str) -> bool:
        # Listing the entry points reads every installed package's metadata, so it comes last.
        return name in self.built_in or name in self.registered or name in self._imported or name in self.names()

    def __getitem__(self, name: str) -> type[Model]:
        if name in self.registered:
            return self.registered[name]
        if name in self.built_in:
            return resolve_name(f"kg_dist.models.{self.built_in[name]}")
        if name not in self._imported:
            self._imported[name] = self._import(name, list(self._installed().select(name=name)))
        return self._imported[name]

    def traits(self, name: str) -> type[Model]:
        if name not in self.built_in:
            return self[name]
        return resolve_name(f"kg_dist.config.built_in:{self.built_in[name].partition(':')[2]}Traits")

    def add(self, model: type[Model]) -> None:
        """A name that is registered again gets the new class, as when a notebook's cell is run twice."""
        self._check(model)
        if model.name in self.built_in:
            raise UserError(f"{model.name!r} is a built-in {self.kind}. Give {model.__name__} another `name`.")
        self.registered[model.name] = model

    def _installed(self) -> Any:
        return entry_points(group=f"kg_dist.{self.kind}s")

    def _import(self, name: str, entries: list[EntryPoint]) -> type[Model]:
        targets = sorted({entry.value for entry in entries})
        if not targets:
            raise UserError(f"The {self.kind} {name!r} is not installed here. Install its package on every node.")
        if len(targets) > 1:
            raise UserError(f"{' and '.join(targets)} are both the {self.kind} {name!r}. Uninstall one of them.")
        try:
            model = entries[0].load()
        except (ImportError, AttributeError) as error:
            raise UserError(f"Cannot import the {self.kind} {name!r}: {error}. Reinstall its package.") from error
        self._check(model)
        if model.name != name:
            raise UserError(f"The entry point {name!r} leads to a {self.kind} named {model.name!r}. Make them equal.")
        return model

    def _check(self, model: Any) -> None:
        if not (isinstance(model, type) and issubclass(model, self.base)):
            raise UserError(f"{model!r} is not a subclass of kg_dist.extend.{self.kind.title()}. Give such a class.")
        name = vars(model).get("name")
        if not isinstance(name, str) or not re.fullmatch(r"[\w.-]+", name) or name == "auto":
            raise UserError(f'{model.__name__} needs a one-word name of its own. Add a line such as `name = "mine"`.')
        if model.Options and not (isinstance(model.Options, type) and issubclass(model.Options, OptionGroup)):
            raise UserError(f"{model.__name__}.Options must be a subclass of kg_dist.extend.OptionGroup.")
        if inspect.isabstract(model):
            missing = " and ".join(sorted(model.__abstractmethods__))  # type: ignore[attr-defined]
            raise UserError(f"{model.__name__} is not a complete {self.kind}. Define its {missing}.")


SCORERS = Registry(
    "scorer",
    ScorerTraits,
    {
        "distmult": "products:DistMult",
        "simple": "products:SimplE",
        "quate": "products:QuatE",
        "complex": "products:ComplEx",
        "transe": "transe:TransE",
        "transparse": "transparse:TranSparse",
        "rotate": "rotate:RotatE",
    },
)
ENCODERS = Registry("encoder", EncoderTraits, {"router": "router:Router", "plain": "encoder:PlainEncoder"})
BY_OPTION: dict[str, Registry[Any]] = {"model.scorer": SCORERS, "model.encoder": ENCODERS}


def register_all(models: Iterable[Any]) -> None:
    for model in models:
        is_encoder = isinstance(model, type) and issubclass(model, EncoderTraits)
        (ENCODERS if is_encoder else SCORERS).add(model)


def registered(names: Collection[str]) -> list[type[Traits]]:
    """Of the classes with those names, the ones that another process must be sent, since it cannot find them."""
    return [model for each in BY_OPTION.values() for name, model in each.registered.items() if name in names]
