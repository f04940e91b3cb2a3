"""What the words and letters of two entities' texts have in common."""

import numpy as np
import torch
from torch import Tensor

from kg_dist.graph.queries import Ids
from kg_dist.ops.caching import compiled
from kg_dist.ranking.features.base import Listed
from kg_dist.rules.kernels import Features, helper, position_in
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


@compiled(forceinline=True)
def _terms(lists: Lists, entity: int) -> Ids:
    return lists.terms[lists.offsets[entity] : lists.offsets[entity + 1]]


@helper
def _stands_at(name: Ids, text: Ids, start: int) -> bool:
    for at in range(len(name)):
        if name[at] != text[start + at]:
            return False
    return len(name) > 0


@compiled(error_model="numpy", forceinline=True)
def _one_in_the_other(spelling: Spelling, one: int, other: int, row: Features) -> None:
    name, others_name, text = (
        _terms(spelling.name, one),
        _terms(spelling.name, other),
        _terms(spelling.description, other),
    )
    row[0] = row[1] = 0
    for start in range(len(text) - len(name) + 1):
        if _stands_at(name, text, start):
            row[0], row[1] = 1, 3 / (3 + start)
            break
    stems, starts, found, total = _terms(spelling.stems, other), _terms(spelling.starts, other), 0.0, 1e-9
    for at in range(len(name)):
        rarity = spelling.name.weights[spelling.name.offsets[one] + at]
        found, total = found + rarity * (position_in(stems, 0, len(stems), name[at]) >= 0), total + rarity
    row[2], row[3] = found / total, position_in(starts, 0, len(starts), spelling.own_start[one]) >= 0
    row[4] = len(name) <= len(others_name) and _stands_at(name, others_name, len(others_name) - len(name))


@compiled(error_model="numpy", nogil=True)
def _fill(spelling: Spelling, candidates: Ids, first: int, step: int, found: Features) -> None:
    for query in range(first, len(candidates), step):
        anchor = candidates[query, 0]
        for at in range(candidates.shape[1]):
            row, candidate = found[query, at], candidates[query, at]
            _one_in_the_other(spelling, candidate, anchor, row)
            _one_in_the_other(spelling, anchor, candidate, row[5:])
            row[10], row[11] = (
                cosine_of(spelling.trigrams, anchor, candidate),
                cosine_of(spelling.stems, anchor, candidate),
            )
            own, theirs, common, shorter = spelling.letters[anchor], spelling.letters[candidate], 0, 0
            while shorter < len(own) and own[shorter] and theirs[shorter]:
                common, shorter = common + (common == shorter and own[shorter] == theirs[shorter]), shorter + 1
            row[12], row[13] = min(common, 8), common / max(1, shorter)
            name, other = _terms(spelling.name, anchor), _terms(spelling.name, candidate)
            row[14] = len(name) > 0 and len(other) > 0 and name[-1] == other[-1]
            row[15], row[16], row[17] = (
                spelling.mentions[candidate],
                spelling.namesakes[candidate],
                spelling.mentions[anchor],
            )
