"""Double selection (Belloni, Chernozhukov and Hansen 2014), for a coefficient or a curve.

A term's controls are those that predict the outcome without it, and those that predict the term.
"""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from itertools import compress

import numpy as np
from scipy import special

from semipar.arrays import NO_POSITIONS, Array, canonical_order
from semipar.controls.candidates import USED_UP, Candidates
from semipar.controls.forward import Selection
from semipar.inference.series_model import SeriesRegression
from semipar.sample import Sample
from semipar.smoothers.bases import Reduced
from semipar.solvers.least_squares import orthonormal_rows
from semipar.terms.layout import Layout
from semipar.terms.linear import INTERCEPT, affordable_columns
from semipar.terms.smooth import SeriesTerm

#: The number of noise columns that one selection is expected to admit.
_FALSE_ENTRIES = 0.3
#: A term's own selection goes one column further for so many rows, to catch confounders just under
#: the entry test. That lengthens its interval by about 5%.
#: A cluster counts as so many rows at most.
_ROWS_PER_EXTRA, _ROWS_PER_UNIT = 90, 4
#: Among fewer candidates than this, the entry test is that for so many.
_LEAST_CANDIDATES = 20
#: A control is near the limit of detection if its t statistics are within so many times that limit.
_NEAR_LIMIT = 2.2
#: The bias, in standard errors, that such controls must remove for more to be expected below them.
_TELLING_BIAS = 0.6
#: Going further ends at this share of the term's residual squares, which lengthens its interval by
#: 1.8, or when no t squared passes this.
_FURTHER_SHARE, _FURTHER_GAIN = 0.3, 2.0
#: A curve stops sooner: the bias is in few of its components, and the noise of all hides it.
_CURVE_SHARE = 0.5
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
        self._response = sample.centred(sample.response)
        parts = {key: _smooth_to_rough(term, sample) for key, term in curves.items()}
        self._components = {key: basis for key, (basis, _) in parts.items()}
        blocks = [rows for _, rows in parts.values()]
        sizes = [*map(len, blocks), *map(len, linear.columns_of.values())]
        #: The name of each candidate's curve or coefficient.
        self._names = [key for key, rows in zip(curves, blocks, strict=True) for _ in rows]
        rows = np.concatenate([*blocks, linear.matrix.T])
        rows[len(self._names) :] -= linear.matrix.mean(axis=0)[:, None] * linear.intercept
        rows[len(self._names) :] *= root
        if sample.effects:
            rows[len(self._names) :] = sample.within(rows[len(self._names) :])
        self._names += linear.names
        self._order = canonical_order(*sample.keys)
        groups = np.repeat(np.arange(len(sizes)), sizes)
        self._candidates = Candidates(
            rows, groups, self._order, sample.covariance, sample.df_absorbed
        )
        self._begin()

    def on_bases(self, curves: Mapping[str, SeriesTerm]) -> DoubleSelection:
        """The same candidates, beside curves that are always in and that may have grown."""
        if curves == self.curves:
            return self
        found = copy(self)
        found.curves, found.always = curves, replace(self.always, curves=curves)
        found._begin()
        return found

    def layout(self, names: Sequence[str]) -> Layout:
        """Some coefficients or curves, each after its controls."""
        linear = self.sample.linear
        chosen = [
            control for name in names for control in self.controls(name) if control not in names
        ]
        chosen = list(dict.fromkeys([*chosen, *names]))
        support = [linear.positions[name] for name in chosen if name in linear.positions]
        rows = {at for name in names for at in self._columns(name)}
        curves = {key: self.curves[key] for key in chosen if key in self.curves}
        for key in curves.keys() - {*names, *self.always.curves}:
            if not all(used := [at in rows for at in self._rows_of[key]]):
                basis = Reduced(
                    self._components[key].full, self._components[key].directions[:, used]
                )
                curves[key] = replace(curves[key], basis=basis)
        return Layout(curves, np.array(support, dtype=np.intp), linear.intercept)

    def controls(self, name: str) -> list[str]:
        """The controls of one coefficient or curve."""
        names = (self._names[at] for at in self._columns(name))
        return [other for other in dict.fromkeys([*self._always, *names]) if other != name]

    def _columns(self, name: str) -> list[int]:
        if name not in self._found:
            found = set(self._select(name).columns)
            # A focus term hides its confounders from the outcome, and passes their bias to curves.
            for other in self._leading_focus if name in self.curves else ():
                own = self._selections.get(other) or self._both(other)
                found |= set(own.columns) if len(found) + len(own.columns) < self._spare else set()
            self._found[name] = sorted(found)
        return self._found[name]

    @property
    def would_take_most(self) -> bool:
        """Whether the rows are so many that each search goes through half of many candidates."""
        return 2 * self._extra >= len(self._names) > _LEAST_CANDIDATES

    @property
    def for_outcome(self) -> list[str]:
        """The terms that predict the outcome, strongest first."""
        return self._terms(self._outcome.columns)

    def for_targets(self, targets: Array) -> list[str]:
        """The terms that predict the outcome or some variables, in rows, that are no candidates."""
        found = self._outcome
        extra = self._extra // len(targets)
        for target in self.sample.centred(targets):
            found = found.extended(
                target, self._cost(len(targets)), self._room - len(targets), extra
            )
        return self._terms(found.columns)

    def beyond_doubt(self, target: Array, false_entries: float) -> list[str]:
        """The terms that predict one variable, among which so many are expected to be noise."""
        cost = float(special.chdtri(1, false_entries / max(len(self._names), _LEAST_CANDIDATES)))
        found, target = self._start, self.sample.centred(target)
        # A mixture can win by a few rows, and then fail the robust test, which ends the search.
        for barred in (self._candidates.mixtures, NO_POSITIONS):
            found = found.without(barred).extended(target, cost, self._room // 2)
        return self._terms(found.columns)

    def promising(self) -> dict[str, bool]:
        """A Lasso's start: those, and what predicts the focus terms and the strongest of those.

        Each comes with whether it is beyond doubt a predictor of such a term.
        """
        found = dict.fromkeys(self.for_outcome, False)
        for name in (*self._leading_focus, *self.for_outcome[:_LEADING]):
            selection = self._selections.setdefault(
                name, self._selections.get(name) or self._both(name)
            )
            target = self._candidates.rows[self._rows_of[name].start]
            sure = (
                selection.t_statistics(target[None])[0] ** 2 > self._cost(1) * selection.inflation
            )
            for at, proven in zip(selection.columns, sure.tolist(), strict=True):
                found[self._names[at]] = proven or found.get(self._names[at], False)
        return found

    @property
    def _leading_focus(self) -> list[str]:
        return list(compress(self.sample.linear.names, self.sample.linear.focus))[:_LEADING]

    @property
    def _spare(self) -> int:
        return (self._room - self.always.size) // 2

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

    @property
    def _extra(self) -> int:
        rows = min(self.sample.free_rows, _ROWS_PER_UNIT * (self.sample.covariance.df(np.inf) + 1))
        return int(rows) // _ROWS_PER_EXTRA

    def _terms(self, columns: Sequence[int]) -> list[str]:
        return list(dict.fromkeys(self._names[at] for at in columns))

    def _begin(self) -> None:
        self._start = self._beside(self.always)
        self._outcome = self._for_outcome(self._start)
        self._selections: dict[str, Selection] = {}
        self._found: dict[str, list[int]] = {}

    def _beside(self, always: Layout) -> Selection:
        fixed = SeriesRegression.on_independent(self.sample, always).regression.basis
        return Selection(self._candidates, fixed)

    def _for_outcome(self, start: Selection) -> Selection:
        return start.extended(self._response, self._cost(1), (start.fixed_count + self._room) // 2)

    def _select(self, name: str) -> Selection:
        if name == INTERCEPT:
            return self._for_intercept()
        found, own = self._selections.get(name) or self._both(name), self._rows_of[name]
        targets = self._candidates.rows[own]
        if (bias := self._bias_near_limit(found, targets)).max() > _TELLING_BIAS:
            return found.until(
                targets[bias.argmax()],
                _FURTHER_SHARE if len(own) == 1 else _CURVE_SHARE,
                _FURTHER_GAIN,
                self._room - len(own),
            )
        return found

    def _both(self, name: str) -> Selection:
        """The outcome's selection without a term, and then that of the term's columns."""
        own, found, start = self._rows_of[name], self._outcome, self._start
        barred = self._candidates.involving(self._candidates.members(own.start))
        if name in self._always:
            curves = {key: term for key, term in self.always.curves.items() if key != name}
            others = self.always.support != self.sample.linear.positions.get(name, -1)
            start = self._beside(Layout(curves, self.always.support[others], self.always.intercept))
        if name in self._always or own.start in found.columns:
            # Inside the outcome's equation, the term would hide what it is confounded with.
            found = self._for_outcome(start.without(barred))
        found, extra = found.without(barred), self._extra // len(own)
        for target in self._candidates.rows[own]:
            found = found.extended(target, self._cost(len(own)), self._room - len(own), extra)
        return found

    def _bias_near_limit(self, found: Selection, targets: Array) -> Array:
        """For a term's leading columns: the bias that the controls near the limit remove."""
        left = found.residual(targets)
        if not found.columns or left[0] @ left[0] < USED_UP:
            return np.zeros(1)
        rest = self._response - np.linalg.lstsq(left.T, self._response, rcond=None)[0] @ targets
        *own, outcome = found.t_statistics(np.vstack([targets, rest]))
        groups = self._candidates.groups[found.columns]
        strongest = np.zeros(groups.max() + 1)
        np.maximum.at(strongest, groups, np.abs(own).max(axis=0) ** 2 + outcome**2)
        limit = self._cost(len(targets)) * max(found.inflation, self._outcome.inflation)
        near = strongest[groups] < _NEAR_LIMIT**2 * limit
        return np.abs(own[:_LEADING] @ (outcome * near)) / np.sqrt(self.sample.free_rows)

    def _for_intercept(self) -> Selection:
        """The constant is a column like any other, which uncentred columns can predict."""
        root, groups = self.sample.root_weights, self._candidates.groups
        candidates = Candidates(
            self.sample.linear.matrix.T * root, groups, self._order, self.sample.covariance
        )
        kept = np.union1d(self.always.support, self._outcome.columns).astype(np.intp)
        found = Selection(candidates, orthonormal_rows(candidates.rows[kept]))
        found = found.extended(root, self._cost(1), (found.fixed_count + self._room) // 2)
        found.columns = [*self._outcome.columns, *found.columns]
        return found

    def _cost(self, targets: int) -> float:
        """The gain that a step must pass."""
        tests = max(len(self._names) * targets, _LEAST_CANDIDATES)
        return float(special.chdtri(1, _FALSE_ENTRIES / tests))

    @property
    def _room(self) -> int:
        most = self.always.size + self.sample.most_controls
        return int(min(affordable_columns(self.sample.free_rows), most))


def _smooth_to_rough(term: SeriesTerm, sample: Sample) -> tuple[Reduced, Array]:
    """A curve's orthonormal components and their rows. The smoothest few explain most."""
    values = term.values
    rows = sample.within((values - values.mean(axis=0)).T * sample.root_weights)
    spreads, directions = np.linalg.eigh(rows @ rows.T)
    to_coef = directions / np.sqrt(spreads.clip(1e-12 * spreads[-1]))
    steps = np.diff(to_coef, axis=0, prepend=0.0)
    to_coef = to_coef @ np.linalg.eigh(steps.T @ steps)[1]
    return Reduced(term.basis, to_coef), to_coef.T @ rows
