"""The Lasso and the group Lasso: working sets, warm starts and a duality gap."""

import numpy as np

from semipar.arrays import NO_POSITIONS, Array, row_norms
from semipar.errors import ConvergenceError
from semipar.solvers.gram import Gram, symmetric
from semipar.solvers.group_newton import newton_on_norms
from semipar.solvers.least_squares import matrix_root

#: The duality gap that ends a fit, as a share of the response's mean square.
TOLERANCE = 1e-10
#: The same for a regression of one column on the others, whose own coefficients nobody sees.
NODEWISE_TOLERANCE = 1e-8
_MAX_ROUNDS = 300
#: Rounds of sweeps over groups before Newton's method, which costs more, takes over.
_PATIENCE = 10
#: Cycles of sweeps on a working set before the driver looks again.
CYCLES = 8
#: A group joins the working set when its score reaches this share of its penalty.
_NEARLY_ACTIVE = 0.95


class Lasso:
    """Minimises ``|y - X b|^2 / 2n + sum of penalty[g] * |b[g]|`` for many y on one X.

    Parameters
    ----------
    columns : array, columns by rows
        X transposed. Within a group, columns must be orthogonal and equally long.
    sizes : array, optional
        The number of columns in each group; by default one, which is the Lasso.
    precision : type
        That of the Gram matrix, which only proposes steps: the gap that accepts them always comes
        from residuals in double precision.

    Notes
    -----
    Inner products are computed once, for the columns that some working set has needed, and all
    later problems share them.
    """

    def __init__(self, columns: Array, sizes: Array | None = None, precision: type = float) -> None:
        self.columns = np.require(columns, float, "C")
        self.sizes = np.ones(len(columns), dtype=np.intp) if sizes is None else sizes
        self.starts = np.concatenate([[0], np.cumsum(self.sizes)]).astype(np.intp)
        self._gram = Gram(self.columns, 1 / columns.shape[1], precision)
        #: The groups that the Gram matrix holds, in its order.
        self._groups = NO_POSITIONS

    def solve(
        self,
        targets: Array,
        penalties: Array,
        start: Array | None = None,
        tolerance: float = TOLERANCE,
        correlation: Array | None = None,
    ) -> Array:
        """Solve a batch of problems.

        ``targets`` is problems by responses by rows, ``penalties`` problems by groups (infinity
        excludes a group), and the result problems by responses by columns. ``correlation`` is
        X'y / n, if the caller has it.
        """
        coef = np.zeros((*targets.shape[:2], len(self.columns)))
        if start is not None and start.any():
            coef[:], correlation = start, None
            self._admit(self.active(coef).max(axis=0))
        if correlation is None:
            state = self._residual_state(targets, coef)
        else:
            state = correlation.copy(), _mean_square(targets)
        self._converge(targets, np.array(penalties, float, order="C"), coef, *state, tolerance)
        return coef

    def path(
        self,
        target: Array,
        loadings: Array,
        levels: Array,
        tolerance: float = TOLERANCE,
        most: float = np.inf,
    ) -> Array:
        """Coefficients of one response, a row for each of some falling penalty levels.

        It ends before the first level at which over ``most`` of them are not zero.
        """
        columns, count = self.columns, len(self.columns)
        if len(target) > 2 * count + 2:
            root = compressed(columns, target)
            root *= np.sqrt(root.shape[1] / len(target))
            columns, target = root[:-1], root[-1]
        # A path of groups ends up with a Gram matrix that is larger than the data.
        solver = Lasso(columns, self.sizes, np.float32 if len(self.sizes) < count else float)
        targets, coefs = target[None, None], np.zeros((len(levels), count))
        coef = np.zeros((1, 1, count))
        correlation, loss = solver._residual_state(targets, coef)
        first, total, before = correlation.copy(), loss.copy(), correlation.copy()
        for step, level in enumerate(levels):
            latest = correlation.copy()
            if step > 1 and levels[step - 2] > levels[step - 1]:
                # The path is nearly straight between levels, and correlations follow it linearly.
                ahead = (levels[step - 1] - level) / (levels[step - 2] - levels[step - 1])
                coef += ahead * (coefs[step - 1] - coefs[step - 2])
                correlation += ahead * (latest - before)
                loss = total - np.vdot(first + correlation, coef)
            before = latest
            solver._converge(targets, level * loadings[None], coef, correlation, loss, tolerance)
            if np.count_nonzero(coef) > most:
                return coefs[:step]
            coefs[step] = coef[0, 0]
        return coefs

    def active(self, coef: Array) -> Array:
        """Which groups of each problem are not zero."""
        used = (coef != 0).max(axis=-2)
        if len(self.sizes) == len(self.columns):
            return used
        return np.logical_or.reduceat(used, self.starts[:-1], axis=-1)

    def group_norms(self, values: Array) -> Array:
        """The length of each group's part of the last axis."""
        return np.sqrt(np.add.reduceat(values**2, self.starts[:-1], axis=-1))

    def correlate(self, targets: Array) -> Array:
        """X'y / n for every response."""
        rows = targets.shape[-1]
        return (targets.reshape(-1, rows) / rows @ self.columns.T).reshape(*targets.shape[:-1], -1)

    def _converge(
        self,
        targets: Array,
        penalties: Array,
        coef: Array,
        correlation: Array,
        loss: Array,
        tolerance: float,
    ) -> None:
        """Bring ``coef`` to the optimum in place, keeping ``correlation`` and ``loss`` true."""
        from semipar.solvers.descent_kernels import descend_all, duality_gaps

        allowed = tolerance * _mean_square(targets)
        pull = np.empty(penalties.shape)
        for rounds in range(1, _MAX_ROUNDS + 1):
            gaps = duality_gaps(self.starts, penalties, coef, correlation, loss, pull)
            pending = ~(gaps <= allowed)
            if not pending.any():
                return
            working = working_sets(pull) & pending[:, None]
            self._admit(working.any(axis=0))
            if len(pending) == 1 and working.sum() > 0.7 * len(self._groups):
                working[0, self._groups] = True  # Sweeping a few idle groups beats copying.
            cache = self._gram.lower, self._groups, self.starts
            converged = descend_all(
                *cache, working, penalties, coef, correlation, loss, 0.5 * allowed, CYCLES
            )
            for slow in np.flatnonzero(pending & ~converged):
                if coef.shape[1] == 1 and len(self.sizes) == len(self.columns):
                    self._finish(targets[slow, 0], penalties[slow], coef[slow, 0])
                elif rounds % _PATIENCE == 0:
                    self._finish_groups(targets[slow], penalties[slow], coef[slow])
            at = slice(None) if pending.all() else pending
            correlation[at], loss[at] = self._residual_state(targets[at], coef[at])
        raise ConvergenceError(
            "The Lasso did not converge. The penalty is probably too small for so many, or such "
            'strongly correlated, columns: use a larger one, or penalty="plugin".'
        )

    def _finish(self, target: Array, penalties: Array, coef: Array) -> None:
        active = np.flatnonzero(coef)
        active = active[np.argsort(self._gram.places[active])]
        places = self._gram.places[active]
        gram = symmetric(self._gram.lower[places][:, places])
        correlation = self._gram.rows[places] @ target / len(target) - gram @ coef[active]
        coef[active] = with_signs_fixed(gram, correlation, penalties[active], coef[active])

    def _finish_groups(self, targets: Array, penalties: Array, coef: Array) -> None:
        groups = self.active(coef)
        active = np.repeat(groups, self.sizes)
        rows, sizes = self.columns[active], self.sizes[groups]
        start = self.group_norms(row_norms(coef.T))[groups]
        problem = rows @ rows.T / rows.shape[1], rows @ targets.T / rows.shape[1]
        coef[:, active] = newton_on_norms(*problem, sizes, penalties[groups], start).T

    def _residual_state(self, targets: Array, coef: Array) -> tuple[Array, Array]:
        fitted = self._gram.combine(coef.reshape(-1, len(self.columns)))
        resid = targets - fitted.reshape(targets.shape)
        return self.correlate(resid), _mean_square(resid)

    def _admit(self, groups: Array) -> None:
        """Extend the shared Gram matrix to the columns of some groups."""
        groups = groups & (self._gram.places[self.starts[:-1]] < 0)
        if groups.any():
            single = len(groups) == len(self.columns)
            self._gram.admit(np.flatnonzero(groups if single else groups.repeat(self.sizes)))
            self._groups = np.concatenate([self._groups, np.flatnonzero(groups)])


def with_signs_fixed(gram: Array, correlation: Array, penalties: Array, start: Array) -> Array:
    """Solve exactly for the present signs: sweeps crawl on nearly collinear columns."""
    coef = start.copy()
    while (free := np.flatnonzero(coef)).size:
        block = gram[free]
        slope = correlation[free] - block @ (coef - start) - penalties[free] * np.sign(coef[free])
        block = block[:, free]
        block.flat[:: len(free) + 1] *= 1 + 1e-12
        # numpy's solver: scipy's has its own threads, which would fight those of the products.
        step = np.linalg.solve(block, slope)
        overshoot = -step / coef[free]
        first = overshoot.argmax()
        coef[free] += step / max(overshoot[first], 1.0)
        if overshoot[first] <= 1:
            break
        coef[free[first]] = 0.0
    return coef


def _mean_square(targets: Array) -> Array:
    return np.einsum("ijk,ijk->i", targets, targets) / targets.shape[-1]


def working_sets(pull: Array) -> Array:
    """The active groups, and at most as many again of those that pull hardest."""
    working = pull > _NEARLY_ACTIVE
    room = 2 * np.isinf(pull).sum(axis=1) + 10
    crowded = np.flatnonzero(working.sum(axis=1) > room)
    if crowded.size:
        weakest = np.sort(pull[crowded])[np.arange(len(crowded)), -room[crowded]]
        working[crowded] = pull[crowded] >= weakest[:, None]
    return working


def compressed(columns: Array, target: Array) -> Array:
    """Short rows with the inner products of the columns and, last, of the target."""
    cross = columns @ target
    gram = np.block([[columns @ columns.T, cross[:, None]], [cross, target @ target]])
    return matrix_root(gram)
