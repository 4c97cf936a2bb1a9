"""Held-out errors along a path, beside fits on each fold's own rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import lasso_path

from semipar.penalty import rules
from semipar.solvers.lasso import Lasso


def problem(rows, sizes):
    generator = np.random.default_rng(0)
    mixed = generator.standard_normal((sum(sizes), rows)) + generator.standard_normal(rows)
    groups = np.split(mixed, np.cumsum(sizes)[:-1])
    columns = np.vstack([np.linalg.qr(own.T)[0].T for own in groups]) * np.sqrt(rows)
    target = columns[0] - 0.3 * columns[-1] + generator.standard_normal(rows)
    # As clusters make them: unequal, and one with fewer rows than there are columns.
    folds = np.append([7] * 3, generator.choice(4, rows - 3, p=[0.1, 0.2, 0.3, 0.4]))
    return Lasso(columns, np.array(sizes)), target, np.ones(len(sizes)), folds


@pytest.mark.parametrize("rows", [60, 900])
def test_the_error_is_that_of_scikit_learn_on_the_same_folds(rows):
    solver, target, loadings, folds = problem(rows, [1] * 8)
    path, x, squares = rules.cross_validate(solver, target, loadings, folds, 0), solver.columns.T, 0
    for held in (folds == fold for fold in set(folds)):
        coef = lasso_path(x[~held], target[~held], alphas=path.levels, tol=1e-12)[1]
        squares += np.sum((target[held, None] - x[held] @ coef) ** 2, axis=0)
    assert_allclose(path.error, squares / rows, rtol=1e-3)


def test_short_folds_change_no_error_of_groups(monkeypatch):
    given = problem(900, [3, 1, 4, 3])
    short = rules.cross_validate(*given, 0)
    monkeypatch.setattr(rules, "_with_short_folds", lambda *same: same)
    assert_allclose(short.error, rules.cross_validate(*given, 0).error, rtol=1e-4)
