"""Semiparametric regression with R-style formulas."""

from semipar import datasets, simulate, smoothers
from semipar.api import additive, heckman, plm
from semipar.errors import (
    ConvergenceError,
    DataError,
    FormulaError,
    IdentificationError,
    SemiparError,
)
from semipar.estimators.debiased import Debiased
from semipar.report.table import Math
from semipar.results.comparison import compare, plot_coefficients
from semipar.results.curve import Curve
from semipar.results.family import FamilyResults
from semipar.results.heckman import HeckmanResults
from semipar.results.iv import IVResults
from semipar.results.lasso import LassoResults
from semipar.results.regression import Results
from semipar.results.selection import SelectionResults
from semipar.results.treatment import TreatmentResults

__version__ = "0.6.1"

__all__ = [
    "ConvergenceError",
    "Curve",
    "DataError",
    "Debiased",
    "FamilyResults",
    "FormulaError",
    "HeckmanResults",
    "IVResults",
    "IdentificationError",
    "LassoResults",
    "Math",
    "Results",
    "SelectionResults",
    "SemiparError",
    "TreatmentResults",
    "additive",
    "compare",
    "datasets",
    "heckman",
    "plm",
    "plot_coefficients",
    "simulate",
    "smoothers",
]
