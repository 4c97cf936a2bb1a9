"""Sums over the rows of a CSR matrix, whose indices rise within each row.

scipy's product of two sparse matrices takes seven times as long on splines.
"""

import numpy as np

from semipar.arrays import Array
from semipar.solvers.compiled import kernel


@kernel
def add_products(starts: Array, places: Array, entries: Array, lower: Array) -> None:
    """Add each row's outer product to a lower triangle."""
    for row in range(len(starts) - 1):
        first = np.uintp(starts[row])
        for own in range(first, np.uintp(starts[row + 1])):
            sums, entry = lower[np.uintp(places[own])], entries[own]
            for other in range(first, own + np.uintp(1)):
                sums[np.uintp(places[other])] += entry * entries[other]


@kernel
def quadratic_forms(starts: Array, places: Array, entries: Array, lower: Array) -> Array:
    """Each row's outer product times a lower triangle, summed."""
    found = np.zeros(len(starts) - 1)
    for row in range(len(found)):
        first = np.uintp(starts[row])
        for own in range(first, np.uintp(starts[row + 1])):
            factors, total = lower[np.uintp(places[own])], 0.0
            for other in range(first, own + np.uintp(1)):
                total += factors[np.uintp(places[other])] * entries[other]
            found[row] += total * entries[own]
    return found
