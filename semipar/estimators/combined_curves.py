"""The curves of a ``by`` as users read them: with their levels, and as gaps between two."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial, reduce

import numpy as np
from scipy.linalg import block_diag

from semipar.arrays import Array
from semipar.covariance.estimates import Estimates, Test
from semipar.errors import IdentificationError, shown
from semipar.estimators.fit import Fit
from semipar.estimators.penalised_curves import ResmoothedCurve
from semipar.inference.curves import SeriesCurve
from semipar.inference.fitted_curve import CurveEstimate, FittedCurve
from semipar.inference.series_model import SeriesModel
from semipar.partitions.lazy import by_row
from semipar.passes import together
from semipar.smoothers.bases import Basis
from semipar.terms.layout import LINEAR
from semipar.terms.smooth import SeriesTerm, Smooth
from semipar.terms.varying import Varying

#: A test that many curves are equal has about so many restrictions at most.
_RESTRICTIONS = 30


@dataclass(frozen=True, eq=False, kw_only=True)
class Overlap(Smooth):
    """The rows of several curves that lie within the range of each."""

    title: str
    positions: Array = field(repr=False)

    @classmethod
    def of(cls, smooths: Sequence[Varying]) -> Overlap:
        """That of some levels' curves."""
        first, title = smooths[0], " - ".join(str(smooth.level) for smooth in smooths)
        rows = np.flatnonzero(reduce(np.logical_or, (smooth.factor for smooth in smooths)))
        covered = (by_row(smooth.covers, first.whole[rows]) for smooth in smooths)
        rows, label = rows[reduce(np.logical_and, covered)], f"s({first.name}):{first.by}[{title}]"
        found = cls(
            first.variables, first.whole[rows], period=first.period, title=label, positions=rows
        )
        if found.distinct < 2:
            raise IdentificationError(
                f"The levels {title.replace(' - ', ' and ')} have no range of {shown(first.name)} "
                "in common, so their curves cannot be compared."
            )
        return found

    @property
    def label(self) -> str:
        """What a plot calls it."""
        return self.title

    @property
    def rows(self) -> Array:
        """The rows of ``index``."""
        return self.positions


@dataclass(frozen=True, eq=False)
class _Joined(Basis):
    """A constant, and several curves' centred functions."""

    terms: tuple[SeriesTerm, ...]

    @property
    def size(self) -> int:
        return 1 + sum(term.size for term in self.terms)

    def __call__(self, index: Array) -> Array:
        return np.column_stack([np.ones(len(index)), *(t.centred(index) for t in self.terms)])


@dataclass(frozen=True, eq=False)
class Combination:
    """Some curves of one ``by``, each with its level, added with signs."""

    #: The fit in which all that term's curves are valid.
    fit: Fit
    signs: Mapping[str, float]

    @cached_property
    def smooths(self) -> list[Varying]:
        """The curves that it adds."""
        return [s for s in map(self.fit.sample.smooths.get, self.signs) if isinstance(s, Varying)]

    @cached_property
    def smooth(self) -> Smooth:
        """Where it is defined."""
        return self.smooths[0] if len(self.signs) == 1 else Overlap.of(self.smooths)

    @cached_property
    def has_level(self) -> bool:
        """Whether the fit has the linear columns that set the curves' heights."""
        return len(self._carriers) >= max(len(self.smooths[0].levels) - 1, 1)

    @cached_property
    def fitted(self) -> FittedCurve:
        """Its estimate, with what its intervals and tests come from."""
        curves, model = [self.fit.curves[key] for key in self.signs], self._model
        edf = sum(curve.estimate.edf for curve in curves)
        estimate = CurveEstimate(self.smooth, self._values, edf, curves[0].estimate.tuning)
        series = self._series(
            model.resmoothing.unpenalised if model.resmoothing else model.estimates
        )
        series = replace(series, rough=any(curve.series.rough for curve in curves))
        if model.resmoothing is None:
            return FittedCurve(estimate, series)
        lighter = self._series(model.resmoothing.lighter)
        lighter = replace(lighter, shift=self.weights @ model.resmoothing.shift)
        if own := [curve for curve in curves if isinstance(curve, ResmoothedCurve)]:
            # The curves are taken as independent there, so their signs do not matter.
            floor = block_diag([[0.0]], *(curve.lighter.model_root for curve in own))
            lighter = replace(lighter, model_root=floor)
        return ResmoothedCurve(estimate, series, lighter)

    @cached_property
    def weights(self) -> Array:
        """From the model's coefficients to the constant's, and each curve's."""
        layout, matrix = self._model.layout, self.fit.sample.linear.matrix
        level, unit = (
            np.zeros(len(self._model.estimates.coef)),
            np.eye(len(self._model.estimates.coef)),
        )
        columns = matrix[:, layout.support[self._carriers]]
        for smooth, sign in zip(self.smooths, self.signs.values(), strict=True):
            own: Array | float = 1.0
            if smooth.level is not None:  # These columns are constant within a level.
                highest, mean = together(
                    columns, [partial(columns[smooth.rows].max, 0), partial(columns.mean, 0)]
                )
                own = highest - mean
            level[layout.blocks[LINEAR].start + self._carriers] += sign * own * self.has_level
        return np.vstack(
            [level, *(sign * unit[layout.blocks[key]] for key, sign in self.signs.items())]
        )

    @property
    def _model(self) -> SeriesModel:
        assert isinstance(self.fit.joint, SeriesModel)
        return self.fit.joint

    @cached_property
    def _carriers(self) -> Array:
        """Their positions among the model's linear columns."""
        terms = self.fit.sample.linear.terms[self._model.layout.support]
        return np.flatnonzero([self.smooths[0].by in term.carries for term in terms])

    def _series(self, estimates: Estimates) -> SeriesCurve:
        basis = _Joined(tuple(self._model.layout.curves[key] for key in self.signs))
        return SeriesCurve(
            SeriesTerm(self.smooth, basis), estimates.combine(self.weights).with_pooled_noise()
        )

    def _values(self, index: Array) -> Array:
        parts = (sign * self.fit.curves[key].estimate(index) for key, sign in self.signs.items())
        return sum(parts, self.weights[0] @ self._model.estimates.coef)


def equal_shapes(fit: Fit, keys: Sequence[str]) -> Test:
    """The test that each level's curve is that of the largest level plus a constant."""
    base = max(keys, key=lambda key: len(fit.sample.smooths[key].index))
    gaps = [Combination(fit, {key: 1.0, base: -1.0}) for key in keys if key != base]
    if len(gaps) == 1:
        return gaps[0].fitted.series.test("constant")
    together(fit.resid, (partial(getattr, gap, "fitted") for gap in gaps))
    model = gaps[0]._model
    joint = (
        model.resmoothing.unpenalised if model.resmoothing else model.estimates
    ).with_pooled_noise()
    most = min(gap.fitted.series.probe_count for gap in gaps)
    for count in range(min(most, max(_RESTRICTIONS // len(gaps), 2)), 0, -1):
        contrasts = [gap.fitted.series.contrasts("constant", count) @ gap.weights for gap in gaps]
        test = joint.combine(np.vstack(contrasts)).cautiously(partial(Estimates.test, exact=False))
        if not np.isnan(test.pvalue):
            break
    return test
