"""Least squares with bounded steps between neighbours, by an exact recursion."""

import numpy as np

from semipar.arrays import Array
from semipar.solvers.compiled import kernel


@kernel
def bounded_steps(targets: Array, weights: Array, lower: Array, upper: Array) -> Array:
    """Minimise sum of w (z - f)^2 subject to lower[i] <= f[i + 1] - f[i] <= upper[i].

    The derivative of the cost so far is piecewise linear and increasing. Its breakpoints lie in
    two stacks, left (side 0) and right (side 1) of its zero, each with a lazy offset. A breakpoint
    holds the change of slope on crossing it away from the zero.
    """
    count = len(targets)
    places, bends = np.empty((2, 2 * count)), np.empty((2, 2 * count))
    heights, offsets = np.zeros(2, np.intp), np.zeros(2)
    fit = np.empty(count)
    fit[0], slope = targets[0], weights[0]
    for row in range(1, count):
        # The stacks move apart by the allowed step, which leaves a flat piece between them.
        for side in range(2):
            places[side, heights[side]] = fit[row - 1] - offsets[side]
            bends[side, heights[side]] = slope
            heights[side] += 1
        offsets[0] += lower[row - 1]
        offsets[1] += upper[row - 1]
        # Add this row's term, and walk to the new zero.
        at, value, slope = targets[row], 0.0, weights[row]
        side = 1 if at > fit[row - 1] + upper[row - 1] else 0
        other, direction = 1 - side, 2.0 * side - 1.0
        top, free, offset = heights[side], heights[other], offsets[side]
        shift = offset - offsets[other]
        while top > 0:
            stored, bend = places[side, top - 1], bends[side, top - 1]
            there = value + slope * (stored + offset - at)
            if direction * there >= 0:
                break
            places[other, free], bends[other, free] = stored + shift, -bend
            top, free = top - 1, free + 1
            at, value, slope = stored + offset, there, slope + bend
        heights[side], heights[other] = top, free
        fit[row] = at - value / slope
    for row in range(count - 2, -1, -1):
        fit[row] = min(max(fit[row], fit[row + 1] - upper[row]), fit[row + 1] - lower[row])
    return fit
