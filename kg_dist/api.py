"""The commands as Python functions. Torch and Ray are imported only when there is work for them."""

import importlib.util
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import polars as pl

from kg_dist import defaults, resuming
from kg_dist.cluster.engines import Engine, open_engine
from kg_dist.config import Config
from kg_dist.continuing import with_earlier_options
from kg_dist.destinations import output_file, output_folder
from kg_dist.errors import UserError
from kg_dist.evaluation.question import refuse_unfit_question
from kg_dist.ingest.inputs import RawInput, resolve_input
from kg_dist.options import build_config, gathered_options, load_config
from kg_dist.preparation.stages import prepare_graph
from kg_dist.preparation.summary import describe_memory, summarise
from kg_dist.results import leak_caveat
from kg_dist.store.files import MANIFEST, is_vacant
from kg_dist.store.graph import SCRATCH, TABLES, PreparedGraph, is_prepared_graph
from kg_dist.store.places import Location, Place, locate
from kg_dist.store.run import RunFolder
from kg_dist.store.sweep import SweepFolder, run_in
from kg_dist.terminal import shown_progress
from kg_dist.tuning.spaces import load_space

if TYPE_CHECKING:
    from kg_dist.inference.model import Model

log = logging.getLogger(__name__)

Inputs = Any
"""A path, a name or a data frame of Polars, pandas or Arrow; a list of paths and frames; or such for each split."""
Options = Mapping[str, Any]
Folder = TypeVar("Folder", RunFolder, SweepFolder)


@dataclass(frozen=True, repr=False)
class Run:
    """A finished run. It can be passed wherever its folder is wanted."""

    folder: Place
    """A `pathlib.Path`, unless it is in an object store. `str` gives its address either way."""
    metrics: dict[str, Any]

    def __fspath__(self) -> str:
        return str(self.folder)

    def __repr__(self) -> str:
        return f"<kg-dist run in {self.folder}>"


@dataclass(frozen=True, repr=False)
class Sweep:
    """A finished sweep. Where a run is wanted, it stands for its winner."""

    folder: Place
    trials: pl.DataFrame
    """As in `trials.parquet`, best first."""
    best: Run

    def __fspath__(self) -> str:
        return str(self.folder)

    def __repr__(self) -> str:
        return f"<kg-dist sweep of {len(self.trials)} trials in {self.folder}>"


def run(
    inputs: Inputs = (), *, out: Location | None = None, config: Location | None = None, options: Options | None = None
) -> Run:
    """Prepare, train and evaluate.

    inputs: files, folders, globs, data frames, `{"train": ..., "test": ...}`, a prepared graph or a benchmark's name;
    the built-in graph if there are none.
    out: the run folder, by default a new one under `~/kg-dist-runs`. The same call with the same `out` resumes.
    config: a recipe's name or a YAML file. options: overrides, such as `{"train.epochs": 10}`.
    """
    own = None if out is None else RunFolder(output_folder(out, ""))
    resumed = own.config() if own and own.exists() and own.checkpoints.latest() else None
    settings = _checked(build_config(with_earlier_options(gathered_options(config, options), resumed)))
    with _opened(RunFolder, inputs, own.folder if own else None, settings) as (engine, folder, graph):
        _finish(engine, settings, graph, folder, folder.folder)
    log.info("Results are in %s", folder.folder)
    return Run(folder.folder, folder.metrics())


def tune(
    inputs: Inputs = (),
    *,
    space: Location,
    out: Location | None = None,
    config: Location | None = None,
    options: Options | None = None,
) -> Sweep:
    """Search a space of options on validation data, then finish and test the winner alone.

    space: `router`, `transparse` or a YAML file. It overrides `config`, and `options` override it.
    The other arguments are those of `run`.
    """
    searched = load_space(space, config, options)
    settings = _checked(searched.for_preparation())
    if settings.cluster.engine == "local":
        raise UserError("A sweep runs under Ray Tune, so it cannot have cluster.engine=local. Drop that.")
    from kg_dist.tuning.ledger import Ledger
    from kg_dist.tuning.outputs import write_outputs

    with _opened(SweepFolder, inputs, out, settings) as (engine, folder, graph):
        ledger = Ledger(folder, graph, searched)
        try:
            if ledger.has_work():
                if settings.train.init_from:
                    _warned_of_leaks(ledger.sample_configs()[-1], graph)
                engine.sweep(ledger)
        except KeyboardInterrupt:
            log.info("Stopped. The same command with --out %s resumes.", folder.folder)
            raise
        finally:
            trials = write_outputs(folder, searched, ledger.trials) if ledger.trials else None
        _finish(engine, ledger.crown(), graph, folder.best, folder.folder)
    log.info("Results are in %s", folder.folder)
    assert trials is not None
    return Sweep(folder.folder, trials, Run(folder.best.folder, folder.best.metrics()))


def prepare(inputs: Inputs, *, out: Location, config: Location | None = None, options: Options | None = None) -> Place:
    """Write a prepared graph to `out`, and return that folder. The arguments are those of `run`."""
    settings = load_config(config, options)
    folder = output_folder(out, "")
    if not is_vacant(folder, (SCRATCH, *TABLES)) and not is_prepared_graph(folder):
        raise UserError(f"{folder} already holds something that is not a prepared graph. Choose another --out.")
    source = resolve_input(inputs, settings.input)
    if isinstance(source, PreparedGraph):
        raise UserError(f"{source.folder} is already prepared. Train on it with `kg-dist train`.")
    with open_engine(settings.cluster) as engine:
        _prepared(source, settings, folder, engine)
    log.info("The prepared graph is in %s", folder)
    return folder


def train(
    prepared: Location, *, out: Location | None = None, config: Location | None = None, options: Options | None = None
) -> Run:
    """Train and evaluate on a prepared graph. The other arguments are those of `run`."""
    return run(PreparedGraph(locate(prepared)).folder, out=out, config=config, options=options)


def evaluate(
    run: Location, triples: Inputs | None = None, *, options: Options | None = None, ranks: Location | None = None
) -> dict[str, Any]:
    """A run's figures on its test split, or on the triples in other files, laid out like `test` in `metrics.json`.

    options: `eval.max_triples`, another question, and the `input.` options for reading `triples`.
    ranks: a Parquet file to write each triple's ranks to.
    """
    from kg_dist.inference.evaluation import evaluate_model

    return evaluate_model(locate(run), triples, options or {}, None if ranks is None else output_file(ranks))


def report(run: Location) -> Place:
    """Write a finished run's `report.html` anew, and return that file."""
    from kg_dist.reporting.page import write_report

    write_report(folder := run_in(locate(run)))
    return folder.report


def load(run: Location) -> "Model":
    """The trained model in a run folder, in a `model/` folder by itself, or a sweep's winner."""
    from kg_dist.inference.model import Model
    from kg_dist.inference.stored import Loaded

    return Model(Loaded(locate(run)))


@contextmanager
def _opened(
    kind: type[Folder], inputs: Inputs, out: Location | None, settings: Config
) -> Iterator[tuple[Engine, Folder, PreparedGraph]]:
    """Whatever can be refused is refused before the input is prepared."""
    given_out = None if out is None else output_folder(out, "")
    if given_out:
        kind(given_out).refuse_if_foreign()
    with open_engine(settings.cluster) as engine:
        engine.place_workers()
        source = resolve_input(inputs, settings.input)
        name = source.name if isinstance(source, RawInput) else source.manifest["name"]
        folder = kind(given_out or output_folder(None, name))
        with folder.claimed():
            engine.require_shared(folder.folder, [] if isinstance(source, RawInput) else [source.folder / MANIFEST])
            graph = _prepared(source, settings, folder.prepared, engine) if isinstance(source, RawInput) else source
            yield engine, folder, graph


def _finish(engine: Engine, settings: Config, graph: PreparedGraph, folder: RunFolder, out: Place) -> None:
    """Train whatever the run still lacks. out: the folder that the user named."""
    settings = resuming.settle_for_run(resuming.adopt_graph_options(settings, graph), graph, folder)
    if folder.is_finished() and folder.config().train.epochs == settings.train.epochs:
        log.info("This run is already finished.")
    else:
        _train(engine, settings, graph, folder, out)
    if not folder.report.exists():
        log.info("The report is %s", report(folder.folder))


def _train(engine: Engine, settings: Config, graph: PreparedGraph, folder: RunFolder, out: Place) -> None:
    resuming.refuse_to_lose_the_model(graph, folder)
    refuse_unfit_question(graph, settings)
    if settings.train.init_from and (folder.noted("in_earlier_train") is None or not folder.checkpoints.latest()):
        folder.note(in_earlier_train=_warned_of_leaks(settings, graph))
    if graph.folder != folder.prepared:
        log.info("%s", describe_memory(graph, settings))
    log.info("Writing to %s", folder.folder)
    try:
        with shown_progress() as progress:
            engine.train(settings, graph.folder, folder, engine.place_workers(), progress)
    except KeyboardInterrupt:
        if step := folder.checkpoints.latest():
            log.info("Stopped. The same command with --out %s resumes at step %s.", out, f"{step:,}")
        raise


def _warned_of_leaks(settings: Config, graph: PreparedGraph) -> dict[str, int]:
    from kg_dist.inference.leaks import in_earlier_train

    for split, count in (counts := in_earlier_train(settings, graph)).items():
        log.warning("%s Keep its split: give train, valid and test files.", leak_caveat(split, count))
    return counts


def _checked(settings: Config) -> Config:
    if settings.router.sampler == "dgl" and not importlib.util.find_spec("dgl"):
        raise UserError("router.sampler=dgl needs dgl 1.1.3, which is not installed. Use router.sampler=torch.")
    return settings


def _prepared(raw: RawInput, settings: Config, folder: Place, engine: Engine) -> PreparedGraph:
    """Prepare `raw`, unless the folder already holds just that."""
    settings = defaults.for_preparation(settings)
    if is_prepared_graph(folder):
        graph = PreparedGraph(folder)
        resuming.refuse_other_input(graph, raw.digest(), settings)
    else:
        with shown_progress() as progress:
            raw, tasks = engine.for_preparation(raw, progress)
            graph = prepare_graph(raw, settings, folder, tasks)
    for line in summarise(graph, settings):
        log.info("%s", line)
    return graph
