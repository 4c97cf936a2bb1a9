"""Any scikit-learn regressor as a smoother, cross-fitted."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from threadpoolctl import ThreadpoolController

from semipar.arrays import Array, canonical_order
from semipar.errors import SemiparError, check_count
from semipar.smoothers.base import Projection, Smoother
from semipar.threads import in_threads


@dataclass(frozen=True, eq=False)
class _Ensemble:
    """Each column's fitted regressors, one for each fold, averaged."""

    models: list[list[Any]]

    def __call__(self, index: Array) -> Array:
        means = [np.mean([model.predict(index) for model in fits], axis=0) for fits in self.models]
        return np.column_stack(means)


@dataclass(frozen=True)
class CrossFit(Smoother):
    """Predicts each row from the other folds, so that a flexible learner cannot fit its noise.

    Parameters
    ----------
    regressor : scikit-learn regressor
        Cloned for every fit, and given the index in its own units. A ``random_state`` that is
        not set becomes 0.
    folds : int
        Folds are dealt along the index, so they do not depend on the order of the rows.
    """

    regressor: Any
    folds: int = 5

    max_variables: ClassVar[int] = 100

    def __post_init__(self) -> None:
        check_count("folds", self.folds, 2, 100)

    @property
    def name(self) -> str:
        """What the summary calls it."""
        return type(self.regressor).__name__

    def fit(self, index: Array, columns: Array, weights: Array | None = None) -> Projection:
        """Fit every column on every fold, in threads."""
        from sklearn.base import clone

        template = clone(self.regressor)
        parameters = template.get_params().items()
        template.set_params(
            **{k: 0 for k, v in parameters if k.endswith("random_state") and v is None}
        )
        order = canonical_order(index, columns[:, :20])
        folds = np.argsort(order) % self.folds
        fitted, openmp = np.empty(columns.shape), ThreadpoolController().select(user_api="openmp")

        def fit_one(column: int) -> list[Any]:
            models = []
            for fold in np.unique(folds):
                train, held = order[folds[order] != fold], folds == fold
                extra = {} if weights is None else {"sample_weight": weights[train]}
                with openmp.limit(limits=1):  # A new thread does not inherit the caller's limit.
                    model = clone(template).fit(index[train], columns[train, column], **extra)
                    fitted[held, column] = np.ravel(model.predict(index[held]))
                models.append(model)
            return models

        count = columns.shape[1]
        try:
            models = in_threads(fit_one, range(count))
        except (TypeError, ValueError) as error:
            need = " that accepts sample_weight" if weights is not None else ""
            raise SemiparError(f"{self.name} failed: {error}. Use a regressor{need}.") from None
        # Held-out predictions have used none of a row's own noise.
        tuning = [f"cross-fitted on {self.folds} folds"] * count
        return Projection(_Ensemble(models), fitted, np.zeros(count), tuning)
