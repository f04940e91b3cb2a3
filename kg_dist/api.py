"""The commands as Python functions. Torch and Ray are imported only when there is work for them."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import polars as pl

from kg_dist.cluster.engines import Engine, map_batches, open_engine
from kg_dist.config.parsing import build_config, gathered_options, load_config, only_these
from kg_dist.config.schema import Config
from kg_dist.core.errors import UserError
from kg_dist.core.paths import AnyPath, Location, locate
from kg_dist.core.process import own_settings, public
from kg_dist.ingest.sources.inputs import resolve_input, without_entity_frame
from kg_dist.runs import stages
from kg_dist.runs.destinations import output_file, output_folder
from kg_dist.runs.resume import with_stored_options
from kg_dist.runs.sweep_space import space_for
from kg_dist.runs.warm_start import with_earlier_options, with_origin_resolved
from kg_dist.store.files import is_vacant
from kg_dist.store.graph import SCRATCH, TABLES, PreparedGraph, is_prepared_graph
from kg_dist.store.run import RunFolder
from kg_dist.store.sweep import SweepFolder, run_in

if TYPE_CHECKING:
    from kg_dist.inference.model import Model

log = logging.getLogger(__name__)

Inputs = Any
"""A path, a name, a data frame, a NumPy array or a list of tuples; a list of those; or such for each split."""
Options = Mapping[str, Any]


@dataclass(frozen=True, repr=False)
class Run:
    """A finished run. It can be passed wherever its folder is wanted."""

    folder: AnyPath
    """A `pathlib.Path`, unless it is in an object store. `str` gives its address either way."""
    metrics: dict[str, Any]

    def __fspath__(self) -> str:
        return str(self.folder)

    def __repr__(self) -> str:
        return f"<kg-dist run in {self.folder}>"


@dataclass(frozen=True, repr=False)
class Sweep:
    """A finished sweep. Where a run is wanted, it stands for its winner."""

    folder: AnyPath
    trials: pl.DataFrame
    """As in `trials.parquet`, with the winner first."""
    best: Run

    def __fspath__(self) -> str:
        return str(self.folder)

    def __repr__(self) -> str:
        return f"<kg-dist sweep of {len(self.trials)} trials in {self.folder}>"


@public
def run(
    inputs: Inputs = (),
    *,
    out: Location | None = None,
    config: Location | None = None,
    options: Options | None = None,
    on_epoch: stages.OnEpoch = None,
) -> Run:
    """Prepare, train and evaluate.

    inputs: files, folders, globs, data frames, `{"train": ..., "test": ...}`, a prepared graph, a benchmark's name,
    or a run for its graph with its updates; the built-in graph if there are none.
    out: the run folder, by default a new one under `~/kg-dist-runs`. The same call with the same `out` resumes.
    config: a recipe's name or a YAML file. options: overrides, such as `{"train.epochs": 10}`.
    on_epoch: is called in this process with each new line of the history, as a dictionary.
    """
    if on_epoch is not None and not callable(on_epoch):
        raise UserError("on_epoch must be a function that takes a line of the history.")
    options, entities = without_entity_frame(options)
    own = None if out is None else RunFolder(output_folder(out))
    given = with_origin_resolved(gathered_options(config, options))
    if updated := stages.updated_input(inputs):
        given = updated.options(given) | given
    if own and own.exists() and own.checkpoints.committed():
        settings = with_stored_options(given, own.config())
    else:
        settings = build_config(*with_earlier_options(given))
    inputs = partial(updated.raw_input, settings) if updated else inputs
    with stages.opened(RunFolder, inputs, own.folder if own else None, settings, entities) as (engine, folder, graph):
        _train(engine, settings, graph, folder, folder.folder, on_epoch)
        _report(folder)
    log.info("Results are in %s", folder.folder)
    return Run(folder.folder, folder.metrics())


@public
def tune(
    inputs: Inputs = (),
    *,
    space: Location,
    out: Location | None = None,
    config: Location | None = None,
    options: Options | None = None,
) -> Sweep:
    """Search a space of options on validation data, and keep the best whole model.

    space: `router`, `transparse` or a YAML file. It overrides `config`, and `options` override it.
    The other arguments are those of `run`.
    """
    options, entities = without_entity_frame(options)
    own = None if out is None else output_folder(out)
    searched = space_for(space, config, options, own)
    settings = searched.for_preparation()
    if settings.cluster.engine == "local":
        raise UserError("A sweep runs under Ray Tune, so it cannot have cluster.engine=local. Drop that.")
    from kg_dist.runs.winner import keep_the_best
    from kg_dist.tuning.outputs import write_plots, write_table
    from kg_dist.tuning.trial_store import TrialStore

    with stages.opened(SweepFolder, inputs, own, settings, entities) as (engine, folder, graph):
        trial_store = TrialStore(folder, graph, searched)
        try:
            stages.run_trials(engine, settings, trial_store)
        finally:
            if trial_store.trials:
                write_table(folder, trial_store.trials)
                write_plots(folder, searched, trial_store.trials)
        keep_the_best(trial_store, lambda config, run: _train(engine, config, graph, run, folder.folder))
        trials = write_table(folder, trial_store.trials)
        _report(folder.best)
    log.info("Results are in %s", folder.folder)
    return Sweep(folder.folder, trials, Run(folder.best.folder, folder.best.metrics()))


@public
def prepare(
    inputs: Inputs, *, out: Location, config: Location | None = None, options: Options | None = None
) -> AnyPath:
    """Write a prepared graph to `out`, and return that folder. The arguments are those of `run`."""
    options, entities = without_entity_frame(options)
    settings = load_config(config, options)
    folder = output_folder(out)
    if not is_vacant(folder, (SCRATCH, *TABLES)) and not is_prepared_graph(folder):
        raise UserError(f"{folder} already holds something that is not a prepared graph. Choose another --out.")
    source = resolve_input(inputs, settings.input, entities)
    if isinstance(source, PreparedGraph):
        raise UserError(f"{source.folder} is already prepared. Train on it with `kg-dist train`.")
    with open_engine(settings.cluster) as engine:
        stages.prepared(source, settings, folder, engine)
    log.info("The prepared graph is in %s", folder)
    return folder


@public
def train(
    prepared: Location,
    *,
    out: Location | None = None,
    config: Location | None = None,
    options: Options | None = None,
    on_epoch: stages.OnEpoch = None,
) -> Run:
    """Train and evaluate on a prepared graph. The other arguments are those of `run`."""
    return run(PreparedGraph(locate(prepared)).folder, out=out, config=config, options=options, on_epoch=on_epoch)


@public
def evaluate(
    run: "Location | Model",
    triples: Inputs | None = None,
    *,
    options: Options | None = None,
    ranks: Location | None = None,
    links: Inputs | None = None,
    graph: Inputs | None = None,
    entities: Inputs | None = None,
) -> dict[str, Any]:
    """A run's figures on its test split, or on the triples in other files, laid out like `test` in `metrics.json`.

    run: its folder, or a loaded model.
    options: `eval.max_triples`, another evaluation scope, and the `input.` options for reading triples and facts.
    ranks: a Parquet file to write each triple's ranks to.
    links: facts to add to the graph first. graph: facts to take its place, whose entities are then the candidates.
    entities: a table of new ones, with their texts.
    """
    from kg_dist.core.events import stage_progress
    from kg_dist.inference.model import Model
    from kg_dist.inference.outputs.evaluation import evaluate_model
    from kg_dist.runs.progress import shown_progress

    ranks_file = None if ranks is None else output_file(ranks)
    loaded = run if isinstance(run, Model) else load(run)
    if entities is not None:
        loaded = loaded.with_entities(entities)
    model = loaded._for_its_test() if triples is None else loaded._loaded
    with shown_progress() as progress:
        return evaluate_model(
            model, triples, options or {}, ranks_file, links, graph, stage_progress(progress, "Evaluating")
        )


@public
def compare(runs: Sequence[Location]) -> pl.DataFrame:
    """Runs side by side, on the test triples that they must share.

    Columns: run, mrr, and against the first run difference, difference_low and difference_high, a paired 95% interval.
    The options that differ follow. So do seeds, seed_mean and seed_spread, if some runs differ only in the seed.
    """
    from kg_dist.inference.outputs.comparison import compare_runs

    return compare_runs(
        [locate(each) for each in runs] if isinstance(runs, Iterable) and not isinstance(runs, str) else []
    )


@public
def audit(
    inputs: Inputs = (),
    *,
    out: Location | None = None,
    config: Location | None = None,
    options: Options | None = None,
    folds: int = 3,
) -> pl.DataFrame:
    """Every triple, judged by a model that never saw it; the most suspect first. The arguments are those of `run`.

    Columns: head, relation, tail, suspicion: the probability of being wrong; suggestion: a likelier tail, or null;
    and unjudged: why the suspicion is null, if it is.
    folds: the triples are dealt into so many parts, and each is judged by a model of the others.
    """
    from kg_dist.runs.audit import run_audit

    options, entities = without_entity_frame(options)
    return run_audit(inputs, out, load_config(config, options), entities, folds)


@public
def update(
    run: Location,
    *,
    add: Inputs | None = None,
    remove: Inputs | None = None,
    entities: Inputs | None = None,
    options: Options | None = None,
) -> pl.DataFrame:
    """Store changes to the graph with a model, without training. A model that is loaded afterwards has them.

    add: facts, and triples that are marked false. remove: triples that become unknown. entities: a table of new
    ones, with their texts. options: `input.` options.
    Returns a row of counts: added, removed, marked_false, unchanged, not_found, since_training, and any new entities.
    """
    from kg_dist.inference.changes.updating import read_update, store_update
    from kg_dist.inference.layouts import described_for
    from kg_dist.inference.loaded import LoadedModel

    if add is None and remove is None and entities is None:
        raise UserError("Give facts to add, facts to remove, or new entities.")
    model = LoadedModel(locate(run))
    config = only_these(options, "input.")
    described = None if entities is None else described_for(model, entities, config)
    return store_update(model, read_update(model, add, remove, config), entities=described)


@public
def report(run: Location) -> AnyPath:
    """Write a finished run's `report.html` anew, and return that file."""
    from kg_dist.reporting.page import write_report

    write_report(folder := run_in(locate(run)))
    return folder.report


def load(run: Location) -> "Model":
    """The trained model in a run folder, in a `model/` folder by itself, or a sweep's winner, with its updates."""
    with own_settings():
        from kg_dist.inference.model import Host, Model
        from kg_dist.inference.source import ModelSource
        from kg_dist.store.model import StoredModel

        return Model._made(ModelSource.with_updates(StoredModel(locate(run))), Host(output_folder, map_batches))


def _train(
    engine: Engine,
    settings: Config,
    graph: PreparedGraph,
    folder: RunFolder,
    out: AnyPath,
    on_epoch: stages.OnEpoch = None,
) -> None:
    """out: the folder that the user named."""
    stages.train_to_the_end(engine, settings, graph, folder, out, on_epoch)


def _report(folder: RunFolder) -> None:
    if not folder.report.exists():
        log.info("The report is %s", report(folder.folder))
