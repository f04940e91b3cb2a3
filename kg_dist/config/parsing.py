"""Builds a checked `Config` from a recipe or YAML file and `key=value` arguments."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import yaml
from pydantic import ValidationError

from kg_dist.config.fields import Option, Stage
from kg_dist.config.registry import BY_OPTION
from kg_dist.config.schema import FIELDS, SCOPE_KEYS, Config, Source, declared, flatten, plugin_options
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


def load_config(source: Location | None = None, options: Mapping[str, Any] | None = None) -> Config:
    """The recipe or file `source`, overridden by `options` (dotted keys, or nested by group)."""
    return build_config(gathered_options(source, options))


def gathered_options(source: Location | None, options: Mapping[str, Any] | None) -> dict[str, Any]:
    """What `load_config` would check."""
    return ({} if source is None else read_options(source, "--config")) | flatten(options or {})


def build_config(options: Mapping[str, Any], sources: Mapping[str, Source] | None = None) -> Config:
    """Check dotted options. `auto` leaves an option unset. sources: of those that the user did not give."""
    values = {key: _off_as_none(key, value) for key, value in options.items() if not _is_unset(key, value)}
    nested: dict[str, Any] = {"plugins": _plugin_values(values)}
    for key, value in values.items():
        if key in FIELDS:
            group, _, name = key.rpartition(".")
            (nested.setdefault(group, {}) if group else nested)[name] = value
    try:
        config = Config.model_validate(nested)
    except ValidationError as error:
        raise UserError(_explain(error, options)) from None
    config._sources = {key: (sources or {}).get(key, Source.GIVEN) for key in values}
    return config


def as_stored(config: Config) -> dict[str, Any]:
    """The entries of a manifest from which `stored_config` gives it back.

    An option without a source is derived. Leaving those out gives a resumed run the same manifest as an unbroken one.
    """
    options, sources = config.flat(), config.sources()
    listed = (key for key in options if sources.get(key, Source.DERIVED) != Source.DERIVED)
    return {"options": options, "sources": {key: sources[key] for key in listed}}


def stored_config(manifest: Mapping[str, Any], folder: AnyPath) -> Config:
    """The options that a run or a model was saved with. They name its scorer and encoder, which must be at hand."""
    options, sources = manifest["options"], manifest["sources"]
    for key, registry in BY_OPTION.items():
        if isinstance(name := options.get(key), str) and name not in registry:
            raise UserError(
                f"{folder} needs the {registry.kind} {name!r}, which is not installed. Install the package that "
                "provides it, or pass its class to kg_dist.extend.register first."
            )
    return build_config(options, {key: Source(sources.get(key, Source.DERIVED)) for key in options})


def checked_value(key: str, value: Any) -> Any:
    """The value as that option would hold it, whatever the others are. None for `auto` and `none`."""
    if _is_unset(key, value):
        return None
    name = key.rpartition(".")[2]
    try:
        return getattr(declared(key).group.model_validate({name: _off_as_none(key, value)}), name)
    except ValidationError as error:
        raise UserError(_explain_value(key, value, error)) from None


def takes_a_list(key: str) -> bool:
    return any(get_origin(member) is list for member in get_args(known_option(key).field.annotation))


def only_these(options: Mapping[str, Any] | None, *taken: str) -> Config:
    """For a trained model. taken: keys, or groups with their dot."""
    config = load_config(None, options)
    if key := next((key for key in flatten(options or {}) if not key.startswith(taken)), None):
        listed = ", ".join(f"the {name} options" if name.endswith(".") else name for name in taken)
        raise UserError(f"{key} cannot change a trained model. This takes only {listed}.")
    return config


def with_defaults(config: Config, defaults: Mapping[str, Any], source: Source = Source.DERIVED) -> Config:
    """`config`, with `defaults` for the options that it leaves unset."""
    return build_config({**defaults, **config.chosen()}, dict.fromkeys(defaults, source) | config.sources())


def with_values(config: Config, values: Mapping[str, Any]) -> Config:
    """A variant of `config` for kg-dist's own use."""
    return build_config(config.chosen() | dict(values), config.sources() | dict.fromkeys(values, Source.DERIVED))


def inherited_options(earlier: Config, given: Mapping[str, Any]) -> dict[str, Any]:
    """What `earlier` passes on to a command that was `given` other options."""
    replaced = {key for named, keys in _CHOSEN_TOGETHER.items() if given.keys() & named for key in keys}
    # The embedding goes on as it was. For what follows it, a plain default was nobody's choice, and today's holds.
    defaulted = {
        key
        for key, source in earlier.sources().items()
        if source == Source.DERIVED and declared(key).stage == Stage.FITTING and not declared(key).is_automatic
    }
    return {
        key: value
        for key, value in earlier.chosen().items()
        if declared(key).is_inherited and key not in replaced | defaulted
    }


def changed_keys(before: Mapping[str, Any], now: Mapping[str, Any], keys: Iterable[str]) -> list[str]:
    return [key for key in keys if before.get(key) != now.get(key)]


def describe_changes(before: Mapping[str, Any], now: Mapping[str, Any], keys: Iterable[str]) -> str:
    """Such as `seed=0 (not 1)`; empty if those options are equal."""
    return ", ".join(
        f"{key}={spell_option(key, before.get(key))} (not {spell_option(key, now.get(key))})"
        for key in changed_keys(before, now, keys)
    )


def parse_assignments(arguments: Iterable[str]) -> dict[str, Any]:
    """`key=value` arguments. Values stay text, for their option to convert: YAML would retype names such as `no`."""
    options: dict[str, Any] = {}
    for argument in arguments:
        key, equals, value = argument.partition("=")
        if not equals:
            raise UserError(f"Expected an option as key=value, but got {argument}.")
        is_list = value.startswith("[") and value.endswith("]")
        parsed = [item.strip().strip("'\"") for item in value[1:-1].split(",")] if is_list else value
        if options.setdefault(key, parsed) != parsed:
            raise UserError(f"{key} is given twice, as {spell(options[key])} and {value}. Give it once.")
    return options


def choices(key: str) -> tuple[str, ...]:
    """The words that an option takes; empty if it takes something else."""
    if key in BY_OPTION:
        return BY_OPTION[key].names()
    annotation = declared(key).field.annotation
    members = (annotation, *get_args(annotation))
    return next((get_args(member) for member in members if get_origin(member) is Literal), ())


def spell(value: Any) -> str:
    """A value as it is typed after `key=`."""
    if value is None:
        return "none"
    if isinstance(value, list):
        return f"[{','.join(map(str, value))}]"
    return str(value).lower() if isinstance(value, bool) else str(value)


def spell_option(key: str, value: Any) -> str:
    """As `spell`, but an option that is left for kg-dist to choose is `auto`."""
    return "auto" if value is None and key in FIELDS and FIELDS[key].is_automatic else spell(value)


def describe_options() -> list[dict[str, str]]:
    """Every option's key, default and help. Those of installed scorers and encoders come last."""
    options = dict(FIELDS)
    for registry in BY_OPTION.values():
        for name in registry.names()[len(registry.built_in) :]:
            options |= plugin_options(name)
    return [
        {
            "key": key,
            "default": "auto" if each.is_automatic else spell(each.field.default),
            "values": ", ".join(choices(key)),
            "help": each.field.description or "",
        }
        for key, each in options.items()
    ]


def shipped(flag: str) -> dict[str, Path]:
    """The files that `--config` or `--space` takes by name."""
    noun, home = _SHIPPED[flag]
    folders = (_PACKAGE / f"{noun}s", _PACKAGE.parent / home / f"{noun}s")
    return {file.stem: file for folder in folders for file in sorted(folder.glob("*.yaml"))}


def as_yaml(config: Config) -> str:
    """Complete, and nested by group."""
    return yaml.safe_dump(config.model_dump() | config.plugins, sort_keys=False, allow_unicode=True)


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


def known_option(key: str) -> Option:
    """Refuses a key that is none, with the nearest that is."""
    if key in FIELDS:
        return FIELDS[key]
    group, _, typed = key.rpartition(".")
    if key in (options := FIELDS | plugin_options(group)):
        return options[key]
    names = {known: known.rpartition(".")[2] for known in options}
    # A shared group alone would make any two options look alike.
    near = nearest(typed, set(names.values()), likeness=_NEAR)
    guesses = nearest(key, (known for known, name in names.items() if name in near or sorted(name) == sorted(typed)))
    hint = f"Did you mean {guesses[0]}?" if guesses else "`kg-dist options` lists them all."
    raise UserError(f"There is no option {key}. {hint}")


def _is_unset(key: str, value: Any) -> bool:
    """Null switches off an option that can be off, and leaves any other to its default."""
    can_be_off = known_option(key).can_be_off
    return (value is None and not can_be_off) or (isinstance(value, str) and value == "auto")


def _off_as_none(key: str, value: Any) -> Any:
    return None if isinstance(value, str) and value == "none" and declared(key).can_be_off else value


def _plugin_values(values: Mapping[str, Any]) -> dict[str, Any]:
    """All the options of the chosen scorer and encoder, checked. Those given for another are only checked."""
    checked = {key: checked_value(key, value) for key, value in values.items() if key not in FIELDS}
    found: dict[str, Any] = {}
    for option, registry in BY_OPTION.items():
        if isinstance(name := values.get(option), str) and name not in registry.built_in:
            found |= {key: checked.get(key, each.field.default) for key, each in plugin_options(name).items()}
    return found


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
