"""The sparse additive model: a group Lasso selects curves, and least squares refits them."""

from dataclasses import replace
from itertools import compress

import numpy as np

from semipar.arrays import Array
from semipar.controls.double_selection import DoubleSelection
from semipar.controls.policy import uses_all, wants_penalty
from semipar.errors import IdentificationError
from semipar.estimators.debiased import Debiased, DebiasedCurves
from semipar.estimators.fit import Fit
from semipar.estimators.plm import check_smoother, least_squares
from semipar.estimators.refit import refit
from semipar.estimators.screening import FITTABLE_SHARE, screen, screen_wide
from semipar.estimators.wide import AllControls, SelectedControls
from semipar.inference.series_model import SeriesRegression
from semipar.penalty.groups import GroupFit, group_lasso, plugin_group_lasso, relative_levels
from semipar.penalty.rules import FOLDS, LassoFit, Path, Penalty, cross_validate
from semipar.sample import Sample
from semipar.smoothers.series import Series, usual_size
from semipar.solvers.blocks import Blocks
from semipar.terms.layout import LINEAR, Layout
from semipar.terms.smooth import SeriesTerm

#: The share of the rule's level at which the debiased estimator's intervals cover.
_DEBIASED_SHARE = 0.3
#: Linear terms are safer left unpenalised while there are so many rows for each.
_ROWS_PER_FREE_COLUMN = 10


def fit_additive(
    sample: Sample, series: Series, penalty: Penalty, debiased: Debiased | None = None
) -> Fit:
    """Fit all curves by least squares if the rows allow it, and else select among them."""
    check_smoother(sample, series)
    sample, size = screen(sample), debiased.nuisance_df if debiased else None
    curves = {key: smooth.expanded(series, size) for key, smooth in sample.smooths.items()}
    automatic = penalty == "auto" and not debiased
    if penalty is None or (automatic and not wants_penalty(sample, curves)):
        return least_squares(sample, curves, series)

    penalty = "plugin" if penalty == "auto" else penalty
    sample = screen_wide(sample, curves)
    curves, free = {key: curves[key] for key in sample.smooths}, sample.linear.unpenalised
    free |= _ROWS_PER_FREE_COLUMN * np.count_nonzero(~free) <= sample.free_rows
    focused = {key: term for key, term in curves.items() if term.smooth.focus and not debiased}
    fixed = SeriesRegression.on_independent(sample, Layout(focused, np.flatnonzero(free)))
    values, target = (t.values for t in curves.values()), fixed.regression.resid
    blocks = Blocks.build(values, sample.linear.matrix, fixed.regression, sample.root_weights)
    plugin = plugin_group_lasso(blocks, target, fixed.regression.df_absorbed)
    groups, path = _by_rule(sample, blocks, target, penalty, plugin, debiased)
    kept = tuple(compress(curves, groups.active))
    slopes = _linear_lasso(sample, list(curves.values()), fixed, blocks, groups)
    lasso = LassoFit(
        penalty if isinstance(penalty, str) else "fixed", groups.level, slopes, path, kept
    )

    outcome, size = _post_lasso(sample, series, fixed.layout, plugin.active)
    sized = {
        key: outcome.layout.curves.get(key) or smooth.expanded(series, size)
        for key, smooth in sample.smooths.items()
    }
    larger = {key: term for key, term in curves.items() if term.size > sized[key].size}
    always = replace(fixed.layout, curves={key: sized[key] for key in focused})
    selected = SelectedControls(DoubleSelection(sample, sized, always), series, larger=larger)
    if debiased:
        inference = DebiasedCurves(debiased, selected, fixed.layout, blocks, groups)
        return refit(outcome, series).after_lasso(lasso, inference)
    if groups is not plugin:
        outcome = _post_lasso(sample, series, fixed.layout, groups.active)[0]
    fit = refit(outcome, series)
    if uses_all(sample, sized | larger, automatic, selected.selection):
        everything = least_squares(sample, sized | larger, series)
        if everything.names == fit.names and len(everything.curves) == len(curves):
            return fit.after_lasso(lasso, AllControls(everything))
    return fit.after_lasso(lasso, selected)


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
    solver, folds, loadings = blocks.solver(), sample.folds(FOLDS), relative_levels(blocks)
    path = cross_validate(solver, target, loadings, folds, sample.df_absorbed, not debiased)
    best = group_lasso(blocks, target, float(path.levels[path.best]), path.coef[path.best])
    return best, replace(path, coef=solver.group_norms(path.coef))


def _post_lasso(
    sample: Sample, series: Series, fixed: Layout, active: Array
) -> tuple[SeriesRegression, int]:
    """Least squares on the selected terms, with the curves' common size chosen by GCV."""
    smooths = [
        s for at, s in enumerate(sample.smooths.values()) if active[at] or s.key in fixed.curves
    ]
    support = np.union1d(fixed.support, np.flatnonzero(active[len(sample.smooths) :]))
    usual, best = usual_size(sample.size), None
    for size in sorted({3, 4, 5, (usual + 5) // 2, usual, usual + 2}):
        sized = {s.key: s.expanded(series, size * (2 * len(s.variables) - 1)) for s in smooths}
        layout = Layout(sized, support)
        if layout.size + usual >= FITTABLE_SHARE * sample.free_rows:
            break
        fit = SeriesRegression.on_independent(sample, layout)
        score = fit.regression.residual_squares / fit.regression.df_resid**2
        if best is None or score < best[0]:
            best = score, fit, size
    if best is None:
        raise IdentificationError(
            f"The group Lasso keeps {len(smooths):,} curves and {len(support):,} columns, which "
            f"{sample.size:,} rows cannot refit. Use a larger penalty, or fewer terms."
        )
    return best[1].grown(series, undersmoothing=1.0), best[2]


def _linear_lasso(
    sample: Sample,
    curves: list[SeriesTerm],
    fixed: SeriesRegression,
    blocks: Blocks,
    lasso: GroupFit,
) -> Array:
    """The group Lasso's coefficients of the linear columns, in their own units."""
    if not sample.linear.count:
        return np.empty(0)
    coef, rest = np.zeros(sample.linear.count), sample.response.copy()
    for group in np.flatnonzero(lasso.active).tolist():
        # A block is what the unpenalised terms leave of its columns, turned; undo the turn.
        if group < len(curves):
            columns = curves[group].values
        else:
            columns = sample.linear.matrix[:, [group - len(curves)]]
        left = fixed.regression.residualise(
            (columns - columns.mean(axis=0)).T * sample.root_weights
        )
        own = blocks.mask(group)
        found = np.linalg.lstsq(left.T, lasso.coef[own] @ blocks.columns[own], rcond=1e-7)[0]
        rest -= columns @ found
        if group >= len(curves):
            coef[group - len(curves)] = found[0]
    unpenalised = SeriesRegression(replace(sample, response=rest), fixed.layout)
    coef[fixed.layout.support] = unpenalised.coef(LINEAR)
    return coef
