"""Penalty levels for the group Lasso, from the chi-squared tail of a block's score."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from semipar.arrays import Array, ratio, row_norms
from semipar.solvers.blocks import Blocks

_MAX_PASSES = 15
#: Chance alone raises a block's robust spread to about this multiple of the classical one.
_CHANCE = 1.2


@dataclass(frozen=True, eq=False)
class GroupFit:
    """A group Lasso fit on orthonormal blocks."""

    level: float
    #: Each group's penalty.
    penalties: Array
    coef: Array
    active: Array


def noise_levels(blocks: Blocks) -> Array:
    """For each block, the score that unit noise exceeds in some block one time in twenty."""
    tail = 0.05 / len(blocks.sizes)
    return np.sqrt(special.chdtri(blocks.sizes, tail) / blocks.columns.shape[1])


def relative_levels(blocks: Blocks) -> Array:
    """Each block's share of the level that the largest block pays."""
    levels = noise_levels(blocks)
    return levels / levels.max()


def group_lasso(
    blocks: Blocks, target: Array, level: float, start: Array | None = None
) -> GroupFit:
    """The group Lasso at a given level."""
    solver, penalties = blocks.solver(), level * relative_levels(blocks)
    coef = solver.solve(target[None, None], penalties[None], start)
    return GroupFit(level, penalties, coef[0, 0], solver.active(coef)[0])


def plugin_group_lasso(blocks: Blocks, target: Array, df_absorbed: int = 0) -> GroupFit:
    """The group Lasso with the noise iterated from least squares on its support."""
    solver, levels = blocks.solver(), noise_levels(blocks)
    correlation = solver.correlate(target[None, None])
    scores = solver.group_norms(correlation[0, 0]) / levels
    active, seen = scores == scores.max(), []
    squares, rows = blocks.columns**2, len(target) - df_absorbed
    for _ in range(_MAX_PASSES):
        seen.append(active.tobytes())
        noise, resid = _refit_noise(blocks.rows_of(active), target, rows)
        # A block whose leverage meets large errors, or an outlier, has a noisier score.
        spread = np.add.reduceat(squares @ resid**2, solver.starts[:-1]) / blocks.sizes
        penalties = noise * levels * np.maximum(np.sqrt(ratio(spread, resid @ resid)) / _CHANCE, 1)
        coef = solver.solve(target[None, None], penalties[None], None, 1e-9, correlation)
        active = solver.active(coef)[0]
        if active.tobytes() in seen or blocks.sizes[active].sum() > rows / 2:
            break
    return GroupFit(float(noise * levels.max()), penalties, coef[0, 0], active)


def _refit_noise(columns: Array, target: Array, rows: int) -> tuple[float, Array]:
    gram = columns @ columns.T + 1e-9 * len(target) * np.eye(len(columns))
    resid = target - np.linalg.solve(gram, columns @ target) @ columns
    noise = row_norms(resid) / np.sqrt(max(rows - len(columns) - 1, 1))
    return float(max(noise, 1e-4 * target.std(), 1e-300)), resid
