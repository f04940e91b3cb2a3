"""A model's duplicates: the pairs of its entities that are probably one, each with a reason."""

import difflib
import weakref

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kg_dist.core.errors import UserError
from kg_dist.core.hashing import Purpose, derived_seed
from kg_dist.core.memory import machine_memory
from kg_dist.core.text import in_bytes
from kg_dist.duplicates.matching import Matches, find_duplicates
from kg_dist.duplicates.pairs import Entities
from kg_dist.duplicates.planting import Halves, random_plantings
from kg_dist.graph.keys import end_of, relation_of
from kg_dist.graph.scope import of_type
from kg_dist.graph.search import all_within
from kg_dist.inference.loaded import LoadedModel
from kg_dist.store.graph import Triples
from kg_dist.text.texts import texts_of, words

_FEWEST_GIVEN, _MOST_GIVEN, _NAMED_NEIGHBOURS, _MOST_KEPT = 30, 1500, 3, 2**20
_LIKELY, _MOST_FOR_DISCOVERY, _BYTES_PER_ENTITY = 0.5, 100_000, 6_500
_found: "weakref.WeakKeyDictionary[LoadedModel, Matches]" = weakref.WeakKeyDictionary()


def duplicates_table(model: LoadedModel, k: int, candidate_type: str | None) -> pl.DataFrame:
    if not model.has_vectors:
        raise UserError("Duplicates are found only in a model's own graph. Make a run of the other graph first.")
    if (needed := _BYTES_PER_ENTITY * model.entities.count) > machine_memory():
        raise UserError(
            f"Finding duplicates among {model.entities.count:,} entities needs about {in_bytes(needed)} of memory. "
            "Use a larger machine, or make a run of a part of the graph."
        )
    is_of_type = None if candidate_type is None else of_type(model.types, candidate_type)
    found = _matches(model)
    shown = slice(k) if is_of_type is None else np.flatnonzero(is_of_type[found.one] & is_of_type[found.other])[:k]
    one, other, probabilities = found.take(shown)
    # Under input.same_as the first label stays, so that is the one with more links.
    links = [model.facts.on_paths.degrees(ends) for ends in (one, other)]
    one, other = np.where(links[0] >= links[1], (one, other), (other, one))
    columns = {"entity": model.entities.of(one), "other": model.entities.of(other), "probability": probabilities}
    reasons = pl.Series(_reasons(model, one, other), dtype=pl.String)
    return pl.DataFrame(columns | {"reason": reasons} | model.entities.names_of(entity_name=one, other_name=other))


def rest_on_duplicates(model: LoadedModel, triples: Triples) -> NDArray[np.bool_]:
    """[triples]: whether each links two likely duplicates, or is a known fact with a duplicate at one end."""
    if not model.has_vectors or model.entities.count > _MOST_FOR_DISCOVERY or not model.texts["name"].count():
        return np.zeros(len(triples), bool)
    found, partners = _matches(model), np.arange(model.entities.count)
    one, other = (ends[found.probabilities > _LIKELY][::-1] for ends in found[:2])
    partners[np.column_stack([one, other]).ravel()] = np.column_stack([other, one]).ravel()
    heads, relations, tails = triples.T
    is_known = [
        model.known.contains(np.column_stack([head, relations, tail]))
        for head, tail in ((partners[heads], tails), (heads, partners[tails]))
    ]
    return ((partners[heads] == tails) & (heads != tails)) | is_known[0] | is_known[1]


def _matches(model: LoadedModel) -> Matches:
    if model not in _found:
        paths, random = model.facts.on_paths, np.random.default_rng(derived_seed(model.config.seed, Purpose.DUPLICATES))
        owners, places = all_within(*paths.edges.rows(np.arange(paths.entity_count)))
        keys = paths.edges.keys_at(places)
        edges = pl.DataFrame({"entity": owners, "relation": relation_of(keys), "end": end_of(keys)})
        entities = Entities(
            model.texts.select("name", "description", type=pl.Series(model.types[1], dtype=pl.Int64)), edges
        )
        given = _given_halves(model, entities, random)
        plantings = [given] if given else random_plantings(entities, random)
        _found[model] = find_duplicates(entities, plantings, paths.inverses).take(slice(_MOST_KEPT))
    return _found[model]


def _given_halves(model: LoadedModel, entities: Entities, random: np.random.Generator) -> Halves | None:
    """Some of the entities that `input.same_as` merged, taken apart again. The others still join their neighbours."""
    aliases, links = pl.DataFrame(model.graph.aliases), pl.DataFrame(model.graph.alias_links)
    aliases = aliases.filter(pl.col("alias").is_in(links["alias"].implode())).unique(
        "label", keep="first", maintain_order=True
    )
    if len(aliases) < _FEWEST_GIVEN:
        return None
    aliases = aliases[random.permutation(len(aliases))[: min(_MOST_GIVEN, max(_FEWEST_GIVEN, len(aliases) // 3))]]
    links = links.filter(pl.col("alias").is_in(aliases["alias"].implode()))
    of_aliases = links.select(
        entity=model.entities.ids_of(links["alias"]),
        relation=model.relations.ids_of(links["relation"])
        + model.relations.count * (~links["outgoing"]).cast(pl.Int64),
        end=model.entities.ids_of(links["other"]),
        is_shared="is_shared",
    ).drop_nulls()
    of_aliases = of_aliases.with_columns(relation=model.facts.on_paths.as_walked(of_aliases["relation"].to_numpy()))
    moved = entities.edges.join(of_aliases, entities.edges.columns, "semi", maintain_order="left")
    ids = model.entities.ids_of(aliases["label"]).to_numpy()
    described = aliases.select(label="alias").join(
        pl.DataFrame(model.graph.unlinked_entities), "label", "left", maintain_order="left"
    )
    texts = texts_of(described).select("name", "description", type=entities.texts["type"].gather(ids))
    shared = of_aliases.filter("is_shared").drop("is_shared")
    return Halves(ids, texts, moved, shared, are_real=True)


def _reasons(model: LoadedModel, ones: np.ndarray, others: np.ndarray) -> list[str]:
    paths, reasons = model.facts.on_paths, []
    names, descriptions = (
        [words(model.texts[column].gather(ends)).to_list() for ends in (ones, others)]
        for column in ("name", "description")
    )
    for at, (one, other) in enumerate(zip(ones.tolist(), others.tolist(), strict=True)):
        own, theirs, said = names[0][at], names[1][at], []
        if own and sorted(own) == sorted(theirs):
            said.append("their names have the same words")
        elif own and theirs and difflib.SequenceMatcher(None, " ".join(own), " ".join(theirs)).ratio() > 0.5:
            said.append("their names are alike")
        common = set(descriptions[0][at]) & set(descriptions[1][at])
        if 2 * len(common) > min(len(set(each[at])) for each in descriptions):
            said.append(f"their descriptions share {len(common)} words")
        if len(shared := np.intersect1d(end_of(paths.row(one)), end_of(paths.row(other)))):
            rarest = shared[np.argsort(paths.degrees(shared), kind="stable")[:_NAMED_NEIGHBOURS]]
            more = f" and {len(shared) - len(rarest):,} more" * (len(shared) > len(rarest))
            said.append(f"both are linked to {', '.join(model.entities.shown(rarest))}{more}")
        reasons.append(
            "; ".join(said)
            or "their neighbours look like duplicates of each other, or their names have parts in common"
        )
    return reasons
