"""The normal equations of several factors, after the largest is eliminated exactly."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial, reduce
from itertools import combinations
from operator import iadd

import numpy as np
from scipy import linalg, sparse

from semipar.arrays import Array, Block, as_dense, ratio, slices
from semipar.effects.dummies import Dummies
from semipar.errors import ConvergenceError
from semipar.threads import in_threads, lapack

#: The solution's error as a share of a column's length; far below what counts as collinear.
TOLERANCE = 1e-9
#: Up to so many levels, the equations are factored whole, which also gives their exact rank.
_DENSE_LEVELS = 1500
#: A level's column is redundant if the others leave less than this share of its squares.
_REDUNDANT = 1e-11
#: Levels are well connected if plain conjugate gradients need no more steps than the first.
_QUICK_STEPS, _MOST_STEPS = 40, 20_000
#: In forming the equations whole, a pair of one level's entries costs as much as so many entries
#: do in a step for one column. Under so many pairs, or steps, whole equations are the faster.
_PAIR_COST, _FEW_PAIRS, _FEW_STEPS = 25, 1e6, 10
#: The products that a sparse factorisation may cost at worst: some ten seconds.
_MOST_PRODUCTS = 3e10
#: A step on so many entries is worth two threads.
_THREADED_FROM = 100_000

Preconditioner = Callable[[Array], Array]


class Schur:
    """Solves for the coefficients of columns of length one.

    ``first`` are orthogonal to each other. Their Schur complement is factored if it is small,
    unless a few steps of conjugate gradients cost less than forming it. If it is large they solve
    it, aided by each factor's own block where that has a sparse factorisation, as when few workers
    move, and only to nearby firms.
    """

    def __init__(self, first: Sequence[Dummies], rest: Sequence[Dummies]) -> None:
        self._first, self._rest = first, rest
        self._cross = [[each.cosines(other) for each in first] for other in rest]
        self._among = {
            (left, right): rest[left].cosines(rest[right])
            for left, right in combinations(range(len(rest)), 2)
            if rest[left].effect.factor != rest[right].effect.factor
        }
        counts = [each.count for each in rest]
        self._parts, self._size = slices(counts), sum(counts)

    @cached_property
    def rank(self) -> int:
        """The number of the rest's columns that are not redundant.

        With many levels, as in reghdfe, only what is redundant between two factors is found. That
        is exact for two, and can only make errors a little larger.
        """
        two_factors = [each.values is None for each in (*self._first, *self._rest)] == [True, True]
        if self._size <= _DENSE_LEVELS and not (two_factors and self._cost_in_steps):
            return len(self._dense_factor[1])
        total = 0
        for at, own in enumerate(self._rest):
            pairs = [*zip(self._first, self._cross[at], strict=True)]
            pairs += [(self._rest[e], self._among[e, a]) for e, a in self._among if a == at]
            groups = [
                _connected_groups(cosines) - (each.count - each.rank) - (own.count - own.rank)
                for each, cosines in pairs
                if each.values is None and own.values is None
            ]
            total += own.rank - max(groups, default=0)
        return total

    def solve(self, sums: Sequence[Array], lengths: Array) -> Array:
        """Turn inner products into coefficients in place, and give the squares that they explain.

        Each is levels by columns, for the first and then the rest.
        """
        first, rest = sums[: len(self._first)], sums[len(self._first) :]
        explained = np.sum([np.einsum("ij,ij->j", own, own) for own in first], axis=0)
        if not rest:
            return explained
        target = np.vstack(rest) - self._to_rest(first)
        if self._size <= _DENSE_LEVELS:
            coef = self._solve_small(target, lengths)
        elif (found := self._iterate(target, lengths, self._preconditioners, _MOST_STEPS)) is None:
            raise ConvergenceError(
                f"The fixed effects were not found in {_MOST_STEPS:,} steps: very few rows link "
                "their levels. Use fewer effects, or the largest well-connected part of the data."
            )
        else:
            coef = found
        for own, pulled in zip(first, self._to_first(coef), strict=True):
            own -= pulled
        for own, part in zip(rest, self._parts, strict=True):
            own[:] = coef[part]
        return explained + np.einsum("ij,ij->j", target, coef).clip(0)

    def _solve_small(self, target: Array, lengths: Array) -> Array:
        steps = 0 if "_dense_factor" in self.__dict__ else self._cost_in_steps // target.shape[1]
        found = self._iterate(target, lengths, self._plain, steps) if steps >= _FEW_STEPS else None
        if found is None:
            (triangle, kept), found = self._dense_factor, np.zeros(target.shape)
            if len(kept):
                found[kept] = lapack("dpotrs", triangle, target[kept], lower=1)[0]
        return found

    @cached_property
    def _cost_in_steps(self) -> int:
        """What forming the equations costs, in steps for one column; zero if that is little."""
        links = [own for row in self._cross for own in row if not isinstance(own, np.ndarray)]
        pairs = sum(np.sum(np.diff(own.indptr) ** 2.0) for own in links)
        return int(_PAIR_COST * pairs / sum(own.nnz for own in links)) if pairs > _FEW_PAIRS else 0

    def _to_first(self, coef: Array) -> list[Array]:
        return [
            reduce(iadd, (each @ coef[part] for each, part in zip(own, self._parts, strict=True)))
            for own in zip(*self._cross, strict=True)
        ]

    def _to_rest(self, coef: Sequence[Array]) -> Array:
        return np.vstack(
            [sum(each.T @ own for each, own in zip(row, coef, strict=True)) for row in self._cross]
        )

    def _times(self, coef: Array) -> Array:
        found = coef - self._to_rest(self._to_first(coef))
        for (left, right), cosines in self._among.items():
            found[self._parts[left]] += cosines @ coef[self._parts[right]]
            found[self._parts[right]] += cosines.T @ coef[self._parts[left]]
        return found

    def _explained(self, left: int, right: int) -> list[Block]:
        return [a.T @ b for a, b in zip(self._cross[left], self._cross[right], strict=True)]

    @cached_property
    def _dense_factor(self) -> tuple[Array, Array]:
        """The Cholesky factor of the columns that are not redundant, and their positions."""
        square: Array = np.diag(np.concatenate([[], *(each.scale > 0 for each in self._rest)]))
        for right, own in enumerate(self._parts):
            for left, other in enumerate(self._parts[: right + 1]):
                square[own, other] += as_dense(self._among.get((left, right), np.zeros(1))).T
                square[own, other] -= sum(map(as_dense, self._explained(right, left)))
        if square.diagonal().max(initial=0) <= _REDUNDANT:
            return np.empty((0, 0)), np.empty(0, dtype=np.intp)
        triangle, order, rank, _ = lapack("dpstrf", square, lower=1, tol=_REDUNDANT)
        return np.asfortranarray(triangle[:rank, :rank]), order[:rank] - 1

    @cached_property
    def _plain(self) -> list[Preconditioner]:
        diagonals = (1 - np.sum([(c * c).sum(axis=0) for c in row], axis=0) for row in self._cross)
        return [partial(np.multiply, ratio(own > _REDUNDANT, own)[:, None]) for own in diagonals]

    @cached_property
    def _preconditioners(self) -> list[Preconditioner]:
        plain = self._plain
        probe = self._times(np.random.default_rng(0).standard_normal((self._size, 1)))
        if self._iterate(probe, np.sqrt([self._size]), plain, _QUICK_STEPS) is not None:
            return plain
        return [self._factored(at) or own for at, own in enumerate(plain)]

    def _factored(self, at: int) -> Preconditioner | None:
        """The inverse of one effect's own block, if its band shows that to be affordable."""
        from scipy.sparse import csgraph

        cross, count = [sparse.csr_array(each) for each in self._cross[at]], self._rest[at].count
        if sum(np.sum(np.diff(each.indptr) ** 2.0) for each in cross) > _MOST_PRODUCTS / 100:
            return None
        block = sparse.eye_array(count) - sum(each.T @ each for each in cross)
        # One level of each connected group is pinned down, so that the block has an inverse.
        groups = csgraph.connected_components(block, directed=False)[1]
        pins = np.bincount(np.unique(groups, return_index=True)[1], minlength=count)
        block = sparse.csr_array(block + sparse.diags_array(pins + _REDUNDANT / 10))
        order = csgraph.reverse_cuthill_mckee(block, symmetric_mode=True)
        lower = sparse.tril(block[order][:, order], format="coo")
        width = int((lower.row - lower.col).max())
        if count * width * max(width, 300.0) > _MOST_PRODUCTS:
            return None
        band = np.zeros((width + 1, count), order="F")
        band[lower.row - lower.col, lower.col] = lower.data
        return _Banded(linalg.cholesky_banded(band, True, True, False), order)

    def _iterate(
        self, target: Array, lengths: Array, aids: list[Preconditioner], steps: int
    ) -> Array | None:
        """Preconditioned conjugate gradients; on two threads at most, as columns share work."""
        entries = sum(own.size for row in self._cross for own in row)
        count = min(len(lengths), 1 + (entries > _THREADED_FROM))
        found = in_threads(
            lambda some: self._gradient_steps(target.take(some, 1), lengths[some], aids, steps),
            np.array_split(np.arange(len(lengths)), count),
        )
        return None if any(own is None for own in found) else np.hstack(found)

    def _gradient_steps(
        self, target: Array, lengths: Array, aids: list[Preconditioner], steps: int
    ) -> Array | None:
        coef, resid, direction = np.zeros(target.shape), target.copy(), np.zeros(target.shape)
        before, enough = np.zeros(target.shape[1]), (TOLERANCE * lengths) ** 2
        for _ in range(steps):
            step = np.vstack([aid(resid[p]) for aid, p in zip(aids, self._parts, strict=True)])
            squares = np.einsum("ij,ij->j", step, resid)
            if (squares <= enough).all():
                return coef
            squares *= squares > enough / 100  # Beyond that, steps would only chase rounding.
            direction = step + direction * ratio(squares, before)
            moved, before = self._times(direction), squares
            size = ratio(squares, np.einsum("ij,ij->j", direction, moved))
            coef += direction * size
            resid -= moved * size
        return None


class _Banded:
    """Solves with the Cholesky factor of a matrix that is banded in some order."""

    def __init__(self, factor: Array, order: Array) -> None:
        self._factor, self._order = factor, order

    def __call__(self, target: Array) -> Array:
        found = np.empty(target.shape)
        found[self._order] = linalg.cho_solve_banded(
            (self._factor, True), target[self._order], check_finite=False
        )
        return found


def _connected_groups(cosines: Block) -> int:
    """The groups of two factors' levels that no row links; a level without rows is one."""
    from scipy.sparse import csgraph

    links = sparse.csr_array(cosines)
    (rows, columns), starts = links.shape, links.indptr
    parts = links.data, links.indices + rows, np.append(starts, np.full(columns, starts[-1]))
    graph = sparse.csr_array(parts, (rows + columns,) * 2)
    return int(csgraph.connected_components(graph, directed=False, return_labels=False))
