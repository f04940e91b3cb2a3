"""The `kg-dist` command."""

import atexit
import gc
import logging
import sys
from collections.abc import Sequence
from importlib.metadata import version
from typing import Annotated

import typer

from kg_dist.cli import querying, training
from kg_dist.cli.messages import show_messages
from kg_dist.cli.repeats import RefusingRepeats
from kg_dist.core.errors import UserError, as_infrastructure_error

log = logging.getLogger(__name__)

_BRIEF_COMMANDS = ("predict", "score", "paths", "rules", "similar", "explain", "update", "changes")
_OBJECTS_OF_IMPORTS = 1_000_000

app = typer.Typer(
    cls=RefusingRepeats,
    help="Turn a knowledge-graph dump into a trained link predictor.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(training.app)
app.add_typer(querying.app)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"kg-dist {version('kg-dist')}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    context: typer.Context,
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")] = False,
) -> None:
    if context.invoked_subcommand in _BRIEF_COMMANDS:
        # A quarter of their time would go into looking for garbage among torch's modules.
        gc.set_threshold(_OBJECTS_OF_IMPORTS)


def main(arguments: Sequence[str] | None = None) -> None:
    atexit.register(gc.freeze)  # Or Python would take a second to look for garbage as it ends.
    show_messages()
    try:
        app(args=arguments, prog_name="kg-dist")
    except (UserError, OSError) as error:
        log.error("%s", as_infrastructure_error(error) if isinstance(error, OSError) else error)
        sys.exit(2)
