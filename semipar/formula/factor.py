"""One factor of a term: a column or an expression, and what it learnt at the fit."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from formulaic import FactorValues

from semipar.arrays import Array
from semipar.errors import DataError, FormulaError, SemiparError, shown
from semipar.families import Family
from semipar.formula.expression import Expression
from semipar.formula.frame import Frame
from semipar.formula.functions import Declared, UndefinedError
from semipar.formula.parse import Span
from semipar.formula.values import Cells, check_finite


@dataclass(frozen=True, eq=False)
class Category:
    """A factor's values as a category with fixed levels."""

    values: pd.Categorical
    contrasts: Any


class Factor:
    """Turns rows of a frame into numbers or a category, the same way for new rows."""

    __slots__ = (
        "_ordered",
        "_probes",
        "base",
        "expression",
        "jumps",
        "label",
        "learnt",
        "levels",
        "variables",
    )

    def __init__(self, source: str | Expression) -> None:
        self.expression = None if isinstance(source, str) else source
        self.label = source if isinstance(source, str) else source.label
        self.variables = (source,) if isinstance(source, str) else tuple(source.variables)
        self.levels: list[Any] | None = None
        #: The base level, if the formula sets one.
        self.base: Any = None
        self.learnt = self._ordered = False
        #: Whether it is a category or a comparison, and so has no slope in its variables.
        self.jumps = False
        self._probes: list[tuple[dict[str, pd.Series], Any]] = []

    @classmethod
    def read(cls, span: Span, frame: Frame, scope: Mapping[str, Any]) -> Factor:
        """Bind a token of the formula to a column or an expression."""
        text = span.text
        if text[0] == "`" == text[-1] and text[1:-1] in frame:
            return cls(text[1:-1])
        if text in frame and text.replace(".", "_").isidentifier():
            return cls(text)
        expression = Expression(span, frame, scope)
        bare = text.isidentifier() and expression.variables == [text]
        return cls(text if bare else expression)

    def numbers(self, frame: Frame, rows: Array) -> Array:
        """One column of numbers, for an outcome or a smoothed variable."""
        return self._one_column(frame, rows).numbers()

    def labels(self, frame: Frame, rows: Array) -> Cells:
        """One column of labels, for fixed effects."""
        if self.is_plain_category:
            return Cells.of_column(frame, self.variables[0], rows)
        return self._one_column(frame, rows)

    @property
    def is_plain_category(self) -> bool:
        """Whether it is ``C()`` of a column, without options."""
        return bool(self.expression and self.expression.only_labels and not self.expression.options)

    def indicator(self, frame: Frame, rows: Array) -> Array:
        """One column of zeros and ones."""
        return self._one_column(frame, rows).indicator()

    def outcome(self, frame: Frame, rows: Array, family: Family) -> tuple[Array, str]:
        """One column within a family's bounds, and the cell that counts as one."""
        return self._one_column(frame, rows).outcome(family)

    def values(self, frame: Frame, rows: Array) -> Array | dict[Any, Array] | Category:
        """Numbers, named columns of numbers, or a category."""
        result = self._evaluate(frame, rows)
        learnt, self.learnt = self.learnt, True
        if isinstance(result, dict):
            return {
                name: check_finite(np.asarray(column, dtype=float), self.label, frame, rows)
                for name, column in result.items()
            }
        declared = result if isinstance(result, Declared) else None
        cells = Cells(self.label, declared.data if declared else result, frame, rows)
        if not learnt and (declared or cells.cleaned().dtype != np.float64):
            self.levels = cells.levels(declared=declared is not None)
            if declared and declared.levels is not None:
                self.levels = [level for level in declared.levels if level in self.levels]
            base = getattr(declared.contrasts, "base", None) if declared else None
            self.base = base if base in self.levels else None
        self.jumps = self.levels is not None or bool(self.expression and cells.values.dtype == bool)
        if self.levels is None:
            return cells.numbers()
        category = pd.Categorical.from_codes(
            cells.codes(self.levels), pd.Index(self.levels, dtype=object, tupleize_cols=False)
        )
        return Category(category, declared.contrasts if declared else None)

    def cells(self, frame: Frame, rows: Array) -> Cells | None:
        """Its cells, unless their type shows that they are numbers."""
        result = self._evaluate(frame, rows)
        if isinstance(result, dict) or (
            isinstance(result, pd.Series) and result.dtype.kind in "fiub"
        ):
            return None
        return Cells(self.label, _first_column(result), frame, rows)

    def check_row_wise(self, harm: str) -> None:
        """Refuse an expression whose value depends on the other rows."""
        for columns, expected in self._probes:
            assert self.expression is not None
            try:
                alone = _first_column(_shaped(self.expression(columns), 1)).iloc[0]
                same = (
                    np.isclose(alone, expected, 1e-9, 0) if _is_float(alone) else alone == expected
                )
            except SemiparError:
                raise
            except Exception:  # The formula is the user's code, and may raise anything.
                same = False
            if self._ordered or not same:
                raise FormulaError(
                    f"{shown(self.label)} depends on all the rows that it is given, so {harm}. "
                    "Use center(x) or scale(x), which remember the fit, or compute the term as a "
                    "column."
                )

    def _one_column(self, frame: Frame, rows: Array) -> Cells:
        result = self._evaluate(frame, rows)
        if not isinstance(result, pd.Series):
            raise FormulaError(
                f"{shown(self.label)} is a category or has several columns, but an outcome, a "
                "smoothed variable or the slope of fe() must be one column of numbers."
            )
        return Cells(self.label, result, frame, rows)

    def _evaluate(self, frame: Frame, rows: Array) -> Any:
        cells = {name: Cells.of_column(frame, name, rows) for name in self.variables}
        if self.expression is None:
            return cells[self.label].values
        if self.expression.only_labels:
            columns, text = {name: column.values for name, column in cells.items()}, []
        else:
            # A copy, because a user's function may write to its argument.
            columns = {name: column.cleaned().copy() for name, column in cells.items()}
            text = [cells[name] for name, column in columns.items() if column.dtype != np.float64]
        try:
            result = _shaped(self.expression(columns), len(rows))
        except SemiparError:
            raise
        except Exception as error:  # The formula is the user's code, and may raise anything.
            if isinstance(error, UndefinedError) and len(error.args[0]) == len(rows):
                raise self._undefined(frame, rows[error.args[0]]) from None
            for column in text:
                column.refuse_text()
            raise self.expression.failure(error) from None
        for column in () if isinstance(result, Declared) else text:
            column.check_spelling(fold_case=".str" not in self.label)
        first = _first_column(result)
        self._ordered = self._ordered if self._probes else self._uses_order(columns, first)
        if self._ordered and (len(rows) < len(frame) or first.isna().any()):
            cause = "would skip the rows that the model drops"
            raise self.expression.span.error(
                f"This term depends on the order of the rows, and "
                f"{cause if len(rows) < len(frame) else 'has no value in some of them'}. Compute "
                "it as a column first; rows where it is missing are then dropped."
            )
        if first.isna().any():
            raise self._undefined(frame, rows[first.isna().to_numpy()])
        if not self.expression.only_labels:
            self._probes = self._probes or _probes(columns, Cells(self.label, first, frame, rows))
        return result

    def _uses_order(self, columns: dict[str, pd.Series], result: pd.Series) -> bool:
        """Whether shuffled rows get other values, as from a lag or a running sum."""
        if self.expression is None or not self.expression.may_use_order:
            return False
        order = np.random.default_rng(0).permutation(len(result))
        shuffled = {name: pd.Series(column.array[order]) for name, column in columns.items()}
        try:
            again = _first_column(_shaped(self.expression(shuffled), len(order))).to_numpy()
        except Exception:  # The formula is the user's code, and may raise anything.
            return True
        expected = result.to_numpy()[order]
        if expected.dtype.kind != "f":
            return not pd.Series(again).equals(pd.Series(expected))
        slack = 1e-9 * np.abs(expected[np.isfinite(expected)]).max(initial=0)
        return not np.allclose(again, expected, 0, slack, equal_nan=True)

    def _undefined(self, frame: Frame, rows: Array) -> DataError:
        return DataError(
            f"{shown(self.label)} has no value in {frame.describe_rows(rows)}, as when it takes a "
            "logarithm or root of a negative number, or a lag. Correct or drop such rows, or "
            "compute the term as a column."
        )


def variables_of(factors: Iterable[Factor]) -> tuple[str, ...]:
    """The columns that some factors are computed from, each once and in order."""
    return tuple(dict.fromkeys(name for factor in factors for name in factor.variables))


def _is_float(value: Any) -> bool:
    return isinstance(value, float | np.floating)


def _shaped(result: Any, rows: int) -> pd.Series | Declared | dict[Any, pd.Series]:
    """Bring whatever an expression returned into one of three forms."""
    if isinstance(result, Declared):
        data = _shaped(result.data, rows)
        if not isinstance(data, pd.Series):
            raise TypeError("C() takes one column")
        return Declared(data, result.contrasts, None if result.levels is None else [*result.levels])
    names = None
    if isinstance(result, FactorValues):
        names, result = result.__formulaic_metadata__.column_names, result.__wrapped__
    if isinstance(result, pd.DataFrame):
        result = dict(result.items())
    if isinstance(result, np.ndarray) and result.ndim == 2:
        result = dict(zip(names or range(result.shape[1]), result.T, strict=True))
    if isinstance(result, dict) and result:
        columns = {name: np.asarray(column, dtype=float) for name, column in result.items()}
        if any(column.ndim > 1 for column in columns.values()):
            raise TypeError("it has several columns inside a function that takes one")
        return {name: _shaped(column, rows) for name, column in columns.items()}
    if np.shape(result) != (rows,):
        raise TypeError("it does not give one value for each row")
    return result if isinstance(result, pd.Series) else pd.Series(result)


def _first_column(result: Any) -> pd.Series:
    if isinstance(result, dict):
        return next(iter(result.values()))
    return result.data if isinstance(result, Declared) else result


def _probes(columns: dict[str, pd.Series], cells: Cells) -> list[Any]:
    """The rows where the result, or a variable, is lowest and highest, to be evaluated alone."""
    result = cells.values
    ranks = result.to_numpy() if result.dtype.kind in "fiub" else cells.distinct[0]
    numbers = [ranks, *(own.to_numpy() for own in columns.values() if own.dtype == np.float64)]
    return [
        ({name: pd.Series(col.array[[at]]) for name, col in columns.items()}, result.iloc[at])
        for at in {int(at) for own in numbers for at in (own.argmin(), own.argmax())}
    ]
