"""Double selection among whole curves: the group Lasso picks each term's controls."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from semipar.arrays import NO_POSITIONS, Array
from semipar.covariance.estimates import Estimates
from semipar.inference.series_model import Layout, SeriesRegression, controls_then, first_basis
from semipar.penalty.groups import nodewise_groups
from semipar.sample import Sample
from semipar.smoothers.bases import Basis
from semipar.smoothers.series import Series
from semipar.solvers.blocks import Blocks
from semipar.solvers.least_squares import Regression

#: Nodewise controls, strongest first, are added while the columns stay under this share of rows.
_MOST_COLUMNS = 0.8


def build_blocks(sample: Sample, bases: Mapping[int, Basis], controls: Regression) -> Blocks:
    """A block for each curve and then for each linear column, orthogonal to the controls."""
    curves = (basis(sample.indexes[place]) for place, basis in bases.items())
    return Blocks.build(curves, sample.linear.matrix, controls, sample.root_weights)


@dataclass(frozen=True, eq=False)
class GroupSelection:
    """For a term, the controls are the outcome's selection and the blocks that predict the term."""

    sample: Sample
    series: Series
    #: Every curve's basis as the group Lasso sees it.
    bases: Mapping[int, Basis]
    #: The curves and columns selected for the outcome, at the sizes that serve as controls.
    outcome: Layout
    #: The size of a curve that only a nodewise step selects.
    control_size: int | None
    #: The blocks, if the outcome's group Lasso had no controls to take out of them.
    shared_blocks: Blocks | None = None

    @cached_property
    def blocks(self) -> Blocks:
        """All terms as centred orthonormal blocks."""
        if self.shared_blocks:
            return self.shared_blocks
        constant = SeriesRegression(self.sample, Layout({}, NO_POSITIONS)).regression
        return build_blocks(self.sample, self.bases, constant)

    def regression(self, place: int) -> SeriesRegression:
        """The regression from which one curve is read, on a basis that undersmooths."""
        layout = self._controls(list(self.bases).index(place))
        others = {other: basis for other, basis in layout.bases.items() if other != place}
        own = max(self.bases[place], layout.bases.get(place, self.bases[place]), key=_size)
        layout = replace(layout, bases={**others, place: own})
        return SeriesRegression.on_independent(self.sample, layout).grown(self.series, [place])

    def estimates(self, columns: Array) -> Estimates:
        """The coefficients of some linear columns."""
        parts = []
        for column in columns:
            layout = self._controls(len(self.bases) + column)
            controls = np.isin(np.arange(self.sample.linear.count), layout.support)
            layout = replace(layout, support=controls_then(controls, column))
            fit = SeriesRegression.on_independent(self.sample, layout)
            parts.append(fit.last_coefficient(column))
        return Estimates.stack(parts)

    def _controls(self, group: int) -> Layout:
        blocks, places = self.blocks, list(self.bases)
        own = blocks.columns[blocks.mask(group)]
        strength = nodewise_groups(blocks, own, group)
        bases, support = dict(self.outcome.bases), set(self.outcome.support.tolist())
        room = _MOST_COLUMNS * self.sample.size - self.outcome.linear.stop - len(own)
        for other in np.argsort(-strength)[: np.count_nonzero(strength)]:
            if room <= 0:
                break
            if other >= len(places):
                support.add(other - len(places))
                room -= 1
            elif places[other] not in bases:
                smooth = self.sample.smooth(places[other])
                bases[smooth.place] = first_basis(smooth, self.series, self.control_size)
                room -= bases[smooth.place].size
        return Layout(bases, np.array(sorted(support), dtype=np.intp))


def _size(basis: Basis) -> int:
    return basis.size
