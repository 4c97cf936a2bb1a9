"""The Lasso step of Zhu (2017), (8), under each rule for its penalty."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Real

import numpy as np
from scipy import special

from semipar.arrays import Array, ratio, row_norms
from semipar.covariance import Covariance
from semipar.errors import ConvergenceError, SemiparError, check_choice, check_positive
from semipar.penalty.plugin import SLACK, Plugin
from semipar.solvers.lasso import Lasso, compressed
from semipar.solvers.least_squares import orthonormal_rows

FOLDS = 10
#: The levels on a path, and the least share of the first that double precision can resolve.
_LEVELS, _LEAST_SHARE = 50, 1e-7
_LEAST_GAP = 1e-12
RULE_NAMES = {
    "plugin": "plug-in",
    "cv": f"{FOLDS}-fold cross-validation",
    "sqrt": "square-root Lasso",
    "zhu": "Zhu's algorithm",
    "fixed": "as given",
}


@dataclass(frozen=True)
class ZhuRule:
    """What Zhu's algorithm needs to know of the probit step."""

    rows: int
    columns: int
    selected: int


@dataclass(frozen=True)
class SolvedLasso:
    """A Lasso on another loss than least squares, whose solution stands for a rule."""

    level: float
    intercept: float
    coef: Mapping[str, float]


Penalty = str | float | ZhuRule | SolvedLasso | None


@dataclass(frozen=True, eq=False)
class Path:
    """Coefficients and held-out error along falling penalty levels."""

    levels: Array
    #: A row for each level: standardised coefficients, or the norms of groups.
    coef: Array
    error: Array
    error_se: Array

    @property
    def best(self) -> int:
        """The position of the level with the least error."""
        return int(self.error.argmin())


@dataclass(frozen=True, eq=False)
class LassoFit:
    """A penalised fit: coefficients of the linear columns in their own units."""

    rule: str
    level: float
    coef: Array
    path: Path | None = None
    #: The keys of the curves that a group Lasso kept; ``None`` if curves were not penalised.
    curves: tuple[str, ...] | None = None
    #: The intercept, unless it is the mean residual.
    intercept: float | None = None


def check_penalty(penalty: object, names: tuple[str, ...]) -> Penalty:
    """The penalty as given, with zero as none."""
    if isinstance(penalty, str):
        if penalty == "zhu" and penalty not in names:
            raise SemiparError('penalty="zhu" is the rule for select(). Here, use "plugin".')
        check_choice("penalty", penalty, names)
        return penalty
    if penalty is None or (isinstance(penalty, Real) and penalty == 0):
        return None
    check_positive("penalty", penalty)
    return float(penalty)  # type: ignore[arg-type]


class LassoStep:
    """The Lasso on projected columns, with the unpenalised ones partialled out.

    ``standard`` has a row for each column, which ``spread`` has scaled to mean square one.
    """

    def __init__(
        self,
        standard: Array,
        spread: Array,
        response: Array,
        focus: Array,
        covariance: Covariance,
        df_absorbed: int = 0,
    ) -> None:
        self._df_absorbed = df_absorbed
        self._standard, self._spread, self._response = standard, spread, response
        self._focus, self._covariance = focus, covariance
        self._columns, self._target = self._standard, response
        if focus.any():
            fixed = orthonormal_rows(self._standard[focus])
            self._columns = self._standard - (self._standard @ fixed.T) @ fixed
            self._columns[focus] = 0.0
            self._target = response - (fixed @ response) @ fixed

    def plugin(self, start: Array, confounders: Array) -> LassoFit:
        """The Lasso under the plug-in rule; the masks are as for ``Plugin.fit_outcome``."""
        plugin = Plugin(self._columns, self._covariance, self._df_absorbed)
        coef = plugin.fit_outcome(self._target, start, confounders)
        return LassoFit("plugin", plugin.level, self._own_units(coef))

    def fit(self, penalty: Penalty, folds: Callable[[int], Array]) -> LassoFit:
        """The Lasso under any other rule; ``folds`` deals the rows into so many."""
        path = None
        if penalty == "cv":
            solver = Lasso(self._columns)
            loadings = np.ones(len(self._spread))
            path = cross_validate(solver, self._target, loadings, folds(FOLDS), self._df_absorbed)
            rule, level = "cv", float(path.levels[path.best])
            coef = self._solve(solver, level, path.coef[path.best])
        elif penalty == "sqrt":
            rule, (level, coef) = "sqrt", self._square_root()
        elif isinstance(penalty, ZhuRule):
            rule, (level, coef) = "zhu", self._zhu(penalty)
        else:
            assert isinstance(penalty, float)
            rule, level, coef = "fixed", penalty, self._from_above(penalty)
        return LassoFit(rule, level, self._own_units(coef), path)

    def _own_units(self, coef: Array) -> Array:
        coef = coef.copy()
        if self._focus.any():
            rest = self._response - coef @ self._standard
            coef[self._focus] = np.linalg.lstsq(self._standard[self._focus].T, rest, rcond=None)[0]
        return ratio(coef, self._spread)

    def _solve(self, solver: Lasso, level: float, start: Array) -> Array:
        penalties = np.full((1, len(start)), level)
        return solver.solve(self._target[None, None], penalties, start[None, None])[0, 0]

    def _noise(self, coef: Array) -> float:
        return float(np.sqrt(np.mean((self._target - coef @ self._columns) ** 2)))

    def _from_above(self, level: float) -> Array:
        """A small level is reached faster, and more surely, along a path."""
        solver = Lasso(self._columns)
        top = max(np.abs(solver.correlate(self._target)).max(), level)
        levels = np.geomspace(top, level, 2 + min(int(2 * np.log(top / level)), 60))
        return solver.path(self._target, np.ones(len(self._columns)), levels)[-1]

    def _square_root(self) -> tuple[float, Array]:
        """Minimise rms(residual) + level * |b|: a Lasso whose penalty scales with its noise."""
        count, rows = self._columns.shape
        level = float(
            -SLACK * special.ndtri(0.05 / (2 * count)) / np.sqrt(rows - self._df_absorbed)
        )
        solver, coef = Lasso(self._columns), np.zeros(count)
        noise = total = self._noise(coef)
        for _ in range(2000):
            coef = self._solve(solver, level * noise, coef)
            noise, before = self._noise(coef), noise
            if abs(noise - before) <= 1e-9 * total or noise < 1e-6 * total:
                return level, coef
        raise ConvergenceError('The square-root Lasso did not converge. Use penalty="plugin".')

    def _zhu(self, probit: ZhuRule) -> tuple[float, Array]:
        """Zhu (2017), section 5.2: over-penalise once, then adjust twice."""
        count, rows = self._columns.shape
        probit_rate = np.log(max(probit.columns, 2)) / probit.rows
        index_error = np.sqrt(max(probit.selected, 1) * probit_rate)
        rate = np.sqrt(np.log(max(count, 2)) / rows)
        size = probit_rate**-0.25
        noise = min(size, rate**-0.5)
        solver, coef = Lasso(self._columns), np.zeros(count)
        for constant in (1.0, 0.5, 0.5):
            level = float(constant * max(size * index_error, noise * rate))
            coef = self._solve(solver, level, coef)
            noise = self._noise(coef)
            size = max(np.abs(self._own_units(coef)).sum(), 1.0, noise)
        return level, coef


def cross_validate(
    solver: Lasso,
    target: Array,
    loadings: Array,
    folds: Array,
    df_absorbed: int,
    sparse: bool = True,
) -> Path:
    """The path on all rows, and its error on held-out folds.

    If ``sparse``, it ends before half as many columns as rows are selected, so a refit is possible.
    """
    count, rows = len(solver.columns), len(target) - df_absorbed
    scores = solver.group_norms(solver.correlate(target))
    top = max((scores / loadings).max(), 1e-300)
    share, most = 0.02 if count > rows / 2 else 1e-3, rows * (0.5 if sparse else 2)
    while True:
        levels = top * np.geomspace(1, share, _LEVELS)
        path = _held_out_path(solver, target, loadings, folds, levels, most)
        # One dominant term can keep all the levels above the score of a group of noise.
        noise = np.sqrt(solver.sizes.max() * path.error[-1] / rows)
        if path.best < _LEVELS - 1 or not 0 < noise < levels[-1] or share <= _LEAST_SHARE:
            return path
        share = max(noise / top / 2, _LEAST_SHARE)


def _held_out_path(
    solver: Lasso, target: Array, loadings: Array, folds: Array, levels: Array, most: float
) -> Path:
    # The gap is a share of the target's squares, of which the lowest level leaves about this much.
    tolerance = np.clip((levels[-1] / levels[0]) ** 2, _LEAST_GAP, 1e-6)
    _, folds, sizes = np.unique(folds, return_inverse=True, return_counts=True)
    shares, errors = sizes / len(folds), []
    if sizes.mean() > 2 * (len(solver.columns) + 1):
        solver, target, folds = _with_short_folds(solver, target, folds)
    coefs = solver.path(target, loadings, levels, tolerance / 10, most)
    levels = levels[: len(coefs)]
    for fold, share in enumerate(shares):
        held = folds == fold
        columns = orthonormal_on(solver, ~held, 1 - share)
        training = Lasso(columns.compress(~held, axis=1), solver.sizes)
        own = levels * (1 - share) / np.mean(~held)  # A short fold's rows stand for more.
        trained = training.path(target[~held], loadings, own, tolerance)
        squares = row_norms(target[held] - trained @ columns[:, held]) ** 2
        errors.append(squares / (share * len(held)))
    error = shares @ errors
    return Path(levels, coefs, error, np.std(errors, axis=0, ddof=1) / np.sqrt(len(errors)))


def _with_short_folds(solver: Lasso, target: Array, folds: Array) -> tuple[Lasso, Array, Array]:
    """The problem on few rows, of which each fold adds as much to any mean product as it did."""
    masks = (folds == fold for fold in range(folds.max() + 1))
    roots = [compressed(solver.columns.compress(own, axis=1), target[own]) for own in masks]
    rows = np.hstack(roots)
    rows *= np.sqrt(rows.shape[1] / len(target))
    folds = np.repeat(np.arange(len(roots)), [root.shape[1] for root in roots])
    return Lasso(rows[:-1], solver.sizes), rows[-1], folds


def orthonormal_on(solver: Lasso, rows: Array, share: float) -> Array:
    """The solver's columns, with orthonormal groups, turned to be so on a share of the data."""
    sizes = np.unique(solver.sizes[solver.sizes > 1])
    columns = solver.columns.copy() if sizes.size else solver.columns
    for size in sizes:
        places = solver.starts[:-1][solver.sizes == size, None] + np.arange(size)
        blocks = columns[places]
        held = blocks.compress(~rows, axis=2)
        values, vectors = np.linalg.eigh((np.eye(size) - held @ held.mT / len(rows)) / share)
        # A direction that these rows hardly see stays short, and the first one is the longest.
        turns = vectors / np.sqrt(np.maximum(values, 1e-2))[:, None]
        columns[places] = turns[:, :, ::-1].mT.copy() @ blocks
    return columns
