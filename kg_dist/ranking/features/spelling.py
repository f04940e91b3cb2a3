"""What the words and letters of two entities' texts have in common."""

import numpy as np
import torch
from torch import Tensor

from kg_dist.graph.queries import Ids
from kg_dist.ranking.features.base import Listed
from kg_dist.rules.kernels import Features, helper, kernel, position_in
from kg_dist.rules.threads import on_threads
from kg_dist.text.evidence import TextEvidence
from kg_dist.text.spelling import Lists, Spelling, cosine_of

_OF_ONE_IN_THE_OTHER = (
    "named in the {} description",
    "named in the {} description: how early",
    "name's words in the {} text",
    "name's start in the {} description",
    "name ends the {} name",
)


class SpellingFeatures:
    names = (
        *(name.format("anchor's") for name in _OF_ONE_IN_THE_OTHER),
        *("anchor's " + name.format("candidate's") for name in _OF_ONE_IN_THE_OTHER),
        "names' letters in common",
        "words in common",
        "names' common start",
        "names' common start: fraction",
        "same last word",
        "times named",
        "namesakes",
        "anchor's times named",
    )

    def __init__(self, evidence: TextEvidence) -> None:
        self._evidence = evidence

    def inputs(self, listed: Listed) -> Tensor:
        candidates, spelling = np.ascontiguousarray(listed.candidates), self._evidence.mentions.spelling
        found = torch.empty(*candidates.shape, len(self.names))
        on_threads(lambda some: _fill(spelling, candidates, some.start, some.step, found.numpy()), len(candidates))
        return found


@helper
def _stands_at(names: Lists, entity: int, terms: Ids, start: int) -> bool:
    """Whether the entity has a name, and those terms go on with it from that place."""
    first, stop = names.offsets[entity], names.offsets[entity + 1]
    for at in range(stop - first):
        if names.terms[first + at] != terms[start + at]:
            return False
    return stop > first


@helper
def _has(lists: Lists, entity: int, term: int) -> bool:
    return position_in(lists.terms, lists.offsets[entity], lists.offsets[entity + 1], term) >= 0


@helper
def _one_in_the_other(spelling: Spelling, one: int, other: int, row: Features, first: int) -> None:
    """Fills the columns from `first` on."""
    names, texts = spelling.name, spelling.description
    length = names.offsets[one + 1] - names.offsets[one]
    row[first] = row[first + 1] = 0
    for start in range(texts.offsets[other], texts.offsets[other + 1] - length + 1):
        if _stands_at(names, one, texts.terms, start):
            row[first], row[first + 1] = 1, 3 / (3 + start - texts.offsets[other])
            break
    found, total = 0.0, 1e-9
    for at in range(names.offsets[one], names.offsets[one + 1]):
        found, total = (
            found + names.weights[at] * _has(spelling.stems, other, names.terms[at]),
            total + names.weights[at],
        )
    row[first + 2], row[first + 3] = found / total, _has(spelling.starts, other, spelling.own_start[one])
    ending = names.offsets[other + 1] - length
    row[first + 4] = ending >= names.offsets[other] and _stands_at(names, one, names.terms, ending)


@helper
def _same_last_word(names: Lists, one: int, other: int) -> bool:
    own, theirs = names.offsets[one + 1] - 1, names.offsets[other + 1] - 1
    return own >= names.offsets[one] and theirs >= names.offsets[other] and names.terms[own] == names.terms[theirs]


@kernel
def _fill(spelling: Spelling, candidates: Ids, first: int, step: int, found: Features) -> None:
    for query in range(first, len(candidates), step):
        anchor = candidates[query, 0]
        for at in range(candidates.shape[1]):
            row, candidate = found[query, at], candidates[query, at]
            _one_in_the_other(spelling, candidate, anchor, row, 0)
            _one_in_the_other(spelling, anchor, candidate, row, 5)
            row[10] = cosine_of(spelling.trigrams, anchor, candidate)
            row[11] = cosine_of(spelling.stems, anchor, candidate)
            own, theirs, common, shorter = spelling.letters[anchor], spelling.letters[candidate], 0, 0
            while shorter < len(own) and own[shorter] and theirs[shorter]:
                common, shorter = common + (common == shorter and own[shorter] == theirs[shorter]), shorter + 1
            row[12], row[13] = min(common, 8), common / max(1, shorter)
            row[14] = _same_last_word(spelling.name, anchor, candidate)
            row[15], row[16] = spelling.mentions[candidate], spelling.namesakes[candidate]
            row[17] = spelling.mentions[anchor]
