"""What a prepared graph holds, in words."""

from collections.abc import Iterator

import polars as pl

from kg_dist.store.graph import SPLITS, PreparedGraph

_RELATIONS_AT_EACH_END, _MOST_TWINS_SHOWN = 3, 8


def summarise(graph: PreparedGraph) -> Iterator[str]:
    yield from describe_data(graph)
    yield from _relations(graph)


def describe_data(graph: PreparedGraph) -> Iterator[str]:
    manifest = graph.manifest
    sizes = " / ".join(f"{graph.triple_count(split):,}" for split in SPLITS)
    yield (
        f"{graph.entity_count:,} entities, {graph.relation_count:,} relation{'s' * (graph.relation_count > 1)}, "
        f"{sizes} triples in train / valid / test ({manifest['split']} split)."
    )
    if manifest["valid_is_from_train"]:
        yield (
            f"There were no validation triples, so {graph.triple_count('valid'):,} were set aside from train, "
            "to fit the re-ranker and the probabilities on (see split.fitting)."
        )
    if twins := _twins(graph):
        more = f"; and {len(twins) - _MOST_TWINS_SHOWN:,} more" * (len(twins) > _MOST_TWINS_SHOWN)
        yield f"Twins, which are held out together: {'; '.join(twins[:_MOST_TWINS_SHOWN])}{more}."
    yield from (f"{what}: {count:,}." for what, count in _details(graph).items() if count)
    if periods := manifest["periods"]:
        what = "Times at which triples first occur" if graph.events else "Times"
        yield f"{what}: {'; '.join(f'{split} from {first} to {last}' for split, (first, last) in periods.items())}."
    if graph.events:
        counts = " / ".join(f"{graph.event_count(split):,}" for split in SPLITS)
        yield f"Events, which count a triple at each of its times: {counts} in train / valid / test."
    if graph.mean_weight:
        yield f"Mean weight in train: {graph.mean_weight:.4g}."
    degrees = manifest["degrees"]
    yield (
        f"Training triples per entity: median {degrees['median']:,}, mean {degrees['mean']:,.1f}, "
        f"most {degrees['largest']:,} ({degrees['hub'][:80]}); entities with only one: {degrees['one']:,}."
    )


def _twins(graph: PreparedGraph) -> list[str]:
    labels, found = graph.relations["label"], []
    for twin in graph.manifest["twins"]:
        relation, other = (repr(labels[twin[key]].as_py()[:80]) for key in ("relation", "other"))
        if twin["relation"] == twin["other"]:
            found.append(f"{relation} is symmetric")
        elif twin["relation"] < twin["other"]:
            found.append(f"{relation} {'is the inverse of' if twin['is_reversed'] else 'repeats'} {other}")
    return found


def _details(graph: PreparedGraph) -> dict[str, int]:
    rows, entities, test = graph.manifest["rows"], graph.manifest["entities"], graph.manifest["held_out"]["test"]
    is_by_time = graph.manifest["split"] == "time"
    return {
        "Repeated rows merged": rows["merged"],
        "Bad rows skipped": rows["skipped"],
        "Comment lines passed over": rows["comments"],
        "Triples with a literal object dropped (see input.literals)": rows["literals"],
        "Statements about triples dropped": rows["triple_terms"],
        "Triples marked false, never trained on as true (see input.marks)": sum(
            graph.triple_count(s, False) for s in SPLITS
        ),
        "Rows dropped because their triple is also marked false": rows["contradicted"],
        "Rows of weight 0 left out": rows["weightless"],
        "Labels merged with another that differs only in spaces or Unicode form": graph.manifest["labels"]["merged"],
        "Labels that look like another, as in letter case, and were kept apart": graph.manifest["labels"]["look_alike"],
        "Entities that appear only after train's time": graph.manifest["degrees"]["none"] * is_by_time,
        "Entities with a display name": entities["named"],
        "Entities with a description": entities["described"],
        "Entities with numbers": entities["with_numbers"],
        "Labels that input.same_as merged with another": len(graph.aliases),
        "Entities with a type": entities["typed"],
        "Entities listed with several names or types, of which the first in order was kept": entities["ambiguous"],
        "Entities listed without any triple, whose names and texts are kept for later": entities["unlinked"],
        "Test triples that are also in train": test["also_in_train"],
        "Test triples whose reverse is in train": test["reverse_in_train"],
        "Test triples whose tail links to their head in train, by any relation": test["reverse_link_in_train"],
        "Test triples that name something that train lacks": test["unseen"],
    }


def _relations(graph: PreparedGraph) -> Iterator[str]:
    relations = pl.DataFrame(graph.relations).sort("pairs", descending=True, maintain_order=True)
    few = _RELATIONS_AT_EACH_END
    shown = relations if len(relations) <= 2 * few else pl.concat([relations.head(few), relations.tail(few)])
    which = "Relations" if shown is relations else "The largest and smallest relations"
    yield f"{which}, with their pairs in train and θ at transparse.theta_min={graph.manifest['theta_min']:g}:"
    width = len(f"{shown['pairs'][0]:,}")
    for label, pairs, category, theta in shown.select("label", "pairs", "category", "theta").iter_rows():
        yield f"  {pairs:>{width},}  θ {theta:.3f}  {category or '':3}  {label[:160]}"
