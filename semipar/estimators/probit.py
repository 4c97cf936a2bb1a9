"""The selection equation: a probit, on all its columns or on those that a Lasso keeps."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy import special

from semipar.arrays import Array, ratio
from semipar.covariance.equations import EstimatingEquations, FirstStep, Scores
from semipar.covariance.estimates import Estimates
from semipar.errors import ConvergenceError, IdentificationError, listing, shown
from semipar.estimators.family_lasso import FREE_SHARE, family_lasso, standardised
from semipar.estimators.perfect_prediction import (
    CERTAIN_INDEX,
    SEPARATION_REMEDY,
    PerfectPrediction,
)
from semipar.estimators.screening import full_regression
from semipar.estimators.separation import culprits
from semipar.families import PROBIT
from semipar.inference.series_model import SeriesRegression
from semipar.penalty.plugin import MAX_PASSES, Plugin, plugin_level
from semipar.sample import Sample, SelectedSample
from semipar.smoothers.bases import Basis, Expansion, Mills
from semipar.solvers.glm_lasso import GlmLasso
from semipar.solvers.least_squares import Regression
from semipar.solvers.newton import glm_objective, maximise
from semipar.terms.layout import LINEAR, Inputs, Layout
from semipar.terms.sides import ChoiceBias, Hazard
from semipar.terms.smooth import SELECTION_BIAS, SelectionBias

#: The usual constant, 1.1, too often loses the excluded variable that identifies the model.
_PLUGIN_CONSTANT = 0.9
#: The information in some direction, beside that of a row at index zero, that means separation.
_FLAT = 1e-8


@dataclass(frozen=True, eq=False)
class Probit:
    """Maximum likelihood on some columns of the selection equation."""

    #: All rows, with those whose level of a category settles their selection.
    sample: Sample
    perfect: PerfectPrediction
    layout: Layout
    #: Orthonormal rows that span the columns on the uncertain rows, and the map from their
    #: coordinates to coefficients.
    basis: Array
    to_coef: Array
    point: Array
    information: Array
    loglik: float

    @classmethod
    def fit(cls, sample: Sample, support: Array | None = None) -> Probit:
        """Fit a screened sample on all the columns that can be estimated, or on a support."""
        perfect = PerfectPrediction.of(sample)
        plain = replace(perfect.uncertain, weights=None)
        if support is None:
            linear_fit = full_regression(plain, {})
        else:
            kept = np.flatnonzero(np.isin(plain.linear.origins, sample.linear.origins[support]))
            layout = Layout({}, kept, sample.linear.intercept)
            linear_fit = SeriesRegression.on_independent(plain, layout)
        fitted = replace(linear_fit.sample, weights=perfect.uncertain.weights)
        layout, regression = linear_fit.layout, linear_fit.regression
        if not len(layout.support):
            raise IdentificationError(
                f"The selection equation for {shown(sample.name)} has no variable that predicts "
                "it, so there is no index. Add variables that affect selection."
            )
        weights = sample.all_weights[perfect.rows]
        objective = partial(glm_objective, PROBIT, regression.basis, fitted.response, weights)
        ascent = maximise(objective, _start(fitted, regression))
        values, directions = np.linalg.eigh(ascent.information)
        if values[0] < _FLAT:
            flat = directions[:, values < _FLAT]
            raise _separation(fitted, layout, regression.to_coef @ flat @ (ascent.point @ flat))
        if not ascent.converged:
            raise ConvergenceError("The probit did not converge. Use fewer terms in select().")
        if perfect.signs.any():  # New rows need the columns that tell their levels.
            used = np.searchsorted(sample.linear.origins, fitted.linear.origins[layout.support])
            linear = replace(sample.linear, omitted=fitted.linear.omitted)
            fitted, layout = replace(sample, linear=linear), replace(layout, support=used)
        state = regression.basis, regression.to_coef, ascent.point, ascent.information
        return cls(fitted, perfect, layout, *state, ascent.loglik)

    @property
    def names(self) -> tuple[str, ...]:
        """The columns used, without the intercept."""
        return tuple(self.sample.linear.names[at] for at in self.layout.support)

    @property
    def coef(self) -> Array:
        """The coefficients, the intercept first."""
        return self.to_coef @ self.point

    def columns_of(self, matrix: Array) -> tuple[Array, Array]:
        """The columns that the index uses and its offset; a certain row has only the offset."""
        offset = self.perfect.offset(matrix)
        return self.layout.rows(Inputs(matrix)) * (offset == 0)[:, None], offset

    @cached_property
    def index(self) -> Array:
        """The index on all rows."""
        index = CERTAIN_INDEX * self.perfect.signs
        index[self.perfect.rows] = self.point @ self.basis
        return index

    @cached_property
    def whole_basis(self) -> Array:
        """The basis on all the rows, with zeros for the certain."""
        if not self.perfect.signs.any():
            return self.basis
        basis = np.zeros((len(self.basis), self.sample.size))
        basis[:, self.perfect.rows] = self.basis
        return basis

    @cached_property
    def equations(self) -> EstimatingEquations:
        """Those of weighted least squares at the last Newton step."""
        rows = self.perfect.rows
        _, slope, curvature = PROBIT.derivatives(self.index[rows], self.sample.response[rows])
        weights = self.sample.all_weights[rows]
        turn, root = (
            np.linalg.inv(np.linalg.cholesky(self.information)),
            np.sqrt(weights * curvature),
        )
        scores = Scores(
            partial(_weighted_basis, turn, self.basis, root),
            ratio(weights * slope, root),
            len(turn),
            likelihood=True,
            model_sd=1.0,
            rows=rows,
        )
        bread, covariance = self.to_coef @ turn.T, self.sample.covariance
        return EstimatingEquations(self.coef, bread, (scores,), covariance, asymptotic=True)

    @cached_property
    def estimates(self) -> Estimates:
        """The coefficients with their covariance."""
        return self.equations.estimates()

    @property
    def null_loglik(self) -> float:
        """The log-likelihood of a constant alone, on the rows of the probit."""
        rows = self.perfect.rows
        weights = self.sample.all_weights[rows]
        share = np.average(self.sample.response[rows], weights=weights)
        return float(weights.sum() * (share * np.log(share) + (1 - share) * np.log1p(-share)))


def _weighted_basis(turn: Array, basis: Array, root: Array, rows: slice | Array) -> Array:
    return turn @ basis[:, rows] * root[rows]


def _start(sample: Sample, linear_fit: Regression) -> Array:
    """The linear probability model on the probit's scale, which is exact for normal regressors."""
    share = sample.response.mean()
    level = special.ndtri(share)
    index = sample.response - linear_fit.resid - share
    # The two caps only keep a start from overshooting when selection is rare or nearly certain.
    index *= np.sqrt(2 * np.pi) * np.exp(level**2 / 2).clip(0, 3)
    # A line through the probabilities is flatter, the more the index varies.
    return linear_fit.basis @ (level + index) / np.sqrt(1 - min(index.var(), 0.8))


def _separation(sample: Sample, layout: Layout, direction: Array) -> IdentificationError:
    names = culprits(sample, layout, direction)
    return IdentificationError(
        f"In the selection equation, {listing(names)} predicts {shown(sample.name)} perfectly for "
        f"some rows (separation), so the probit has no maximum. {SEPARATION_REMEDY}"
    )


@dataclass(frozen=True, eq=False)
class IndexStep:
    """A probit as the first step of a regression on the rows whose outcome is seen."""

    probit: Probit
    observed: Array

    def with_index(self, outcome: Sample, index: Array | None = None) -> Sample:
        """The outcome equation with a curve in an index; by default the probit's own."""
        return outcome.with_index(self.probit.index[self.observed] if index is None else index)

    @cached_property
    def signs(self) -> Array:
        """1 for each observed row that is selected, and else -1."""
        return 2 * self.probit.sample.response[self.observed] - 1

    @cached_property
    def censored(self) -> Array:
        """The rows of the probit that have no outcome."""
        unseen = np.bincount(self.observed, minlength=self.probit.sample.size) == 0
        return np.flatnonzero(unseen & (self.probit.perfect.signs == 0))

    @property
    def regime_rows(self) -> list[Array]:
        """The observed rows that share each error."""
        return [np.arange(len(self.observed))]

    def normal_basis(self, powers: int = 0) -> Basis:
        """The bias under normal errors for each regime, and then powers of the probability."""
        return Mills(1 + powers)

    def with_column(self, name: str) -> IndexStep:
        """The step with one more column in the probit, if a Lasso left it out of there."""
        probit, column = self.probit, self.probit.sample.linear.positions.get(name)
        if column is None or column in probit.layout.support:
            return self
        try:
            return replace(
                self, probit=Probit.fit(probit.sample, np.append(probit.layout.support, column))
            )
        except IdentificationError:  # A rare dummy can separate; it then stays out of the index.
            return self

    @cached_property
    def columns(self) -> Array:
        """The probit's columns on the observed rows, as rows."""
        matrix, layout = self.probit.sample.linear.matrix, self.probit.layout
        columns = np.ones((layout.size, len(self.observed)))
        for row, at in zip(columns[layout.blocks[LINEAR]], layout.support, strict=True):
            row[:] = matrix[:, at][self.observed]
        columns[:, self.probit.perfect.signs[self.observed] != 0] = 0.0
        return columns

    def carried_into(self, fit: SeriesRegression) -> FirstStep:
        """What the regression's covariance needs in order to carry the probit's error."""
        term = fit.layout.curves[SELECTION_BIAS]
        assert isinstance(term.smooth, SelectionBias)
        slopes = term.smooth.slope(
            Expansion(term.basis, fit.coef(SELECTION_BIAS)), term.smooth.index
        )
        return self.with_slope(slopes * fit.sample.root_weights)

    def with_slope(self, weighted_slope: Array) -> FirstStep:
        """The same, given the slope of the fit in the index."""
        return FirstStep(self.probit.equations, self.observed, self.columns * weighted_slope)


@dataclass(frozen=True, eq=False)
class ChoiceStep(IndexStep):
    """The same for a regression on both sides of the choice."""

    regimes: int
    #: The columns that the outcome equation does not have, and their variables' number of values.
    excluded: frozenset[str]
    excluded_values: int

    def with_index(self, outcome: Sample, index: Array | None = None) -> Sample:
        """The outcome equation with a curve for each side."""
        index = self.probit.index[self.observed] if index is None else index
        both = np.column_stack([index, self.signs > 0])
        bias = ChoiceBias(("selection index", "choice"), both, identified=self._identified)
        return outcome.with_bias(bias)

    @cached_property
    def _identified(self) -> int:
        """One less than the excluded variables' values (Brinch, Mogstad and Wiswall 2017).

        Further functions would be told only by bends in the regressors' own effects.
        """
        probit = self.probit
        own = probit.layout.support[np.isin(probit.names, [*self.excluded])]
        index = probit.sample.linear.matrix[:, own] @ np.pi ** -np.arange(len(own))
        return max(min(len(np.unique(index)), self.excluded_values) - 1, 1)

    @property
    def regime_rows(self) -> list[Array]:
        """The observed rows that share each error."""
        if self.regimes == 1:
            return super().regime_rows
        return [np.flatnonzero(self.signs == sign) for sign in (-1, 1)]

    def normal_basis(self, powers: int = 0) -> Basis:
        """The bias under normal errors for each regime, and then powers of the probability."""
        return Hazard(self.regimes, powers)


def first_step(probit: Probit, sample: SelectedSample) -> IndexStep:
    """A probit as the first step of a sample's outcome equation."""
    if sample.regimes is None:
        return IndexStep(probit, sample.observed)
    return ChoiceStep(
        probit, sample.observed, sample.regimes, sample.excluded, sample.excluded_values
    )


def _shares(sample: Sample) -> Array:
    return np.where(sample.linear.kept_categories, FREE_SHARE, 1.0)


def probit_lasso(sample: Sample, level: float) -> Array:
    """Zhu (2017), (11), on standardised columns: the intercept, then the others in their units."""
    return family_lasso(
        replace(sample, family=PROBIT), sample.linear.matrix, level * _shares(sample)
    )


def plugin_probit(sample: Sample, excluded: Array) -> Probit:
    """The probit refitted on the support of a plug-in Lasso; ``excluded`` masks the instruments."""
    columns, weights = standardised(sample.linear.matrix, sample)[0], sample.all_weights
    plugin = Plugin(columns, sample.covariance)
    level = plugin_level(sample.size, len(columns), _PLUGIN_CONSTANT)
    solver = GlmLasso(PROBIT, columns, sample.response, weights, sample.linear.intercept)
    index, seen = np.full(sample.size, solver.level), [b""]
    support, probit = np.empty(0, dtype=np.intp), None
    for _ in range(MAX_PASSES):
        # The score takes the residual's place in the loadings.
        score = weights * PROBIT.derivatives(index, sample.response)[1]
        loadings = plugin.loadings(score[None], len(support))[0]
        found = np.flatnonzero(
            (solver.solve(level * loadings * _shares(sample), 1e-8) != 0)
            | sample.linear.kept_categories
        )
        if found.tobytes() in seen:
            break
        seen.append(found.tobytes())
        support, probit = found, Probit.fit(sample, found)
        index = probit.index
    if probit is not None and excluded[support].any():
        return probit
    # The formula says that an excluded variable exists. Take the best one, unless noise alone
    # would offer one as good every other time.
    strength = np.where(excluded, np.abs(columns @ score) / loadings / np.sqrt(sample.size), 0.0)
    if strength.max() < -special.ndtri(0.25 / excluded.sum()):
        raise IdentificationError(
            f"None of the {excluded.sum():,} excluded variables predicts {shown(sample.name)} "
            "better than noise would, so the selection index cannot be told apart from the "
            "outcome's regressors. Add a variable that affects selection but not the outcome."
        )
    return Probit.fit(sample, np.union1d(support, [strength.argmax()]))
