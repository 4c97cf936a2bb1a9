"""The solvers know a family by its record alone."""

from functools import partial

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

from semipar.families import FAMILIES
from semipar.solvers.glm_lasso import GlmLasso
from semipar.solvers.newton import glm_objective, maximise


@pytest.mark.parametrize("name", ["logit", "probit", "poisson"])
def test_maximum_and_lasso(generator, name):
    family, columns = FAMILIES[name], np.vstack([np.ones(400), generator.standard_normal((4, 400))])
    response, weights = 1.0 * (columns[1] + generator.standard_normal(400) > 0.3), np.ones(400)
    expected = getattr(sm, name.capitalize())(response, columns.T)
    found = maximise(partial(glm_objective, family, columns, response, weights), np.zeros(5))
    assert_allclose(found.point, expected.fit(disp=0).params, rtol=1e-6)
    assert_allclose(found.information, -expected.hessian(found.point))
    lasso = GlmLasso(family, columns[1:], response, weights)
    coef = lasso.solve(np.full(4, 0.05))
    score = expected.score(np.r_[lasso.level, coef]) / 400
    assert_allclose(score[:2], [0, 0.05], atol=1e-7)
    assert abs(score).max() < 0.05 + 1e-7
    index = np.linspace(-2, 2, 9)
    assert_allclose(family.link(family.mean(index)), index, atol=1e-12)
    assert_allclose(
        family.mean_slope(index), (family.mean(index + 1e-6) - family.mean(index - 1e-6)) / 2e-6
    )
