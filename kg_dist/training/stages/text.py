"""The stage that encodes the entities' texts, and learns what texts and numbers say about the training triples."""

import numpy as np
import polars as pl
import torch
from torch import Tensor
from torch.nn.functional import normalize

from kg_dist.config.schema import TextOptions
from kg_dist.core.events import Note, Report, stage_progress
from kg_dist.distributed.group import Group
from kg_dist.graph.queries import Queries
from kg_dist.reranking.hidden_links import stand_ins
from kg_dist.store.graph import PreparedGraph, join_triples, shard_range
from kg_dist.store.model import TEXT
from kg_dist.text.evidence import TextEvidence, directions
from kg_dist.text.numbers import NumberModel, attributes_of, values_of
from kg_dist.text.query_network import train_query_network
from kg_dist.text.texts import sentences, stored_texts
from kg_dist.text.tfidf import tfidf_vectors
from kg_dist.training.job import TrainingJob
from kg_dist.training.stages.draft import Draft


def learn_texts(job: TrainingJob, graph: PreparedGraph, group: Group, report: Report) -> None:
    """Collective. The workers divide the encoding, and rank zero does the rest."""
    draft, options, texts = Draft(job, graph, group, after="train"), job.config.text, stored_texts(graph)
    report(Note(f"Reading names and descriptions with {options.model or options.vectors or 'TF-IDF'}."))
    identity, shards = None, []
    if options.model:
        from kg_dist.text.encoder import SentenceEncoder

        encoder, own = (
            SentenceEncoder(options.model, str(group.device)),
            slice(*shard_range(len(texts), group.rank, group.size)),
        )
        identity = encoder.identity
        shards = group.gather_at_rank_zero(
            encoder.encode(sentences(texts)[own], stage_progress(report, "Encoding texts"))
        )

    def learn() -> None:
        vectors = torch.cat(shards) if options.model else _own_vectors(options, graph, texts)
        draft.writer.part(TEXT, _learnt(job, graph, texts, vectors, identity, report).tensors())

    group.each_or_refusal(lambda: learn() if group.is_rank_zero else None)
    draft.hand_on("train")


def refuse_unusable_text(options: TextOptions, graph: PreparedGraph) -> None:
    """Before training, so that its time is not lost."""
    if options.model:
        from kg_dist.text.encoder import SentenceEncoder

        SentenceEncoder(options.model)
    elif options.vectors:
        _own_vectors(options, graph, pl.DataFrame())


def _own_vectors(options: TextOptions, graph: PreparedGraph, texts: pl.DataFrame) -> Tensor:
    if not options.vectors:
        return tfidf_vectors(texts, texts)
    from kg_dist.text.given_vectors import vectors_for

    return vectors_for(options.vectors, pl.concat([pl.Series(part["label"]) for part in graph.entity_parts()]))


def _learnt(
    job: TrainingJob, graph: PreparedGraph, texts: pl.DataFrame, vectors: Tensor, encoder: str | None, report: Report
) -> TextEvidence:
    centre = normalize(vectors.float()).sum(dim=0) / (1 + vectors.any(dim=1).sum())
    vectors, count = directions(vectors, centre), 2 * graph.relation_count
    has_text = vectors.any(dim=1).numpy()
    examples = Queries.both_sides(graph.with_mirrors(join_triples(list(graph.training_sample()))), graph.relation_count)
    # It must not have learnt the links that the re-rankers are then asked to find.
    is_hidden = np.isin([examples.anchors, examples.answers], stand_ins(graph, has_text))
    examples = examples.take(np.flatnonzero(~is_hidden.any(axis=0)))
    with_texts = examples.take(np.flatnonzero(has_text[examples.answers]))
    on_progress = stage_progress(report, "Learning from texts")
    network = train_query_network(vectors, with_texts, count, job.config.text.steps, job.config.seed, on_progress)
    attributes = attributes_of(texts)
    numbers = NumberModel.fitted(values_of(texts, attributes), examples, count)
    return TextEvidence(texts, vectors, centre, network, attributes, numbers, encoder)
