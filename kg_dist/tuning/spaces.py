"""A space of options to search, as a YAML file gives it."""

import math
import random
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from kg_dist.config.defaults import fanout_for
from kg_dist.config.fields import Stage
from kg_dist.config.parsing import build_config, checked_value, known_option, read_options, takes_a_list, with_defaults
from kg_dist.config.registry import BY_OPTION
from kg_dist.config.schema import Config, Source, flatten
from kg_dist.core.errors import UserError
from kg_dist.core.paths import Location

Point = dict[str, Any]
"""A value for each searched option."""

IN_TRIALS = (Stage.PREPARATION, Stage.TRAINING, Stage.SELECTION, Stage.SCHEDULE)
"""The stages whose options a trial's result depends on."""

_DRAWS = 2000


class Choices(NamedTuple):
    values: list[Any]
    """Rising, if they are numbers."""

    def draw(self, generator: random.Random) -> Any:
        return generator.choice(self.values)


class Range(NamedTuple):
    low: float
    high: float
    log: bool

    def draw(self, generator: random.Random) -> float:
        if self.log:
            return self.rounded(math.exp(generator.uniform(math.log(self.low), math.log(self.high))))
        return self.rounded(generator.uniform(self.low, self.high))

    def rounded(self, value: float) -> float:
        """To a whole number or, for people to read and type, to three digits."""
        return min(max(round(value) if isinstance(self.low, int) else float(f"{value:.3g}"), self.low), self.high)


@dataclass(frozen=True)
class Space:
    fixed: dict[str, Any]
    searched: dict[str, Choices | Range]
    start: Point
    """What the recipe, or the run that is continued, gives the searched options."""
    sources: dict[str, Source]
    """Of the fixed options that the user did not give."""

    def config(self, point: Point) -> Config:
        return build_config(self.fixed | point, self.sources)

    def model_names(self) -> set[str]:
        """The scorers and encoders that its options name."""
        fixed = {name for key, name in (self.fixed | self.start).items() if key in BY_OPTION}
        lists = (among for key, among in self.searched.items() if key in BY_OPTION and isinstance(among, Choices))
        return fixed.union(*(among.values for among in lists))

    def draws(self, seed: int) -> Iterator[Point]:
        """Enough random points to meet every one of a small space."""
        generator = random.Random(seed)
        return ({key: among.draw(generator) for key, among in self.searched.items()} for _ in range(_DRAWS))

    def any_config(self, build: Callable[[Point], Config] | None = None) -> Config:
        """For the options that all trials share. Refuses a space in which nothing fits together."""
        for point in self.draws(0):
            try:
                return (build or self.config)(point)
            except UserError as error:
                refusal = error
        raise UserError(f"No options of this space fit together. For example: {refusal}")

    def for_preparation(self) -> Config:
        """Stores enough neighbours for every trial."""
        among, config = self.searched.get("router.neighbours"), self.any_config()
        most = (
            config.router.neighbours if among is None else among.high if isinstance(among, Range) else among.values[-1]
        )
        return with_defaults(config, {"prepare.fanout": fanout_for(int(most))})


def load_space(
    source: Location,
    recipe: Location | None,
    options: Mapping[str, Any] | None,
    inherit: Callable[[dict[str, Any]], tuple[dict[str, Any], dict[str, Source]]] = lambda options: (options, {}),
) -> Space:
    """The space overrides the recipe, and `options` override both: a searched key among them is no longer searched.

    inherit: adds the options of the sweep that is resumed, or of the run that a warm start begins from.
    """
    entries = read_options(recipe, "--config") if recipe is not None else {}
    searched, given = {}, flatten(options or {})
    for key, entry in read_options(source, "--space").items():
        if key in given or not isinstance(entry, list | dict) or takes_a_list(key):
            entries[key] = entry
        else:
            searched[key] = _among(key, entry)
    if not searched:
        raise UserError(f"--space {source} leaves nothing to search. Add a list, as `model.dim: [50, 200]`.")
    entries, sources = inherit(entries | given)
    fixed, start = ({key: entries[key] for key in entries if (key in searched) == side} for side in (False, True))
    return Space(fixed, searched, start, {key: source for key, source in sources.items() if key in fixed})


def _among(key: str, entry: list[Any] | dict[str, Any]) -> Choices | Range:
    if reason := known_option(key).fixed_because:
        raise UserError(f"{key} cannot be searched, since {reason}. Give it one value.")
    if isinstance(entry, list):
        values = list(dict.fromkeys(checked_value(key, value) for value in entry))
        if not values or None in values:
            raise UserError(f"{key} needs a list of values to try, without `auto`.")
        return Choices(values if isinstance(values[0], str) else sorted(values))
    form = f"Write it as `{key}: {{low: 1, high: 10}}`, and add `log: true` for a logarithmic scale above 0."
    if not {"low", "high"} <= entry.keys() <= {"low", "high", "log"} or not isinstance(entry.get("log", False), bool):
        raise UserError(f"The range of {key} has {', '.join(map(str, entry)) or 'no keys'}. {form}")
    among = Range(checked_value(key, entry["low"]), checked_value(key, entry["high"]), entry.get("log", False))
    if any(type(end) not in (int, float) for end in among[:2]):
        raise UserError(f"{key} is not a number, so it has no range. Give it a list of values.")
    if among.low >= among.high or (among.log and among.low <= 0):
        raise UserError(f"{key} cannot range from {among.low:g} to {among.high:g}. {form}")
    return among
