"""The nonparametric regressions that can project the columns on the index."""

from typing import Any

from semipar.errors import SemiparError, check_choice
from semipar.smoothers.base import Projection, Smoother
from semipar.smoothers.difference import Difference
from semipar.smoothers.kernel import Kernel
from semipar.smoothers.kernel_ridge import KernelRidge
from semipar.smoothers.lasso_series import LassoSeries
from semipar.smoothers.learner import CrossFit
from semipar.smoothers.lipschitz import Lipschitz, Monotone
from semipar.smoothers.series import Series, Spline
from semipar.smoothers.shapes import Convex

__all__ = [
    "Convex",
    "CrossFit",
    "Difference",
    "Kernel",
    "KernelRidge",
    "LassoSeries",
    "Lipschitz",
    "Monotone",
    "Projection",
    "Series",
    "Smoother",
    "Spline",
]

#: Those that project.
BY_NAME: dict[str, Smoother] = {
    "spline": Spline(),
    "series": Series(),
    "lasso-series": LassoSeries(),
    "kernel": Kernel(),
    "kernel-ridge": KernelRidge(),
    "lipschitz": Lipschitz(),
    "monotone": Monotone(),
    "convex": Convex(),
}


def resolve(smoother: Any) -> Smoother:
    """The smoother that a name, an object or a scikit-learn regressor stands for."""
    if isinstance(smoother, Smoother):
        return smoother
    if isinstance(smoother, type):
        raise SemiparError(f"smoother needs an object, not a class: write {smoother.__name__}().")
    if all(hasattr(smoother, method) for method in ("fit", "predict", "get_params")):
        return CrossFit(smoother)
    named = BY_NAME | {"difference": Difference()}
    check_choice("smoother", smoother, named)
    return named[smoother]
