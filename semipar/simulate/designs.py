"""Simulation designs: each is called with a random generator or a seed, and gives a ``Draw``."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from semipar.arrays import Array
from semipar.errors import SemiparError, check_choice, check_count


@dataclass(frozen=True, eq=False)
class Draw:
    """One simulated data set.

    Attributes
    ----------
    data : pandas.DataFrame
    truth : mapping
        The true value of each target: a coefficient's name, or a pair of a curve's name and a
        point. A curve's truth must be centred over this sample, as the estimate is.
    """

    data: pd.DataFrame
    truth: Mapping[Any, float]


@dataclass(frozen=True)
class Zhu:
    """The selection designs of Zhu (2017), section 5.2.

    Columns ``x1``, ``x2``, ... enter both equations, and ``z1``, ``z2``, ... only the selection.
    All are independent and uniform with variance one. Selection loads 0.5 on ``x1``, ``x2``,
    ``x3`` and ``z1``; the outcome loads 1 on the first and the last ``x``.

    Parameters
    ----------
    design : {"A", "B"}
        In A the other coefficients are zero; in B the j-th is 0.1 / j.
    rho : float
        The correlation of the two errors.
    rows, regressors, excluded : int
    """

    design: str = "A"
    rho: float = 0.9
    rows: int = 300
    regressors: int = 200
    excluded: int = 200

    def __post_init__(self) -> None:
        check_choice("design", self.design, ("A", "B"))
        for name, least in (("rows", 20), ("regressors", 5), ("excluded", 1)):
            check_count(name, getattr(self, name), least, 10**7)
        if not -1 <= self.rho <= 1:
            raise SemiparError(f"rho must lie between -1 and 1, not {self.rho}.")

    @property
    def formula(self) -> str:
        """The formula that fits the design."""
        return f"y ~ {' + '.join(self.coefficients.index)} | select(d ~ .)"

    @property
    def coefficients(self) -> pd.Series:
        """The outcome equation's true coefficients."""
        coef = self._small(self.regressors)
        coef[[0, -1]] = 1.0
        return pd.Series(coef, [f"x{j + 1}" for j in range(self.regressors)])

    def __call__(self, seed: np.random.Generator | int | None = None) -> Draw:
        """Draw a data set; the targets are the first, second, fourth and last coefficients."""
        generator, count = np.random.default_rng(seed), self.regressors + self.excluded
        columns = generator.uniform(-np.sqrt(3), np.sqrt(3), (self.rows, count))
        selection = self._small(count)
        selection[[0, 1, 2, self.regressors]] = 0.5
        first, other = generator.standard_normal((2, self.rows))
        chosen, coef = columns @ selection + first > 0, self.coefficients
        outcome = columns[:, : self.regressors] @ coef.to_numpy()
        outcome += self.rho * first + np.sqrt(1 - self.rho**2) * other
        names = ["y", "d", *coef.index, *(f"z{j + 1}" for j in range(self.excluded))]
        table = np.column_stack([np.where(chosen, outcome, np.nan), chosen, columns])
        return Draw(pd.DataFrame(table, columns=names), coef.iloc[[0, 1, 3, -1]].to_dict())

    def _small(self, count: int) -> Array:
        return 0.1 / np.arange(1, count + 1) * (self.design == "B")


_FUNCTIONS: dict[str, Callable[[Array], Array]] = {
    "sine": lambda x: -np.sin(2 * x),
    "line": lambda x: x,
    "expo": lambda x: np.exp(-x) - 0.4 * np.sinh(2.5),
    "quad": lambda x: x**2 - 25 / 12,
}


@dataclass(frozen=True)
class GregoryMammenWahl:
    """The additive design of Gregory, Mammen and Wahl (2017).

    Columns are uniform on [-2.5, 2.5], and correlated 0.9 within groups of ``active``. The j-th of
    the first group has the curve f / j. The four functions and the noise are our
    choice: -sin 2x, x, exp(-x) and x^2, centred, with standard normal noise.

    Parameters
    ----------
    function : {"sine", "line", "expo", "quad"}
    rows, curves, active : int
    """

    function: str = "sine"
    rows: int = 100
    curves: int = 50
    active: int = 3

    #: The formula that fits the design, and the points of the first curve that are its targets.
    formula = "y ~ s(.)"
    points = (-1.5, 0.0, 1.0)

    def __post_init__(self) -> None:
        check_choice("function", self.function, _FUNCTIONS)
        check_count("rows", self.rows, 20, 10**7)
        check_count("curves", self.curves, 1, 10**5)
        check_count("active", self.active, 1, self.curves)

    def curve(self, number: int, at: Any) -> Array:
        """The true curve of ``x<number>``, not centred over any sample."""
        return (
            _FUNCTIONS[self.function](np.asarray(at, dtype=float))
            / number
            * (number <= self.active)
        )

    def __call__(self, seed: np.random.Generator | int | None = None) -> Draw:
        """Draw a data set."""
        generator, groups = np.random.default_rng(seed), np.arange(self.curves) // self.active
        # The normal correlation whose uniform transforms are correlated 0.9.
        shared = 2 * np.sin(0.9 * np.pi / 6)
        normal = np.sqrt(shared) * generator.standard_normal((self.rows, groups[-1] + 1))[:, groups]
        normal += np.sqrt(1 - shared) * generator.standard_normal((self.rows, self.curves))
        columns = 5 * special.ndtr(normal) - 2.5
        outcome = generator.standard_normal(self.rows)
        outcome += sum(self.curve(j + 1, columns[:, j]) for j in range(self.active))
        names = ["y", *(f"x{j + 1}" for j in range(self.curves))]
        truth = self.curve(1, self.points) - self.curve(1, columns[:, 0]).mean()
        targets = {("x1", at): value for at, value in zip(self.points, truth, strict=True)}
        return Draw(pd.DataFrame(np.column_stack([outcome, columns]), columns=names), targets)
