"""The stages of `prepare`, in order. Each is a function of one piece or one bucket; only counts come back here."""

import itertools
import json
import logging
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from kg_dist.config.defaults import TRIPLES_PER_PARTITION
from kg_dist.config.parsing import with_defaults
from kg_dist.config.schema import PREPARATION_KEYS, Config, SplitOptions
from kg_dist.core.errors import UserError, nearest
from kg_dist.core.labels import normalised_labels
from kg_dist.core.paths import AnyPath, locate
from kg_dist.graph.options import lists_needed
from kg_dist.ingest.columns.checks import ids_with_two_types
from kg_dist.ingest.columns.extra import one_time
from kg_dist.ingest.entity_tables import read_entities, read_same_as
from kg_dist.ingest.reading import (
    count_left_out,
    describe_columns,
    kind_of_times,
    must_be_read_again,
    no_triples,
    warn_of_ignored_columns,
)
from kg_dist.ingest.sources.benchmarks import warn_unless_published
from kg_dist.ingest.sources.inputs import RawInput
from kg_dist.preparation import (
    blocks,
    buckets,
    ids,
    leaks,
    look_alikes,
    neighbours,
    pairs,
    partitions,
    splits,
    time_splits,
)
from kg_dist.preparation.ancestry import Ancestry, origin_of
from kg_dist.preparation.features import write_features
from kg_dist.preparation.holding_out import HeldOut, plan_split
from kg_dist.preparation.kinds import KINDS, TRAIN
from kg_dist.preparation.scratch import Scratch
from kg_dist.preparation.stars import write_stars
from kg_dist.preparation.statistics import (
    degree_statistics,
    event_statistics,
    relation_table,
    weight_and_time_statistics,
)
from kg_dist.preparation.tasks import Tasks
from kg_dist.store.checksums import checksum_of_file
from kg_dist.store.files import staged_folder
from kg_dist.store.graph import SCRATCH, STARS, TABLES, GraphWriter, PreparedGraph, table_files

log = logging.getLogger(__name__)

ALIASES = dict.fromkeys(("alias", "label"), pl.String)
ENTITY_LIMIT = 2**31
_OF_ENTITIES = ("named", "typed", "described", "with_numbers", "worded", "ambiguous", "unlinked")
_LEFT_OUT = ("skipped", "comments", "literals", "triple_terms", "contradicted", "weightless")


def prepare_graph(raw: RawInput, config: Config, out: AnyPath, tasks: Tasks) -> PreparedGraph:
    """config: with the defaults for preparation settled. `out` must be vacant; it appears whole or not at all."""
    arranged = _with_own_split(raw, config.split) if raw.split_is_given else raw
    if config.split.by == "time" and config.input.time is None:
        raise UserError("split.by=time needs to know when each row came about. Name that column with input.time.")
    with staged_folder(out, (SCRATCH, *TABLES)) as stage, tasks, arranged.advising():
        tasks.begin(stage)
        (stage / SCRATCH).mkdir(parents=True, exist_ok=True)
        manifest = _Stages(arranged, config, Scratch(stage / SCRATCH), tasks).write(stage)
        Scratch(stage).discard(SCRATCH)
        digest = raw.digest(partial(tasks.for_reading().each, "Fingerprinting the input"))
        names = table_files(stage)
        checksums = dict(
            zip(names, tasks.run("Taking checksums", checksum_of_file, [stage / name for name in names]), strict=True)
        )
        GraphWriter(stage).finish(manifest | {"input_digest": digest, "checksums": checksums})
        staged = PreparedGraph(stage)
        write_stars(staged, lists_needed(staged, config), stage / STARS, tasks.run)
    graph = PreparedGraph(out)
    if raw.is_benchmark and arranged.split_is_given and config.input.duplicates == "merge":
        warn_unless_published(raw.name, graph)
    return graph


def _with_own_split(raw: RawInput, options: SplitOptions) -> RawInput:
    if options.by == "time":
        log.info("The split is by time, so the input's own splits are pooled.")
    elif options.valid == options.test == 0:
        log.info("split.valid and split.test are 0, so the input's own splits are all taken as train.")
    if options.by == "time" or options.valid == options.test == 0:
        return replace(raw, sources=[replace(source, is_pooled=True) for source in raw.sources])
    for key in options.model_dump(exclude_defaults=True, include={"relations", "by"}):
        raise UserError(
            f"The input has its own split. Drop split.{key}, or give the train file alone to have it split."
        )
    if options.model_dump(exclude_defaults=True, include={"valid", "test"}):
        log.warning("The input's own split is kept, so split.valid and split.test do nothing.")
    return raw


class _Stages:
    def __init__(self, raw: RawInput, config: Config, scratch: Scratch, tasks: Tasks) -> None:
        self._raw, self._config, self._scratch, self._tasks = raw, config, scratch, tasks
        self._seed = config.prepare.seed
        self._naming = ids.Naming(self._seed, config.input.trim, config.input.type_separator)
        self._labels: Counter[str] = Counter(merged=0)
        self._rows: Counter[str] = Counter()
        self._leaks: leaks.Leaks = Counter()
        self._times: str | None = None
        self._aliases = raw.aliases if raw.aliases is not None else pl.DataFrame(schema=ALIASES)
        if file := raw.options.same_as:
            self._aliases = read_same_as(file, raw.options)
        self._ancestry = Ancestry.of_run(config)

    def write(self, folder: AnyPath) -> dict[str, Any]:
        """Returns the manifest."""
        triple_blocks, entity_blocks = self._read()
        writer = GraphWriter(folder, "weight" in self._config.input.extra_columns, self._times)
        relations = self._encode(triple_blocks, entity_blocks)
        is_chosen, is_symmetric = self._named_relations(relations)
        numbered = self._number(is_described=bool(entity_blocks))
        entity_sizes = [bucket.entities for bucket in numbered]
        self._count_look_alikes(relations, entity_sizes)
        given = self._raw.split_is_given, self._ancestry, self._period_starts()
        settings = buckets.Settings(self._scratch, self._config, sum(entity_sizes), is_symmetric, *given)
        held_out = plan_split(settings, self._tasks, self._merge(settings, entity_sizes), is_chosen)
        self._config = with_defaults(self._config, {"split.fitting": held_out.plan.fitting})
        events = self._keep_events(settings, held_out.plan)
        stored, relation_pairs = self._split(settings, held_out.plan)
        linked = self._link(settings, relation_pairs)

        relation_counts = np.column_stack([relation_pairs, linked.ends])
        writer.relations(relation_table(relations, relation_counts, self._config.transparse.theta_min).to_arrow())
        writer.names(self._relation_names(relations).to_arrow(), self._aliases.to_arrow(), self._alias_links.to_arrow())
        ranges = (self._scratch.id_range(bucket, settings.entity_count) for bucket in self._buckets)
        triple_sizes = list(zip(*(bucket.sizes for bucket in stored), strict=True))
        sizes = partitions.Sizes(
            entity_sizes,
            [bucket.unlinked for bucket in numbered],
            [stop - start for start, stop in ranges],
            triple_sizes,
            any(bucket.described or bucket.with_numbers for bucket in numbered),
            [sum(bucket.sizes) for bucket in events],
        )
        self._partition(writer, sizes)

        total = ids.Numbered(*map(sum, zip(*numbered, strict=True)))
        checksums = [total.checksum, *map(sum, zip(*(bucket.checksums for bucket in stored), strict=True))]
        content = [[checksum % 2**64 for checksum in checksums], relations.to_list(), is_symmetric.tolist()]
        if periods := held_out.plan.periods:
            content.append([sum(bucket.checksum for bucket in events) % 2**64, *map(str, periods)])
        if file := self._config.input.features:
            labels = writer.written_labels(self._config.prepare.partitions)
            content.append(write_features(locate(file), labels, self._naming, folder))
        fingerprint = xxhash.xxh3_128_hexdigest(json.dumps([content, self._config.prepare.model_dump()]).encode())
        extra_columns = weight_and_time_statistics(stored, self._times) | event_statistics(events, periods)
        return self._manifest(settings, held_out, total, sizes, linked) | extra_columns | {"fingerprint": fingerprint}

    @property
    def _buckets(self) -> range:
        return range(self._scratch.buckets)

    def _read(self) -> tuple[list[blocks.Block], list[blocks.Block]]:
        raw, spill = self._raw, partial(blocks.spill_input, self._scratch, self._tasks.for_reading(), self._aliases)
        readers = raw.readers()
        _, listed, entity_findings = spill("entities", raw.entity_readers(readers))
        triple_blocks, described, findings = spill("triples", readers)
        if must_be_read_again(findings):
            triple_blocks, described, findings = spill("triples", readers)
        if not triple_blocks:
            raise no_triples(findings)
        self._alias_links = blocks.links_of_aliases(findings, self._aliases)
        entity_blocks, self._times = listed + described, kind_of_times(findings)
        if not raw.is_benchmark and not raw.is_own:
            for line in describe_columns(findings):
                log.info("%s", line)
            warn_of_ignored_columns(findings)
        self._rows.update(count_left_out(findings), read=sum(block.rows for block in triple_blocks))
        self._rows["skipped"] += count_left_out(entity_findings)["skipped"]
        self._scratch = Scratch(self._scratch.folder, blocks.count_buckets([*triple_blocks, *entity_blocks]))
        return triple_blocks, entity_blocks

    def _encode(self, triple_blocks: list[blocks.Block], entity_blocks: list[blocks.Block]) -> pl.Series:
        """Returns the relations' labels, in the order of their ids."""
        scratch, spellings = self._scratch, pl.Series("label", dtype=pl.String)
        groups = list(enumerate(blocks.deal_blocks(triple_blocks, scratch.buckets)))
        extra_columns = [name for name in ids.EXTRA_COLUMNS if name in self._config.input.extra_columns]
        task = partial(ids.encode_labels, scratch, self._naming, extra_columns)
        for found in self._tasks.each("Collecting labels", task, groups):
            spellings = pl.concat([spellings, pl.Series("label", found)]).unique()
        relations = ids.number_relations(scratch, self._naming, spellings)
        self._labels["merged"] += len(spellings) - len(relations)
        if entity_blocks:
            groups = list(enumerate(blocks.deal_blocks(entity_blocks, scratch.buckets)))
            self._tasks.run("Collecting names", partial(ids.send_descriptions, scratch, self._naming), groups)
        scratch.discard(blocks.BLOCKS)
        return relations

    def _relation_names(self, relations: pl.Series) -> pl.DataFrame:
        """`label` and `name`. The user's table comes before RDF's names."""
        found = [pl.DataFrame(self._scratch.load(ids.RELATION_NAMES, bucket)) for bucket in self._buckets]
        if file := self._raw.options.relations:
            table = read_entities(
                file, self._raw.options.model_copy(update={"entity_columns": None, "types": None, "typed_ids": None})
            )
            if not table["label"].is_in(relations.implode()).any():
                raise UserError(f"{file} lists none of the graph's relations. Give it a label and a name in each row.")
            found.insert(0, table.select("label", "name"))
        if self._raw.relation_names is not None:
            found.append(self._raw.relation_names)
        names = pl.concat(found).drop_nulls()
        return names.filter(pl.col("label").is_in(relations.implode())).unique("label", keep="first").sort("label")

    def _named_relations(self, relations: pl.Series) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Whether each may be held out, and whether it is symmetric."""
        options = self._config.split
        for key, labels in (("relations", options.relations), ("symmetric", options.symmetric)):
            for label in sorted(set(labels or ()) - set(relations)):
                guesses = ", ".join(map(repr, nearest(label, relations.head(50_000), count=3)))
                raise UserError(
                    f"split.{key} names {label!r}, but the graph has no such relation. The nearest are {guesses}. "
                    f"Give several as split.{key}=[a,b]."
                )
        is_chosen = relations.is_in(options.relations or relations.to_list()).to_numpy()
        return is_chosen, relations.is_in(options.symmetric or []).to_numpy()

    def _number(self, is_described: bool) -> list[ids.Numbered]:
        task = partial(ids.number_labels, self._scratch, self._naming, is_described, self._ancestry is not None)
        numbered = self._tasks.run("Giving ids", task, self._buckets)
        if (count := sum(bucket.entities for bucket in numbered)) >= ENTITY_LIMIT:
            raise UserError(
                f"The input has {count:,} entities, and the limit is {ENTITY_LIMIT - 1:,}. Give a part of it."
            )
        options = self._config.input
        if self._raw.entity_sources and not self._raw.is_own and not any(bucket.listed for bucket in numbered):
            raise UserError(
                f"{self._raw.entity_sources[0].name} lists none of the graph's labels, in any column. "
                "Check that it belongs to this graph, and input.entity_columns."
            )
        if (count := sum(bucket.two_types for bucket in numbered)) and options.typed_ids is None:
            raise ids_with_two_types(f"{count:,} ids of the input stand beside more than one type")
        self._labels["merged"] += sum(bucket.respelt for bucket in numbered)
        return numbered

    def _count_look_alikes(self, relations: pl.Series, entity_sizes: list[int]) -> None:
        task = partial(look_alikes.find_look_alikes, self._scratch, list(itertools.accumulate(entity_sizes, initial=0)))
        of_entities = reduce(look_alikes.LookAlikes.joined, self._tasks.each("Comparing labels", task, self._buckets))
        of_relations = look_alikes.LookAlikes.among(relations.to_arrow())
        self._labels["look_alike"] = of_entities.labels + of_relations.labels
        examples = {
            "entities": [self._label_of(entity, entity_sizes) for entity in of_entities.example],
            "relations": [relations[relation] for relation in of_relations.example],
        }
        for what, labels in examples.items():
            if labels and not self._raw.is_benchmark and not self._raw.is_own:
                would_merge = len(normalised_labels(pa.array(labels)).unique()) == 1
                log.warning(
                    "Labels that look alike, such as %s, are different %s. If they are one, %s.",
                    " and ".join(ascii(label[:60]) for label in sorted(labels)),
                    what,
                    "drop input.trim=false" if would_merge else "spell them alike",
                )

    def _label_of(self, entity: int, entity_sizes: Sequence[int]) -> str:
        return partitions.read_rows(self._scratch, ids.ENTITIES, entity_sizes, entity, entity + 1)["label"][0].as_py()

    def _merge(self, settings: buckets.Settings, entity_sizes: list[int]) -> buckets.Merged:
        scratch, tasks = self._scratch, self._tasks
        first_ids = list(itertools.accumulate(entity_sizes, initial=0))
        task = partial(pairs.send_triples, scratch, self._seed, first_ids, settings.time_splitter is not None)
        tasks.run("Sorting triples", task, self._buckets)
        scratch.discard(ids.CODES, ids.LABELS, ids.DESCRIPTIONS, look_alikes.FOLDED)
        results = tasks.each("Merging repeats", partial(buckets.merge_bucket, settings), self._buckets)
        merged = reduce(buckets.Merged.joined, results)
        scratch.discard(pairs.PAIRED)
        self._rows["contradicted"] += merged.contradicted
        return merged

    def _period_starts(self) -> dict[str, float]:
        options, time_format = self._config.split, self._config.input.time_format
        given = {"valid": options.valid_from, "test": options.test_from}
        return {
            split: one_time(text, f"split.{split}_from", self._times, time_format)
            for split, text in given.items()
            if text
        }

    def _keep_events(self, settings: buckets.Settings, plan: buckets.Plan) -> list[partitions.StoredEvents]:
        if plan.periods is None:
            return []
        return self._tasks.run("Keeping events", partial(buckets.keep_events, settings, plan.periods), self._buckets)

    def _split(
        self, settings: buckets.Settings, plan: buckets.Plan
    ) -> tuple[list[partitions.Stored], NDArray[np.int64]]:
        """Returns what each bucket stored, and each relation's pairs in train."""
        stored, relation_pairs = [], np.zeros(len(settings.is_symmetric), np.int64)
        task = partial(buckets.split_bucket, settings, plan)
        for saved, overlaps, trained in self._tasks.each("Splitting", task, self._buckets):
            stored.append(saved)
            self._leaks += overlaps
            relation_pairs += trained
        if not any(bucket.sizes[TRAIN] for bucket in stored):
            raise UserError("There are no triples to train on. Check that the train file has some that are not false.")
        self._scratch.discard(pairs.DISTINCT, splits.UNITS, splits.PINS, time_splits.MOMENTS)
        return stored, relation_pairs

    def _link(self, settings: buckets.Settings, relation_pairs: NDArray[np.int64]) -> buckets.Linked:
        results = self._tasks.each("Sampling neighbours", partial(buckets.link_bucket, settings), self._buckets)
        linked = reduce(buckets.Linked.joined, results)
        self._scratch.discard(neighbours.LINKS)
        if not settings.is_drawn:
            task = partial(leaks.count_unseen, self._scratch, relation_pairs > 0)
            self._leaks = sum(self._tasks.each("Checking the split", task, self._buckets), self._leaks)
        return linked

    def _partition(self, writer: GraphWriter, sizes: partitions.Sizes) -> None:
        default = math.ceil(sum(map(sum, sizes.triples)) / TRIPLES_PER_PARTITION)
        self._config = with_defaults(self._config, {"prepare.partitions": default})
        count = self._config.prepare.partitions
        self._tasks.run(
            "Writing", partial(partitions.write_partition, self._scratch, writer, sizes, count), range(count)
        )

    def _manifest(
        self,
        settings: buckets.Settings,
        held_out: HeldOut,
        entities: ids.Numbered,
        sizes: partitions.Sizes,
        linked: buckets.Linked,
    ) -> dict[str, Any]:
        rows = self._rows
        triples = {
            split if true else f"{split}_false": sum(n) for (split, true), n in zip(KINDS, sizes.triples, strict=True)
        }
        merged = rows["read"] - rows["contradicted"] - sum(triples.values())
        return {
            "name": self._raw.name,
            "is_benchmark": self._raw.is_benchmark,
            "counts": {"entities": entities.entities, "relations": len(settings.is_symmetric), **triples},
            "rows": {"read": rows["read"], "merged": merged, **{cause: rows[cause] for cause in _LEFT_OUT}},
            "labels": dict(self._labels),
            "entities": {key: getattr(entities, key) for key in _OF_ENTITIES},
            "degrees": degree_statistics(linked.degrees) | {"hub": self._label_of(linked.hub[1], sizes.entities)},
            "neighbour_lists": sorted(linked.list_lengths.items()),
            "split": "given" if settings.split_is_given else "seeded" if settings.is_drawn else "time",
            "held_out": {
                split: {leak: self._leaks[split, leak] for leak in leaks.LEAKS} for split in ("valid", "test")
            },
            "init_from": origin_of(self._config),
            "twins": held_out.twins,
            "valid_is_from_train": bool(held_out.plan.fitting and triples["valid"]),
            "theta_min": self._config.transparse.theta_min,
            "options": {key: self._config.flat()[key] for key in PREPARATION_KEYS},
        }
