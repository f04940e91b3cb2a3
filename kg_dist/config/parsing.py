"""Builds a checked `Config` from a recipe or YAML file and `key=value` arguments."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import yaml
from pydantic import ValidationError

from kg_dist.config.registry import BY_OPTION
from kg_dist.config.schema import FIELDS, SCOPE_KEYS, Config, flatten
from kg_dist.config.yaml_files import read_yaml
from kg_dist.core.errors import UserError, nearest
from kg_dist.core.paths import AnyPath, Location, locate

_PACKAGE = Path(__file__).parents[1]
# The wheel carries these inside the package; a checkout keeps them beside the jobs' entries.
_SHIPPED = {"--config": ("recipe", "pipeline"), "--space": ("space", "tune")}
_CHOSEN_TOGETHER = {
    SCOPE_KEYS: (*SCOPE_KEYS, "train.question_weight"),
    ("train.loss", "train.typed_negatives"): ("train.popular_negatives",),
}
"""Naming any of the first options keeps all the second from being inherited."""
_NEAR = 0.65
ADDED_SINCE_RELEASE_1 = {
    **dict.fromkeys(("router.exclude_batch_edges", "rules.enabled", "input.typed_ids", "input.unwrap"), False),
    **dict.fromkeys(("input.relation", "input.truth", "input.weight", "input.time", "input.time_format")),
    "train.patience": None,
    "train.tensorboard": False,
}
"""Each with the value that a run or a graph stored without it has."""


def load_config(source: Location | None = None, options: Mapping[str, Any] | None = None) -> Config:
    """The recipe or file `source`, overridden by `options` (dotted keys, or nested by group)."""
    return build_config(gathered_options(source, options))


def gathered_options(source: Location | None, options: Mapping[str, Any] | None) -> dict[str, Any]:
    """What `load_config` would check."""
    return ({} if source is None else read_options(source, "--config")) | flatten(options or {})


def build_config(options: Mapping[str, Any]) -> Config:
    """Check dotted options. `auto` and null leave an option unset."""
    nested: dict[str, Any] = {}
    for key, value in options.items():
        _require_known(key)
        if not _is_unset(value):
            group, _, name = key.rpartition(".")
            (nested.setdefault(group, {}) if group else nested)[name] = value
    try:
        return Config.model_validate(nested)
    except ValidationError as error:
        raise UserError(_explain(error, options)) from None


def stored_config(options: Mapping[str, Any], folder: AnyPath) -> Config:
    """The options that a run or a model was saved with. They name its scorer and encoder, which must be at hand."""
    for key, registry in BY_OPTION.items():
        if isinstance(name := options.get(key), str) and name not in registry:
            raise UserError(
                f"{folder} needs the {registry.kind} {name!r}, which is not installed. Install the package that "
                "provides it, or pass its class to kg_dist.extend.register first."
            )
    return build_config(ADDED_SINCE_RELEASE_1 | dict(options))


def checked_value(key: str, value: Any) -> Any:
    """The value as that option would hold it, whatever the others are. None for `auto` and null."""
    _require_known(key)
    if _is_unset(value):
        return None
    group, _, name = key.rpartition(".")
    owner = type(Config.model_fields[group].default) if group else Config
    try:
        return getattr(owner.model_validate({name: value}), name)
    except ValidationError as error:
        raise UserError(_explain_value(key, value, error)) from None


def takes_a_list(key: str) -> bool:
    _require_known(key)
    return any(get_origin(member) is list for member in get_args(FIELDS[key].annotation))


def only_these(options: Mapping[str, Any] | None, *taken: str) -> Config:
    """For a trained model. taken: keys, or groups with their dot."""
    config = load_config(None, options)
    if key := next((key for key in flatten(options or {}) if not key.startswith(taken)), None):
        listed = ", ".join(f"the {name} options" if name.endswith(".") else name for name in taken)
        raise UserError(f"{key} cannot change a trained model. This takes only {listed}.")
    return config


def with_defaults(config: Config, defaults: Mapping[str, Any]) -> Config:
    """`config`, with `defaults` for the options that it leaves unset."""
    return build_config({**defaults, **config.given()})


def inherited_options(earlier: Config, given: Mapping[str, Any], wanted: tuple[str, ...]) -> dict[str, Any]:
    """What `earlier` passes on to a command that was `given` other options. wanted: keys, or groups with their dot."""
    replaced = {key for named, keys in _CHOSEN_TOGETHER.items() if given.keys() & named for key in keys}
    return {key: value for key, value in earlier.flat().items() if key.startswith(wanted) and key not in replaced}


def without_unused_additions(options: Mapping[str, Any]) -> dict[str, Any]:
    """For options that are compared with, or hashed like, those that an earlier release stored."""
    return {key: value for key, value in options.items() if ADDED_SINCE_RELEASE_1.get(key, ...) != value}


def changed_keys(before: Mapping[str, Any], now: Mapping[str, Any], keys: Iterable[str]) -> list[str]:
    return [key for key in keys if before.get(key) != now.get(key)]


def describe_changes(before: Mapping[str, Any], now: Mapping[str, Any], keys: Iterable[str]) -> str:
    """Such as `seed=0 (not 1)`; empty if those options are equal."""
    return ", ".join(f"{key}={spell(before[key])} (not {spell(now[key])})" for key in changed_keys(before, now, keys))


def parse_assignments(arguments: Iterable[str]) -> dict[str, Any]:
    """`key=value` arguments. Values stay text, for their option to convert: YAML would retype names such as `no`."""
    options: dict[str, Any] = {}
    for argument in arguments:
        key, equals, value = argument.partition("=")
        if not equals:
            raise UserError(f"Expected an option as key=value, but got {argument}.")
        is_list = value.startswith("[") and value.endswith("]")
        options[key] = [item.strip().strip("'\"") for item in value[1:-1].split(",")] if is_list else value
    return options


def choices(key: str) -> tuple[str, ...]:
    """The words that an option takes; empty if it takes something else."""
    if key in BY_OPTION:
        return BY_OPTION[key].names()
    annotation = FIELDS[key].annotation
    members = (annotation, *get_args(annotation))
    return next((get_args(member) for member in members if get_origin(member) is Literal), ())


def spell(value: Any) -> str:
    """A value as it is typed after `key=`."""
    if value is None:
        return "auto"
    if isinstance(value, list):
        return f"[{','.join(map(str, value))}]"
    return str(value).lower() if isinstance(value, bool) else str(value)


def describe_options() -> list[dict[str, str]]:
    """Every option's key, default and help."""
    return [
        {
            "key": key,
            "default": "auto" if field.json_schema_extra else spell(field.default),
            "values": ", ".join(choices(key)),
            "help": field.description or "",
        }
        for key, field in FIELDS.items()
    ]


def shipped(flag: str) -> dict[str, Path]:
    """The files that `--config` or `--space` takes by name."""
    noun, home = _SHIPPED[flag]
    folders = (_PACKAGE / f"{noun}s", _PACKAGE.parent / home / f"{noun}s")
    return {file.stem: file for folder in folders for file in sorted(folder.glob("*.yaml"))}


def as_yaml(config: Config) -> str:
    """Complete, and nested by group."""
    return yaml.safe_dump(config.model_dump(), sort_keys=False, allow_unicode=True)


def read_options(source: Location, flag: str) -> dict[str, Any]:
    """By dotted key, unchecked. source: a file, or the name of one that is shipped for that flag."""
    file, names, (noun, _) = locate(source), shipped(flag), _SHIPPED[flag]
    if not file.is_file():
        if str(source) not in names:
            raise UserError(f"{flag} {source} is neither a file nor a {noun}. {noun.title()}s: {', '.join(names)}.")
        file = names[str(source)]
    content = read_yaml(file) or {}
    if not isinstance(content, dict):
        raise UserError(f"{file} must hold options as `key: value` lines, such as `train.epochs: 10`.")
    return flatten(content)


def _is_unset(value: Any) -> bool:
    return value is None or (isinstance(value, str) and value == "auto")


def _require_known(key: str) -> None:
    if key not in FIELDS:
        names = {known: known.rpartition(".")[2] for known in FIELDS}
        # A shared group alone would make any two options look alike.
        near = nearest(typed := key.rpartition(".")[2], set(names.values()), likeness=_NEAR)
        guesses = nearest(
            key, (known for known, name in names.items() if name in near or sorted(name) == sorted(typed))
        )
        hint = f"Did you mean {guesses[0]}?" if guesses else "`kg-dist options` lists them all."
        raise UserError(f"There is no option {key}. {hint}")


def _explain(error: ValidationError, options: Mapping[str, Any]) -> str:
    key = ".".join(map(str, error.errors()[0]["loc"][:2]))
    return _explain_value(key, options[key], error) if key else _reason(error)


def _explain_value(key: str, value: Any, error: ValidationError) -> str:
    value, reason = spell(value), _reason(error)
    if words := choices(key):
        guess = "".join(f" Did you mean {key}={word}?" for word in nearest(value.lower(), words, likeness=_NEAR))
        own = " A model of your own must be installed or registered first." * (key in BY_OPTION)
        return f"{key}={value} is not one of {', '.join(words)}.{guess}{own}"
    return f"{key}={value} is not valid: {reason[0].lower()}{reason[1:].replace(' after validation', '')}."


def _reason(error: ValidationError) -> str:
    return error.errors()[0]["msg"].removeprefix("Value error, ")
