"""The sandwich covariances of independent rows: HC0 to HC3."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import block_diag

from semipar.arrays import ALL_ROWS, Array, largest, ratio
from semipar.covariance.absorbed import NEARLY_ALL
from semipar.covariance.base import Covariance, Joint
from semipar.covariance.equations import EstimatingEquations, Scores
from semipar.covariance.estimates import Estimates, Influence, SeparateFits
from semipar.covariance.hat import EXACT_FIT, Hat, MostLeverage, Units, leverage_of
from semipar.partitions.lazy import LazyRows, by_row, over_rows
from semipar.passes import glance, rows_of, sum_over_rows
from semipar.solvers.least_squares import matrix_root, orthonormal_rows

#: The power of 1 - leverage that divides a residual.
LEVERAGE_POWERS = {"HC0": 0.0, "HC1": 0.0, "HC2": 0.5, "HC3": 1.0}
#: An estimate has no robust standard error if more than this share of its variance comes from
#: residuals that are zero by construction. A likelihood's own variance can stand in for more,
#: and so may the pooled one where such residuals are told only approximately.
_MOST_BLIND, _MOST_STOOD_IN = 0.01, 0.25
#: Degrees of freedom are exact up to so many rows, or so many rows times squared regressors.
_EXACT_ROWS, _EXACT_PRODUCTS = 2000, 2_000_000
#: A glance at so many times those rows costs about as much as the regressors that it spares.
_GLANCED = 25


class Adjusted(NamedTuple):
    """What the adjustment of one equation's residuals for leverage has found."""

    #: The unit combinations of its regressors whose residuals are zero by construction.
    exact_fits: Array
    hat: Hat
    #: Whether the leverage of absorbed effects is approximate.
    approximate: bool = False
    #: The skewness of the adjusted residuals, if rows are independent.
    skewness: float = 0.0


@dataclass(frozen=True, eq=False)
class Robust(Covariance):
    """A covariance that is robust to heteroskedasticity."""

    kind: str

    @property
    def power(self) -> float:
        """The power of 1 - leverage that divides a residual."""
        return LEVERAGE_POWERS.get(self.kind, 0.0)

    def estimates(self, equations: EstimatingEquations) -> Estimates:
        """The coefficients with their covariance."""
        meat, adjusted = self._meat_root(equations.scores)
        return self._with_influence(
            equations, equations.bread @ meat, adjusted, not self.independent
        )

    def separate(self, equations: EstimatingEquations, position: int) -> Estimates:
        """One coefficient, whose root has a column for each unit."""
        one = equations.only(position)
        errors, adjusted = zip(*(self.on(s.rows)._adjust(s) for s in one.scores), strict=True)
        weights = [b @ s.basis_on(ALL_ROWS) for b, s in zip(one.breads, one.scores, strict=True)]
        size = int(self._sample_rows(one.scores))
        sums = sum(
            self._unit_sums(_placed(weight * own, each.rows, slice(0, size)))
            for weight, own, each in zip(weights, errors, one.scores, strict=True)
        )
        found = self._with_influence(one, self._independent(np.asarray(sums)), adjusted)
        influence = SeparateFits(weights[0], self.on(one.scores[0].rows)._hat_of)
        return Estimates(found.coef, found.known_root, found.df, influence)

    def errors(self, scores: Scores) -> Array:
        """An equation's residuals, scaled to stand for its errors."""
        return self._adjust(scores)[0] * self._unit_factor(len(scores.resid))

    def joint(self, scores: Sequence[Scores], products: Array, which: slice) -> Joint:
        """The sandwich of all their scores."""
        resid, basis = scores[0].resid, scores[0].basis_on(ALL_ROWS)[which]
        errors, adjusted = self._adjust_alike(scores)
        weights = np.vstack([basis * own for own in errors])
        root = self.root(weights, np.full_like(resid, self._unit_factor(len(resid))))
        return self._as_joint(scores, root, adjusted, which)

    def describe(self) -> str:
        """What the summary calls it."""
        return f"robust to heteroskedasticity ({self.kind})"

    def on(self, rows: slice | Array) -> Robust:
        """The covariance for some of the rows."""
        return self

    def _as_joint(
        self, scores: Sequence[Scores], root: Array, own: Adjusted, which: slice
    ) -> Joint:
        root = root.reshape(len(scores), which.stop - which.start, -1)
        blind = np.sum(own.exact_fits[which] ** 2) / root.shape[1]
        return Joint(root, own.hat if self.power else None, blind)

    def _independent(self, sums: Array) -> Array:
        """From the units' sums to columns whose products add up to the covariance."""
        return sums

    def _with_influence(
        self,
        equations: EstimatingEquations,
        root: Array,
        adjusted: Sequence[Adjusted],
        stand_in: bool = False,
    ) -> Estimates:
        """With ``stand_in``, the model's variance is added where residuals are zero anyway."""
        scores = equations.scores
        working = equations.working_root
        loading = equations.bread @ working
        exact_fits = np.linalg.qr(working.T @ block_diag(*(own.exact_fits for own in adjusted)))[0]
        if stand_in:
            root = np.hstack([root, loading @ exact_fits])
        lenient = [s.likelihood or a.approximate for s, a in zip(scores, adjusted, strict=True)]
        limits = np.where(lenient, _MOST_STOOD_IN, _MOST_BLIND)
        exact_fits /= np.sqrt(np.repeat(limits, [own.exact_fits.shape[1] for own in adjusted]))
        hat = adjusted[0].hat if len(scores) == 1 else self._joined([own.hat for own in adjusted])
        factor = self._unit_factor(max(len(each.resid) for each in scores))
        root, hat = root * factor, replace(hat, factor=hat.factor * factor)
        own_df = self.kind == "HC2"
        influence = Influence(
            loading,
            hat,
            exact_fits,
            own_df,
            self.independent,
            adjusted[0].skewness,
            equations.df_share,
        )
        return Estimates(
            equations.coef, root, self.on(scores[0].rows).df(equations.df_resid), influence
        )

    def _meat_root(self, scores: Sequence[Scores]) -> tuple[Array, list[Adjusted]]:
        """One pass over the rows, which never needs all the regressors at once.

        Single precision would be a fifth faster, but would cost digits.
        """
        if len(scores) == 1 and (found := self._sparse_meat_root(scores[0])):
            return found
        beside = [(s, s.noise, _told_apart(s), *self._beside_effects(s)) for s in scores]

        def meat(part: Any) -> tuple[Any, ...]:
            found, seen = [], []
            for each, noise, count, resid, left in beside:
                own = _within(each.rows, part)
                basis = each.basis_on(own)
                leverage = _share_of(leverage_of(basis), None if left is None else left[own])
                errors = self._by_leverage(resid[own], leverage, noise)
                seen.append(_seen(basis, leverage, errors, count))
                found.append(_placed(basis * errors, each.rows, part))
            stacked = found[0] if len(found) == 1 else np.concatenate(found)
            return stacked @ stacked.T, *seen

        total, *seen = sum_over_rows(meat, self._sample_rows(scores), sum(s.count for s in scores))
        return matrix_root(total), [*map(self._adjusted, scores, seen, strict=True)]

    def _sparse_meat_root(self, scores: Scores) -> tuple[Array, list[Adjusted]] | None:
        """The same from any sparse basis, which is formed only on the rows of most leverage."""
        if (basis := scores.sparse_basis) is None:
            return None
        resid, noise, count = scores.resid * self._factor(scores), scores.noise, _told_apart(scores)
        # Rows that fall short of so many in a glance are not among the highest of all.
        some = basis.leverage(basis.stack.on(glance(resid, min(_GLANCED * count, len(resid) // 4))))
        bar = np.sort(some)[-count] * (1 - EXACT_FIT) if len(some) > count else 0.0

        def meat(part: Any) -> tuple[Any, ...]:
            rows = basis.stack.on(part)
            leverage = basis.leverage(rows)
            most = np.flatnonzero(largest(leverage, count) & (leverage >= bar) | (leverage > 0.5))
            regressors = basis.rows_of(rows, most)
            leverage[most] = leverage_of(regressors)  # Near one, every digit counts.
            errors = self._by_leverage(resid[part], leverage, noise)
            return rows.times(errors).products(), _seen(regressors, leverage[most], errors, count)

        sums, seen = sum_over_rows(meat, rows_of(resid), basis.width)
        total = basis.turned(sums)
        return None if total is None else (matrix_root(total), [self._adjusted(scores, seen)])

    def _adjust(self, scores: Scores) -> tuple[Array, Adjusted]:
        """The residuals with what is due to leverage, and what that shows."""
        (errors,), adjusted = self._adjust_alike([scores])
        return errors, adjusted

    def _adjust_alike(self, scores: Sequence[Scores]) -> tuple[Sequence[Array], Adjusted]:
        """The same for several residuals on the same regressors and effects."""
        first, (resids, lefts) = scores[0], zip(*map(self._beside_effects, scores), strict=True)
        basis = first.basis_on(ALL_ROWS)
        leverage = by_row(_share_of, by_row(leverage_of, basis), lefts[0])
        errors = [
            by_row(self._by_leverage, resid, leverage, each.noise)
            for resid, each in zip(resids, scores, strict=True)
        ]
        seen = over_rows(_seen, basis, leverage, errors[0], _told_apart(first))
        return errors, self._adjusted(first, seen)

    def _beside_effects(self, scores: Scores) -> tuple[Array, Array | None]:
        """Residuals with what is due to any absorbed effects, and one less their leverage."""
        errors = scores.resid * self._factor(scores)
        if scores.absorbed is None:
            return errors, None
        left = scores.absorbed.left_of_rows().clip(EXACT_FIT)
        return errors / left**self.power if self.power else errors, left

    def _by_leverage(self, resid: Array, leverage: Array, noise: float) -> Array:
        """The pooled noise stands in for the residual of a row that is fitted exactly."""
        scaled = resid / np.maximum(1 - leverage, EXACT_FIT) ** self.power
        return np.where(leverage > 1 - EXACT_FIT, noise, scaled)

    def _adjusted(self, scores: Scores, seen: tuple[MostLeverage, Array]) -> Adjusted:
        (most, (squares, cubes)), size = seen, len(scores.resid)
        share, (units,) = 1 - scores.df_absorbed / size, most.units
        hat = Hat([units].copy, size, self.power, self._bias_factor(scores, share), share)
        exact = units.rows[units.leverage > 1 - EXACT_FIT]
        exact = orthonormal_rows(exact) if scores.absorbed else exact
        skewness = float(ratio(cubes / size, (squares / size) ** 1.5))
        return Adjusted(exact.T, hat, bool(scores.absorbed), skewness)

    def _bias_factor(self, scores: Scores, share: float) -> float:
        """What the errors are off by, apart from the regressors' leverage.

        Absorbed effects leave a share of a residual's variance.
        """
        df_resid = scores.df_resid + scores.df_partialled
        return self._stata_factor(scores, df_resid) * share ** (0.5 - self.power)

    def _factor(self, scores: Scores) -> float:
        """What is due to all of an equation's residuals alike."""
        partialled = (scores.df_resid + scores.df_partialled) / scores.df_resid
        return self._stata_factor(scores, scores.df_resid) * partialled**self.power

    def _stata_factor(self, scores: Scores, df_resid: float) -> float:
        """As in Stata, HC1 allows for the coefficients of least squares but not of a likelihood."""
        applies = self.kind == "HC1" and not scores.likelihood
        return (
            float(np.sqrt((len(scores.resid) - 1) / (df_resid + scores.df_nested)))
            if applies
            else 1.0
        )

    def _unit_factor(self, rows: int) -> float:
        """HC1 also allows for one of the sample's units."""
        return float(np.sqrt(1 + 1 / self.df(rows - 1))) if self.kind == "HC1" else 1.0

    def _hat_of(self, basis: Array) -> Hat:
        hat = self._adjust(Scores.of_basis(basis, np.ones(basis.shape[1])))[1].hat
        return replace(hat, factor=hat.factor * self._unit_factor(basis.shape[1]))

    def _joined(self, hats: Sequence[Hat]) -> Hat:
        """The hat matrix of several equations, each of whose rows counts as a unit."""
        total = sum(hat.total_units for hat in hats)
        return replace(hats[0], build=partial(side_by_side, hats), total_units=total)

    def _sample_rows(self, scores: Sequence[Scores]) -> int | LazyRows:
        ends = (rows_of(s.resid) if isinstance(s.rows, slice) else s.rows[-1] + 1 for s in scores)
        return max(ends, key=int)


def _share_of(leverage: Array, left: Array | None) -> Array:
    """The regressors' leverage, as a share of what absorbed effects leave."""
    if left is None:
        return leverage
    share = leverage / left
    return np.where(share > NEARLY_ALL, 1.0, share)


def _told_apart(scores: Scores) -> int:
    """How many rows the degrees of freedom tell apart."""
    size = len(scores.resid)
    return size if size * scores.count**2 <= _EXACT_PRODUCTS else _EXACT_ROWS


def _seen(basis: Array, leverage: Array, errors: Array, count: int) -> tuple[MostLeverage, Array]:
    """Of some rows: those of most leverage, and the sums of the errors' squares and cubes."""
    units = Units(basis.T[:, None], leverage[:, None], np.arange(len(leverage)))
    most, squares = MostLeverage([units], count, 1 - EXACT_FIT), errors**2
    return most, np.array([squares.sum(), (squares * errors).sum()])


def side_by_side(hats: Sequence[Hat]) -> list[Units]:
    """The units of several equations, with zeros for the other equations' regressors."""
    ends = np.cumsum([0, *(hat.units[0].rows.shape[2] for hat in hats)])
    return [
        units._replace(rows=np.pad(units.rows, ((0, 0), (0, 0), (start, ends[-1] - stop))))
        for hat, start, stop in zip(hats, ends, ends[1:], strict=False)
        for units in hat.units
    ]


def _within(rows: slice | Array, part: slice) -> slice:
    """Which of an equation's rows lie in a part of the sample."""
    return part if isinstance(rows, slice) else slice(*rows.searchsorted([part.start, part.stop]))


def _placed(values: Array, rows: slice | Array, part: slice) -> Array:
    """An equation's values on a part of the sample, with zeros for the rows that it lacks."""
    if isinstance(rows, slice):
        return values
    placed = np.zeros((len(values), part.stop - part.start))
    placed[:, rows[_within(rows, part)] - part.start] = values
    return placed
