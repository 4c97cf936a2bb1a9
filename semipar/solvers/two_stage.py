"""Two-stage least squares and LIML, from one regression of everything on the instruments."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag

from semipar.arrays import Array, Block, row_norms
from semipar.effects import FixedEffects
from semipar.errors import IdentificationError
from semipar.partitions.lazy import by_row
from semipar.solvers.least_squares import COLLINEAR, CollinearError, Regression


class UnderidentifiedError(IdentificationError):
    """The instruments do not move each endogenous column in a way of its own."""

    def __init__(self, count: int, redundant: Array) -> None:
        super().__init__("The instruments do not identify the endogenous terms.")
        #: The number of instruments that count, and the positions of the others.
        self.count, self.redundant = count, redundant


class TwoStage(Regression):
    """A regression whose ``basis`` spans the exogenous columns and the first stages' fits.

    ``resid`` is structural. Instruments that depend on earlier columns are left out. ``order``
    gives each coefficient's position among the constant, the exogenous and the endogenous columns.
    """

    def __init__(
        self,
        exogenous: Sequence[Block],
        endogenous: Array,
        instruments: Array,
        response: Array,
        weights: Array | None,
        intercept: bool,
        effects: FixedEffects | None,
        liml: bool,
        order: Array,
    ) -> None:
        controls = intercept + sum(block.shape[1] for block in exogenous)
        responses, self._order = np.vstack([endogenous.T, response]).T, order
        #: The instruments that add nothing to the columns before them.
        self.redundant = np.empty(0, dtype=np.intp)
        try:
            reduced = Regression(
                [*exogenous, instruments], responses, weights, intercept, None, effects
            )
        except CollinearError as error:
            if error.dependent[0] < controls:
                raise
            self.redundant = error.dependent - controls
            instruments = by_row(np.delete, instruments, self.redundant, axis=1)
            reduced = Regression(
                [*exogenous, instruments], responses, weights, intercept, None, effects
            )
        #: The reduced form, and where its instruments are.
        self.reduced, self.excluded = reduced, slice(controls, len(reduced.coef))
        self.size, self.effects, self.df_absorbed = reduced.size, effects, reduced.df_absorbed
        self.total_squares, self.squares_absorbed = reduced.total_squares, reduced.squares_absorbed
        self.rows, self.last, self.unexplained = reduced.rows, reduced.last, reduced.unexplained
        #: The endogenous columns and the response, on the orthonormal excluded instruments.
        self.explained = reduced.coordinates[self.excluded]
        self._solve(liml)

    @property
    def excluded_scores(self) -> slice:
        """Where the instruments are among scores, which have no constant beside fixed effects."""
        shift = bool(self.effects)
        return slice(self.excluded.start - shift, self.excluded.stop - shift)

    def _solve(self, liml: bool) -> None:
        explained, count = self.explained, self.explained.shape[1] - 1
        self._turn, triangle = np.linalg.qr(explained[:, :count])
        lengths = np.hypot(row_norms(explained.T), row_norms(self.unexplained))[:count]
        if len(explained) < count or (np.abs(np.diag(triangle)) < COLLINEAR * lengths).any():
            raise UnderidentifiedError(len(explained), self.redundant)
        # In coordinates where the first stages' fits are orthonormal, LIML takes some noise off.
        self.to_slopes = to_slopes = np.linalg.inv(triangle)
        spare = liml and len(explained) > count
        self.kappa = float(1 / (1 - self.explained_shares(count + 1)[0])) if spare else 1.0
        noise = (self.kappa - 1) * to_slopes.T @ (self.unexplained[:count] @ self.unexplained.T)
        information = np.eye(count) - noise[:, :count] @ to_slopes
        bread = to_slopes @ np.linalg.inv(information)
        self.slopes = bread @ (self._turn.T @ explained[:, -1] - noise[:, -1])
        to_controls, controls = self.reduced.on_first(self.excluded.start)
        self.coef = np.append(controls @ np.append(-self.slopes, 1), self.slopes)[self._order]
        zeros = np.zeros((count, len(controls)))
        blocks = [[to_controls, -controls[:, :count] @ bread], [zeros, bread]]
        self.to_coef = np.block(blocks)[self._order]
        if self.kappa > 1:
            self.information = block_diag(np.eye(len(controls)), information)

    @cached_property
    def resid(self) -> Array:
        """The response less the fit on the columns themselves."""
        return self.resid_at(self.coef)

    @cached_property
    def residual_squares(self) -> float:
        """Their sum of squares."""
        return self.squares_at(self.coef)

    def resid_at(self, coef: Array) -> Array:
        """The residuals under other coefficients."""
        return self.reduced.resid_at(self._in_reduced_form(coef))

    def squares_at(self, coef: Array) -> float:
        """Their sum of squares."""
        return self.reduced.squares_at(self._in_reduced_form(coef))

    def _in_reduced_form(self, coef: Array) -> Array:
        controls, slopes = np.split(coef[np.argsort(self._order)], [self.excluded.start])
        return np.concatenate([controls, np.zeros(len(self.explained)), slopes])

    def basis_on(self, rows: slice | Array) -> Array:
        """The basis on some rows."""
        basis = self.reduced.basis_on(rows)
        return np.vstack([basis[: self.excluded.start], self._turn.T @ basis[self.excluded]])

    _orthonormal = basis_on

    def explained_shares(self, count: int) -> Array:
        """Squared canonical correlations of the instruments with so many first columns, rising."""
        explained = self.explained[:, :count].T @ self.explained[:, :count]
        total = explained + self.unexplained[:count] @ self.unexplained[:count].T
        whiten = np.linalg.inv(np.linalg.cholesky(total))
        return np.linalg.eigvalsh(whiten @ explained @ whiten.T)
