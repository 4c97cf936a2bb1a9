"""The options that say how rows depend on each other, and the covariance that follows."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from semipar.arrays import Array
from semipar.covariance import COV_TYPES, Covariance, make_covariance
from semipar.covariance.serial import Serial
from semipar.errors import SemiparError, check_choice, check_count
from semipar.formula.frame import Frame
from semipar.formula.periods import read_periods
from semipar.formula.values import Cells

HAC = "HAC"
_MOST_LAGS = 1_000_000


@dataclass(frozen=True, eq=False)
class Dependence:
    """The arguments ``cov_type``, ``cluster``, ``time`` and ``lags``."""

    cov_type: str = "HC2"
    cluster: Any = None
    time: Any = None
    lags: int | None = None

    def __post_init__(self) -> None:
        if self.cov_type in ("cluster", "robust"):
            raise SemiparError(
                f'cov_type="{self.cov_type}" is not known. Use "HC0" to "HC3"; for clusters, '
                'cluster="name".'
            )
        check_choice("cov_type", self.cov_type, [*COV_TYPES, HAC])
        if (self.cov_type == HAC) != (self.time is not None) or (
            self.cov_type != HAC and self.lags is not None
        ):
            raise SemiparError(
                'Errors for serial correlation need both cov_type="HAC" and the column that holds '
                'the time, as in time="year"; lags goes with them.'
            )
        if self.cov_type == HAC and self.cluster is not None:
            raise SemiparError(
                "HAC errors already allow for any correlation within a period. Leave out cluster; "
                'or leave out cov_type and time, and write cluster=["firm", "year"].'
            )
        if self.lags is not None:
            check_count("lags", self.lags, 0, _MOST_LAGS)

    def columns(self, frame: Frame) -> list[str]:
        """The names of the columns that it needs; vectors join the frame."""
        given = self.cluster
        if given is None:
            return [] if self.time is None else [frame.named("time", self.time)]
        if isinstance(given, pd.DataFrame):
            given = [column for _, column in given.items()]
        if not isinstance(given, list | tuple) or len(given) >= len(frame):
            return [frame.named("cluster", given)]
        if not 1 <= len(given) <= 2:
            raise SemiparError('cluster takes one column or two, as in cluster=["firm", "year"].')
        return list(
            dict.fromkeys(map(frame.named, ("cluster", "second cluster"), given, strict=False))
        )

    def covariance(
        self, names: list[str], frame: Frame, rows: Array, known: Mapping[str, Array]
    ) -> Covariance:
        """That of some rows; ``known`` has the columns that are numbered already."""
        cells = {
            name: Cells.of_column(frame, name, rows)
            for name in names
            if name not in known or self.time is not None
        }
        if self.cov_type == HAC:
            return Serial.of(*read_periods(cells[names[0]]), names[0], self.lags)
        clusters = {
            name: known[name] if name in known else cells[name].numbered()[0] for name in names
        }
        return make_covariance(self.cov_type, clusters)
