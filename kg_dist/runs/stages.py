"""The stages of a run, a sweep or an audit: claiming its folder, preparing its graph, and training what it lacks."""

import importlib.util
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, TypeVar

from kg_dist.cluster.engines import Engine, open_engine
from kg_dist.config import defaults
from kg_dist.config.parsing import with_defaults
from kg_dist.config.schema import Config, Source
from kg_dist.core.errors import Damaged, InfrastructureError, UserError
from kg_dist.core.events import EpochEnded, Event, Unsaved
from kg_dist.core.paths import AnyPath, Location, ObjectPath, locate, remove_folder
from kg_dist.graph.options import adopt_graph_options
from kg_dist.graph.scope import refuse_unfit_scope
from kg_dist.ingest.sources.benchmarks import BENCHMARKS
from kg_dist.ingest.sources.inputs import BUILTIN, RawInput, resolve_input
from kg_dist.preparation.stages import prepare_graph
from kg_dist.preparation.summary import summarise
from kg_dist.runs import resume
from kg_dist.runs.destinations import output_folder
from kg_dist.runs.interruption import Interruption
from kg_dist.runs.progress import shown_progress
from kg_dist.store.files import MANIFEST, read_manifest, withdraw
from kg_dist.store.graph import PreparedGraph, is_prepared_graph
from kg_dist.store.results import RUN, SWEEP, ResultsFolder, kind_of_results
from kg_dist.store.run import MODEL_KIND, RunFolder
from kg_dist.store.tensorboard import write_events
from kg_dist.training.diagnostics.memory import describe_memory

if TYPE_CHECKING:
    from kg_dist.runs.updated_input import UpdatedInput
    from kg_dist.tuning.trial_store import TrialStore

log = logging.getLogger(__name__)

_FEW_VALIDATION_TRIPLES = 200
Folder = TypeVar("Folder", bound=ResultsFolder)
OnEpoch = Callable[[dict[str, Any]], object] | None


def updated_input(inputs: Any) -> "UpdatedInput | None":
    """None unless the input is a finished run, or a model."""
    (item,) = inputs if isinstance(inputs, list | tuple) and len(inputs) == 1 else [inputs]
    if not isinstance(item, str | os.PathLike | ObjectPath) or str(item).lower() in (BUILTIN, *BENCHMARKS):
        return None
    if kind_of_results(path := locate(item)) not in (RUN, SWEEP) and not read_manifest(path / MANIFEST, MODEL_KIND):
        return None
    from kg_dist.runs.updated_input import UpdatedInput

    return UpdatedInput(path)


@contextmanager
def opened(
    kind: type[Folder], inputs: Any, out: Location | None, settings: Config, entity_frame: Any
) -> Iterator[tuple[Engine, Folder, PreparedGraph]]:
    """Whatever can be refused is refused before the input is prepared."""
    if settings.router.sampler == "dgl" and not importlib.util.find_spec("dgl"):
        raise UserError("router.sampler=dgl needs dgl 1.1.3, which is not installed. Use router.sampler=torch.")
    given_out = None if out is None else output_folder(out)
    if given_out:
        (existing := kind(given_out)).refuse_if_foreign()
        if existing.noted("graph") and existing.has_results() and is_prepared_graph(existing.prepared):
            settings = with_defaults(settings, PreparedGraph(existing.prepared).options, Source.INHERITED)
    with open_engine(settings.cluster) as engine:
        engine.place_workers()
        source = resolve_input(inputs, settings.input, entity_frame)
        name = source.name if isinstance(source, RawInput) else source.manifest["name"]
        folder = kind(given_out or output_folder(None, name))
        with folder.claimed():
            engine.require_shared(folder.folder, [] if isinstance(source, RawInput) else [source.folder / MANIFEST])
            graph = _own_graph(source, settings, folder, engine) if isinstance(source, RawInput) else source
            yield engine, folder, graph


def _own_graph(raw: RawInput, settings: Config, results: Folder, engine: Engine) -> PreparedGraph:
    """The graph in `prepared/`. An attempt that was refused must not leave one that bars the right command."""
    folder, trained_on = results.prepared, results.noted("graph")
    if is_prepared_graph(folder):
        try:
            return prepared(raw, settings, folder, engine, is_trained_on=bool(trained_on))
        except UserError as refusal:
            if trained_on or isinstance(refusal, InfrastructureError):
                raise
        log.info("Nothing was trained on %s, so this input takes its place.", folder)
        withdraw(folder)
    graph = prepared(raw, settings, folder, engine)
    if trained_on not in (None, graph.fingerprint) and results.has_results():
        withdraw(folder)
        results.refuse_other_graph(graph.fingerprint)
    return graph


def prepared(
    raw: RawInput, settings: Config, folder: AnyPath, engine: Engine, is_trained_on: bool = False
) -> PreparedGraph:
    """Prepare `raw`, unless the folder already holds just that."""
    settings = defaults.for_preparation(settings)
    if is_prepared_graph(folder):
        graph = PreparedGraph(folder)
        resume.refuse_other_input(graph, raw.digest(), settings)
        if not is_trained_on:
            resume.refuse_other_origin(graph, settings)
    else:
        with shown_progress() as progress:
            raw, tasks = engine.for_preparation(raw, progress)
            graph = prepare_graph(raw, settings, folder, tasks)
    for line in summarise(graph):
        log.info("%s", line)
    log.info("%s", describe_memory(graph, settings))
    return graph


def train_to_the_end(
    engine: Engine, settings: Config, graph: PreparedGraph, folder: RunFolder, out: AnyPath, on_epoch: OnEpoch = None
) -> None:
    """Train whatever the run still lacks. out: the folder that the user named."""
    folder.settle()
    remove_folder(folder.scratch)  # A killed run leaves it.
    if not folder.checkpoints.committed() and not folder.is_finished():
        if folder.inherited():
            folder.note(inherited=None)
        if settings.train.init_from and graph.triple_count("valid") < _FEW_VALIDATION_TRIPLES:
            from kg_dist.runs.final_model import inherit_fitted_parts

            settings = inherit_fitted_parts(settings, graph, folder)
    settings = resume.resolve_for_run(adopt_graph_options(settings, graph), graph, folder)
    if settings.train.tensorboard and folder.checkpoints.latest():
        with suppress(Damaged):  # Training writes the history again.
            write_events(folder.tensorboard, folder.history(), replace=False)
    if resume.is_finished_with(settings, folder):
        log.info("This run is already finished.")
        return
    resume.refuse_to_lose_the_model(graph, folder)
    graph.verify()
    if inherited := folder.inherited():
        inherited.verify()
    refuse_unfit_scope(graph, settings)
    if settings.text.enabled:
        from kg_dist.training.stages.text import refuse_unusable_text

        refuse_unusable_text(settings.text, graph)
    if graph.folder != folder.prepared:
        log.info("%s", describe_memory(graph, settings))
    log.info("Writing to %s", folder.folder)
    threads = engine.place_workers()
    try:
        # Ray sets signal handlers as it starts, so ours come after.
        with shown_progress() as progress, engine.started(), (interruption := Interruption(progress)).handled():

            def report(event: Event) -> None:
                if on_epoch and isinstance(event, EpochEnded):
                    on_epoch(event.line)
                else:
                    interruption.report(event)

            engine.train(settings, graph.folder, folder, threads, report, interruption.is_asked)
    except KeyboardInterrupt:
        if step := folder.checkpoints.latest():
            log.info("Stopped. The same command with --out %s resumes at step %s.", out, f"{step:,}")
        raise
    except InfrastructureError:
        folder.free_space()
        raise
    finally:
        remove_folder(folder.scratch)


def run_trials(engine: Engine, settings: Config, trial_store: "TrialStore") -> None:
    """Those that the sweep still lacks."""
    try:
        if not trial_store.has_work():
            return
        trial_store.graph.verify()
        at_once, threads = engine.place_trials(trial_store)
        interruption = Interruption(lambda event: None, "Stopping the trials.")
        interruption.report(Unsaved(True))
        with engine.started(is_sweep=True), interruption.handled():
            engine.sweep(trial_store, at_once, threads, interruption.is_asked)
    except KeyboardInterrupt:
        log.info("Stopped. The same command with --out %s resumes.", trial_store.folder.folder)
        raise
