"""Forward selection: each step adds the candidate that lowers the residual sum of squares most."""

from collections.abc import Iterator
from copy import copy

import numpy as np

from semipar.arrays import NO_POSITIONS, Array, ratio, row_norms
from semipar.controls.candidates import USED_UP, Candidates

#: The search ends so many steps after its best model, or once it is so many entry costs behind.
_LOOK_AHEAD, _BEHIND = 25, 1.5
#: What each further column of an entering term must gain, as under Akaike's criterion.
_FOLLOWER_COST = 2.0


class Selection:
    """Some candidates, and what they leave of the others.

    It starts from ``fixed``: orthonormal rows that span the terms which are always in.
    """

    def __init__(self, candidates: Candidates, fixed: Array) -> None:
        self.candidates, self.fixed_count, self._barred = candidates, len(fixed), NO_POSITIONS
        self.columns: list[int] = []
        #: By how much heteroskedasticity or clusters raised the variance of the last steps' scores.
        self.inflation = 1.0
        #: Orthonormal rows that span both, and their inner products with all candidates.
        self._basis, self._products = fixed, np.ascontiguousarray(candidates.products(fixed))

    def without(self, barred: Array) -> Selection:
        """The same selection, which may not take certain candidates from now on."""
        found = copy(self)
        found._barred = barred
        return found

    def extended(self, target: Array, cost: float, most: int, extra: int = 0) -> Selection:
        """With the further columns that gain most for a target, less a cost for each step.

        The gain is the likelihood ratio, over the factor by which heteroskedasticity or clusters
        raise the variance of the entering column's score. ``extra`` columns follow the best model.
        """
        best, found, total, top, since = self, self, 0.0, 0.0, 0
        for later, gain, _, _ in self._steps(target, most, whole=True):
            total, since = total + gain - cost, since + 1
            if total > top:
                best, top, since = later, total, 0
            if len(later.columns) <= len(best.columns) + extra:
                found = later
            elif since >= _LOOK_AHEAD or total < top - _BEHIND * cost:
                break
        return found

    def until(self, target: Array, share: float, least_gain: float, most: int) -> Selection:
        """With further single columns, until a share of the target's residual squares is left."""
        best = self
        for found, _, classical, left in self._steps(target, most, whole=False):
            if classical < least_gain:
                break
            best = found
            if left <= share:
                break
        return best

    def residual(self, target: Array) -> Array:
        """What the columns leave of a target."""
        return target - target @ self._basis.T @ self._basis

    def t_statistics(self, targets: Array) -> Array:
        """Those of the columns, in the classical regression of each target on them."""
        factor, own = (
            self._products[self.fixed_count :, self.columns],
            self._basis[self.fixed_count :],
        )
        inverse = (
            np.linalg.inv(factor) if len(factor) == len(self.columns) else np.linalg.pinv(factor)
        )
        df = self.candidates.free_rows - len(self._basis)
        noise = row_norms(self.residual(targets)) / np.sqrt(max(df, 1))
        return ratio(targets @ own.T @ inverse.T, np.outer(noise, row_norms(inverse)))

    def _steps(
        self, target: Array, most: int, whole: bool
    ) -> Iterator[tuple[Selection, float, float, float]]:
        """After each step: the selection, its robust and classical gains, and the share left."""
        candidates, columns, size = self.candidates, self.columns, len(self._basis)
        basis, products, resid = self._basis, self._products, self.residual(target)
        score, squares = candidates.products(resid), resid @ resid
        left, first, inflations = 1 - np.einsum("ij,ij->j", products, products), squares, []
        left[self._barred] = 0.0
        while squares > USED_UP * (target @ target):
            left[left <= USED_UP] = np.inf
            gains = score * score / left
            if (top := gains.max(initial=0)) <= USED_UP * squares:
                return
            # Rounding, and so row order, must not choose among equals.
            best = int((gains >= top * (1 - 1e-9)).argmax())
            new, rows, raw = candidates.entering(best, gains, whole)
            if size + len(new) > most:
                return
            if size + len(new) > len(basis):  # Earlier selections keep their views of the old rows.
                spare = max(len(new), size // 2, 16)
                basis, products = (_with_room(each[:size], spare) for each in (basis, products))
            ratios: list[float] = []
            # The candidate, which may be a mixture, stands in its first column's place.
            for candidate, row, product in zip([best, *new[1:]], rows, raw, strict=True):
                shared = products[:size, candidate]
                row = row - shared @ basis[:size]
                if (length := np.sqrt(row @ row)) ** 2 <= USED_UP / 2:
                    continue
                basis[size], products[size] = (
                    row / length,
                    (product - shared @ products[:size]) / length,
                )
                own, effect = basis[size], basis[size] @ resid
                resid, score = resid - effect * own, score - effect * products[size]
                before, squares = squares, resid @ resid + USED_UP * squares
                left -= products[size] ** 2
                size += 1
                if not ratios:
                    inflations.append(candidates.inflation(own, resid))
                ratios.append((candidates.free_rows - size) * np.log(before / squares))
            if not ratios:
                return
            found, columns = copy(self), list(dict.fromkeys([*columns, *new]))
            found.columns, found._basis, found._products = columns, basis[:size], products[:size]
            # One score's robust variance is noisy, and the search favours those that came out low.
            found.inflation = max(sum(inflations) / len(inflations), 1.0)
            gain = ratios[0] / max(inflations[-1], found.inflation)
            gain += sum(each / found.inflation - _FOLLOWER_COST for each in ratios[1:])
            yield found, gain, ratios[0], squares / first


def _with_room(rows: Array, spare: int) -> Array:
    return np.concatenate([rows, np.empty((spare, rows.shape[1]))])
