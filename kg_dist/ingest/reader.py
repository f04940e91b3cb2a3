"""What the readers of all formats share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence

import polars as pl

from kg_dist.config.schema import InputOptions
from kg_dist.core.errors import UserError
from kg_dist.ingest.columns import TRIPLES, Positions, Roles, header_doubts, quoted
from kg_dist.ingest.pieces import WHOLE, Piece, Tally
from kg_dist.ingest.sources import Source
from kg_dist.ingest.suspicions import row_doubts

_FOURTH_VALUES_KEPT = 5


class Reader(ABC):
    """Reads one source. Making one looks at the source's start only; each piece can then be read in any process."""

    def __init__(self, source: Source, options: InputOptions, roles: Roles = TRIPLES) -> None:
        self.source, self.options, self.roles = source, options, roles
        self.doubts: list[str] = []
        self.positions: Positions = tuple(range(len(roles.names)))
        self.header: Sequence[str] | None = None
        self.columns_are_guessed = False
        """Whether nothing but their order says what the columns are."""

    def pieces(self) -> list[Piece]:
        return [WHOLE]

    def read(self, piece: Piece, tally: Tally) -> Iterator[pl.DataFrame]:
        """Frames of the roles' columns as text, and `minus`, which says that the fourth column holds -1."""
        is_first = piece.start == 0
        for rows in self._rows(piece, tally):
            if rows.is_empty():
                continue
            minus = pl.lit(False)
            if "fourth" in rows.columns:
                rows = rows.with_columns(pl.col("fourth").fill_null("").str.strip_chars())
                minus = pl.col("fourth").is_in(["-1", "-1.0"])
                if len(tally.fourth_values) < _FOURTH_VALUES_KEPT:
                    tally.fourth_values.update(rows["fourth"].unique().head(_FOURTH_VALUES_KEPT))
            labels = pl.col(self.roles.names)
            rows = rows.select(labels.str.strip_chars() if self.options.trim else labels, minus=minus)
            if is_first and self.roles == TRIPLES:
                tally.doubts.update(self._doubts_about(rows))
            is_first = False
            yield rows

    @abstractmethod
    def _rows(self, piece: Piece, tally: Tally) -> Iterator[pl.DataFrame]:
        """Frames of the roles' columns, and `fourth` where the format has one. Bad rows are dealt with."""

    def _doubts_about(self, first_rows: pl.DataFrame) -> Iterator[str]:
        return row_doubts(first_rows) if self.columns_are_guessed else iter(())

    @property
    def _wanted(self) -> dict[str, int | None]:
        """The position of each role, and of the fourth column: the first that has no role."""
        wanted = dict(zip(self.roles.names, self.positions, strict=True))
        return wanted | {"fourth": min(set(range(4)) - set(self.positions))} if self.roles == TRIPLES else wanted

    @property
    def _is_whole(self) -> pl.Expr:
        required = pl.col(self.roles.names[: self.roles.required])
        filled = (required.str.strip_chars().str.len_bytes() > 0).fill_null(False)
        return pl.sum_horizontal(filled) >= self.roles.required - self.roles.gaps

    def _choose_among(self, names: Sequence[str]) -> None:
        """For formats whose columns always have names."""
        roles, self.header = self.roles, names
        if self.options.columns:
            self.positions = roles.choose(self.source.name, self.options.columns, names)
        elif recognised := roles.recognise(names):
            self.positions = recognised
            self.doubts += header_doubts(names, recognised) if roles == TRIPLES else ()
        elif len(names) < roles.fewest_fields:
            raise UserError(f"{self.source.name} has only the columns {quoted(names)}. It needs {_listed(roles)}.")
        else:
            self.columns_are_guessed = True
            self.doubts.append(f"took {quoted(names[:3])} for {_listed(roles)}. Choose otherwise with {roles.option}.")

    def _missing(self, row: dict[str, str | None]) -> str:
        return f"the {next(name for name in self.roles.names if not (row[name] or '').strip())} is missing"

    def _bad_rows(self, tally: Tally, count: int, first_fault: Callable[[], str], hint: str = "") -> None:
        """first_fault: gives the first one's place and what is wrong with it. Finding a line's number takes time."""
        if self.options.bad_rows == "refuse":
            raise UserError(f"{first_fault()}. Mend the row, or leave such rows out with input.bad_rows=skip.{hint}")
        tally.left_out["skipped"] += count


def _listed(roles: Roles) -> str:
    return f"{', '.join(roles.names[:-1])} and {roles.names[-1]}"
