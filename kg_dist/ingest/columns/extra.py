"""What a row may carry besides its triple: its truth, its weight and its time.

A cell such as `1,250` or `03/04/2020` has two meanings, and only the whole column shows which. So reading gives each
cell a value by the present `Conventions`, and notes an example of each spelling, from which `conventions_of` judges.
"""

import itertools
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import polars as pl

from kg_dist.config.schema import InputOptions
from kg_dist.core.errors import UserError
from kg_dist.ingest.advice import Misreading

YES = ("1", "+1", "1.0", "true", "t", "yes", "y", "positive", "pos", "correct", "wahr", "vrai")
NO = ("0", "-1", "0.0", "-1.0", "false", "f", "no", "n", "negative", "neg", "incorrect", "falsch", "faux")
ACCEPTED, REJECTED = ("added", "accepted", "accept"), ("removed", "rejected", "reject")
"""An update must not pass over a column of these."""
LARGEST_WEIGHT = 1e12
"""The optimisers square a gradient in 32 bits."""
_TEXT = pl.col("text")
_ISO = (
    r"^\+?(?P<year>\d{4})(?P<month>-\d\d)?(?P<day>-\d\d)?(?:[T ](?P<minute>\d\d:\d\d)(?P<second>:\d\d(?:\.\d+)?)?)?"
    r" ?(?:Z|UTC|(?P<offset>[+-]\d\d(?::?\d\d)?))?$"
)
_PLAIN_DAYS = ("%Y/%m/%d", "%Y-%m-%d", "%Y.%m.%d", "%d.%m.%Y", "%d %B %Y", "%d-%B-%Y", "%B %d, %Y", "%B %d %Y")
_HOURS = ("", " %H:%M", " %H:%M:%S%.f", " %I:%M %p", " %I:%M:%S %p")


class Conventions(NamedTuple):
    has_decimal_comma: bool = False
    years_are_dates: bool = False
    is_month_first: bool = False
    weighted: frozenset[str] = frozenset()
    """The relations whose rows must have a weight, since some of them do."""


def is_negation(column: str) -> bool:
    """Whether a column of that name says that a row is false, as Biolink's `negated` does."""
    return bool(re.fullmatch(r"(is[ _]?)?(negated|negation|negative|false|fake|wrong|incorrect)", column.lower()))


def speaks_of_truth(column: str) -> bool:
    """A column without a name is called by its position."""
    words = r"tru|label|class|valid|correct|verif|check|confirm|accept|fact|holds|positive|^(y|ok|\d+|column_?\d+)$"
    return is_negation(column) or bool(re.search(words, column.lower()))


def truths(texts: pl.Series, is_negation: bool) -> pl.Series:
    """Null where a text is neither. is_negation: the column says that a row is false, and is empty otherwise."""
    meanings = dict.fromkeys(YES, not is_negation) | dict.fromkeys((*NO, *[""] * is_negation), is_negation)
    return texts.fill_null("").str.to_lowercase().replace_strict(meanings, default=None, return_dtype=pl.Boolean)


def weights(texts: pl.Series, decimal: str | None, conventions: Conventions, examples: dict[str, str]) -> pl.Series:
    """With their signs, and null for no number. decimal: the user's choice of mark."""
    bare = _TEXT.str.replace("\u2212", "-").str.strip_chars("$€£% \u00a0")

    def read_with(mark: str, other: str) -> pl.Expr:
        gap = f"[{other}'\u2019\\s]"
        is_grouped = bare.str.contains(rf"^[-+]?[1-9]\d{{0,2}}({gap}\d{{3}})+([{mark}]\d*)?$")
        digits = pl.when(is_grouped).then(bare.str.replace_all(gap, "")).when(~bare.str.contains(gap)).then(bare)
        return _number(digits.str.replace(",", ".")) / pl.when(_TEXT.str.ends_with("%")).then(100).otherwise(1)

    cells = _distinct(texts).with_columns(point=read_with(".", ","), comma=read_with(",", "."))
    point, comma = pl.col("point"), pl.col("comma")
    spellings = {
        "decimal point": point.is_not_null() & comma.is_null(),
        "decimal comma": comma.is_not_null() & point.is_null(),
        "either comma": (point != comma) & _TEXT.str.contains(","),
        "either point": (point != comma) & ~_TEXT.str.contains(","),
    }
    value = pl.coalesce(comma, point) if conventions.has_decimal_comma else pl.coalesce(point, comma)
    value = pl.col(decimal) if decimal else value
    return _looked_up(texts, cells, pl.when(value.abs() <= LARGEST_WEIGHT).then(value), spellings, examples)


def times(texts: pl.Series, time_format: str | None, conventions: Conventions, examples: dict[str, str]) -> pl.Series:
    """A number as it is, and a date as microseconds since 1970. A date without an offset is in UTC."""
    cells = _distinct(texts)
    if time_format:
        cells = cells.with_columns(date=_dates(cells["text"], [time_format]))
        return _looked_up(texts, cells, pl.col("date"), {"date": pl.col("date").is_not_null()}, examples)
    is_year, is_month = _TEXT.str.contains(r"^\d{4}$"), _TEXT.str.contains(r"^\d{4}\.(0?[1-9]|1[012])$")
    # 01022014 and 05.2020 are dates, which would sort wrongly as numbers.
    is_date = _TEXT.str.contains(r"^0\d(\d{4,}|\.\d{4})$") | (is_year & conventions.years_are_dates)
    cells = cells.with_columns(number=pl.when(~is_date).then(_number(_TEXT)))
    number, date, day_first, month_first = map(pl.col, ("number", "date", "day first", "month first"))
    days = {"date": _PLAIN_DAYS, "day first": ("%d/%m/%Y", "%d-%m-%Y"), "month first": ("%m/%d/%Y", "%m-%d-%Y")}
    rest = cells.select(pl.when(number.is_null()).then(_TEXT)).to_series()
    iso = _dates(_completed(rest), ["%Y-%m-%dT%H:%M:%S%.f%#z"])
    rest = pl.select(pl.when(iso.is_null()).then(rest)).to_series()
    spelt = {name: _dates(rest, map("".join, itertools.product(each, _HOURS))) for name, each in days.items()}
    cells = cells.with_columns(**spelt).with_columns(date.fill_null(iso))
    spellings = {
        "year": is_year,
        "month": is_month & _TEXT.str.contains(r"\.\d\d"),
        "number": number.is_not_null() & ~is_year & ~is_month,
        "fraction": is_month,
        "date": pl.coalesce(date, day_first, month_first).is_not_null(),
        "day first": day_first.is_not_null() & month_first.is_null(),
        "month first": month_first.is_not_null() & day_first.is_null(),
        "either first": day_first != month_first,
    }
    ordered = (month_first, day_first) if conventions.is_month_first else (day_first, month_first)
    return _looked_up(texts, cells, pl.coalesce(number, date, *ordered), spellings, examples)


def one_time(given: object, what: str, kind: str | None, time_format: str | None) -> float:
    """As `times` gives it. kind: whether the graph has `numbers` or `dates`. An ISO date needs no format."""
    for each in dict.fromkeys([time_format, None]):
        seen: dict[str, str] = {}
        (time,) = times(pl.Series([str(given).strip()]), each, Conventions(years_are_dates=kind == "dates"), seen)
        if time is not None and kind_of_times(seen) == kind and "either first" not in seen:
            return time
    example = "a date, such as 2024-03-01 or 2024-03-01T12:30" if kind == "dates" else "a number"
    raise UserError(f"{what}={str(given)[:40]} is not one of this graph's times. Give {example}.")


def conventions_of(seen: Mapping[str, str], options: InputOptions, has_semicolons: bool) -> Conventions:
    """seen: an example of each spelling, with its file."""
    rivals = [("day first", "month first"), ("date", "number"), ("date", "fraction")]
    for one, other in rivals + [("decimal point", "decimal comma")] * (not options.decimal):
        if one in seen and other in seen:
            raise UserError(f"One column mixes {seen[one]} with {seen[other]}. Write its values all one way.")
    if not options.decimal and seen.keys().isdisjoint({"decimal point", "decimal comma"}):
        # A spreadsheet writes semicolons where the comma is the decimal mark.
        for mark in filter(lambda mark: f"either {mark}" in seen, ("comma", "point")[: 1 + has_semicolons]):
            likelier, other = ("comma", "point") if has_semicolons else ("point", "comma")
            cause = f"The {mark} in the weight {seen[f'either {mark}']} may group thousands, or start decimals"
            raise Misreading(cause, {"decimal": likelier}, f"For a decimal {other}, give input.decimal={other}")
    if "month" in seen and "number" not in seen:
        cause = f"The time {seen['month']} looks like a month, and as numbers October would come before February"
        raise Misreading(cause, {"time_format": "%Y.%m"}, "If they are fractions of years, write them with 3 decimals")
    if "either first" in seen and seen.keys().isdisjoint({"day first", "month first"}):
        text = seen["either first"]
        spelling = text.split("'")[1].upper()
        day_first = ("%d/%m/%Y" if "/" in text[:4] else "%d-%m-%Y") + _HOURS[
            min(2, spelling.count(":")) + 2 * spelling.endswith("M")
        ]
        cause = f"No date shows whether the day or the month comes first in {text}"
        raise Misreading(cause, {"time_format": day_first}, "If it is the month, swap %d and %m")
    return Conventions(
        has_decimal_comma="decimal comma" in seen and not seen.keys().isdisjoint({"either comma", "either point"}),
        years_are_dates="year" in seen and "date" in seen,
        is_month_first="month first" in seen,
    )


def kind_of_times(seen: Mapping[str, str]) -> str | None:
    return "dates" if "date" in seen else None if seen.keys().isdisjoint({"year", "number", "fraction"}) else "numbers"


def numbers(texts: pl.Series) -> pl.Series:
    """Null where a text is no finite number."""
    return pl.select(_number(pl.lit(texts))).to_series()


def describe_fault(extra_column: str, text: str | None, time_format: str | None) -> str:
    if not text:
        return f"the {extra_column} is missing"
    wanted = {
        "truth": "1, 0, -1, true, false, yes or no",
        "weight": f"a number from 0 to {LARGEST_WEIGHT:.0e}",
        "time": f"a date in input.time_format={time_format}"
        if time_format
        else "a number, or a date with its whole year (other spellings need input.time_format, such as %d/%m/%y)",
    }
    return f"the {extra_column} {text[:40]!r} is not {wanted[extra_column]}"


def _number(text: pl.Expr) -> pl.Expr:
    value = text.cast(pl.Float64, strict=False)
    return pl.when(value.is_finite()).then(value + 0.0)


def _distinct(texts: pl.Series) -> pl.DataFrame:
    return texts.drop_nulls().unique(maintain_order=True).to_frame("text")


def _looked_up(
    texts: pl.Series, cells: pl.DataFrame, value: pl.Expr, spellings: dict[str, pl.Expr], examples: dict[str, str]
) -> pl.Series:
    found = cells.select(**{name: _TEXT.filter(is_spelt).first() for name, is_spelt in spellings.items()})
    examples |= {name: text for name, text in found.row(0, named=True).items() if text and name not in examples}
    return texts.replace_strict(cells["text"], cells.select(value).to_series(), default=None, return_dtype=pl.Float64)


def _completed(texts: pl.Series) -> pl.Series:
    """ISO dates of any precision. A part that is unknown, as `##` or Wikidata's `00`, starts its period."""
    known = (
        texts.str.replace_all("#", "0")
        .str.replace(r"^(\+?\d{4})-00", "${1}-01")
        .str.replace(r"^(\+?.{7})-00", "${1}-01")
    )
    defaults = {"month": "-01", "day": "-01", "minute": "00:00", "second": ":00", "offset": "Z"}
    month, day, *clock = (pl.col(part).fill_null(default) for part, default in defaults.items())
    parts = known.str.extract_groups(_ISO).struct.unnest()
    return parts.select(pl.concat_str("year", month, day, pl.lit("T"), *clock)).to_series()


def _dates(texts: pl.Series, formats: Iterable[str]) -> pl.Series:
    """By the first format that fits."""
    found = pl.repeat(None, len(texts), dtype=pl.Float64, eager=True)
    for each in formats:
        if found.count() == texts.count():
            break
        try:
            day = " %d" * bool(re.fullmatch(r"(%[YymbB]|[^%])+", each))  # A month starts on its first.
            dates = (texts + " 1" if day else texts).str.to_datetime(
                each.replace(".%f", "%.f") + day, time_unit="us", strict=False
            )
        except pl.exceptions.PolarsError as error:
            raise UserError(
                f"input.time_format={each} cannot be used: {str(error).splitlines()[0].rstrip('.')}. "
                "Write it like %d/%m/%Y or %m/%d/%Y %H:%M."
            ) from None
        # %Y also takes two digits, and would put 01/06/98 in the first century.
        found = found.fill_null(pl.select(pl.when(dates.dt.year().abs() >= 100).then(dates.dt.epoch("us"))).to_series())
    return found
