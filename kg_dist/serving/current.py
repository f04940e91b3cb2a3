"""The model that a service answers from, which follows its folder."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import polars as pl

import kg_dist
from kg_dist.core.errors import InfrastructureError, Replaced, UserError
from kg_dist.core.paths import Location
from kg_dist.inference.answers.browsing import known_facts
from kg_dist.inference.answers.scoring import score_triples
from kg_dist.inference.model import Model

log = logging.getLogger(__name__)

Result = TypeVar("Result")
POLL_SECONDS, _PATIENCE_SECONDS = 1.0, 20.0
_PAUSE_PER_WASTED_SECOND, _LONGEST_PAUSE_SECONDS = 4, 60.0


class CurrentModel:
    """Each request is answered from one model alone. A new one takes over when it is whole, and has been read."""

    def __init__(self, run: Location) -> None:
        self._run, self._lock, self._complaint = run, threading.Lock(), ""
        self.model = _ready(run)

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
                # It is too large to keep in memory, and its files are gone.
                if time.monotonic() > deadline:
                    raise InfrastructureError("The model is being replaced. Ask again in a moment.") from None
                self.refresh()
                time.sleep(0.05 * (self.model is model))

    def refresh(self) -> None:
        """Whatever fails, the earlier model goes on answering."""
        with self._lock:
            try:
                if self.model._loaded.stored.checked.is_replaced():
                    self.model = _ready(self._run)
                    log.info("Now answering from the retrained model, version %s.", version_of(self.model))
                self._complaint = ""
            except (Exception, pl.exceptions.PanicException) as error:
                complaint = str(error) if isinstance(error, UserError) else repr(error)
                if complaint != self._complaint:
                    log.warning("Keeping the earlier model for now. %s", complaint)
                self._complaint = complaint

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
    """The checksum of its manifest."""
    manifest = model._loaded.stored.checked.manifest
    assert manifest is not None
    return manifest[1]


def _ready(run: Location) -> Model:
    """Checked, and asked everything twice, so that it has read, indexed and compiled all that it will keep."""
    model = kg_dist.load(run)
    loaded = model._loaded
    loaded.stored.verify()
    loaded.probability  # noqa: B018
    # Only what was trained can be asked about.
    entity_id = 0 if loaded.trained is None else int(loaded.trained.argmax())
    (entity,), (relation,) = loaded.entities.of([entity_id]), loaded.relations.of([loaded.trained_relations.argmax()])
    for _ in range(2):
        model.predict(head=entity, relation=relation, include_known=True, why=loaded.has_rules)
        model.predict(head=entity, tail=entity, k=1)
        score_triples(loaded, pl.DataFrame({"head": [entity], "relation": [relation], "tail": [entity]}))
        known_facts(loaded, entity_id, 1)
    return model
