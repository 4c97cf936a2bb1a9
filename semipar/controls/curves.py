"""Double selection among whole curves: the group Lasso picks each term's controls."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from semipar.arrays import NO_POSITIONS
from semipar.covariance.estimates import Estimates
from semipar.inference.series_model import SeriesRegression, controls_then
from semipar.penalty.groups import nodewise_groups
from semipar.sample import Sample
from semipar.smoothers.series import Series
from semipar.solvers.blocks import Blocks
from semipar.solvers.least_squares import Regression
from semipar.terms.layout import Layout
from semipar.terms.smooth import SeriesTerm

#: Nodewise controls, strongest first, are added while the columns stay under this share of rows.
_MOST_COLUMNS = 0.8


def build_blocks(sample: Sample, curves: Mapping[str, SeriesTerm], controls: Regression) -> Blocks:
    """A block for each curve and then for each linear column, orthogonal to the controls."""
    values = (term.basis(term.smooth.index) for term in curves.values())
    return Blocks.build(values, sample.linear.matrix, controls, sample.root_weights)


@dataclass(frozen=True, eq=False)
class GroupSelection:
    """For a term, the controls are the outcome's selection and the blocks that predict the term."""

    sample: Sample
    series: Series
    #: Every curve's basis as the group Lasso sees it.
    curves: Mapping[str, SeriesTerm]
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
        return build_blocks(self.sample, self.curves, constant)

    def regression(self, key: str) -> SeriesRegression:
        """The regression from which one curve is read, on a basis that undersmooths."""
        layout = self._controls(list(self.curves).index(key))
        others = {other: term for other, term in layout.curves.items() if other != key}
        own = max(self.curves[key], layout.curves.get(key, self.curves[key]), key=lambda t: t.size)
        layout = replace(layout, curves={**others, key: own})
        return SeriesRegression.on_independent(self.sample, layout).grown(self.series, [key])

    def estimates(self, names: Sequence[str]) -> Estimates:
        """The coefficients with these names."""
        parts = []
        for column in map(self.sample.linear.positions.__getitem__, names):
            layout = self._controls(len(self.curves) + column)
            controls = np.isin(np.arange(self.sample.linear.count), layout.support)
            layout = replace(layout, support=controls_then(controls, column))
            fit = SeriesRegression.on_independent(self.sample, layout)
            parts.append(fit.last_coefficient(column))
        return Estimates.stack(parts)

    def _controls(self, group: int) -> Layout:
        blocks, keys = self.blocks, list(self.curves)
        own = blocks.columns[blocks.mask(group)]
        strength = nodewise_groups(blocks, own, group)
        curves, support = dict(self.outcome.curves), set(self.outcome.support.tolist())
        room = _MOST_COLUMNS * self.sample.size - self.outcome.size - len(own)
        for other in np.argsort(-strength)[: np.count_nonzero(strength)]:
            if room <= 0:
                break
            if other >= len(keys):
                support.add(other - len(keys))
                room -= 1
            elif (key := keys[other]) not in curves:
                curves[key] = self.sample.smooths[key].expanded(self.series, self.control_size)
                room -= curves[key].size
        return Layout(curves, np.array(sorted(support), dtype=np.intp))
