"""Finds entities by what a person types."""

from collections.abc import Callable, Iterator
from urllib.parse import quote, unquote

import polars as pl

from kg_dist.inference.labels import Labels

# Unicode does not take these letters apart.
_PLAIN = {"ł": "l", "ø": "o", "ß": "ss", "đ": "d", "ð": "d", "þ": "th", "æ": "ae", "œ": "oe", "\u0131": "i"}
_DROPPED = r"[\p{Mn}'`\u2018\u2019\u02bc]|%27"
_BETWEEN_WORDS = r"([\s_,()-]|%2[089c])+"
_MOST_WORDS, _MOST_COMPARED, _LEAST_LIKENESS = 8, 2000, 75


def search(labels: Labels, text: str, k: int) -> list[int]:
    """Exact matches come first, then those with the text at a word's start, anywhere, and with its words in any order.

    Within each kind the shortest come first. If there is no match at all, the nearest spellings are given.
    """
    plain = unquote(text)
    wanted = {_folded_text(each) for each in (text, plain, quote(plain, safe=" /:#,()'"))} - {""} or {text}
    texts, found = pl.col("label as typed", "name as typed"), []

    def any_way(test: Callable[[str], pl.Expr]) -> pl.Expr:
        return pl.any_horizontal(test(each) for each in wanted).fill_null(False)

    has_words = any_way(
        lambda each: pl.any_horizontal(
            pl.all_horizontal(
                pl.col(f"{column} as typed").str.contains(word, literal=True)
                for word in each.split()[:_MOST_WORDS] or [each]
            )
            for column in ("label", "name")
        )
    )
    ending = pl.col("label as typed").str.replace(r"^(.*::|https?://.*[/#])", "")
    kinds = [
        any_way(lambda each: pl.any_horizontal(texts == each, ending == each)),
        any_way(lambda each: (" " + pl.coalesce("name as typed", ending)).str.contains(f" {each}", literal=True)),
        any_way(lambda each: pl.any_horizontal(texts.str.contains(each, literal=True))),
    ]
    shown = pl.coalesce("name", "label")
    order = [pl.col("label") != text, *(~kind for kind in kinds), shown.str.len_chars(), shown, pl.col("label")]
    for part in _as_typed(labels):
        found.append(part.filter(has_words).bottom_k(k, by=order))
    return pl.concat(found).sort(order).head(k)["id"].to_list() or _nearest(labels, _folded_text(plain), ending, k)


def _nearest(labels: Labels, wanted: str, ending: pl.Expr, k: int) -> list[int]:
    from rapidfuzz import fuzz

    runs = list({wanted[start : start + 2] for start in range(min(len(wanted) - 1, 64))})
    if len(wanted) < 4:
        return []
    text = pl.coalesce("name as typed", ending).alias("text")
    shared = (
        pl.col("text").str.extract_many(runs, overlapping=True).list.n_unique() - pl.col("text").str.len_chars() / 99
    )
    parts = [part.select("id", text).top_k(_MOST_COMPARED, by=shared) for part in _as_typed(labels)]
    likeness = {
        found: max(
            fuzz.token_sort_ratio(wanted, own), 0.95 * fuzz.partial_ratio(wanted, own) * (len(own) > len(wanted))
        )
        for found, own in pl.concat(parts).top_k(_MOST_COMPARED, by=shared).sort("id").rows()
    }
    return sorted((each for each in likeness if likeness[each] >= _LEAST_LIKENESS), key=lambda each: -likeness[each])[
        :k
    ]


def _as_typed(labels: Labels) -> Iterator[pl.DataFrame]:
    for start, part in labels.parts():
        yield part.with_row_index("id", start).with_columns(_folded(pl.col("label", "name")).name.suffix(" as typed"))


def _folded(texts: pl.Expr) -> pl.Expr:
    """Without letter case, accents and apostrophes, and with one space between words."""
    plain = texts.str.replace_all("\u00b4", "").str.normalize("NFKD").str.to_lowercase().str.replace_many(_PLAIN)
    return plain.str.replace_all(_DROPPED, "").str.replace_all(_BETWEEN_WORDS, " ").str.strip_chars()


def _folded_text(text: str) -> str:
    return pl.select(_folded(pl.lit(text))).item()
