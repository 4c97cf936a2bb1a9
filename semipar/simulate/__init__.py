"""The two papers' simulation designs, and a Monte Carlo runner."""

from semipar.simulate.designs import Draw, GregoryMammenWahl, Zhu
from semipar.simulate.study import Study, monte_carlo

__all__ = ["Draw", "GregoryMammenWahl", "Study", "Zhu", "monte_carlo"]
