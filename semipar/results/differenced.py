"""The result of Yatchew's estimator."""

from dataclasses import dataclass

from semipar.covariance.estimates import Test
from semipar.estimators.differencing import DifferencedFit
from semipar.results.lasso import LassoResults


@dataclass(frozen=True, eq=False, repr=False)
class DifferencedResults(LassoResults):
    """A partially linear model whose coefficients are from differences."""

    _differenced: DifferencedFit

    @property
    def scale(self) -> float:
        """The errors' variance, from the differences."""
        return self._differenced.variance

    def specification_test(self, against: str | None = None) -> Test:
        """Yatchew's test of a parametric curve, whose statistic is his V.

        Its p-value is the normal's under classical errors and without ties, and else from a wild
        bootstrap.

        Parameters
        ----------
        against : str, optional
            The form, such as ``"x + I(x^2)"``; by default a line in what stands inside ``s()``.
        """
        axis = self.smooth()._axis
        columns = axis.smooth.index if against is None else axis.columns(against, axis.seen)
        return self._differenced.specification_test(columns)
