"""What a row may carry besides its triple: its truth, its weight and its time."""

import re

import polars as pl

from kg_dist.core.errors import UserError

YES = ("1", "+1", "1.0", "true", "t", "yes", "y", "positive", "pos", "correct")
NO = ("0", "-1", "0.0", "-1.0", "false", "f", "no", "n", "negative", "neg", "incorrect")
LARGEST_WEIGHT = 1e12
"""The optimisers square a gradient in 32 bits."""
_ISO = (
    r"^\+?(?P<month>\d{4}-\d\d)(?P<day>-\d\d)?(?:[T ](?P<minute>\d\d:\d\d)(?P<second>:\d\d(?:\.\d+)?)?)?"
    r" ?(?:Z|UTC|(?P<offset>[+-]\d\d(?::?\d\d)?))?$"
)


def is_negation(column: str) -> bool:
    """Whether a column of that name says that a row is false, as Biolink's `negated` does."""
    return bool(re.fullmatch(r"(is[ _]?)?(negated|negation|negative|false|fake|wrong|incorrect)", column.lower()))


def truths(texts: pl.Series, is_negation: bool) -> pl.Series:
    """Null where a text is neither. is_negation: the column says that a row is false, and is empty otherwise."""
    meanings = dict.fromkeys(YES, not is_negation) | dict.fromkeys((*NO, *[""] * is_negation), is_negation)
    return texts.fill_null("").str.to_lowercase().replace_strict(meanings, default=None, return_dtype=pl.Boolean)


def weights(texts: pl.Series) -> pl.Series:
    values = numbers(texts)
    return pl.select(pl.when(values.is_between(0, LARGEST_WEIGHT)).then(values.cast(pl.Float32))).to_series()


def times(texts: pl.Series, time_format: str | None) -> pl.Series:
    """A number as it is, and a date as microseconds since 1970. A date without an offset is in UTC."""
    # 01022014 and 05.2020 are dates, which would sort wrongly as numbers.
    is_number = ~texts.str.contains(r"^0\d(\d{4,}|\.\d{4})$") & (not time_format)
    plain = pl.select(pl.when(is_number).then(numbers(texts))).to_series()
    if not plain.has_nulls():
        return plain
    distinct = texts.drop_nulls().unique()
    try:
        dates = _dates(distinct if time_format else _completed(distinct), time_format or "%Y-%m-%dT%H:%M:%S%.f%#z")
    except pl.exceptions.PolarsError as error:
        raise UserError(
            f"input.time_format={time_format} cannot be used: {str(error).splitlines()[0].rstrip('.')}. "
            "Write it like %d/%m/%Y or %m/%d/%Y %H:%M."
        ) from None
    return plain.fill_null(texts.replace_strict(distinct, dates, default=None, return_dtype=pl.Float64))


def numbers(texts: pl.Series) -> pl.Series:
    """Null where a text is no finite number."""
    values = texts.cast(pl.Float64, strict=False)
    return pl.select(pl.when(values.is_finite()).then(values + 0.0)).to_series()


def describe_fault(extra_column: str, text: str | None, time_format: str | None) -> str:
    if not text:
        return f"the {extra_column} is missing"
    wanted = {
        "truth": "1, 0, -1, true, false, yes or no",
        "weight": f"a number from 0 to {LARGEST_WEIGHT:.0e}",
        "time": f"a date in input.time_format={time_format} (ISO dates need no format)"
        if time_format
        else "an ISO date or a number (other spellings need input.time_format, such as %d/%m/%Y)",
    }
    return f"the {extra_column} {text[:40]!r} is not {wanted[extra_column]}"


def _completed(texts: pl.Series) -> pl.Series:
    """ISO dates of any precision, down to the second and the offset."""
    defaults = {"day": "-01", "minute": "00:00", "second": ":00", "offset": "Z"}
    day, minute, second, offset = (pl.col(part).fill_null(default) for part, default in defaults.items())
    parts = texts.str.extract_groups(_ISO).struct.unnest()
    return parts.select(pl.concat_str("month", day, pl.lit("T"), minute, second, offset)).to_series()


def _dates(texts: pl.Series, time_format: str) -> pl.Series:
    dates = texts.str.to_datetime(time_format.replace(".%f", "%.f"), time_unit="us", strict=False)
    # %Y also takes two digits, and would put 01/06/98 in the first century.
    return pl.select(pl.when(dates.dt.year().abs() >= 100).then(dates.dt.epoch("us").cast(pl.Float64))).to_series()
