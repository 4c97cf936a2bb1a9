"""A layout's columns, parted into the exogenous and those that need instruments."""

from functools import partial
from math import ceil

import numpy as np

from semipar.arrays import Array, Block, as_dense
from semipar.distribution import Distribution
from semipar.passes import together
from semipar.sample import Sample
from semipar.smoothers.series import Spline
from semipar.solvers.two_stage import TwoStage
from semipar.terms.layout import LINEAR, Layout
from semipar.terms.linear import Regressors

#: The instruments' splines have so many functions for each endogenous one. More would pull the
#: curve towards least squares.
_RICHER = 2


def two_stage(sample: Sample, layout: Layout, columns: list[Block]) -> TwoStage:
    """The layout's fit, given its columns."""
    assert sample.instruments is not None
    *curves, linear = columns
    own = sample.linear.endogenous[layout.support]
    is_endogenous = np.zeros(layout.size, dtype=bool)
    is_endogenous[layout.blocks[LINEAR]] = own
    exogenous: list[Block] = []
    endogenous: list[Block] = []
    for (key, term), block in zip(layout.curves.items(), curves, strict=True):
        is_endogenous[layout.blocks[key]] = term.smooth.endogenous
        (endogenous if term.smooth.endogenous else exogenous).append(block)
    instruments = sample.instruments.columns
    # Endogenous terms come first in the formula, so the others are usually a view.
    leading = int(own.sum())
    rest = linear[:, leading:] if own[:leading].all() else linear[:, ~own]
    return TwoStage(
        [*exogenous, rest],
        np.hstack([*map(as_dense, endogenous), linear[:, own]]),
        sieve(instruments, int(is_endogenous.sum())) if endogenous else instruments.matrix,
        sample.response,
        sample.weights,
        layout.intercept,
        sample.effects,
        sample.instruments.liml,
        np.argsort(np.argsort(is_endogenous, kind="stable")),
    )


def sieve(instruments: Regressors, endogenous: int) -> Array:
    """The instruments for so many functions, with a spline in place of each bare number."""
    bare = np.array(
        [t.levels == (0,) and len(instruments.columns_of[t]) == 1 for t in instruments.terms], bool
    )
    matrix = instruments.matrix
    numbers = [matrix[:, at] for at in np.flatnonzero(bare)]
    distinct = [
        own.distinct for own in together(matrix, (partial(Distribution.of, n) for n in numbers))
    ]
    many = sum(len(own) > 2 for own in distinct)
    size = max(ceil(_RICHER * endogenous / max(many, 1) ** 0.5), 3)
    splines = (
        Spline().first_basis(values[:, None], size, [own]).dense(values[:, None])
        for values, own in zip(numbers, distinct, strict=True)
    )
    return np.hstack([matrix[:, ~bare], *splines])
