"""The distributions of an outcome given its index."""

from semipar.families.family import Family
from semipar.families.probit import PROBIT

FAMILIES: dict[str, Family] = {"probit": PROBIT}
