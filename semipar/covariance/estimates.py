"""Estimates with their joint uncertainty, and Wald tests on them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.polynomial import Chebyshev
from scipy import special

from semipar.arrays import Array, row_norms
from semipar.covariance.hat import Hat
from semipar.passes import for_each_part, row_wise
from semipar.solvers.least_squares import COLLINEAR, orthonormal_rows

#: With fewer denominator degrees of freedom for each restriction, the HTZ test all but never
#: rejects (benchmarks/joint_tests.py).
_LEAST_DENOMINATOR = 1 / 3
#: A kurtosis is too noisy to take degrees of freedom below this.
_LEAST_TAIL_DF = 15
#: So many critical values are interpolated, beyond so many degrees of freedom.
_MANY_VALUES, _SMOOTH_DF = 5000, 15


@dataclass(frozen=True)
class Test:
    """The outcome of a hypothesis test.

    Attributes
    ----------
    statistic : float
        An F statistic, or a chi-squared one where ``df_denom`` is infinite. The tests of a shape
        and Yatchew's have their own, which their methods describe.
    pvalue : float
        NaN where the data cannot give the test, as with fewer clusters than restrictions.
    df_num, df_denom : float
    """

    statistic: float
    pvalue: float
    df_num: float
    df_denom: float = np.inf

    __test__ = False

    @classmethod
    def of_wald(cls, wald: float, count: int, df: float = np.inf) -> Test:
        """Refer a Wald statistic to the F distribution, or without ``df`` to the chi-squared."""
        if np.isinf(df):
            return cls(float(wald), float(special.chdtrc(count, wald)), count)
        return cls(float(wald / count), float(special.fdtrc(count, df, wald / count)), count, df)

    @classmethod
    def unavailable(cls, count: int) -> Test:
        """What stands for a test that the data cannot give."""
        return cls(np.nan, np.nan, count, np.nan)


@dataclass(frozen=True, eq=False)
class Influence:
    """How estimates depend on the rows, which says how far to trust their robust covariance."""

    #: Estimates by orthonormal regressors, each times the noise of its equation.
    loading: Array
    hat: Hat
    #: Combinations of the regressors whose residuals are zero whatever the errors were. Each is
    #: scaled so that an estimate which leans on them by more than one has no standard error.
    exact_fits: Array
    #: Whether each estimate has its own degrees of freedom.
    own_df: bool = False
    #: Whether the rows are independent, and then the skewness of their residuals.
    independent: bool = True
    skewness: float = 0.0
    #: The share of those degrees of freedom that heavy tails leave.
    df_share: float = 1.0

    def for_joint_test(self) -> tuple[Array, Hat]:
        """The loading, and the hat matrix of its regressors."""
        return self.loading, self.hat


@dataclass(frozen=True, eq=False)
class SeparateFits:
    """The influence of estimates that each come from a regression of their own."""

    #: Estimates by rows: each row's weight.
    loading: Array
    #: Gives the hat matrix of some orthonormal regressors on those rows.
    hat_of: Callable[[Array], Hat]

    def for_joint_test(self) -> tuple[Array, Hat]:
        """The same as for one regression on what their controls leave of their columns."""
        basis = orthonormal_rows(np.vstack([np.ones(self.loading.shape[1]), self.loading]))
        return self.loading @ basis.T, self.hat_of(basis)


@dataclass(frozen=True, eq=False)
class Estimates:
    """Coefficients whose covariance is ``root @ root.T``."""

    coef: Array
    root: Array
    #: The degrees of freedom, for all or for each, before allowing for leverage.
    max_df: Array | float
    #: ``None`` under a classical covariance.
    influence: Influence | SeparateFits | None = None
    blocks: Mapping[str, slice] = field(default_factory=dict)

    @classmethod
    def stack(cls, parts: Sequence[Estimates]) -> Estimates:
        """Join the estimates of separate fits, whose roots have a column for each unit."""
        influence = parts[0].influence and replace(
            parts[0].influence,
            loading=np.concatenate([part.influence.loading for part in parts if part.influence]),
        )
        return cls(
            np.concatenate([part.coef for part in parts]),
            np.concatenate([part.root for part in parts]),
            np.concatenate([part.df for part in parts]),
            influence,
        )

    @cached_property
    def known_root(self) -> Array:
        """The root, with NaN for estimates whose variance the residuals cannot show."""
        blind = np.isnan(self.se)
        return np.where(blind[:, None], np.nan, self.root) if blind.any() else self.root

    @cached_property
    def se(self) -> Array:
        """Standard errors; NaN where the residuals are zero by construction, or by rounding."""
        se = row_norms(self.root)
        if not isinstance(self.influence, Influence):
            return se
        pooled = row_norms(loading := self.influence.loading)
        blind = row_norms(loading @ self.influence.exact_fits) > pooled
        return np.where(blind | (se < COLLINEAR * pooled), np.nan, se)

    @cached_property
    def df(self) -> Array:
        """Each estimate's degrees of freedom; infinite for the normal distribution."""
        if isinstance(self.influence, Influence) and self.influence.own_df:
            own = self._own_df(self.influence.loading, self.influence.hat, exact=True)
            share = self.df_share if self.influence.independent else 1.0
            return np.maximum(own * share, np.minimum(own, _LEAST_TAIL_DF))
        return np.broadcast_to(self.max_df, len(self.coef))

    @property
    def skewness(self) -> float:
        """That of the residuals, under a robust covariance of independent rows."""
        return self.influence.skewness if isinstance(self.influence, Influence) else 0.0

    @property
    def df_share(self) -> float:
        """The share of a robust variance's degrees of freedom that heavy tails leave."""
        return self.influence.df_share if isinstance(self.influence, Influence) else 1.0

    def cautiously(self, test: Callable[[Estimates], Test]) -> Test:
        """A test; under heavy tails, the less significant of it and its classical form.

        Where a stretch of rows has no rare event, a robust variance takes that for certainty.
        """
        found = test(self)
        if not isinstance(self.influence, Influence) or self.df_share == 1:
            return found
        classical = test(Estimates(self.coef, self.influence.loading, self.max_df))
        return classical if classical.pvalue > found.pvalue else found

    @property
    def tvalues(self) -> Array:
        """The estimates over their standard errors."""
        return self.coef / np.where(self.se > 0, self.se, np.nan)

    @property
    def pvalues(self) -> Array:
        """Two-sided p-values of the hypotheses that each is zero."""
        size = -np.abs(self.tvalues)
        return 2 * np.where(np.isinf(self.df), special.ndtr(size), special.stdtr(self.df, size))

    def interval(self, alpha: float) -> tuple[Array, Array]:
        """The ends of each confidence interval."""
        half = critical_value(alpha, self.df) * self.se
        return self.coef - half, self.coef + half

    def take(self, positions: Array | slice) -> Estimates:
        """Some of the estimates."""
        df = self.max_df[positions] if isinstance(self.max_df, np.ndarray) else self.max_df
        influence = self.influence and replace(
            self.influence, loading=self.influence.loading[positions]
        )
        return Estimates(self.coef[positions], self.root[positions], df, influence)

    def block(self, *names: str) -> Estimates:
        """The estimates of some named blocks."""
        return self.take(np.concatenate([np.arange(len(self.coef))[self.blocks[n]] for n in names]))

    def combine(self, weights: Array) -> Estimates:
        """Linear combinations, one for each row of weights, which may leave out the last ones."""
        if weights.shape[1] < len(self.coef):
            return self.take(slice(weights.shape[1])).combine(weights)
        df = self.max_df
        if isinstance(df, np.ndarray):
            df = np.where(weights != 0, df, np.inf).min(axis=1)
        influence = self.influence and replace(
            self.influence, loading=weights @ self.influence.loading
        )
        return Estimates(weights @ self.coef, weights @ self.root, df, influence)

    def errors_at(self, weights: Callable[[slice], Array], count: int) -> tuple[Array, Array]:
        """Standard errors and own degrees of freedom of many combinations, in parts."""
        se, df = np.empty((2, count))
        hat = self.influence.hat.condensed if isinstance(self.influence, Influence) else None

        def fill(part: slice) -> None:
            rows = weights(part)
            # Points that lie close together use few of a spline's functions.
            used = np.flatnonzero(rows.any(axis=0))
            some = self.take(used)
            found = some.combine(rows[:, used])
            se[part], df[part] = found.se, found.max_df
            if hat and found.influence and some.influence:
                is_few = 0 < 2 * len(used) < len(self.coef)
                span = np.linalg.qr(some.influence.loading.T)[0] if is_few else None
                df[part] = found._own_df(found.influence.loading, hat, exact=False, span=span)

        if count:
            for_each_part(fill, count, len(self.coef))
        return se, df

    def with_pooled_noise(self) -> Estimates:
        """Let the pooled variance stand in for that of a row which is fitted exactly.

        It understates a cluster's, so there it may make up a quarter of an estimate's at most.
        """
        if not isinstance(self.influence, Influence):
            return self
        exact_fits = self.influence.exact_fits * (0.0 if self.influence.independent else 0.2)
        return replace(self, influence=replace(self.influence, exact_fits=exact_fits))

    def wald(self, null: Array | float = 0.0) -> Test:
        """The textbook test that all estimates equal the null, which trusts their covariance."""
        wald = _wald(self.coef - null, self.known_root)
        return Test.of_wald(wald, len(self.coef), float(np.min(self.max_df)))

    def test(self, null: Array | float = 0.0, exact: bool = True) -> Test:
        """The test that all estimates equal the null; of one, its t test.

        A robust covariance of several is freed of its bias, and treated as a Wishart matrix with
        the same total variance, which gives Hotelling's distribution: the HTZ test of Pustejovsky
        and Tipton (2018). Unless ``exact``, a sharp bound may replace their formula.
        """
        count, textbook = len(self.coef), self.wald(null)
        if self.influence is None or np.isnan(textbook.statistic):
            return textbook
        if count == 1:
            return Test.of_wald(textbook.statistic, 1, float(self.df[0]))
        loading, hat = self.influence.for_joint_test()
        contrasts, triangle = np.linalg.qr(loading.T)
        if (found := hotelling(hat, contrasts.T, exact)) is None:
            return Test.unavailable(count)
        scaling, denominator = found
        standard = np.linalg.solve(triangle.T, np.column_stack([self.coef - null, self.root]))
        return Test.of_wald(_wald(scaling @ standard[:, 0], standard[:, 1:]), count, denominator)

    def _own_df(self, loading: Array, hat: Hat, exact: bool, span: Array | None = None) -> Array:
        df, known = np.ones(len(loading)), self.se > 0
        df[known] = hat.df(loading if known.all() else loading[known], exact, span)
        return np.clip(df, 1, self.max_df)


def hotelling(hat: Hat, contrasts: Array, exact: bool) -> tuple[Array, float] | None:
    """The factor on orthonormal contrasts that makes their Wald statistic an F, and its df."""
    df, bias = hat.wishart(contrasts, exact)
    denominator = df - len(contrasts) + 1
    if denominator < _LEAST_DENOMINATOR * len(contrasts):
        return None
    return bias * np.sqrt(denominator / df), denominator


def _wald(gaps: Array, root: Array) -> float:
    scale = row_norms(root)
    if not (scale > 0).all() or len(gaps) > root.shape[1]:
        return np.nan
    directions, spreads, _ = np.linalg.svd(root / scale[:, None], full_matrices=False)
    if spreads[-1] < 1e-7 * spreads[0]:
        return np.nan
    return float(np.sum((gaps / scale @ directions / spreads) ** 2))


def critical_value(alpha: float, df: Array | float) -> Array:
    """The two-sided critical value of t, or of the normal for infinite ``df``."""
    if np.size(df) < _MANY_VALUES:
        return _critical_value(alpha, df)
    # Away from few degrees of freedom, a polynomial in 1 / df has twelve digits of it.
    polynomial = Chebyshev.interpolate(
        lambda inverse: _critical_value(alpha, 1 / inverse), 16, (0, 1 / _SMOOTH_DF)
    )
    df = np.asarray(df)
    found, few = row_wise(polynomial, 1 / df.clip(_SMOOTH_DF)), df < _SMOOTH_DF
    found[few] = _critical_value(alpha, df[few])
    return found


def _critical_value(alpha: float, df: Array | float) -> Array:
    return -np.where(np.isinf(df), special.ndtri(alpha / 2), special.stdtrit(df, alpha / 2))
