"""The scikit-learn estimators behind the cost models and the paper's baseline."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures

Array = NDArray[np.float64]
_FURTHEST = 12.0  # in logarithms: keeps a cost finite where the runs would send it to zero


class CostRegressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Fits y = X @ costs at one quantile, in ratios, with positive costs held near `start`.

    The loss is a pinball on log(y / prediction), rounded within `smoothing` of zero. Its slope is
    never above max(quantile, 1 - quantile), whatever y and X are. So rows of total weight w pull
    on a cost's logarithm with a bounded force, against a spring of the given `stiffness`: alone,
    they move it by at most w * slope / stiffness. An infinite stiffness fixes a cost.
    """

    def __init__(
        self, start: Array, stiffness: Array, quantile: float = 0.5, smoothing: float = 0.02
    ) -> None:
        self.start = start
        self.stiffness = stiffness
        self.quantile = quantile
        self.smoothing = smoothing

    def fit(self, X: Array, y: Array, sample_weight: Array | None = None) -> Self:
        weight = np.ones(len(y)) if sample_weight is None else sample_weight
        free = np.isfinite(self.stiffness)
        spring = np.where(free, self.stiffness, 0)

        def loss(shift: Array) -> tuple[float, Array]:
            costs = self.start * np.exp(shift)
            predicted = X @ costs
            residual = np.log(y / predicted)
            side = weight * np.where(residual > 0, self.quantile, 1 - self.quantile)
            size = np.hypot(residual, self.smoothing)
            value = side @ (size - self.smoothing) + spring @ shift**2 / 2
            return float(value), spring * shift - costs * ((side * residual / size / predicted) @ X)

        bounds = [(-_FURTHEST, _FURTHEST) if movable else (0, 0) for movable in free]
        best = minimize(loss, np.zeros(len(free)), jac=True, method="L-BFGS-B", bounds=bounds)
        self.coef_: Array = self.start * np.exp(best.x)
        return self

    def predict(self, X: Array) -> Array:
        predicted: Array = X @ self.coef_
        return predicted


def second_degree() -> Any:
    """The form that Akram et al. use."""
    return make_pipeline(PolynomialFeatures(2, include_bias=False), LinearRegression())
