"""What every covariance does, and the classical one."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import block_diag

from semipar.arrays import ALL_ROWS, Array, Block, ranks_of
from semipar.covariance.equations import EstimatingEquations, Scores
from semipar.covariance.estimates import Estimates
from semipar.covariance.hat import EXACT_FIT, Hat
from semipar.distribution import Distribution
from semipar.effects import Effect
from semipar.solvers.least_squares import matrix_root, weighted_gram


class Joint(NamedTuple):
    """The covariance of several responses' coordinates on some orthonormal regressors."""

    #: Responses by regressors by columns.
    root: Array
    #: The hat matrix, if tests should allow for it.
    hat: Hat | None = None
    #: The share of those regressors along which residuals are zero by construction.
    blind_share: float = 0.0


class Covariance(ABC):
    """A type of covariance, with what it knows of how a sample's rows depend on each other."""

    #: The value of ``cov_type``.
    kind: str
    #: Whether it takes each row to be independent of the others.
    independent: ClassVar[bool] = True
    #: Whether the rows fall into units that a bootstrap can draw.
    can_resample: ClassVar[bool] = True

    @abstractmethod
    def estimates(self, equations: EstimatingEquations) -> Estimates:
        """The coefficients with their covariance."""

    @abstractmethod
    def separate(self, equations: EstimatingEquations, position: int) -> Estimates:
        """One coefficient, in the form that stacks with those of other fits on the sample."""

    @abstractmethod
    def errors(self, scores: Scores) -> Array:
        """An equation's residuals, scaled to stand for its errors."""

    @abstractmethod
    def joint(self, scores: Sequence[Scores], products: Array, which: slice) -> Joint:
        """For several responses on some of the same regressors, given their residuals' products."""

    @abstractmethod
    def describe(self) -> str:
        """What the summary calls it."""

    @property
    def label(self) -> str:
        """Its short name."""
        return self.kind

    def on(self, rows: slice | Array) -> Covariance:
        """The covariance for some of the rows."""
        return self

    def df(self, df_resid: float) -> float:
        """The degrees of freedom of t and F, before allowing for leverage."""
        return df_resid

    def nests(self, effect: Effect) -> bool:
        """Whether each level of an effect lies within one cluster."""
        return False

    def effective_rows(self, values: Array, distribution: Distribution) -> float:
        """How many independent rows the sample is worth, for a curve in this variable."""
        return len(values)

    def squares_within(self, values: Array) -> float:
        """The sum of squares about each independent unit's own mean."""
        return 0.0

    def affords(self, matrix: Array) -> bool:
        """Whether the units are enough for columns that the rows are enough for."""
        return True

    def units(self, *keys: Array) -> Array:
        """The number of each row's independent unit. The rows' keys decide, and not their order."""
        return ranks_of(*keys)

    def root(self, weights: Block, errors: Array) -> Array:
        """A root of the covariance of weighted sums of errors, one for each row of weights."""
        if isinstance(weights, sparse.sparray):
            return matrix_root((weights * errors**2 @ weights.T).toarray())
        return matrix_root(weighted_gram(weights, errors**2))

    def inflation(self, column: Array, resid: Array) -> float:
        """The robust variance of a unit column's score, over the classical one, after its fit."""
        scores, leverage = self._unit_sums(np.array([column * resid, column * column]))
        return float(
            scores**2 @ (1 / (1 - leverage).clip(EXACT_FIT)) / (resid @ resid) * len(resid)
        )

    def _unit_sums(self, values: Array) -> Array:
        return values

    def score_squares(self, columns: Array, squares: Array, resid: Array) -> Array:
        """The robust variance of each column's product with each row of residuals.

        ``squares`` are the columns squared, which callers reuse.
        """
        return resid**2 @ squares.T


@dataclass(frozen=True)
class Classical(Covariance):
    """The covariance under the model's own assumptions on the errors."""

    kind = "nonrobust"

    def estimates(self, equations: EstimatingEquations) -> Estimates:
        """The coefficients with their covariance."""
        if equations.information is not None:
            meat = matrix_root(equations.information)
        else:
            meat = block_diag(*map(self._meat_root, equations.scores))
        return Estimates(equations.coef, equations.bread @ meat, equations.df_resid)

    def separate(self, equations: EstimatingEquations, position: int) -> Estimates:
        """One coefficient, whose root has a column for each row of each equation."""
        parts = zip(equations.breads, equations.scores, strict=True)
        roots = [b[[position]] @ each.basis_on(ALL_ROWS) * self.errors(each) for b, each in parts]
        return Estimates(equations.coef[[position]], np.hstack(roots), equations.df_resid)

    def errors(self, scores: Scores) -> Array:
        """The errors' standard deviations."""
        return np.full(
            len(scores.resid), scores.noise if scores.model_sd is None else scores.model_sd
        )

    def joint(self, scores: Sequence[Scores], products: Array, which: slice) -> Joint:
        """The responses' covariance, for each regressor alike."""
        count = which.stop - which.start
        root = np.kron(matrix_root(products / scores[0].df_resid), np.eye(count))
        return Joint(root.reshape(len(scores), count, -1))

    def describe(self) -> str:
        """What the summary calls it."""
        return "classical (nonrobust)"

    def _meat_root(self, scores: Scores) -> Array:
        if isinstance(scores.model_sd, np.ndarray):
            return self.root(scores.basis_on(ALL_ROWS), scores.model_sd)
        return np.eye(scores.count) * (scores.noise if scores.model_sd is None else scores.model_sd)
