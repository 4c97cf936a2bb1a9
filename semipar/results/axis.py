"""Points on a curve's axis: from the user's units to what stands inside ``s()``."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from semipar.arrays import Array
from semipar.distribution import Distribution, range_at
from semipar.errors import DataError, FormulaError
from semipar.formula.design import build_design
from semipar.formula.frame import Frame
from semipar.formula.index import Index
from semipar.formula.parse import parse
from semipar.partitions.lazy import by_row
from semipar.sample import Sample
from semipar.smoothers.bases import thinned
from semipar.terms.smooth import Smooth

_GRID_POINTS = 100


@dataclass(frozen=True, eq=False)
class Axis:
    """A curve's variables, and the data behind them on all the rows of its equation."""

    smooth: Smooth
    #: ``None`` for a selection index.
    term: Index | None
    raw: pd.DataFrame

    @property
    def variable(self) -> str | None:
        """The one data column that the index is a transformation of, if there is one."""
        if self.term is None or len(self.term.factors) > 1 or len(self.term.variables) > 1:
            return None
        return self.term.variables[0] if self.term.factors[0].expression else None

    @cached_property
    def seen(self) -> Array:
        """The rows of a curve in one variable, in the user's units."""
        if self.variable is None:
            return self.smooth.index[:, 0]
        return by_row(_column, self.raw, self.variable)[self.smooth.rows]

    @cached_property
    def _spread_and_middle(self) -> tuple[float, float]:
        return self.seen.std(), Distribution.of(self.seen).landmarks(3)[1]

    def grid(self, count: int = _GRID_POINTS) -> Array:
        """Points across the data, in the user's units, at even steps of the index."""
        if self.variable is None:
            return np.linspace(*self.smooth.ends, count)[:, 0]
        nodes = thinned(Distribution.of(self.seen).distinct, _GRID_POINTS)
        fine = np.unique(np.linspace(nodes[:-1], nodes[1:], _GRID_POINTS))
        steps = np.abs(self._change(fine[1:], fine[:-1]))
        way = np.append(0, np.cumsum(steps + 1e-12 * steps.sum()))
        return np.interp(np.linspace(0, way[-1], count), way, fine)

    def points(self, at: Any) -> tuple[pd.Index, Array]:
        """Labels for some points, and the index there."""
        seen, variable = self.smooth.index, self.variable
        if variable is not None:
            values = self._values(at)
            labels = at.index if isinstance(at, pd.DataFrame) else pd.Index(values, name=variable)
            return labels, self._index(values)
        if self.term is not None and _is_frame(at):
            frame = Frame(at)
            return frame.labels, self.term.new_values(frame)
        if at is None:
            at = (
                self.grid()
                if seen.shape[1] == 1
                else thinned(np.unique(seen, axis=0), _GRID_POINTS)
            )
        points = _numbers(at, seen.shape[1])
        if seen.shape[1] > 1:
            return pd.MultiIndex.from_arrays(points.T), points
        period = self.smooth.period
        return pd.Index(points[:, 0], name=self.smooth.name), points % period if period else points

    def derivatives(self, at: Any) -> tuple[Array | float, Array | float]:
        """The index's first and second derivative in the user's variable."""
        if self.variable is None:
            return 1.0, 0.0
        values, (spread, middle) = self._values(at), self._spread_and_middle
        step = 1e-5 * np.where(values == 0, spread, np.minimum(np.abs(values), spread))
        # Towards the middle of the data, where the transformation is sure to exist.
        step = np.copysign(step, middle - values)
        near, far = self._change(values + step, values), self._change(values + 2 * step, values)
        # A root at zero has no slope, and rises by far less in the second step than in the first.
        near = np.where(np.abs(far) < 1.9 * np.abs(near), np.nan, near)
        return (4 * near - far) / (2 * step), (far - 2 * near) / step**2

    def seen_at(self, index: Array) -> Array:
        """Some of the index's own values, in the user's units."""
        if self.variable is None:
            return index[:, 0]
        distinct, places = np.unique(index[:, 0], return_inverse=True)
        return range_at(distinct, self.smooth.index[:, 0], self.seen)[1][places]

    def columns(self, terms: str, values: Array) -> Array:
        """Some terms of a formula in the curve's variable, at some of its values."""
        name = self.variable or self.smooth.name
        parsed = parse(f"_outcome ~ {terms}")
        if any(
            (parsed.smooths, parsed.effects, parsed.selection, parsed.instruments, parsed.offsets)
        ):
            raise FormulaError(
                f'against takes terms in {name} alone, as in "{name} + log({name})".'
            )
        try:
            sample = build_design(parsed, {"_outcome": values, name: values}, {})[1]
        except FormulaError as error:
            cause = str(error).splitlines()[0].partition(". ")[0].rstrip(".")
            raise FormulaError(f"against takes terms in {name} alone. {cause}.") from None
        assert isinstance(sample, Sample)
        return sample.linear.matrix

    def _values(self, at: Any) -> Array:
        assert self.variable is not None
        at = Frame(at).column(self.variable) if _is_frame(at) else at
        return _numbers(self.grid() if at is None else at, 1)[:, 0]

    def _index(self, values: Array) -> Array:
        assert self.term is not None
        return self.term.new_values(Frame({self.variable: values}))

    def _change(self, after: Array, before: Array) -> Array:
        change, period = (self._index(after) - self._index(before))[:, 0], self.smooth.period
        return change - period * np.round(change / period) if period else change


def _column(raw: pd.DataFrame, name: str) -> Array:
    return np.asarray(raw[name], dtype=float)


def _is_frame(at: Any) -> bool:
    return isinstance(at, dict) or hasattr(at, "columns")


def _numbers(at: Any, columns: int) -> Array:
    try:
        points = np.array(at, dtype=float, ndmin=1)
    except ValueError, TypeError:
        raise DataError(
            "at must hold numbers: the points at which to evaluate the curve."
        ) from None
    if points.ndim == 1 and (columns == 1 or len(points) == columns):
        points = points.reshape(-1, columns)
    if points.shape[1:] != (columns,):
        raise DataError(f"at must have {columns} column(s), but its shape is {points.shape}.")
    return points
