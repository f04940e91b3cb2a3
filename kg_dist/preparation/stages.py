"""The stages of `prepare`, in order. Each is a function of one piece or one bucket; only counts come back here."""

import itertools
import json
import logging
import math
from collections import Counter
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np
import polars as pl
import xxhash
from numpy.typing import NDArray

from kg_dist.config.defaults import TRIPLES_PER_PARTITION
from kg_dist.config.parsing import with_defaults
from kg_dist.config.schema import PREPARATION_KEYS, Config, SplitOptions
from kg_dist.core.errors import UserError, nearest
from kg_dist.core.paths import AnyPath
from kg_dist.ingest.benchmarks import warn_unless_published
from kg_dist.ingest.inputs import RawInput
from kg_dist.ingest.reading import count_left_out, describe_columns, kind_of_times, no_triples, warn_of_doubts
from kg_dist.ingest.suspicions import look_alikes
from kg_dist.preparation import blocks, buckets, ids, leaks, neighbours, pairs, partitions, splits, time_splits
from kg_dist.preparation.kinds import KINDS, TRAIN
from kg_dist.preparation.scratch import Scratch
from kg_dist.preparation.statistics import degree_statistics, relation_table, weight_and_time_statistics
from kg_dist.preparation.tasks import Tasks
from kg_dist.store.checksums import checksum_of_file
from kg_dist.store.files import staged_folder
from kg_dist.store.graph import SCRATCH, TABLES, GraphWriter, PreparedGraph, table_files

log = logging.getLogger(__name__)

ENTITY_LIMIT = 2**31
_LEFT_OUT = ("skipped", "comments", "literals", "triple_terms", "contradicted", "weightless")


def prepare_graph(raw: RawInput, config: Config, out: AnyPath, tasks: Tasks) -> PreparedGraph:
    """config: with the defaults for preparation settled. `out` must be vacant; it appears whole or not at all."""
    arranged = _with_own_split(raw, config.split) if raw.split_is_given else raw
    if config.split.by == "time" and config.input.time is None:
        raise UserError("split.by=time needs to know when each row came about. Name that column with input.time.")
    with staged_folder(out, (SCRATCH, *TABLES)) as stage, tasks:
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
    graph = PreparedGraph(out)
    if raw.is_benchmark and arranged.split_is_given and config.input.duplicates == "merge":
        warn_unless_published(raw.name, graph)
    return graph


def _with_own_split(raw: RawInput, options: SplitOptions) -> RawInput:
    if options.valid == options.test == 0:
        log.info("split.valid and split.test are 0, so all of the input's own splits are trained on.")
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
        self._rows: Counter[str] = Counter()
        self._leaks: leaks.Leaks = Counter()
        self._times: str | None = None

    def write(self, folder: AnyPath) -> dict[str, Any]:
        """Returns the manifest."""
        triple_blocks, entity_blocks = self._read()
        writer = GraphWriter(folder, "weight" in self._config.input.extra_columns, self._times)
        relations = self._encode(triple_blocks, entity_blocks)
        is_chosen, is_symmetric = self._named_relations(relations)
        numbered = self._number(is_described=bool(entity_blocks))
        entity_sizes = [bucket.entities for bucket in numbered]
        settings = self._settings(sum(entity_sizes), is_chosen, is_symmetric)
        stored, relation_pairs = self._split(settings, self._merge(settings, entity_sizes))
        linked = self._link(settings, relation_pairs)

        relation_counts = np.column_stack([relation_pairs, linked.ends])
        writer.relations(relation_table(relations, relation_counts, self._config.transparse.theta_min).to_arrow())
        ranges = (self._scratch.id_range(bucket, settings.entity_count) for bucket in self._buckets)
        triple_sizes = list(zip(*(bucket.sizes for bucket in stored), strict=True))
        sizes = partitions.Sizes(entity_sizes, [stop - start for start, stop in ranges], triple_sizes)
        self._partition(writer, sizes)

        total = ids.Numbered(*map(sum, zip(*numbered, strict=True)))
        checksums = [total.checksum, *map(sum, zip(*(bucket.checksums for bucket in stored), strict=True))]
        content = [[checksum % 2**64 for checksum in checksums], relations.to_list(), is_symmetric.tolist()]
        fingerprint = xxhash.xxh3_128_hexdigest(json.dumps([content, self._config.prepare.model_dump()]).encode())
        extra_columns = weight_and_time_statistics(stored, self._times)
        return self._manifest(settings, total, sizes, linked) | extra_columns | {"fingerprint": fingerprint}

    @property
    def _buckets(self) -> range:
        return range(self._scratch.buckets)

    def _read(self) -> tuple[list[blocks.Block], list[blocks.Block]]:
        raw, spill = self._raw, partial(blocks.spill_input, self._scratch, self._tasks.for_reading())
        readers, entity_readers = raw.readers(), raw.entity_readers()
        _, listed, entity_findings = spill("entities", entity_readers)
        triple_blocks, described, findings = spill("triples", readers)
        if not triple_blocks:
            raise no_triples(findings)
        entity_blocks, self._times = listed + described, kind_of_times(findings)
        if not raw.is_benchmark and not raw.is_own:
            for line in describe_columns(findings):
                log.info("%s", line)
            if any(reader.has_columns for reader in readers):
                self._warn_of_look_alikes(triple_blocks)
        warn_of_doubts(entity_findings if raw.is_benchmark else findings | entity_findings)
        self._rows.update(count_left_out(findings), read=sum(block.rows for block in triple_blocks))
        self._rows["skipped"] += count_left_out(entity_findings)["skipped"]
        self._scratch = Scratch(self._scratch.folder, blocks.count_buckets([*triple_blocks, *entity_blocks]))
        return triple_blocks, entity_blocks

    def _warn_of_look_alikes(self, triple_blocks: list[blocks.Block]) -> None:
        for what, labels in zip(
            ("entities", "relations"), blocks.first_labels(self._scratch, triple_blocks), strict=True
        ):
            if groups := look_alikes(labels):
                is_padded = not self._config.input.trim and groups[0][0].strip() == groups[0][1].strip()
                log.warning(
                    "Labels that differ only in letter case, spacing or Unicode form, such as %s, are different %s. %s",
                    " and ".join(ascii(label[:60]) for label in groups[0][:2]),
                    what,
                    "If they are one, drop input.trim=false." if is_padded else "If they are one, spell them alike.",
                )

    def _encode(self, triple_blocks: list[blocks.Block], entity_blocks: list[blocks.Block]) -> pl.Series:
        """Returns the relations' labels, in the order of their ids."""
        scratch, relations = self._scratch, pl.Series("label", dtype=pl.String)
        groups = list(enumerate(blocks.deal_blocks(triple_blocks, scratch.buckets)))
        extra_columns = [name for name in ids.EXTRA_COLUMNS if name in self._config.input.extra_columns]
        task = partial(ids.encode_labels, scratch, self._seed, extra_columns)
        for found in self._tasks.each("Collecting labels", task, groups):
            relations = pl.concat([relations, pl.Series("label", found)]).unique().sort()
        scratch.save(ids.RELATIONS, 0, relations.to_frame().to_arrow())
        if entity_blocks:
            groups = list(enumerate(blocks.deal_blocks(entity_blocks, scratch.buckets)))
            self._tasks.run("Collecting names", partial(ids.send_descriptions, scratch, self._seed), groups)
        scratch.discard(blocks.BLOCKS)
        return relations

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
        task = partial(ids.number_labels, self._scratch, self._config.input.type_separator, is_described)
        numbered = self._tasks.run("Giving ids", task, self._buckets)
        if (count := sum(bucket.entities for bucket in numbered)) >= ENTITY_LIMIT:
            raise UserError(
                f"The input has {count:,} entities, and the limit is {ENTITY_LIMIT - 1:,}. Give a part of it."
            )
        if self._raw.entity_sources and not any(bucket.described for bucket in numbered):
            log.warning(
                "%s lists none of the graph's labels. Choose its columns with input.entity_columns.",
                self._config.input.entities,
            )
        if count := sum(bucket.two_types for bucket in numbered):
            log.warning(
                "Ids that stand beside more than one type: %s. Each was read as one entity. "
                "If ids are unique only within a type, set input.typed_ids=true.",
                f"{count:,}",
            )
        return numbered

    def _settings(
        self, entities: int, is_chosen: NDArray[np.bool_], is_symmetric: NDArray[np.bool_]
    ) -> buckets.Settings:
        options, is_given = self._config.split, self._raw.split_is_given
        splitter: splits.Splitter | time_splits.TimeSplitter | None
        if is_given or not options.valid + options.test:
            splitter = None
        elif options.by == "time":
            splitter = time_splits.TimeSplitter(self._scratch, options, self._seed, is_symmetric)
        else:
            splitter = splits.Splitter(self._scratch, options, self._seed, entities, is_chosen, is_symmetric)
        return buckets.Settings(self._scratch, self._config, entities, is_symmetric, splitter, is_given)

    def _merge(self, settings: buckets.Settings, entity_sizes: list[int]) -> splits.Quota | time_splits.Starts | None:
        """Merge duplicates, and find which units are held out."""
        scratch, tasks, splitter = self._scratch, self._tasks, settings.splitter
        first_ids = list(itertools.accumulate(entity_sizes, initial=0))
        task = partial(pairs.send_triples, scratch, self._seed, first_ids, settings.is_by_time)
        tasks.run("Sorting triples", task, self._buckets)
        scratch.discard(ids.CODES, ids.LABELS, ids.DESCRIPTIONS)
        pins = np.zeros(len(settings.is_symmetric), np.uint64)
        for contradicted, last in tasks.each("Merging repeats", partial(buckets.merge_bucket, settings), self._buckets):
            self._rows["contradicted"] += contradicted
            pins = pins if last is None else np.maximum(pins, last)
        scratch.discard(pairs.PAIRED)
        if splitter is None:
            return None
        if isinstance(splitter, time_splits.TimeSplitter):
            return splitter.find_starts(lambda count: tasks.each("Finding the latest triples", count, self._buckets))
        tasks.run("Keeping entities in train", splitter.pin, self._buckets)
        scratch.discard(splits.MENTIONS)
        return splitter.quota(tasks.run("Drawing the split", partial(splitter.rank, pins), self._buckets))

    def _split(
        self, settings: buckets.Settings, quota: splits.Quota | time_splits.Starts | None
    ) -> tuple[list[partitions.Stored], NDArray[np.int64]]:
        """Returns what each bucket stored, and each relation's pairs in train."""
        stored, relation_pairs = [], np.zeros(len(settings.is_symmetric), np.int64)
        task = partial(buckets.split_bucket, settings, quota)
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
        if settings.may_lack_entities:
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
        self, settings: buckets.Settings, entities: ids.Numbered, sizes: partitions.Sizes, linked: buckets.Linked
    ) -> dict[str, Any]:
        rows, hub = self._rows, linked.hub[1]
        triples = {
            split if true else f"{split}_false": sum(n) for (split, true), n in zip(KINDS, sizes.triples, strict=True)
        }
        merged = rows["read"] - rows["contradicted"] - sum(triples.values())
        hub_label = partitions.read_rows(self._scratch, ids.ENTITIES, sizes.entities, hub, hub + 1)["label"][0].as_py()
        return {
            "name": self._raw.name,
            "counts": {"entities": entities.entities, "relations": len(settings.is_symmetric), **triples},
            "rows": {"read": rows["read"], "merged": merged, **{cause: rows[cause] for cause in _LEFT_OUT}},
            "entities": {"named": entities.named, "typed": entities.typed, "ambiguous": entities.ambiguous},
            "degrees": degree_statistics(linked.degrees) | {"hub": hub_label},
            "neighbour_lists": sorted(linked.list_lengths.items()),
            "split": "given" if settings.split_is_given else "time" if settings.is_by_time else "seeded",
            "held_out": {
                split: {leak: self._leaks[split, leak] for leak in leaks.LEAKS} for split in ("valid", "test")
            },
            "twins": [],
            "valid_is_from_train": False,
            "theta_min": self._config.transparse.theta_min,
            "options": {key: self._config.flat()[key] for key in PREPARATION_KEYS},
        }
