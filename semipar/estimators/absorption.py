"""Finds the terms of which fixed effects leave nothing."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from semipar.arrays import Array, row_norms
from semipar.errors import IdentificationError
from semipar.sample import Sample
from semipar.solvers.least_squares import COLLINEAR

ABSORBED = "is absorbed by the fixed effects"
_NO_SLOPE = (
    "has a straight-line part that the fixed effects absorb, as person and year effects do that of "
    "age"
)


def without_absorbed(sample: Sample) -> Sample:
    """Leave out, or refuse, the curves and the columns that the effects absorb."""
    sample, linear = without_absorbed_curves(sample, sample.smooths), sample.linear
    if sample.effects is None or not linear.count:
        return sample
    lost = np.flatnonzero(_absorbed(sample, linear.matrix)).tolist()
    relations = {at: 1.0 * (np.arange(linear.count) == at) for at in lost}
    kept = sample.linear.leave_out(dict.fromkeys(lost, ABSORBED), relations, sample.effects)
    return replace(sample, linear=kept)


def without_absorbed_curves(sample: Sample, keys: Collection[str]) -> Sample:
    """The same for some curves. One without its slope would be an arbitrary picture."""
    reasons = {}
    for key in keys if sample.effects else ():
        smooth = sample.smooths[key]
        centred = smooth.whole - smooth.whole.mean(axis=0)
        line, parabola = _absorbed(sample, smooth.scaled(np.hstack([centred, centred**2]))).reshape(
            2, -1
        )
        if (line & parabola).any():
            reasons[key] = ABSORBED
        elif line.any() and smooth.typed:
            raise IdentificationError(
                f"The curve {smooth.label} cannot be estimated: it {_NO_SLOPE}. Only its bends "
                f"are identified. To control for those, write bs({smooth.variables[line.argmax()]}"
                ", df=6); to see the curve, remove one of the effects."
            )
        elif line.any():
            reasons[key] = _NO_SLOPE
    return sample.leave_out_curves(reasons) if reasons else sample


def _absorbed(sample: Sample, columns: Array) -> Array:
    rows = (columns - columns.mean(axis=0)).T * sample.root_weights
    return row_norms(sample.within(rows)) <= COLLINEAR * row_norms(rows)
