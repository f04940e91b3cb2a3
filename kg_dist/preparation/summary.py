"""What a prepared graph holds, in words."""

from collections.abc import Iterator

from kg_dist.store.graph import SPLITS, PreparedGraph


def summarise(graph: PreparedGraph) -> Iterator[str]:
    manifest = graph.manifest
    sizes = " / ".join(f"{graph.triple_count(split):,}" for split in SPLITS)
    yield (
        f"{graph.entity_count:,} entities, {graph.relation_count:,} relations, "
        f"{sizes} triples in train / valid / test ({manifest['split']} split)."
    )
    details = {
        "Repeated rows merged": manifest["rows"]["merged"],
        "Bad rows skipped": manifest["rows"]["skipped"],
        "Triples marked false, which are never trained on": sum(graph.triple_count(s, true=False) for s in SPLITS),
        "Test triples that are also in train": manifest["held_out"]["test"]["also_in_train"],
        "Test triples that name something that train lacks": manifest["held_out"]["test"]["unseen"],
    }
    yield from (f"{what}: {count:,}." for what, count in details.items() if count)
