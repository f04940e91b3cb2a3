"""The entities' texts, and their words."""

import polars as pl

from kg_dist.core.labels import words_in
from kg_dist.store.graph import PreparedGraph

MOST_WORDS, LONGEST_NAME = 64, 100
"""Of a description, and in characters. What follows is no evidence."""
# Chinese and Japanese put no spaces between words, so each of their characters counts as one.
_WORD = r"[\p{Han}\p{Hiragana}\p{Katakana}]|[\p{L}\p{N}\p{M}--[\p{Han}\p{Hiragana}\p{Katakana}]]+"


def texts_of(described: pl.DataFrame) -> pl.DataFrame:
    """described: as a graph's `described_parts`. Returns `name`, `description` and `numbers`.

    A label that is made of words is its own name.
    """
    name = pl.coalesce("name", words_in(pl.col("label"))).str.head(LONGEST_NAME)
    return described.select(name, "description", "numbers").rechunk()


def stored_texts(graph: PreparedGraph) -> pl.DataFrame:
    return pl.concat([texts_of(pl.DataFrame(part)) for part in graph.described_parts()], rechunk=True)


def sentences(texts: pl.DataFrame) -> pl.Series:
    """What an encoder is given. It is empty for an entity without a text."""
    return texts.select(pl.concat_str("name", "description", separator=": ", ignore_nulls=True)).to_series()


def words(texts: pl.Series) -> pl.Series:
    """Lists, without letter case and accents."""
    folded = texts.fill_null("").str.normalize("NFKD").str.to_lowercase().str.replace_all(r"[\u0300-\u036f]", "")
    return folded.str.extract_all(_WORD).list.head(MOST_WORDS)


def letter_runs(names: pl.Series, size: int) -> pl.DataFrame:
    """names: from `words`. Returns `entity` and `term`, for each distinct run of so many characters."""
    rows = pl.DataFrame({"text": " " + names.list.join(" ") + " "}).with_row_index("entity")
    length = pl.col("text").str.len_chars().cast(pl.Int64)
    rows = rows.filter(length > 2).with_columns(at=pl.int_ranges((length - size + 1).clip(1))).explode("at")
    return rows.select("entity", term=pl.col("text").str.slice("at", size)).unique(maintain_order=True)


def listed(lists: pl.Series) -> pl.DataFrame:
    """`entity` and `term`, for each item."""
    return lists.to_frame("term").with_row_index("entity").explode("term").drop_nulls()


def with_rarity(terms: pl.DataFrame, count: int) -> pl.DataFrame:
    """terms: distinct `entity` and `term`. Adds `weight`, its inverse frequency. Each entity's have length 1."""
    weight = pl.col("weight")
    terms = terms.with_columns(weight=(1 + count / pl.len().over("term")).log())
    # Rounded last, or the order of the rows would show in the sums.
    return terms.with_columns((weight / weight.pow(2).sum().over("entity").sqrt()).cast(pl.Float32))
