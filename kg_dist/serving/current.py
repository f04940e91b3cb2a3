"""The model that a service answers from, which follows its folder."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

import kg_dist
from kg_dist.core.errors import InfrastructureError, Replaced, UserError
from kg_dist.core.paths import Location, locate
from kg_dist.inference.answers.browsing import describe_entities, known_facts
from kg_dist.inference.answers.scoring import score_triples
from kg_dist.inference.changes.updating import store_update
from kg_dist.inference.model import Model
from kg_dist.inference.source import ModelSource
from kg_dist.store.model import StoredModel

log = logging.getLogger(__name__)

Result = TypeVar("Result")
POLL_SECONDS, _PATIENCE_SECONDS = 1.0, 20.0
_PAUSE_PER_WASTED_SECOND, _LONGEST_PAUSE_SECONDS = 4, 60.0


class CurrentModel:
    """Each request is answered from one model alone. A new one takes over when it is whole, and has been read."""

    def __init__(self, run: Location) -> None:
        self._run, self._lock, self._complaint = run, threading.Lock(), ""
        self.model = _ready(_checked(kg_dist.load(run)))

    @property
    def is_stale(self) -> bool:
        """Whether the latest look at the folder failed, so that it may hold another model than the one that answers."""
        return bool(self._complaint)

    def ask(self, question: Callable[[Model], Result]) -> tuple[Result, str]:
        """Also returns the version that answered."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while True:
            model = self.model
            try:
                return question(model), version_of(model)
            except Replaced:
                # It needed a file that it had not mapped, and that is gone.
                if time.monotonic() > deadline:
                    raise InfrastructureError("The model is being replaced. Ask again in a moment.") from None
                self.refresh()
                time.sleep(0.05 * (self.model is model))

    def refresh(self) -> None:
        """Whatever fails, the earlier model goes on answering."""
        with self._lock:
            try:
                self._take_up_changes()
                self._complaint = ""
            except (Exception, pl.exceptions.PanicException) as error:
                complaint = str(error) if isinstance(error, UserError) else repr(error)
                if complaint != self._complaint:
                    log.warning("Keeping the earlier model for now. %s", complaint)
                self._complaint = complaint

    def update(self, rows: pl.DataFrame, is_review: NDArray[np.bool_]) -> tuple[pl.DataFrame, str]:
        """As `store_update`. The next request sees it."""
        self.refresh()
        if self.is_stale:  # The folder's model may not be the one that answers.
            raise InfrastructureError("The model cannot be loaded just now, so nothing was stored. Try again later.")
        counts, _ = self.ask(lambda model: store_update(model._base, rows, is_review))
        self.refresh()
        return counts, version_of(self.model)

    def _take_up_changes(self) -> None:
        """The path is resolved anew, since it may be a link that has been pointed elsewhere."""
        model, stored = self.model, StoredModel(locate(self._run))
        if (stored.folder, stored.version) != (model._base.stored.folder, model._base.stored.version):
            self.model = _ready(_checked(kg_dist.load(self._run)))
            log.info("Now answering from the retrained model, version %s.", version_of(self.model))
        elif stored.updates().latest() != model._source.update:
            source = ModelSource.with_updates(model._base.stored)
            self.model = _ready(Model._made(source, model._host, source.changed(model._base)))

    @contextmanager
    def following(self) -> Iterator[None]:
        stopping = threading.Event()

        def follow() -> None:
            pause = POLL_SECONDS
            while not stopping.wait(pause):
                started = time.monotonic()
                self.refresh()
                # A model that fails late in loading would otherwise be read without end, at the queries' cost.
                wasted = (time.monotonic() - started) * self.is_stale
                pause = POLL_SECONDS + min(_PAUSE_PER_WASTED_SECOND * wasted, _LONGEST_PAUSE_SECONDS)

        (thread := threading.Thread(target=follow, daemon=True)).start()
        try:
            yield
        finally:
            stopping.set()
            thread.join()


def version_of(model: Model) -> str:
    """The checksum of its manifest, and the number of its latest update if it has one."""
    update = model._source.update
    return model._base.stored.version + (f"+{int(update.partition('-')[0])}" if update else "")


def _checked(model: Model) -> Model:
    model._base.stored.verify()
    return model


def _ready(model: Model) -> Model:
    """Asked everything once, so that it has mapped and compiled all that it will need."""
    loaded = model._at(None)
    model._overview  # noqa: B018
    # Only what was trained can be asked about.
    entity_id = 0 if loaded.trained is None else int(loaded.trained.argmax())
    (entity,), (relation,) = loaded.entities.of([entity_id]), loaded.relations.of([loaded.trained_relations.argmax()])
    model.predict(head=entity, relation=relation, include_known=True, why=loaded.has_rules)
    score_triples(loaded, pl.DataFrame({"head": [entity], "relation": [relation], "tail": [entity]}))
    known_facts(loaded, entity_id, 1)
    describe_entities(loaded, [entity_id])
    return model
