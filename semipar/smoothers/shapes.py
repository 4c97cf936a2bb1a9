"""Shape restrictions as cones of spline coefficients, so that they hold between points too."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy import sparse

from semipar.arrays import Array, root_of, row_norms
from semipar.smoothers.base import Projection, Smoother
from semipar.smoothers.bases import Basis, BSplines, Expansion, Grid
from semipar.solvers.cone import Cone
from semipar.solvers.least_squares import matrix_root
from semipar.threads import one_blas_thread

SHAPES = ("increasing", "decreasing", "convex", "concave")
#: A piecewise linear fit may bend at every distinct value, up to this many.
_MAX_BENDS = 500


def _generators(places: Array, shape: Collection[str]) -> tuple[Array, Array]:
    """Free directions and generators of the polygons, on these abscissae, that have a shape."""
    unit = (places - places[0]) / (places[-1] - places[0])
    constant = np.ones((len(unit), 1))
    direction = ("increasing" in shape) - ("decreasing" in shape)
    curvature = ("convex" in shape) - ("concave" in shape)
    gaps = unit[:, None] - unit
    if not curvature:
        return constant, direction * (gaps >= 0)[:, 1:].astype(float)
    if not direction:
        return np.column_stack([constant, unit]), curvature * gaps.clip(0)[:, 1:-1]
    # A hinge that is flat on the left, or on the right, has both properties at once.
    hinges = gaps.clip(0)[:, :-1] if direction == curvature else (-gaps).clip(0)[:, 1:]
    return constant, curvature * hinges


class ShapeFitter:
    """Least squares under shapes, on a spline if one is given and else on a polygon."""

    def __init__(self, index: Array, weights: Array | None, basis: Basis | None = None) -> None:
        self._root = root_of(weights, len(index))
        if isinstance(basis, BSplines):
            self._basis: Basis = basis
            values = basis(index)
            design = sparse.csr_array(np.column_stack([1 - values.sum(axis=1), values]))
            # A spline has any shape that its control polygon, on the knots' averages, has.
            self._places = np.append(0, basis.line)
        else:
            grid = Grid.covering(index, _MAX_BENDS, fill=False)
            self._basis, design, self._places = grid, grid(index), grid.axes[0]
        self._design = sparse.diags_array(self._root) @ design
        self._gram = (self._design.T @ self._design).toarray()
        self.metric = matrix_root(self._gram).T

    def unrestricted(self, columns: Array) -> Array:
        """The coefficients without a shape."""
        return np.linalg.solve(self._gram, self._design.T @ (columns * self._root[:, None]))

    def cone(self, shape: Collection[str]) -> Cone:
        """The coefficients that have a shape."""
        return Cone(*_generators(self._places, shape), self.metric)

    def function(self, coef: Array) -> Expansion:
        """The function with these coefficients."""
        if isinstance(self._basis, BSplines):
            return Expansion(self._basis, coef[1:] - coef[0], coef[0])
        return Expansion(self._basis, coef)


def impose_shape(
    index: Array, values: Array, weights: Array | None, shape: Collection[str], basis: Basis | None
) -> tuple[Expansion, int]:
    """The function with a shape that is nearest to a fitted curve, and its degrees of freedom."""
    fitter = ShapeFitter(index, weights, basis)
    coef, dimension = fitter.cone(shape).project(fitter.unrestricted(values[:, None])[:, 0])
    return fitter.function(coef), dimension


@dataclass(frozen=True)
class Convex(Smoother):
    """Least squares over convex functions, or concave ones where they fit a column better.

    The fit is piecewise linear and needs no tuning. It is exact up to 500 distinct values;
    with more, it may bend at 500 quantiles only.
    """

    can_bootstrap: ClassVar[bool] = True

    @one_blas_thread()  # numpy and scipy take turns here.
    def fit(self, index: Array, columns: Array, weights: Array | None = None) -> Projection:
        """Project each column on both cones, and keep the nearer."""
        fitter = ShapeFitter(index, weights)
        cones = {shape: fitter.cone([shape]) for shape in ("convex", "concave")}
        coefs, edf, tuning = [], [], []
        for target in fitter.unrestricted(columns).T:
            fits = {shape: cone.project(target) for shape, cone in cones.items()}
            misses = {shape: row_norms(fitter.metric @ (fits[shape][0] - target)) for shape in fits}
            shape = min(misses, key=lambda shape: float(misses[shape]))
            coefs.append(fits[shape][0])
            edf.append(float(fits[shape][1]))
            tuning.append(f"{shape}, {fits[shape][1] - 1} pieces")
        function = fitter.function(np.column_stack(coefs))
        return Projection(function, function(index), np.array(edf), tuning)
