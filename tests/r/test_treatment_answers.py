"""Agreement with sampleSelection on switching, treatment and binary-outcome models."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import semipar

EITHER = pytest.mark.parametrize("spline", ["", "spline_"])


def fit(extension, name, call, **options):
    case, data = extension(name)
    spec = case["spec"]
    terms = spec["x"] + ["bs(lfaminc, knots=[10.3])"] * ("smooth" in spec)
    choice = f"{spec['switch']} ~ {' + '.join(spec['selection_x'])}"
    data = data.eval("highwage = wage > 3.5") if "wage" in data else data
    result = semipar.heckman(
        f"{spec['y']} ~ {' + '.join(terms)} | {call}({choice})", data, **options
    )
    agree(result.selection, **case["selection"])
    if "loglik" in case:
        assert_allclose(result.llf, case["loglik"], rtol=0, atol=1e-5)
    return case, result


def agree(found, coef, se, **_):
    names, errors = list(coef), np.array([se[name] for name in coef])
    assert (np.abs(found.params[names] - list(coef.values())) < 1e-3 * errors).all()
    assert_allclose(found.bse[names], errors, rtol=1e-3)


def errors_agree(maximum, expected, side=None):
    for name in {"rho", "sigma"} & expected.keys():
        value, se = (np.ravel(getattr(maximum, own))[side or 0] for own in (name, f"{name}_se"))
        assert abs(value - expected[name]) < 1e-3 * se
        assert_allclose(se, expected[f"{name}_se"], rtol=1e-3)


@EITHER
def test_switching(extension, spline):
    case, result = fit(extension, f"catholic_{spline}switching_ml", "switch")
    for side, regime in enumerate(result.regimes):
        agree(regime, **case[f"regime{side}"])
        errors_agree(result.maxima[0], case[f"regime{side}"], side)
    assert result.regimes[1].nobs == case["nobs_regime1"]


@EITHER
def test_switching_in_two_steps(extension, spline):
    case, result = fit(extension, f"catholic_{spline}switching_twostep", "switch", method="twostep")
    for side, regime in enumerate(result.regimes):
        expected, heckit = case[f"regime{side}"], case[f"regime{side}"]["by_heckit"]
        coef = expected["coef"] | {"inverse_mills": (2 * side - 1) * expected["inverse_mills"]}
        agree(regime, coef, heckit["se"] | {"inverse_mills": heckit["inverse_mills_se"]})
        assert_allclose([regime.rho, regime.sigma], [heckit["rho"], heckit["sigma"]], rtol=1e-3)


@EITHER
def test_treatment(extension, spline):
    case, result = fit(extension, f"catholic_{spline}treatment_ml", "treat")
    agree(result, case["coef"], case["se"])
    errors_agree(result.maxima[0], case)


def test_binary_outcome(extension):
    case, result = fit(extension, "mroz_heckprobit", "select", family="probit")
    agree(result, case["coef"], case["se"])
    errors_agree(result.maxima[0], case)
