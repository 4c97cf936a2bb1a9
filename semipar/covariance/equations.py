"""What an estimator says about itself, so that any covariance can be computed for it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.linalg import block_diag

from semipar.arrays import ALL_ROWS, Array, on_rows, row_norms
from semipar.covariance.absorbed import Absorbed
from semipar.effects import Dummies, FixedEffects, least_rank
from semipar.solvers.least_squares import Regression
from semipar.solvers.sparse_stack import SparseBasis

if TYPE_CHECKING:
    from semipar.covariance.base import Covariance
    from semipar.covariance.estimates import Estimates

#: The block of a first step's coefficients.
FIRST_STEP = "first step"
#: Fixed effects are few up to so many rows, and so many rows times squared levels.
_EXACT_ROWS, _EXACT_PRODUCTS = 20_000, 5e7


@dataclass(frozen=True, eq=False)
class Scores:
    """One equation's scores: each row's orthonormal regressors times its working residual."""

    #: The regressors on some rows, one in each row of the result. Tall data comes in parts.
    basis_on: Callable[[slice | Array], Array]
    resid: Array
    #: The number of regressors.
    count: int
    #: Whether they are those of a likelihood, and not of least squares.
    likelihood: bool = False
    #: Degrees of freedom that were used before the regression, as by a smoother.
    df_partialled: float = 0.0
    #: The residuals' standard deviations under the model; by default they are equal.
    model_sd: Array | float | None = None
    #: Where its rows are in the sample, in rising order.
    rows: slice | Array = field(default_factory=lambda: ALL_ROWS)
    #: The degrees of freedom of fixed effects that are not among the regressors, and those of
    #: them which are nested in clusters, and so cost HC1 nothing.
    df_absorbed: int = 0
    df_nested: int = 0
    #: Those effects, whose leverage counts too.
    absorbed: Absorbed | None = None
    #: So many of the last regressors are fixed effects that are there for their leverage alone.
    joined: int = 0
    #: The residuals' sum of squares, if it is known without a look at them.
    squares: float | None = None
    #: The same regressors as ``basis_on`` gives, in a form that skips zeros; never with effects.
    sparse_basis: SparseBasis | None = None

    @classmethod
    def of_regression(
        cls, regression: Regression, covariance: Covariance, df_partialled: float = 0.0
    ) -> Scores:
        """The normal equations of least squares.

        Fixed effects take the constant's place. While they are few, those that are not nested in
        clusters join the regressors, at the end, which makes every correction for leverage exact.
        """
        count, effects = len(regression.coef), regression.effects
        scores = partial(cls, resid=regression.resid, squares=regression.residual_squares)
        if effects is None:
            return scores(
                regression.basis_on,
                count=count,
                df_partialled=df_partialled,
                sparse_basis=regression.sparse_basis,
            )
        crossed = [each for each in effects.dummies if not covariance.nests(each.effect)]
        levels = sum(each.count for each in crossed)
        joins = 0 < levels**2 * effects.size <= _EXACT_PRODUCTS and effects.size <= _EXACT_ROWS
        span = effects.span(crossed) if joins else None
        joined = 0 if span is None else len(span)
        others = [each for each in effects.dummies if not joins or each not in crossed]
        return scores(
            partial(_beside_effects, regression, span),
            count=count - 1 + joined,
            df_absorbed=effects.rank - joined,
            df_nested=_nested_df(effects, crossed),
            absorbed=Absorbed(effects, others) if others else None,
            joined=joined,
        )

    @classmethod
    def of_basis(cls, basis: Array, resid: Array, **options: Any) -> Scores:
        """Scores whose regressors are all at hand."""
        return cls(partial(on_rows, basis), resid, len(basis), **options)

    @property
    def df_resid(self) -> float:
        """Rows less all the degrees of freedom used."""
        return len(self.resid) - self.count - self.df_partialled - self.df_absorbed

    @cached_property
    def noise(self) -> float:
        """The residuals' pooled standard deviation."""
        length = row_norms(self.resid) if self.squares is None else np.sqrt(self.squares)
        return float(length / np.sqrt(self.df_resid))


@dataclass(frozen=True, eq=False)
class EstimatingEquations:
    """Estimates whose error is ``bread`` times the sum of the scores over the rows."""

    coef: Array
    #: Coefficients by the regressors of all the equations.
    bread: Array
    #: The main equation comes first.
    scores: tuple[Scores, ...]
    #: That of the whole sample.
    covariance: Covariance
    #: Where each named block of coefficients is.
    blocks: Mapping[str, slice] = field(default_factory=dict)
    #: Whether tests refer to the normal distribution unless the covariance has its own rule.
    asymptotic: bool = False
    #: The scores' covariance under the model, if it does not follow from their ``model_sd``.
    information: Array | None = None
    #: The share of a robust variance's degrees of freedom that heavy tails leave.
    df_share: float = 1.0

    @classmethod
    def of_regression(
        cls, regression: Regression, covariance: Covariance, df_partialled: float = 0.0
    ) -> EstimatingEquations:
        """Least squares."""
        scores = Scores.of_regression(regression, covariance, df_partialled)
        own = slice(int(bool(regression.effects)), None)
        bread, information = regression.to_coef[:, own], regression.information
        joined = scores.count - bread.shape[1]
        if information is not None:
            information = block_diag(information[own, own], np.eye(joined)) * scores.noise**2
        bread = np.hstack([bread, np.zeros((len(bread), joined))])
        return cls(regression.coef, bread, (scores,), covariance, information=information)

    def estimates(self) -> Estimates:
        """The coefficients with their covariance."""
        return replace(self.covariance.estimates(self), blocks=self.blocks)

    def only(self, position: int) -> EstimatingEquations:
        """Those of one coefficient."""
        return replace(self, coef=self.coef[[position]], bread=self.bread[[position]])

    def separate(self, position: int) -> Estimates:
        """One coefficient, in the form that stacks with those of other fits on the sample."""
        return self.covariance.separate(self, position)

    @property
    def df_resid(self) -> float:
        """The degrees of freedom of a classical t."""
        return np.inf if self.asymptotic else self.scores[0].df_resid

    @property
    def breads(self) -> list[Array]:
        """The bread's columns for each equation."""
        return np.split(self.bread, np.cumsum([each.count for each in self.scores])[:-1], axis=1)

    @property
    def working_root(self) -> Array:
        """A root of the scores' covariance if errors were alike and independent."""
        if self.information is None:
            return np.diag([each.noise for each in self.scores for _ in range(each.count)])
        # The symmetric root keeps each direction nearest to its own regressor.
        scale = np.sqrt(np.diag(self.information))[:, None]
        values, vectors = np.linalg.eigh(self.information / scale / scale.T)
        return scale * vectors * np.sqrt(values) @ vectors.T

    def after(self, first: FirstStep | None) -> EstimatingEquations:
        """These equations after any first step, whose coefficients then follow (Newey 2009)."""
        if first is None:
            return self
        own, earlier = self.scores[0], first.equations
        link = -self.bread @ (own.basis_on(ALL_ROWS) @ first.jacobian.T) @ earlier.bread
        zeros = np.zeros((len(earlier.coef), own.count))
        return replace(
            self,
            coef=np.append(self.coef, earlier.coef),
            bread=np.block([[self.bread, link], [zeros, earlier.bread]]),
            scores=(replace(own, rows=first.rows), *earlier.scores),
            covariance=earlier.covariance,
            blocks={**self.blocks, FIRST_STEP: slice(len(self.coef), None)},
        )


@dataclass(frozen=True, eq=False)
class FirstStep:
    """An earlier estimate, on more rows, that some of a regression's columns were made from."""

    equations: EstimatingEquations
    #: Which rows of its sample the regression uses.
    rows: Array
    #: Coefficients by the regression's rows: how its weighted fit moves with the earlier estimate.
    jacobian: Array


def _beside_effects(regression: Regression, span: Array | None, rows: slice | Array) -> Array:
    own = regression.basis_on(rows)[1:]
    return own if span is None else np.vstack([own, span[:, rows]])


def _nested_df(effects: FixedEffects, crossed: list[Dummies]) -> int:
    """As in fixest and reghdfe, one constant counts, and the effects that are not nested."""
    free = [d for d in effects.dummies if d not in crossed and not d.effect.as_category]
    if not free:
        return 0
    counted = sum(d.rank - (d.values is None) for d in effects.dummies if d not in free)
    return max(effects.rank - 1 - counted, least_rank(free) - 1)
