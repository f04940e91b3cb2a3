"""How alike the names of two entities are, letter by letter and word by word."""

import numpy as np
import polars as pl
import torch
from numpy.typing import NDArray

from kg_dist.graph.keys import high_of, low_of
from kg_dist.graph.queries import Ids
from kg_dist.graph.search import find
from kg_dist.ops.caching import compiled
from kg_dist.text.texts import words

Letters = NDArray[np.uint32]

NAME_FEATURES = (
    "edits", "edits of a part", "edits of sorted words", "letters", "last words", "starts",
    "matched words", "matched words of both", "shorter name",
)  # fmt: skip
_PAIRS_AT_ONCE, _SPACE = 2**18, ord(" ")
_QUALIFIER = r"(.)\s*\([^)]*\)\s*$"
# What a word counts for if the other name has it shortened or mistyped, or both.
_ALTERED, _TWICE_ALTERED = 0.9, 0.7


class NameComparison:
    """It remembers its last pairs, since one round's are mostly the next one's too."""

    def __init__(self, names: pl.Series) -> None:
        listed = words(names.str.replace(_QUALIFIER, "${1}"))
        joined = listed.list.join(" ")
        self._whole, self._last = joined.to_numpy(), listed.list.last().fill_null("").to_numpy()
        self._sorted_letters = np.array(["".join(sorted(name)).strip() for name in self._whole], object)
        self._lengths = joined.str.len_chars().to_numpy().astype(np.int64)
        self._starts = np.cumsum(self._lengths + 1) - self._lengths - 1
        self._letters = np.frombuffer((" ".join(self._whole) + " ").encode("utf-32-le"), np.uint32).copy()
        self._keys, self._features = np.empty(0, np.int64), np.empty((0, len(NAME_FEATURES)), np.float32)

    def of(self, keys: Ids) -> NDArray[np.float32]:
        """keys: sorted, of two ids. Returns [pairs, NAME_FEATURES]."""
        features = np.empty((len(keys), len(NAME_FEATURES)), np.float32)
        places, is_known = find(self._keys, keys)
        features[is_known] = self._features[places[is_known]]
        new = np.flatnonzero(~is_known)
        for some in np.array_split(new, 1 + len(new) // _PAIRS_AT_ONCE):
            features[some] = self._compared(high_of(keys[some]), low_of(keys[some]))
        self._keys, self._features = keys, features
        return features

    def _compared(self, one: Ids, other: Ids) -> NDArray[np.float64]:
        from rapidfuzz import fuzz, process
        from rapidfuzz.distance import OSA, JaroWinkler

        whole, letters, last = (
            (texts[one].tolist(), texts[other].tolist()) for texts in (self._whole, self._sorted_letters, self._last)
        )
        scorers = (
            (OSA.normalized_similarity, whole, 1),
            (fuzz.partial_ratio, whole, 100),
            (fuzz.token_sort_ratio, whole, 100),
            (fuzz.ratio, letters, 100),
            (JaroWinkler.similarity, last, 1),
            (JaroWinkler.similarity, whole, 1),
        )
        found = [
            process.cpdist(*texts, scorer=scorer, workers=torch.get_num_threads()) / most
            for scorer, texts, most in scorers
        ]
        matched = [
            _matched_words(self._letters, self._starts, self._lengths, *ends) for ends in ((one, other), (other, one))
        ]
        shorter = np.minimum(self._lengths[one], self._lengths[other])
        columns = [*found, np.maximum(*matched) ** 2, np.minimum(*matched), np.log1p(shorter) / 2]
        return np.column_stack(columns) * (shorter[:, None] > 0)


@compiled(nogil=True)
def _matched_words(letters: Letters, starts: Ids, lengths: Ids, one: Ids, other: Ids) -> NDArray[np.float64]:
    """[pairs]: the fraction of the first name's words that the second has too. A space follows every word."""
    found = np.zeros(len(one))
    for pair in range(len(one)):
        own, count = starts[one[pair]], 0
        while own < starts[one[pair]] + lengths[one[pair]]:
            own_end, theirs, best = _word_end(letters, own), starts[other[pair]], 0.0
            while theirs < starts[other[pair]] + lengths[other[pair]]:
                their_end = _word_end(letters, theirs)
                best = max(best, _word_likeness(letters, own, own_end - own, theirs, their_end - theirs))
                theirs = their_end + 1
            found[pair] += best
            own, count = own_end + 1, count + 1
        found[pair] /= max(1, count)
    return found


@compiled(forceinline=True, _nrt=False)
def _word_end(letters: Letters, at: int) -> int:
    while letters[at] != _SPACE:
        at += 1
    return at


@compiled(forceinline=True, _nrt=False)
def _word_likeness(letters: Letters, one: int, one_length: int, other: int, other_length: int) -> float:
    """Of the words that start at those places."""
    shorter = min(one_length, other_length)
    same = _common_start(letters, one, other, shorter)
    if same == shorter:
        return 1.0 if one_length == other_length else _ALTERED
    one, other, best = one + same, other + same, 0.0
    is_swapped = letters[one] == letters[other + 1] and letters[one + 1] == letters[other]
    # The letters that one typing error takes from each word: a wrong one, an added one, or two that changed places.
    for own_skip, their_skip in ((1, 1), (0, 1), (1, 0), (1 + is_swapped, 1 + is_swapped)):
        own_rest, their_rest = one_length - same - own_skip, other_length - same - their_skip
        rest = min(own_rest, their_rest)
        if shorter > 2 and _common_start(letters, one + own_skip, other + their_skip, rest) == rest:
            is_long = same + rest > 3
            best = max(best, _ALTERED if own_rest == their_rest else _TWICE_ALTERED * is_long)
    return best


@compiled(forceinline=True, _nrt=False)
def _common_start(letters: Letters, one: int, other: int, most: int) -> int:
    same = 0
    while same < most and letters[one + same] == letters[other + same]:
        same += 1
    return same
