"""The default curves: a presmoothed fit, with each of its rich curves resmoothed."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np

from semipar.arrays import Array, row_norms, slices
from semipar.estimators.fit import Fit, Squares
from semipar.inference.curves import SeriesCurve
from semipar.inference.fitted_curve import FittedCurve
from semipar.inference.presmooth import MOST_ADAPTIVE, roughness_of, whitening
from semipar.inference.resmooth import Fits, penalty_of
from semipar.inference.series_model import Resmoothing, SeriesModel, SeriesRegression
from semipar.smoothers.rich import TILTS, RichBasis
from semipar.solvers.least_squares import COLLINEAR

#: So many of the smoothest directions tell what the rows are worth under the fit's covariance.
_SMOOTHEST = 4


@dataclass(frozen=True, eq=False)
class ResmoothedCurve(FittedCurve):
    """A penalised curve, whose intervals are round a lighter fit."""

    lighter: SeriesCurve

    @property
    def errors(self) -> SeriesCurve:
        """The lighter fit."""
        return self.lighter


class _Coordinates:
    """The rich curves' coefficients, each in coordinates whose own information is the identity."""

    def __init__(self, regression: SeriesRegression, keys: list[str], count: int) -> None:
        self.whitening = {key: whitening(regression, key) for key in keys}
        self.parts = dict(zip(keys, slices(map(len, self.whitening.values())), strict=True))
        self._blocks, to_coef = regression.layout.blocks, regression.regression.to_coef
        # Their classical covariance with all the estimates, and among themselves. Whitening comes
        # first, as the coefficients' own covariance would lose digits.
        root = self.of(to_coef)
        self._covariance = np.pad(to_coef @ root.T, ((0, count - len(to_coef)), (0, 0)))
        self.correlation = root @ root.T

    def of(self, estimates: Array) -> Array:
        """Those of some values of all the estimates, which may be in columns."""
        return np.concatenate(
            [own @ estimates[self._blocks[k]] for k, own in self.whitening.items()]
        )

    def shrinkage(self, penalties: Mapping[str, Array]) -> Array:
        """The map from these coordinates to their penalised values."""
        return np.linalg.inv(self._equations(penalties))

    def pull(self, penalties: Mapping[str, Array], values: Array) -> Array:
        """What the penalties take off all the estimates, given these coordinates' values."""
        shrunk = np.linalg.solve(self._equations(penalties), values)
        forces = [penalties[key] @ shrunk[part] for key, part in self.parts.items()]
        return self._covariance @ np.concatenate(forces)

    def _equations(self, penalties: Mapping[str, Array]) -> Array:
        blocks = [self.correlation[:, part] @ penalties[key] for key, part in self.parts.items()]
        return np.eye(len(self.correlation)) + np.hstack(blocks)


def resmoothed(fit: Fit, regression: SeriesRegression, wanted: Collection[str]) -> Fit:
    """The fit with its rich curves penalised; those that are not ``wanted``, only lightly.

    Each curve's penalty is found beside light ones on the others. Then all are fitted together.
    """
    layout, joint, sample = fit.joint.layout, fit.joint.estimates, fit.sample
    rich = {
        k: t
        for k, t in layout.curves.items()
        if isinstance(t.basis, RichBasis) and t.smooth.is_penalised
    }
    if not rich:
        return fit
    coordinates = _Coordinates(regression, list(rich), len(joint.coef))
    values, root = coordinates.of(joint.coef), coordinates.of(joint.root)
    classical = regression.regression.noise
    noise, rows, light = {}, {}, {}
    for key, part in coordinates.parts.items():
        prior = coordinates.whitening[key], roughness_of(rich[key]), 1
        # Clusters, weights and unequal errors count for what they do to the smoothest directions.
        smoothest = Fits(values[part] / classical, *prior).smoothest[:_SMOOTHEST]
        spread = np.sqrt(np.mean(row_norms(smoothest @ root[part]) ** 2))
        noise[key] = float(max(spread, COLLINEAR * classical))  # Rounding is no signal.
        rows[key] = len(rich[key].smooth.index) / max(noise[key] / classical, 1) ** 2
        light[key] = np.zeros((rich[key].size,) * 2)
        if len(rich) > 1:
            light[key] = Fits(values[part] / noise[key], *prior).light_penalty(rows[key])

    shrinkage = coordinates.shrinkage(light)
    penalties, lighter, found = dict(light), dict(light), {}
    for key in (key for key in rich if key in wanted):
        # The information and the score beside the others' penalties, without the curve's own.
        part = coordinates.parts[key]
        precision = np.linalg.inv(shrinkage[part] @ coordinates.correlation[:, part])
        turn = np.linalg.cholesky((precision + precision.T) / 2 - light[key]).T
        score = np.linalg.solve(turn.T, precision @ shrinkage[part] @ values) / noise[key]
        whiten = turn @ coordinates.whitening[key]
        profiles = TILTS if len(wanted) > MOST_ADAPTIVE else None
        smoothing = Fits(score, whiten, roughness_of(rich[key]), profiles).smoothing(rows[key])
        penalties[key], lighter[key] = (turn.T @ penalty_of(each) @ turn for each in smoothing[:2])
        found[key] = smoothing, np.linalg.inv(whiten) * noise[key]

    coef = joint.coef - coordinates.pull(penalties, values)
    identity = np.eye(len(coef))
    to_lighter = identity - coordinates.pull(lighter, coordinates.of(identity))
    centres = joint.combine(to_lighter).with_pooled_noise()
    shift, errors = centres.coef - coef, replace(centres, coef=coef, blocks=joint.blocks)
    curves, rough, spreads = {}, {}, []
    for key, (smoothing, to_basis) in found.items():
        own, edf = errors.block(key), float(np.trace(smoothing.estimate))
        block, spread = layout.blocks[key], to_basis @ smoothing.spread
        own = replace(own, root=np.hstack([own.root, spread]))
        spreads.append(np.pad(spread, ((block.start, len(coef) - block.stop), (0, 0))))
        rough[key] = edf > rich[key].smooth.usual_size
        tuning = f"penalised to {edf:.1f} of {rich[key].size} df"
        curves[key] = SeriesCurve(
            rich[key],
            own,
            edf,
            tuning,
            None,
            shift[block],
            to_basis @ smoothing.lighter,
        )
    # A prediction's interval is round the estimate, so it takes in the way to the lighter fit.
    model = SeriesModel(
        layout,
        replace(errors, root=np.column_stack([errors.root, shift])),
        Resmoothing(joint, replace(errors, root=np.hstack([errors.root, *spreads])), shift),
    )
    solved, coef = regression.regression, coef[: layout.size]
    resid, squares = (
        sample.unweighted(solved.resid_at(coef)),
        Squares.of(solved, solved.squares_at(coef)),
    )
    penalised = Fit.of_series(sample, model, resid, fit.smoother, curves, squares)
    fitted = {
        key: ResmoothedCurve(
            penalised.curves[key].estimate,
            replace(fit.curves[key].series, rough=rough[key]),
            curve,
        )
        for key, curve in curves.items()
    }
    return replace(penalised, coefficients=fit.coefficients, curves={**penalised.curves, **fitted})
