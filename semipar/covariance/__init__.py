"""From an estimator's equations to its standard errors, degrees of freedom and tests."""

from collections.abc import Callable, Mapping
from functools import partial

from semipar.arrays import Array
from semipar.covariance.base import Classical, Covariance
from semipar.covariance.clustered import Clustered
from semipar.covariance.robust import LEVERAGE_POWERS, Robust
from semipar.covariance.two_way import TwoWay
from semipar.errors import SemiparError

#: Each value of ``cov_type``, with what makes its covariance.
COV_TYPES: dict[str, Callable[[], Covariance]] = {
    "nonrobust": Classical,
    **{kind: partial(Robust, kind) for kind in LEVERAGE_POWERS},
}


def make_covariance(
    kind: str,
    clusters: Mapping[str, Array] | None = None,
    one_way: Callable[[str, Array, str], Clustered] = Clustered,
) -> Covariance:
    """The covariance of some type, with any clusters (numbered from zero) by their names."""
    if not clusters:
        return COV_TYPES[kind]()
    if kind not in LEVERAGE_POWERS:
        raise SemiparError('cluster needs a robust covariance: leave cov_type out, or use "HC1".')
    ways = [one_way(kind, codes, name) for name, codes in clusters.items()]
    return ways[0] if len(ways) == 1 else TwoWay.of(*ways)
