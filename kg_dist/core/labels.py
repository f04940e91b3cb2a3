"""When two labels are one, and when they only look alike. Polars is imported only for labels beyond plain ASCII."""

import re
from collections.abc import Callable
from typing import TYPE_CHECKING
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc

if TYPE_CHECKING:
    import polars as pl

# Zero-width spaces, soft hyphens and marks of direction. The joiners U+200C and U+200D change words, and so stay.
_INVISIBLE = r"[\u00ad\u200b\u200e\u200f\u2060\ufeff]"


def normalised(labels: "pl.Expr") -> "pl.Expr":
    """Equal for labels that differ only in Unicode form, or in the kind of their spaces.

    A graph stores one of the spellings that it was given, so apply this to both sides of a comparison. It is NFC,
    because NFKC would make one label of `x²` and `x2`. Lineages store hashes of it, so it must never change.
    """
    return labels.str.replace_all(_INVISIBLE, "").str.normalize("NFC").str.replace_all(r"\s", " ").str.strip_chars()


def words_in(labels: "pl.Expr") -> "pl.Expr":
    """`New York` for `http://x/New_York` and `City::NewYork`. Null for an id, such as `Q42` or `02226429-n`."""
    import polars as pl

    last = labels.str.replace(r"^(.*::|\w+://\S*[/#]|(/\w+)+/|[\w.-]+:(\S))", "${3}")
    words = (
        last.str.replace_all(r"(\p{Ll}{2})(\p{Lu}\p{Ll})", "${1} ${2}")
        .str.replace_all(r"_+|%20", " ")
        .str.strip_chars()
    )
    letters = words.str.replace_all(r"[\p{L}\p{M}]*\d[\p{L}\p{M}\d]*", "").str.count_matches(r"[\p{L}\p{M}]")
    is_word = (letters >= 2) | words.str.contains(r"^[\p{Han}\p{Hangul}]$")
    return pl.when(is_word & (2 * letters >= words.str.len_chars()) & ~labels.str.contains(r"^(_:|/[mg]/)")).then(words)


def local_name(label: str) -> str:
    """`Zürich` for `http://x/city/Z%C3%BCrich`, and `city/7` for `http://x/city/7`. Any other label stays."""
    found = re.fullmatch(r"https?://\S*?[/#]((?:[^/#\s]+/(?=\d+/?$))?[^/#\s]+)/?", label)
    return unquote(found[1]) if found else label


def normalised_labels(labels: pa.Array | pa.ChunkedArray) -> pa.Array:
    """`normalised`, at next to no cost for the labels that it leaves as they are."""
    return _rewritten(labels, normalised)


def folded_labels(labels: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Equal also for labels that differ in letter case, in having spaces at all, or as `x²` and `x2` do."""

    def folded(odd: "pl.Expr") -> "pl.Expr":
        return odd.str.normalize("NFKC").str.to_lowercase().str.replace_all(r"[\s\p{Cf}]+", "")

    return pc.replace_substring(pc.ascii_lower(_rewritten(labels, folded)), " ", "")


def _rewritten(labels: pa.Array | pa.ChunkedArray, rewrite: Callable[["pl.Expr"], "pl.Expr"]) -> pa.Array:
    """Only those that are more than printable ASCII without padding."""
    labels = (labels.combine_chunks() if isinstance(labels, pa.ChunkedArray) else labels).cast(pa.large_string())
    is_padded = pc.or_(pc.starts_with(labels, " "), pc.ends_with(labels, " "))
    is_odd = pc.or_(is_padded, pc.invert(pc.ascii_is_printable(labels)))
    if not is_odd.true_count:
        return labels
    import polars as pl

    odd = pl.DataFrame({"label": labels.filter(is_odd)}).select(rewrite(pl.col("label"))).to_series()
    return pc.replace_with_mask(labels, is_odd, odd.rechunk().to_arrow())
