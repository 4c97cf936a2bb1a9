"""Block coordinate descent on a Gram matrix, for the Lasso and the group Lasso alike.

A group's columns are orthogonal and equally long, so its update is one soft threshold.
``coef`` and ``correlation`` (X'r / n) have a row for each response; ``loss`` is |r|^2 / n.
"""

from functools import partial

import numpy as np

from semipar.arrays import Array
from semipar.solvers.compiled import kernel

#: Sums may be reordered, but infinite penalties must keep their meaning.
_kernel = partial(kernel, fastmath={"reassoc", "contract", "nsz"})
#: Sweeps between two extrapolations.
_MEMORY = 5


@_kernel
def _assess(
    starts: Array, penalties: Array, coef: Array, correlation: Array, loss: float, pull: Array
) -> tuple[float, float]:
    """The objective and the duality gap. ``pull`` gets each group's score over its penalty."""
    penalty, explained, strongest = 0.0, 0.0, 1.0
    scalar = coef.size == len(penalties)
    for group in range(len(penalties)):
        if scalar:  # The Lasso spends much of its time here, and needs no inner loops.
            score, size = abs(correlation[0, group]), abs(coef[0, group])
            explained += coef[0, group] * correlation[0, group]
        else:
            score = size = 0.0
            for response in range(coef.shape[0]):
                for column in range(starts[group], starts[group + 1]):
                    score += correlation[response, column] ** 2
                    size += coef[response, column] ** 2
                    explained += coef[response, column] * correlation[response, column]
            score, size = np.sqrt(score), np.sqrt(size)
        score /= penalties[group]
        strongest = score if score > strongest else strongest
        penalty += penalties[group] * size if size > 0 else 0.0
        pull[group] = np.inf if size > 0 else score
    gap = 0.5 * loss * (1 - 1 / strongest) ** 2 + penalty - explained / strongest
    return 0.5 * loss + penalty, gap


@_kernel
def duality_gaps(
    starts: Array, penalties: Array, coef: Array, correlation: Array, loss: Array, pull: Array
) -> Array:
    """The gap of each problem; ``pull`` is filled in, with infinity for active groups."""
    gaps = np.empty(len(loss))
    for at in range(len(loss)):
        gaps[at] = _assess(starts, penalties[at], coef[at], correlation[at], loss[at], pull[at])[1]
    return gaps


@_kernel
def _sweep(
    gram: Array, starts: Array, penalties: Array, coef: Array, correlation: Array, moves: Array
) -> None:
    """Update each group once.

    Memory is the limit, so only the lower triangle is read: a group first catches up with the
    moves before it, and then passes its own move back.
    """
    responses = len(coef)
    for group in range(len(penalties)):
        start, stop = starts[group], starts[group + 1]
        curvature, size = gram[start, start], 0.0
        for column in range(start, stop):
            for response in range(responses):
                missed = 0.0
                for other in range(start):
                    missed += gram[column, other] * moves[response, other]
                correlation[response, column] -= missed
                size += (correlation[response, column] + curvature * coef[response, column]) ** 2
        size = np.sqrt(size)
        shrink = (1 - penalties[group] / size) / curvature if size > penalties[group] else 0.0
        for column in range(start, stop):
            for response in range(responses):
                old = coef[response, column]
                coef[response, column] = shrink * (correlation[response, column] + curvature * old)
                move = moves[response, column] = coef[response, column] - old
                if move != 0:
                    for other in range(column + 1):
                        correlation[response, other] -= move * gram[column, other]


@_kernel
def _extrapolate(history: Array, out: Array) -> None:
    """Anderson's mixture of past iterates: the one that makes their steps cancel best."""
    length = history.shape[1] // 2
    system = np.zeros((_MEMORY, _MEMORY + 1))
    for row in range(_MEMORY):
        for other in range(row + 1):
            total = 0.0
            for at in range(length):
                step = history[row + 1, at] - history[row, at]
                total += step * (history[other + 1, at] - history[other, at])
            system[row, other] = system[other, row] = total
        system[row, row] *= 1 + 1e-10
        system[row, _MEMORY] = 1.0
    for pivot in range(_MEMORY):
        for row in range(_MEMORY):
            factor = system[row, pivot] / system[pivot, pivot] if row != pivot else 0.0
            for at in range(pivot, _MEMORY + 1):
                system[row, at] -= factor * system[pivot, at]
    total = 0.0
    for row in range(_MEMORY):
        total += system[row, _MEMORY] / system[row, row]
    # Mixing differences from the last iterate keeps large weights from amplifying rounding.
    for at in range(2 * length):
        out[at] = history[_MEMORY, at]
    for row in range(_MEMORY - 1):
        weight = system[row, _MEMORY] / system[row, row] / total
        for at in range(2 * length):
            out[at] += weight * (history[row + 1, at] - history[_MEMORY, at])


@_kernel
def _copy(source: Array, target: Array) -> None:
    for at in range(len(source)):
        target[at] = source[at]


@_kernel
def _loss_change(before: Array, after: Array) -> float:
    length, change = len(before) // 2, 0.0
    for at in range(length):
        change -= (before[length + at] + after[length + at]) * (after[at] - before[at])
    return change


@_kernel
def _descend(
    gram: Array,
    starts: Array,
    penalties: Array,
    state: Array,
    loss: float,
    tolerance: float,
    cycles: int,
) -> bool:
    """Minimise on one working set. ``state`` holds ``coef`` and then ``correlation``."""
    flat = state.reshape(state.size)
    first, trial = flat.copy(), state.copy()
    trial_flat = trial.reshape(state.size)
    history, pull = np.empty((_MEMORY + 1, state.size)), np.empty(len(penalties))
    for _ in range(cycles):
        _copy(flat, history[0])
        objective = 0.0
        for step in range(_MEMORY):
            _sweep(gram, starts, penalties, state[0], state[1], trial[0])
            _copy(flat, history[step + 1])
            now = loss + _loss_change(first, flat)
            objective, gap = _assess(starts, penalties, state[0], state[1], now, pull)
            if gap <= tolerance:
                return True
        _extrapolate(history, trial_flat)
        now = loss + _loss_change(first, trial_flat)
        if _assess(starts, penalties, trial[0], trial[1], now, pull)[0] < objective:
            _copy(trial_flat, flat)
    return False


@_kernel
def descend_all(
    gram: Array,
    cached: Array,
    starts: Array,
    working: Array,
    penalties: Array,
    coef: Array,
    correlation: Array,
    loss: Array,
    tolerance: Array,
    cycles: int,
) -> Array:
    """Update each problem's ``coef`` on its working set, and say which ones converged there.

    ``cached`` lists the groups whose columns the lower triangle of ``gram`` holds, in its order.
    """
    converged = np.empty(len(loss), np.bool_)
    responses = coef.shape[1]
    columns, places = np.empty(len(gram), np.intp), np.empty(len(gram), np.uintp)
    bounds, chosen = np.zeros(len(cached) + 1, np.intp), np.empty(len(cached))
    for at in range(len(loss)):
        width = groups = place = 0
        for group in cached:
            for column in range(starts[group], starts[group + 1]):
                if working[at, group]:
                    columns[width], places[width] = column, place
                    width += 1
                place += 1
            if working[at, group]:
                chosen[groups], bounds[groups + 1] = penalties[at, group], width
                groups += 1
        block, state = gram, np.empty((2, responses, width))
        if width < place:
            block = np.empty((width, width), gram.dtype)
            for row in range(width):
                for other in range(row + 1):
                    block[row, other] = gram[places[row], places[other]]
        for row in range(width):
            for response in range(responses):
                state[0, response, row] = coef[at, response, columns[row]]
                state[1, response, row] = correlation[at, response, columns[row]]
        converged[at] = _descend(
            block, bounds[: groups + 1], chosen[:groups], state, loss[at], tolerance[at], cycles
        )
        for row in range(width):
            for response in range(responses):
                coef[at, response, columns[row]] = state[0, response, row]
    return converged
