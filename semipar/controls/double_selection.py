"""Double selection (Belloni, Chernozhukov and Hansen 2014), for a coefficient or a curve.

A term's controls are those that predict the outcome without it, and those that predict the term.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import compress

import numpy as np
from scipy import special

from semipar.arrays import Array, canonical_order, row_norms
from semipar.controls.candidates import USED_UP, Candidates
from semipar.controls.forward import Selection
from semipar.inference.series_model import SeriesRegression
from semipar.sample import Sample
from semipar.terms.layout import Layout
from semipar.terms.linear import INTERCEPT, affordable_columns
from semipar.terms.smooth import SeriesTerm

#: The number of noise columns that the outcome's selection is expected to admit.
_FALSE_ENTRIES = 0.5
#: A term's own selection may admit one for so many rows, which lengthens its interval by about 5%.
_ROWS_PER_FALSE_ENTRY = 90
#: Nor is any entry test looser than this level.
_LOOSEST = 0.05
#: Among fewer candidates than this, the entry test is that for so many.
_LEAST_CANDIDATES = 20
#: A control is near the limit of detection if its t statistics are within so many times that limit.
_NEAR_LIMIT = 2.2
#: The bias, in standard errors, that such controls must remove for more to be expected below them.
_TELLING_BIAS = 0.6
#: Going further ends at this share of the term's residual squares, which lengthens its interval by
#: 1.8, or when no t squared passes this.
_FURTHER_SHARE, _FURTHER_GAIN = 0.3, 2.0
#: So many terms may be hiding their confounders from the Lasso; as many parts of a curve lead.
_LEADING = 2


class DoubleSelection:
    """Chooses controls among a sample's terms.

    ``curves`` has every curve at the size at which it serves as a control, and ``always`` the terms
    that are controls whatever the data say.
    """

    def __init__(self, sample: Sample, curves: Mapping[str, SeriesTerm], always: Layout) -> None:
        self.sample, self.curves, self.always = sample, curves, always
        linear, root = sample.linear, sample.root_weights
        self._response = sample.response * root
        blocks = [_smooth_to_rough(term, root) for term in curves.values()]
        centre = linear.matrix.mean(axis=0) * linear.intercept
        self._rows = np.concatenate([*blocks, (linear.matrix - centre).T * root])
        sizes = [*map(len, blocks), *map(len, linear.columns_of.values())]
        self._groups = np.repeat(np.arange(len(sizes)), sizes)
        #: The name of each row's curve or coefficient.
        self._names = [key for key, rows in zip(curves, blocks, strict=True) for _ in rows] + [
            *linear.names
        ]
        self._order = canonical_order(sample.response, self._rows[:20].T)
        self._width = len(self._groups) / len(sizes)
        self._selections: dict[str, Selection] = {}
        self._found: dict[str, list[str]] = {}

    def layout(self, names: Sequence[str]) -> Layout:
        """Some coefficients or curves, each after its controls."""
        linear = self.sample.linear
        chosen = [
            control for name in names for control in self.controls(name) if control not in names
        ]
        chosen = list(dict.fromkeys([*chosen, *names]))
        support = [linear.positions[name] for name in chosen if name in linear.positions]
        curves = {key: self.curves[key] for key in chosen if key in self.curves}
        return Layout(curves, np.array(support, dtype=np.intp), linear.intercept)

    def controls(self, name: str) -> list[str]:
        """The controls of one coefficient or curve."""
        if name not in self._found:
            names = (self._names[at] for at in sorted(self._select(name).columns))
            self._found[name] = [n for n in dict.fromkeys([*self._always, *names]) if n != name]
        return self._found[name]

    @property
    def for_outcome(self) -> list[str]:
        """The terms that predict the outcome, strongest first."""
        return list(dict.fromkeys(self._names[at] for at in self._outcome.columns))

    @cached_property
    def promising(self) -> list[str]:
        """Those, and what predicts the focus terms and the strongest of those: a Lasso's start."""
        linear = self.sample.linear
        focus, found = list(compress(linear.names, linear.focus))[:_LEADING], self.for_outcome
        for name in (*focus, *found[:_LEADING]):
            found += [self._names[at] for at in self._confounders(name).columns]
        return list(dict.fromkeys(found))

    @cached_property
    def _always(self) -> list[str]:
        return [*self.always.curves, *(self.sample.linear.names[at] for at in self.always.support)]

    @cached_property
    def _rows_of(self) -> dict[str, range]:
        stops = {name: at + 1 for at, name in enumerate(self._names)}
        return {
            name: range(start, stop)
            for (name, stop), start in zip(stops.items(), [0, *stops.values()], strict=False)
        }

    @cached_property
    def _outcome(self) -> Selection:
        return self._for_outcome(Selection(self._candidates(self.always)))

    def _candidates(self, always: Layout) -> Candidates:
        fixed = SeriesRegression.on_independent(self.sample, always).regression.basis
        return Candidates(self._rows, self._groups, fixed, self._order, self.sample.covariance)

    def _for_outcome(self, start: Selection) -> Selection:
        target = _left_by(start.candidates, self._response)
        return start.extended(target, self._cost(1), self._room(start) // 2)

    def _confounders(self, name: str) -> Selection:
        if name not in self._selections:
            self._selections[name] = self._both(name)
        return self._selections[name]

    def _select(self, name: str) -> Selection:
        if name == INTERCEPT:
            return self._for_intercept()
        found, own = self._selections.get(name) or self._both(name), self._rows_of[name]
        candidates, cost, room = (
            found.candidates,
            self._cost(len(own)),
            self._room(found) - len(own),
        )
        response = _left_by(candidates, self._response)
        for target in candidates.rows[own][:_LEADING]:
            if self._more_lie_below(found, target, response, cost):
                return found.until(target, _FURTHER_SHARE, _FURTHER_GAIN, room)
        return found

    def _both(self, name: str) -> Selection:
        own, found = self._rows_of[name], self._outcome
        candidates = found.candidates
        if name in self._always:
            curves = {key: term for key, term in self.always.curves.items() if key != name}
            support = self.always.support[
                self.always.support != self.sample.linear.positions.get(name, -1)
            ]
            candidates = self._candidates(Layout(curves, support, self.always.intercept))
        barred = candidates.involving(candidates.members(own.start))
        if candidates is not found.candidates or own.start in found.columns:
            # Inside the outcome's equation, the term would hide what it is confounded with.
            found = self._for_outcome(Selection(candidates, barred))
        found, room = found.without(barred), self._room(found) - len(own)
        targets, cost = (
            candidates.rows[own],
            self._cost(
                len(own),
                max(_FALSE_ENTRIES, self.sample.size / _ROWS_PER_FALSE_ENTRY / self._width**2),
            ),
        )
        for target in targets:
            found = found.extended(target, cost, room)
        return found

    def _more_lie_below(
        self, found: Selection, target: Array, response: Array, cost: float
    ) -> bool:
        """Whether the controls near the limit of detection remove a telling bias."""
        df = self.sample.size - len(found.candidates.fixed) - len(found.columns) - 1
        left = found.residual(target)
        if not found.columns or left @ left < USED_UP or df < 1:
            return False
        slope = left @ response / (left @ left)
        own, outcome = (
            found.t_statistics(each, df) for each in (target, response - slope * target)
        )
        inflation = max(found.inflation, self._outcome.inflation)
        near = own**2 + outcome**2 < _NEAR_LIMIT**2 * cost * inflation
        return bool(abs(own[near] @ outcome[near]) > _TELLING_BIAS * np.sqrt(self.sample.size))

    def _for_intercept(self) -> Selection:
        """The constant is a column like any other, which uncentred columns can predict."""
        root, always = self.sample.root_weights, self.always.support
        rows = self.sample.linear.matrix.T * root
        kept = np.union1d(always, self._outcome.columns).astype(np.intp)
        candidates = Candidates(
            rows, self._groups, np.linalg.qr(rows[kept].T)[0].T, self._order, self.sample.covariance
        )
        found = Selection(candidates)
        found = found.extended(_left_by(candidates, root), self._cost(1), self._room(found) // 2)
        found.columns = [*self._outcome.columns, *found.columns]
        return found

    def _cost(self, targets: int, false: float = _FALSE_ENTRIES) -> float:
        return float(
            special.chdtri(
                1, min(false / max(len(self._rows) * targets, _LEAST_CANDIDATES), _LOOSEST)
            )
        )

    def _room(self, selection: Selection) -> int:
        return affordable_columns(self.sample.size) - len(selection.candidates.fixed)


def _left_by(candidates: Candidates, vector: Array) -> Array:
    return vector - candidates.fixed @ vector @ candidates.fixed


def _smooth_to_rough(term: SeriesTerm, root_weights: Array) -> Array:
    """Orthonormal rows that span a curve. Few of the smoothest carry most of what it explains."""
    values = term.basis(term.smooth.index)
    rows = (values - values.mean(axis=0)).T * root_weights
    spreads, directions = np.linalg.eigh(rows @ rows.T)
    to_coef = directions / np.sqrt(spreads.clip(1e-12 * spreads[-1]))
    steps = np.diff(to_coef, axis=0, prepend=0.0)
    found = (to_coef @ np.linalg.eigh(steps.T @ steps)[1]).T @ rows
    return found / row_norms(found)[:, None].clip(1)
