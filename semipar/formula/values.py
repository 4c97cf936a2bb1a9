"""What a column means: numbers, a category, or a 0/1 indicator. Doubt is an error."""

import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from numbers import Number
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd
from pandas.api import types

from semipar.arrays import Array, numbered
from semipar.errors import DataError, listing, shown
from semipar.families import Family
from semipar.formula.frame import Frame, quoted, stacked
from semipar.formula.limits import MAX_LEVELS

_NUMBER_KINDS = {"floating", "integer", "mixed-integer-float", "decimal", "boolean", "empty"}
_DATE_KINDS = {"datetime64", "datetime", "date", "time", "timedelta64", "timedelta", "period"}
_WRITTEN_NUMBER = re.compile(r"\s*[-+−(]?[$€£]?\s*[.,]?\d[\d\s.,']*(?:[eE][-+]?\d+)?\s*[%$€£)]?\s*")
_WRITTEN_DATE = re.compile(r"\d{1,4}([-/.])\d{1,2}\1\d{1,4}(?:[ T].*)?")
_ANSWERS = {"1": 1.0, "1.0": 1.0, "true": 1.0, "yes": 1.0}
_ANSWERS |= {"0": 0.0, "0.0": 0.0, "false": 0.0, "no": 0.0}
#: What Stata and astype(str) write for a missing value.
_BLANKS = ("", ".", "nan")
#: Squares of larger numbers could overflow.
_LARGEST = 1e100


@dataclass(frozen=True, eq=False)
class Cells:
    """Some rows of a column or an expression, with what a message needs to point at them."""

    name: str
    values: pd.Series
    frame: Frame
    rows: Array

    @classmethod
    def of_column(cls, frame: Frame, name: str, rows: Array) -> Cells:
        """Some rows of one of the frame's columns."""
        values = frame.column(name).array
        values = values if len(rows) == len(frame) else values[rows]
        return cls(name, pd.Series(values, copy=False), frame, rows)

    def cleaned(self) -> pd.Series:
        """Float64 wherever the cells are beyond doubt numbers, else the cells as they are."""
        values, dtype = self.values, self.values.dtype
        if dtype == np.float64 or isinstance(dtype, pd.CategoricalDtype):
            return values
        if dtype.kind in "fiub" or self._kind() in _NUMBER_KINDS:
            try:
                return pd.Series(values.to_numpy(dtype=float))
            except OverflowError:
                raise DataError(
                    f"{shown(self.name)} holds a number of over 300 digits. Correct or drop it."
                ) from None
        # The first cell tells most text from numbers, at no cost.
        if self._kind() in ("string", "mixed", "mixed-integer") and _is_number(values.iloc[0]):
            codes, cells = self.distinct
            parsed = np.asarray(pd.to_numeric(cells, errors="coerce"), dtype=float)
            # Whole numbers kept as text may be codes, so only fractions settle the matter.
            if not np.isnan(parsed).any() and (parsed != np.round(parsed)).any():
                return pd.Series(parsed[codes])
        return values

    def numbers(self) -> Array:
        """The cells as finite numbers."""
        values = self.cleaned()
        values = values if values.dtype == np.float64 else self._parsed()
        return check_finite(np.array(values, dtype=float), self.name, self.frame, self.rows)

    def refuse_text(self, other_remedy: str = "") -> None:
        """Say why cells that are needed as numbers are not."""
        self._parsed(other_remedy)
        raise DataError(
            f"{shown(self.name)} holds numbers stored as text or as labels "
            f"({listing(self.distinct[1], 3)}). Convert it with pandas.to_numeric.{other_remedy}"
        )

    def indicator(self) -> Array:
        """The cells as 1 for selected and 0 for not."""
        cells, answers = self.distinct[1], self._answers()
        if (unclear := np.isnan(answers)).any():
            if self.name in cells:
                raise self._not_numbers(unclear, "")
            levels = [as_level(cell) for cell in cells]
            example = max(levels, key=str)
            raise DataError(
                f"The selection indicator {shown(self.name)} holds {listing(levels)}, so it is not "
                "clear which rows are selected. It must be 0/1, True/False or yes/no; else say "
                f"which value selects, as in I({quoted(self.name)} == {shown(example)})."
            )
        return answers

    def outcome(self, family: Family) -> tuple[Array, str]:
        """The cells as numbers within a family's bounds, and the cell that counts as one."""
        if family.is_binary and self.cleaned().dtype != np.float64:
            values = self._answers()
        else:
            values = self.numbers()
        if family.is_linear:
            return values, ""
        if (bad := ~((values >= family.bounds[0]) & (values <= family.bounds[1]))).any():
            example = shown(as_level(self.values.iloc[int(bad.argmax())]))
            name = quoted(self.name) if self.name in self.frame else self.name
            rule = (
                "0/1, True/False, yes/no or a share between 0 and 1. Recode it, or say which value "
                f"is the event, as in I({name} == {example})"
                if family.is_binary
                else "zero or more. Correct the row, or read such codes as missing"
            )
            raise DataError(
                f"The outcome {shown(self.name)} has {self._first(bad)}, but in a {family.name} "
                f"model it must be {rule}."
            )
        return (
            values,
            f"{self.name} = {str(as_level(self.values.iloc[int(values.argmax())])).strip()}",
        )

    def levels(self, declared: bool) -> list[Any]:
        """The levels that occur, in order. Text that ``C()`` did not declare gets more checks."""
        if not declared or self._kind() == "complex":
            self._refuse_dates_and_complex()
        _, cells = self.distinct
        if len(cells) > MAX_LEVELS:
            if not declared and _is_number(cells[0]):
                self.refuse_text()
            raise self._identifier(f"over {MAX_LEVELS:,} levels")
        levels = [as_level(cell) for cell in cells]
        self.check_spelling(fold_case=not declared)
        self.check_digits()
        if not declared:
            self._refuse_disguises(levels)
        size = self.frame.count(self.rows)
        if len(levels) > (size - 1 if declared else max(size / 2, 10)):
            raise self._identifier(f"{len(levels):,} levels in {size:,} rows")
        if isinstance(self.values.dtype, pd.CategoricalDtype):
            present = set(levels)
            return [as_level(cell) for cell in self.values.cat.categories if cell in present]
        return sorted(levels, key=lambda x: (0, x) if isinstance(x, Number) else (1, str(x)))

    def codes(self, levels: list[Any]) -> Array:
        """Each cell's position among the levels."""
        codes, cells = self.distinct
        known = {level: code for code, level in enumerate(levels)}
        found = np.array([known.get(cell, -1) for cell in cells], dtype=np.intp)[codes]
        if (found < 0).any():
            raise DataError(
                f"{shown(self.name)} holds {self._first(found < 0)}, which is not one of its "
                f"levels: {listing(levels, 12)}. Correct or drop the row."
            )
        return found

    def numbered(self) -> tuple[Array, pd.Index]:
        """Each cell's position among the sorted distinct cells, which row order cannot change."""
        dtype = self.values.dtype
        if isinstance(dtype, np.dtype) and dtype.kind in "iu" and dtype != np.uint64:
            codes, distinct = numbered(self.values.to_numpy())
            return codes, pd.Index(distinct)
        self.check_digits()
        codes, labels = self._factorised
        if isinstance(dtype, pd.CategoricalDtype):
            labels = labels.astype(dtype.categories.dtype)
        if labels.dtype.kind not in "fiubM":
            self.check_spelling(fold_case=False)
        order = np.argsort(
            labels.to_numpy() if labels.dtype.kind in "fiubM" else np.asarray(labels.map(str))
        )
        return np.argsort(order)[codes], labels[order]

    def check_digits(self) -> None:
        """Refuse labels stored as floats that are too long for neighbours to have stayed apart."""
        if self.values.dtype.kind != "f":
            return
        labels = self.values.to_numpy()
        if np.isfinite(labels).all() and np.spacing(np.abs(labels).max()) > 1:
            raise DataError(
                f"{shown(self.name)} holds labels such as {np.abs(labels).max():.0f} as "
                f"{labels.dtype}, which has too few digits to tell them apart. Read the column as "
                'whole numbers or text, as with dtype="Int64".'
            )

    def check_spelling(self, fold_case: bool) -> None:
        """Refuse text levels that are blank, or that look like one level typed in two ways."""
        spellings = defaultdict(list)
        for cell in self.distinct[1]:
            if isinstance(cell, str):
                key = normalize("NFKC", cell).strip().strip("\0\u200b\ufeff")
                spellings[key.casefold().rstrip(".") if fold_case else key].append(cell)
        twins = [cell for cells in spellings.values() if len(cells) > 1 for cell in cells]
        blanks = [cell for key in _BLANKS for cell in spellings[key] if cell.strip() in _BLANKS]
        if twins:
            raise DataError(
                f"{shown(self.name)} has levels that look like one level typed in two ways: "
                f"{listing(dict.fromkeys(twins + blanks))}. Tidy them with .replace(), or with "
                ".str.normalize('NFKC').str.strip().str.lower()."
            )
        if blanks:
            raise DataError(
                f"{shown(self.name)} holds {self._first(self.values.isin(blanks).to_numpy())}, "
                f"which would count as a value. If it means missing, read the file with "
                f"na_values=[{shown(blanks[0])}], or replace it with None."
            )

    def _answers(self) -> Array:
        """1 for each cell that says yes, 0 for no, and else NaN."""
        codes, cells = self.distinct
        return np.array([_ANSWERS.get(str(c).strip().casefold(), np.nan) for c in cells])[codes]

    def _parsed(self, other_remedy: str = "") -> Array:
        self._refuse_dates_and_complex()
        codes, cells = self.distinct
        parsed = np.asarray(pd.to_numeric(cells.astype(str), errors="coerce"), dtype=float)
        if np.isnan(parsed).any():
            raise self._not_numbers(np.isnan(parsed)[codes], other_remedy)
        return parsed[codes]

    def _refuse_disguises(self, levels: list[Any]) -> None:
        numeric = np.array([isinstance(level, Number) for level in levels])
        if isinstance(self.values.dtype, pd.CategoricalDtype):
            if numeric.any() and not numeric.all():
                raise DataError(
                    f"{shown(self.name)} mixes labels and numbers ({listing(levels)}), as Stata "
                    "data does when only some values have labels. For a number, read the file with "
                    f"convert_categoricals=False; for a category, write C({quoted(self.name)})."
                )
            return
        codes, cells = self.distinct
        if all(_WRITTEN_DATE.fullmatch(str(cell)) for cell in cells):
            raise self._dates()
        written = np.array([_is_number(cell) for cell in cells])
        numbers, words = self.rows[written[codes]], self.rows[~written[codes]]
        if written.mean() > 0.5 or self.frame.count(numbers) > self.frame.count(words):
            self.refuse_text(f" For a category, write C({quoted(self.name)}).")

    def _refuse_dates_and_complex(self) -> None:
        if self._kind() in _DATE_KINDS:
            raise self._dates()
        if self._kind() == "complex":
            raise DataError(f"{shown(self.name)} holds complex numbers. Use their real part.")

    def _dates(self) -> DataError:
        return DataError(
            f"{shown(self.name)} holds dates or times. Turn it into a number (a year, or days "
            f"since a start), or leave it out: under a dot, write . - {quoted(self.name)}."
        )

    def _identifier(self, levels: str) -> DataError:
        return DataError(
            f"{shown(self.name)} has {levels}, so it looks like "
            f"an identifier (the limit is {MAX_LEVELS:,} levels, and fewer than rows). Leave it "
            f"out: under a dot, write . - {quoted(self.name)}."
        )

    def _not_numbers(self, bad: Array, other_remedy: str) -> DataError:
        cell = str(self.values.iloc[int(bad.argmax())])
        if _WRITTEN_NUMBER.fullmatch(cell) and "," in cell:
            remedy = "Read the file with decimal=',' for decimal commas, or with thousands=','."
        elif cell.strip() == self.name:
            remedy = "The header line seems to be repeated there: drop that row."
        elif isinstance(self.values.dtype, pd.CategoricalDtype):
            remedy = "Recode it; for Stata's codes, read the file with convert_categoricals=False."
        else:
            remedy = "Recode it as a number, or read it as missing with na_values=."
        return DataError(
            f"{shown(self.name)} should hold numbers, but has {self._first(bad)}. "
            f"{remedy}{other_remedy}"
        )

    def _first(self, bad: Array) -> str:
        at = int(bad.argmax())
        cell = as_level(self.values.iloc[at])
        return f"{shown(cell)} in {self.frame.describe_rows(self.rows[at : at + 1])}"

    def _kind(self) -> str:
        values = self.values
        arrow = isinstance(values.dtype, pd.ArrowDtype)
        return types.infer_dtype(values.to_numpy(dtype=object) if arrow else values)

    @property
    def count(self) -> int:
        """The number of distinct cells."""
        return len(self._factorised[1])

    @cached_property
    def distinct(self) -> tuple[Array, Array]:
        """Each cell's position among the distinct cells, and those."""
        codes, cells = self._factorised
        return codes, np.asarray(cells, dtype=object)

    @cached_property
    def _factorised(self) -> tuple[Array, pd.Index]:
        try:
            return pd.factorize(self.values)
        except TypeError, NotImplementedError:
            raise DataError(
                f"{shown(self.name)} holds lists or other containers. Give each cell one value."
            ) from None


@dataclass(frozen=True, eq=False)
class FirstValues:
    """So many distinct cells of a column, or all that it has. It adds up over parts of the rows."""

    values: pd.Series
    count: int

    @classmethod
    def of(cls, column: pd.Series, count: int) -> FirstValues:
        """Those of some rows. The first few settle most columns."""
        for some in (column.iloc[: 100 * count], column):
            cells = some.astype(str) if some.dtype == object else some
            if len(found := some[~cells.duplicated().to_numpy()].dropna()) >= count:
                break
        return cls(found.iloc[:count].copy(), count)

    def __add__(self, other: FirstValues) -> FirstValues:
        both = stacked([self.values.to_frame(), other.values.to_frame()])
        return self.of(both.iloc[:, 0], self.count)


def _is_number(cell: Any) -> bool:
    return isinstance(cell, Number) or bool(_WRITTEN_NUMBER.fullmatch(str(cell)))


def as_level(cell: Any) -> Any:
    """Name the level 2.0 as 2, whether or not a missing value made the column float."""
    return int(cell) if isinstance(cell, float) and cell.is_integer() else cell


def check_finite(values: Array, name: str, frame: Frame, rows: Array) -> Array:
    """Refuse values that are infinite, undefined or too large to square."""
    if len(values) and not -_LARGEST < values.min() <= values.max() < _LARGEST:
        bad = ~(np.abs(values) < _LARGEST)
        where = rows[bad.reshape(len(rows), -1).any(axis=1)]
        raise DataError(
            f"{shown(name)} is {values[bad][0]:g} in {frame.describe_rows(where)}. Logarithms need "
            "positive values and divisors must not be zero: correct or drop such rows, or change "
            "the term."
        )
    return values
