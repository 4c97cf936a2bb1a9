"""The distributions of an outcome given its index."""

from semipar.families.canonical import GAUSSIAN, LOGIT, POISSON
from semipar.families.family import Family
from semipar.families.probit import PROBIT

FAMILIES: dict[str, Family] = {
    **{family.name: family for family in (GAUSSIAN, LOGIT, PROBIT, POISSON)},
    "binomial": LOGIT,
}
