"""The splines against scipy's, and the search that they rest on against numpy's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.interpolate import BSpline

from semipar.arrays import as_dense, edges_below
from semipar.smoothers.bases import BSplines
from semipar.smoothers.rich import RichSplines


@pytest.mark.parametrize("count", [0, 1, 2, 7, 8, 400])
def test_the_search_equals_numpys(generator, count):
    edges = np.sort(generator.standard_normal(count))
    values = np.concatenate([generator.standard_normal(20_000), edges, [-np.inf, np.inf]])
    assert_array_equal(edges_below(edges, values), edges.searchsorted(values))


@pytest.mark.parametrize("degree", [1, 2, 3, 6])
@pytest.mark.parametrize(("rows", "breaks"), [(5, 2), (300, 9), (70_000, 30)])
def test_splines_equal_scipys(generator, degree, rows, breaks):
    basis = BSplines(np.sort(generator.lognormal(size=breaks)), degree)
    index = np.append(generator.lognormal(size=rows), basis.breaks)[:, None]
    inside = index[:, 0].clip(*basis.breaks[[0, -1]])
    theirs = BSpline.design_matrix(inside, basis.knots, degree).toarray()[:, 1:]
    for ours in (basis(index), as_dense(basis.columns(index))):
        assert_allclose(ours, theirs, atol=1e-12)
        assert_array_equal(ours == 0, theirs == 0)
    coef = generator.standard_normal((basis.size, 2))
    assert_allclose(basis.combined(index, coef), theirs @ coef, atol=1e-11)
    assert_allclose(basis.combined(index, basis.line), inside - basis.breaks[0], atol=1e-11)


def test_tied_breaks_leave_no_point_without_a_value():
    basis, points = BSplines(np.array([0, 0, 0.5, 0.5, 1, 1]), 3), np.linspace(0, 1, 9)
    assert_allclose(basis(points[:, None]) @ basis.line, points, atol=1e-15)
    assert not np.ptp(BSplines(np.zeros(3), 3)(points[:, None]), axis=0).any()


def test_a_bend_has_its_second_derivative_at_one_break(generator):
    basis = RichSplines(np.r_[0, np.sort(generator.uniform(size=8)), 1], 3)
    coef = np.pad(basis.roughness.bends, ((1, 0), (0, 0)))
    assert_allclose(BSpline(basis.knots, coef, 3)(basis.breaks, 2), np.eye(10), atol=1e-8)
