"""Every solver against cvxpy, or against its optimality conditions."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from samples import partially_linear
from scipy import special, stats

import semipar
from semipar.families.probit import PROBIT, log_cdf_and_mills
from semipar.smoothers import Convex, KernelRidge, Lipschitz, Monotone
from semipar.solvers import descent_kernels, lasso, lipschitz_kernels
from semipar.solvers.glm_lasso import GlmLasso
from semipar.solvers.lasso import Lasso


def solve(objective, constraints=()):
    tight = {"tol_gap_abs": 1e-10, "tol_gap_rel": 1e-10, "tol_feas": 1e-10}
    problem = cp.Problem(cp.Minimize(objective), list(constraints))
    problem.solve("CLARABEL", **tight)
    assert problem.status.startswith("optimal")
    return problem.value


def correlated(generator, count, rows, shared=0.5):
    common = generator.standard_normal(rows)
    return np.sqrt(shared) * common + np.sqrt(1 - shared) * generator.standard_normal((count, rows))


@pytest.mark.parametrize(
    ("count", "rows", "shared"), [(120, 40, 0.5), (15, 200, 0.5), (30, 60, 0.9999)]
)
def test_lasso_path(generator, count, rows, shared):
    columns = correlated(generator, count, rows, shared)
    target = columns[:3].sum(axis=0) + generator.standard_normal(rows)
    loadings, levels = generator.uniform(0.5, 2, count), np.array([0.5, 0.05, 0.002])
    for level, found in zip(levels, Lasso(columns).path(target, loadings, levels), strict=True):
        coef = cp.Variable(count)
        objective = cp.sum_squares(target - coef @ columns) / (
            2 * rows
        ) + level * loadings @ cp.abs(coef)
        best = solve(objective)
        coef.value = found
        assert objective.value <= best + 1e-8


@pytest.mark.parametrize("responses", [1, 3])
def test_group_lasso(generator, responses):
    sizes, rows = np.array([3, 1, 4, 2, 5, 3] * 4), 50
    raw = np.split(correlated(generator, sizes.sum(), rows), np.cumsum(sizes)[:-1])
    columns = np.vstack([np.linalg.qr(block.T)[0].T for block in raw]) * np.sqrt(rows)
    targets = columns[:5].sum(axis=0) + generator.standard_normal((responses, rows))
    solver, penalties = Lasso(columns, sizes), 0.1 * np.sqrt(sizes)
    found = solver.solve(targets[None], penalties[None])[0]
    coef = cp.Variable(found.shape)
    norms = [
        cp.norm(coef[:, a:b], "fro") for a, b in zip(solver.starts, solver.starts[1:], strict=False)
    ]
    solve(cp.sum_squares(targets - coef @ columns) / (2 * rows) + penalties @ cp.hstack(norms))
    assert_allclose(found, coef.value, atol=1e-4)
    assert 0 < solver.active(found).sum() < len(sizes)


def test_a_batch_equals_its_problems_one_by_one(generator):
    columns = correlated(generator, 40, 30)
    penalties = np.where(np.eye(40)[:6], np.inf, 0.1)
    together = Lasso(columns).solve(columns[:6, None], penalties)
    for at in range(6):
        alone = Lasso(columns).solve(columns[[at], None], penalties[[at]])
        assert_allclose(together[at], alone[0], atol=1e-7)
        assert together[at, 0, at] == 0


def test_not_converging_is_an_error(monkeypatch):
    monkeypatch.setattr(lasso, "_MAX_ROUNDS", 1)
    with pytest.raises(semipar.ConvergenceError, match="did not converge"):
        semipar.plm("y ~ .", partially_linear(rows=50, columns=80), penalty=0.05)


@pytest.mark.parametrize("penalty", [0.08, "sqrt"])
def test_weighted_lasso_with_focus(generator, penalty):
    data = partially_linear(rows=60, columns=80).drop(columns="g")
    weights = generator.uniform(0.5, 2, 60)
    weights /= weights.mean()
    result = semipar.plm("y ~ .", data, penalty=penalty, focus="x5", weights=weights)
    columns = data.iloc[:, 1:].to_numpy()
    spread = np.sqrt(np.average((columns - weights @ columns / 60) ** 2, 0, weights)) * (
        np.arange(80) != 5
    )
    coef = cp.Variable(81)
    resid = cp.multiply(np.sqrt(weights / 60), data["y"].to_numpy() - coef[0] - columns @ coef[1:])
    loss = cp.norm(resid) if penalty == "sqrt" else cp.sum_squares(resid) / 2
    solve(loss + result.penalty_level * spread @ cp.abs(coef[1:]))
    assert_allclose(result.lasso_params, coef.value, atol=1e-4)


@pytest.mark.parametrize("level", [0.1, 0.02])
def test_probit_lasso_is_optimal(generator, level):
    columns, weights = correlated(generator, 100, 80), generator.uniform(0.5, 2, 80)
    signs = np.sign(0.4 + columns[0] - columns[1] + generator.standard_normal(80))
    solver = GlmLasso(PROBIT, columns, (signs + 1) / 2, weights)
    coef = solver.solve(np.full(100, level))
    index = signs * (solver.level + coef @ columns)
    slope = signs * stats.norm.pdf(index) / stats.norm.cdf(index) * weights / weights.sum()
    assert abs(slope.sum()) < 1e-8
    assert abs(columns @ slope).max() <= level * (1 + 1e-6)
    assert_allclose((columns @ slope)[coef != 0], level * np.sign(coef[coef != 0]), rtol=1e-5)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(("count", "rows"), [(120, 4000), (300, 100)])
def test_probit_lasso_stays_optimal_as_penalties_change(generator, count, rows, intercept):
    columns, weights = correlated(generator, count, rows), generator.uniform(0.5, 2, rows)
    columns[7] = columns[0] + 1e-4 * columns[7]
    signs = np.sign(0.4 + columns[0] - columns[1] + generator.standard_normal(rows))
    solver = GlmLasso(PROBIT, columns, (signs + 1) / 2, weights, intercept)
    for level in [*np.geomspace(0.4, 1 / np.sqrt(rows), 25), 0.2, 5.0, 0.1]:
        penalties = level * generator.uniform(0.9, 1.1, count)
        coef = solver.solve(penalties)
        index = signs * (solver.level + coef @ columns)
        slope = signs * stats.norm.pdf(index) / stats.norm.cdf(index) * weights / weights.sum()
        assert abs(slope.sum()) < 1e-8 if intercept else solver.level == 0
        pull = columns @ slope / penalties
        assert abs(pull).max() <= 1 + 1e-5
        assert_allclose(pull[coef != 0], np.sign(coef[coef != 0]), rtol=1e-5)


def test_a_group_path_is_optimal_beyond_single_precision(generator):
    blocks = generator.standard_normal((40, 90, 4))
    blocks[1] = blocks[0] + 1e-2 * blocks[1]
    columns = np.linalg.qr(blocks)[0].transpose(0, 2, 1).reshape(160, 90) * np.sqrt(90)
    target = columns[:10].sum(axis=0) + generator.standard_normal(90)
    levels = np.geomspace(2, 0.05, 12)
    path = lasso.Lasso(columns, np.full(40, 4)).path(target, np.ones(40), levels, 1e-12)
    scores = ((target - path @ columns) @ columns.T / 90 / levels[:, None]).reshape(12, 40, 4)
    pulls, active = np.linalg.norm(scores, axis=2), path.reshape(12, 40, 4).any(axis=2)
    assert active[-1].sum() > 10
    assert pulls.max() < 1 + 1e-9
    assert_allclose(pulls[active], 1, rtol=1e-9)


def test_probit_tails():
    index = np.array([-1e4, -40.0, -10.0, 0.0, 40.0])
    log_cdf, ratio = log_cdf_and_mills(index)
    assert_allclose(log_cdf, special.log_ndtr(index), atol=1e-14)
    assert_allclose(ratio, [1e4 + 1e-4, 40.024969, 10.098093, np.sqrt(2 / np.pi), 0], rtol=1e-7)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "smoother", [Lipschitz(L=0.8), Monotone(L=0.8), Monotone(L=np.inf), Convex()], ids=str
)
@pytest.mark.parametrize("sign", [1, -1])
def test_constrained_fits_with_ties_and_weights(seed, smoother, sign):
    generator = np.random.default_rng(seed)
    index, weights = generator.uniform(0, 4, 90).round(1), generator.uniform(0.2, 3, 90)
    target = sign * (np.exp(index / 2) + generator.standard_normal(90))
    nodes, places = np.unique(index, return_inverse=True)
    values = cp.Variable(len(nodes))
    slopes = sign * cp.diff(values) / np.diff(nodes)
    if isinstance(smoother, Convex):
        constraints = [cp.diff(slopes) >= 0]
    else:
        constraints = [slopes >= (0 if isinstance(smoother, Monotone) else -smoother.L)]
        constraints += [slopes <= smoother.L] if np.isfinite(smoother.L) else []
    solve(weights @ cp.square(target - values[places]), constraints)
    fitted = smoother.fit(index[:, None], target[:, None], weights).fitted[:, 0]
    assert_allclose(fitted, values.value[places], atol=1e-5)


@pytest.mark.parametrize(
    "smoother",
    [KernelRidge(bandwidth=0.5, ridge=1e-3), KernelRidge("sobolev", ridge=1e-4)],
    ids=str,
)
def test_kernel_ridge_closed_form(generator, smoother):
    index, weights = generator.uniform(0, 3, 150).round(2), generator.uniform(0.5, 2, 150)
    target, unit = (
        np.sin(2 * index) + generator.standard_normal(150),
        (index - index.min()) / np.ptp(index),
    )
    low, high = np.minimum.outer(unit, unit), np.maximum.outer(unit, unit)
    kernel = 1 + low * high + low**2 * (3 * high - low) / 6
    if smoother.kernel == "gaussian":
        kernel = np.exp(-2 * np.subtract.outer(index, index) ** 2)
    inverse = np.linalg.inv(kernel + np.diag(smoother.ridge * weights.sum() / weights))
    level = inverse.sum(axis=0) @ target / inverse.sum()
    fitted = smoother.fit(index[:, None], target[:, None], weights).fitted[:, 0]
    assert_allclose(fitted, level + kernel @ inverse @ (target - level), atol=1e-7)


def test_kernels_compile_for_one_layout_only():
    data = partially_linear(rows=60, columns=80)
    frozen = np.asfortranarray(data.to_numpy(np.float32).repeat(2, axis=0))[::2]
    frozen.flags.writeable = False
    for frame in (data, pd.DataFrame(frozen, columns=data.columns, copy=False)):
        for options in ({"penalty": "cv"}, {"smoother": "lipschitz"}):
            semipar.plm("y ~ . | s(g)", frame, **options).tidy()
        str(semipar.additive("y ~ s(.)", frame))
    kernels = (
        descent_kernels.descend_all,
        descent_kernels.duality_gaps,
        lipschitz_kernels.bounded_steps,
    )
    for kernel in kernels:
        # Only a path of groups may add a second one, for its Gram matrix in single precision.
        assert [str(first.dtype) for first, *_ in kernel.signatures].count("float32") <= 1
        assert sum(str(first.dtype) != "float32" for first, *_ in kernel.signatures) == 1
