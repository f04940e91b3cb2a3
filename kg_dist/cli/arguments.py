"""The arguments that several commands take."""

import os
import re
from typing import Annotated, Any

import typer

from kg_dist.cli.tables import Format
from kg_dist.config.parsing import build_config, gathered_options, parse_assignments
from kg_dist.core.paths import locate

OPTIONS_HELP = "Options follow as KEY=VALUE; `kg-dist options` lists them."
InputArguments = Annotated[
    list[str] | None,
    typer.Argument(metavar="INPUT... KEY=VALUE...", help=f"Files, folders, globs or a benchmark. {OPTIONS_HELP}"),
]
RunArgument = Annotated[str, typer.Argument(metavar="RUN", help="A run folder, its model folder, or a sweep folder.")]
OutOption = Annotated[
    str | None, typer.Option(metavar="DIR", help="The run folder. Default: a new one under ~/kg-dist-runs.")
]
ConfigOption = Annotated[str | None, typer.Option(metavar="NAME|FILE", help="A recipe, or a YAML file of options.")]
LinksOption = Annotated[str | None, typer.Option(metavar="FILE", help="Facts to add, of new entities or known ones.")]
EntitiesOption = Annotated[str | None, typer.Option(metavar="FILE", help="A table of new entities, with their texts.")]
GraphOption = Annotated[
    str | None, typer.Option(metavar="FILE", help="Facts to answer on, in place of the run's graph.")
]
FormatOption = Annotated[Format, typer.Option("--format", help="How to print results.")]


def split_arguments(
    arguments: list[str] | None, config: str | None, out: str | None = None
) -> tuple[list[str], dict[str, Any]]:
    """Paths and options. The options are checked here, before any slow import. out: a run that may be resumed."""
    paths, options = paths_and_options(arguments)
    # Whether they fit together may depend on what is inherited, or on what the run has stored.
    if not (gathered := gathered_options(config, options)).get("train.init_from") and not (out and _may_exist(out)):
        build_config(gathered)
    return paths, options


def _may_exist(folder: str) -> bool:
    return "://" in folder or locate(folder).exists()


def paths_and_options(arguments: list[str] | None) -> tuple[list[str], dict[str, Any]]:
    assignments = [word for word in arguments or [] if is_assignment(word)]
    return [word for word in arguments or [] if word not in assignments], parse_assignments(assignments)


def is_assignment(word: str) -> bool:
    # A path may hold `=` too, as in `year=2024/part-0.tsv`.
    return bool(re.match(r"[\w.-]+=", word)) and not os.path.lexists(word.partition("/")[0])
