"""The sparse additive model: a group Lasso selects curves, and least squares refits them."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from semipar.arrays import Array
from semipar.errors import IdentificationError
from semipar.estimators.debiased import Debiased, DebiasedCurves
from semipar.estimators.fit import Fit
from semipar.estimators.plm import check_smoother, refit_for_curve, refitted
from semipar.estimators.screening import full_regression, screen, screen_wide
from semipar.inference.group_selection import GroupSelection, build_blocks
from semipar.inference.series_model import Layout, SeriesRegression, first_basis
from semipar.penalty.groups import GroupFit, group_lasso, plugin_group_lasso, relative_levels
from semipar.penalty.rules import FOLDS, LassoFit, Path, Penalty, cross_validate
from semipar.sample import Sample
from semipar.smoothers.bases import Basis
from semipar.smoothers.series import Series, usual_size
from semipar.solvers.blocks import Blocks

#: The share of the rule's level at which the debiased estimator's intervals cover.
_DEBIASED_SHARE = 0.3


def fit_additive(
    sample: Sample,
    series: Series,
    penalty: Penalty,
    debiased: Debiased | None = None,
) -> Fit:
    """Fit all curves by least squares if the rows allow it, and else select among them."""
    check_smoother(sample, series)
    sample = screen(sample)
    size = debiased.nuisance_df if debiased else None
    bases = {smooth.place: first_basis(smooth, series, size) for smooth in sample.smooths}
    if penalty == "auto":
        columns = sample.linear.count + sum(basis.size for basis in bases.values())
        roomy = columns <= sample.size / (2 if len(bases) <= 5 else 4 if len(bases) <= 10 else 20)
        penalty = None if roomy and not debiased else "plugin"
    if penalty is None:
        return refitted(full_regression(sample, bases).grown(series), series, None)

    sample = screen_wide(sample, bases)
    bases = {place: bases[place] for place in sample.indexes}
    # Fixed effects are not sparse, and a few linear terms are safer left unpenalised.
    free = sample.linear.unpenalised
    free |= np.count_nonzero(~free) <= sample.size / 10
    focused = {s.place: bases[s.place] for s in sample.smooths if s.focus and not debiased}
    fixed = SeriesRegression.on_independent(sample, Layout(focused, np.flatnonzero(free)))
    blocks, target = build_blocks(sample, bases, fixed.regression), fixed.regression.resid
    plugin = plugin_group_lasso(blocks, target)
    lasso, path = _by_rule(sample, blocks, target, penalty, plugin, debiased)

    outcome, size = _refit(sample, series, bases, fixed.layout, plugin.active)
    shared = None if focused or free.any() else blocks
    selection = GroupSelection(sample, series, bases, outcome.layout, size, shared)
    if lasso is not plugin and not debiased:
        outcome = _refit(sample, series, bases, fixed.layout, lasso.active)[0]
    rule = penalty if isinstance(penalty, str) else "fixed"
    places = tuple(np.array(list(bases))[lasso.active[: len(bases)]].tolist())
    slopes = _linear_lasso(sample, bases, fixed, blocks, lasso)
    curves = (
        DebiasedCurves(debiased, selection, fixed.layout, blocks, lasso).curve if debiased else None
    )
    return replace(
        refitted(outcome, series, None),
        coefficients=selection,
        with_controls=partial(refit_for_curve, selection.regression, series, None),
        debiased=curves,
        lasso=LassoFit(rule, lasso.level, slopes, path, places),
    )


def _by_rule(
    sample: Sample,
    blocks: Blocks,
    target: Array,
    penalty: Penalty,
    plugin: GroupFit,
    debiased: Debiased | None,
) -> tuple[GroupFit, Path | None]:
    if isinstance(penalty, float):
        return group_lasso(blocks, target, penalty), None
    if penalty == "plugin" and debiased:
        return group_lasso(blocks, target, _DEBIASED_SHARE * plugin.level), None
    if penalty == "plugin":
        return plugin, None
    keys = target, *(smooth.index for smooth in sample.smooths[:20])
    solver, folds = blocks.solver(), sample.covariance.folds(FOLDS, *keys)
    path = cross_validate(solver, target, relative_levels(blocks), folds, sparse=not debiased)
    best = group_lasso(blocks, target, float(path.levels[path.best]), path.coef[path.best])
    return best, replace(path, coef=solver.group_norms(path.coef))


def _refit(
    sample: Sample, series: Series, bases: Mapping[int, Basis], fixed: Layout, active: Array
) -> tuple[SeriesRegression, int]:
    """Least squares on the selected terms, with the curves' common size chosen by GCV."""
    places = [place for at, place in enumerate(bases) if active[at] or place in fixed.bases]
    support = np.union1d(fixed.support, np.flatnonzero(active[len(bases) :]))
    usual, best = usual_size(sample.size), None
    for size in sorted({3, 4, 5, (usual + 5) // 2, usual, usual + 2}):
        sized = {
            smooth.place: first_basis(smooth, series, size * (2 * smooth.index.shape[1] - 1))
            for smooth in map(sample.smooth, places)
        }
        layout = Layout(sized, support)
        if layout.linear.stop + usual >= 0.9 * sample.size:
            break
        fit = SeriesRegression.on_independent(sample, layout)
        score = fit.regression.residual_squares / fit.regression.df_resid**2
        if best is None or score < best[0]:
            best = score, fit, size
    if best is None:
        raise IdentificationError(
            f"The group Lasso keeps {len(places):,} curves and {len(support):,} columns, which "
            f"{sample.size:,} rows cannot refit. Use a larger penalty, or fewer terms."
        )
    return best[1].grown(series, lean=1.0), best[2]


def _linear_lasso(
    sample: Sample,
    bases: Mapping[int, Basis],
    fixed: SeriesRegression,
    blocks: Blocks,
    lasso: GroupFit,
) -> Array:
    """The group Lasso's coefficients of the linear columns, in their own units."""
    if not sample.linear.count:
        return np.empty(0)
    coef, rest, places = np.zeros(sample.linear.count), sample.response.copy(), list(bases)
    for group in np.flatnonzero(lasso.active).tolist():
        # A block is what the unpenalised terms leave of its columns, turned; undo the turn.
        if group < len(places):
            columns = bases[places[group]](sample.indexes[places[group]])
        else:
            columns = sample.linear.matrix[:, [group - len(places)]]
        left = fixed.regression.residualise(
            (columns - columns.mean(axis=0)).T * sample.root_weights
        )
        own = blocks.mask(group)
        found = np.linalg.lstsq(left.T, lasso.coef[own] @ blocks.columns[own], rcond=1e-7)[0]
        rest -= columns @ found
        if group >= len(places):
            coef[group - len(places)] = found[0]
    unpenalised = SeriesRegression(replace(sample, response=rest), fixed.layout)
    coef[fixed.layout.support] = unpenalised.regression.coef[fixed.layout.linear]
    return coef
