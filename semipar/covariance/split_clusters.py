"""Clusters whose rows lie in several partitions.

A cluster's scores and hat matrix depend on its rows only through their inner products. So each part
sends few rows with the same products to where the cluster is put together.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any

import numpy as np

from semipar.arrays import ALL_ROWS, Array, Block, numbered
from semipar.covariance.absorbed import Crossed
from semipar.covariance.base import Joint
from semipar.covariance.by_cluster import ByCluster, heavy_above
from semipar.covariance.clustered import Clustered
from semipar.covariance.equations import Scores
from semipar.covariance.hat import INFLUENTIAL_UNITS, MostLeverage
from semipar.covariance.robust import Adjusted
from semipar.errors import needs_memory
from semipar.partitions.parts import Part, added
from semipar.solvers.least_squares import matrix_root

#: The most numbers that are put together in one place.
_MOST_HELD = 2**24


@dataclass(frozen=True, eq=False)
class SplitClusters(Clustered):
    """A cluster-robust covariance on partitions."""

    def root(self, weights: Block, errors: Array) -> Array:
        """A root of the covariance of weighted sums of errors, one for each row of weights."""
        return self._pass(weights, [errors], [], 0.0, np.inf, ALL_ROWS)[0]

    def joint(self, scores: Sequence[Scores], products: Array, which: slice) -> Joint:
        """The sandwich of all their scores."""
        root, adjusted = self._sandwich(scores, which)
        return self._as_joint(scores, root * self._unit_factor(len(self.clusters)), adjusted, which)

    def _meat_root(self, scores: Sequence[Scores]) -> tuple[Array, list[Adjusted]]:
        root, adjusted = self._sandwich(scores, ALL_ROWS)
        return root, [adjusted]

    def _sandwich(self, scores: Sequence[Scores], which: slice) -> tuple[Array, Adjusted]:
        """For several residuals on the same regressors."""
        first, limit = scores[0], heavy_above(self.power, self.count)
        errors, crossed = [s.resid * self._factor(s) for s in scores], self._crossed(first)
        root, most = self._pass(first.basis_on(ALL_ROWS), errors, crossed, self.power, limit, which)
        return root, self._with_units(first, most.units, most.units.copy, bool(crossed))

    def _pass(
        self,
        basis: Any,
        errors: list[Array],
        crossed: list[Crossed],
        power: float,
        limit: float,
        which: slice,
    ) -> tuple[Array, MostLeverage]:
        labels = [self.clusters, *(effect.codes for effect in crossed)]
        table = np.vstack([*labels, *(effect.entries for effect in crossed), *errors, basis])
        shares = [(effect.levels, effect.share) for effect in crossed]
        finish = partial(_of_whole_clusters, shares, len(errors), power, limit, which)
        split, width = partial(_split, table, len(labels), self.sizes, finish), len(table)
        cells = self.count * prod(effect.levels for effect in crossed)
        if 2 * cells * width**2 <= _MOST_HELD:  # Then the short tables need no shuffle.
            whole, rest = basis.rows.total(split)
            meat, most = added(whole, rest and finish(rest.table))
        elif crossed and self.sizes.max() * width > _MOST_HELD:
            raise needs_memory(
                f"A cluster of {self.sizes.max():,} rows, with effects that reach across clusters,",
                "Use clusters within which the effects' levels lie, or smaller ones.",
            )
        else:
            sizes = len(self.clusters), width, self.count
            meat, most = basis.rows.source.total_by_group(split, finish, *sizes)
        return matrix_root(meat), most


def _split(
    columns: Any, labels: int, sizes: Array, finish: Callable[[Array], Any], part: Part
) -> tuple[Any, _Shortened | None]:
    """The result for the clusters that a part holds whole, and short tables for the others."""
    if not columns.rows.count(part):
        return None, None
    table = columns[part].T
    codes, distinct = numbered(table[:, 0].astype(np.intp))
    whole = (np.bincount(codes) == sizes[distinct])[codes]
    found = finish(table[whole]) if whole.any() else None
    return found, None if whole.all() else _Shortened(_shortened(table[~whole], labels), labels)


@dataclass(frozen=True, eq=False)
class _Shortened:
    """Some clusters' rows so far, with so many columns of labels."""

    table: Array
    labels: int

    def __add__(self, other: _Shortened) -> _Shortened:
        return _Shortened(
            _shortened(np.vstack([self.table, other.table]), self.labels), self.labels
        )


def _shortened(table: Array, labels: int) -> Array:
    """The rows of each combination of labels, as a triangle wherever that is far shorter."""
    cells = np.zeros(len(table), dtype=np.intp)
    for codes in table[:, :labels].T.astype(np.intp):
        cells = numbered(cells * (codes.max() + 1) + codes)[0]
    sizes = np.bincount(cells)
    long = sizes > 2 * table.shape[1]
    found, rows = [table[~long[cells]]], np.flatnonzero(long[cells])
    for own in np.split(rows[np.argsort(cells[rows])], np.cumsum(sizes[long]))[:-1]:
        triangle = np.linalg.qr(table[own, labels:], mode="r")
        found.append(np.hstack([table[own[: len(triangle)], :labels], triangle]))
    return np.vstack(found)


def _of_whole_clusters(
    effects: Sequence[tuple[int, float]],
    responses: int,
    power: float,
    limit: float,
    which: slice,
    table: Array,
) -> tuple[Array, MostLeverage]:
    """The columns are the cluster, each effect's level, their entries, residuals and regressors."""
    stops = np.cumsum([1, len(effects), len(effects), responses])
    (clusters,), codes, entries, errors, basis = np.split(table.T, stops)
    crossed = [
        Crossed(own.astype(np.intp), count, values, share)
        for own, values, (count, share) in zip(codes, entries, effects, strict=True)
    ]
    clusters = numbered(clusters.astype(np.intp))[0]
    rows, basis_on = ByCluster(clusters, np.bincount(clusters)), lambda own: basis[:, own]
    found = [
        rows.scores(basis_on, len(basis), e.copy(), crossed, power, limit, True) for e in errors
    ]
    sums = np.vstack([own.sums[which] for own in found])
    wanted = found[0].influential[: None if np.isfinite(limit) else 0]
    units = rows.diagonalised(basis_on, len(basis), wanted, found[0].heavy)
    return sums @ sums.T, MostLeverage(units, INFLUENTIAL_UNITS, limit)
