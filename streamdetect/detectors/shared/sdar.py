"""SDAR: a discounting autoregressive model of one series."""

import math

import numpy as np

from streamdetect.arrays import Struct, struct
from streamdetect.detectors.shared.screen import (
    FIRST,
    SCREEN,
    became_ready,
    bounded,
    is_extreme,
    noise,
    screen_value,
    screened_first,
)
from streamdetect.detectors.shared.sdem import LEAST_SHARE
from streamdetect.kernels import helper
from streamdetect.settings.detectors import MAX_ORDER

SDAR = struct(
    screen=SCREEN,
    mean=np.float64,
    variance=np.float64,  # of the residuals; 0 until the model has started
    covariances=(np.float64, (MAX_ORDER + 1,)),  # by lag
    weights=(np.float64, (MAX_ORDER,)),
    lags=(np.float64, (MAX_ORDER,)),  # newest first
)


@helper
def predict(model: Struct, order: int) -> float:
    total = 0.0
    for lag in range(order):
        total += model.weights[lag] * (model.lags[lag] - model.mean)
    return float(model.mean + total)


@helper
def update_sdar(model: Struct, value: float, order: int, discount: float, least: float, learn: bool) -> None:
    """Take the next value. One that is missing or left out is replaced by its prediction among the lags."""
    screen = model.screen
    if learn:
        value = screen_value(screen, value, 1 / discount)
    elif is_extreme(screen, bounded(value)):
        value = math.nan
    if screen.count < FIRST:
        return
    floor = LEAST_SHARE * screen.variance + noise(screen.mean) + least
    if learn and became_ready(screen, value):
        model.mean, model.covariances[0], model.variance = screen.mean, screen.variance, max(screen.variance, floor)
        for lag in range(order):
            model.lags[lag] = screened_first(screen, FIRST - 1 - lag)
        return
    if math.isnan(value):
        value = predict(model, order)
    elif learn:
        rate = discount if screen.count * discount >= 1 else 1 / screen.count
        model.mean += rate * (value - model.mean)
        offset, covariances = value - model.mean, model.covariances
        covariances[0] = max(covariances[0] + rate * (offset * offset - covariances[0]), 1e-100)
        for lag in range(order):
            moved = covariances[lag + 1] + rate * (offset * (model.lags[lag] - model.mean) - covariances[lag + 1])
            covariances[lag + 1] = moved if abs(moved) > 1e-200 else 0.0  # subnormal numbers are slow
        _solve(model, order)
        model.variance = max(model.variance + rate * ((value - predict(model, order)) ** 2 - model.variance), floor)
    for lag in range(order - 1, 0, -1):
        model.lags[lag] = model.lags[lag - 1]
    model.lags[0] = bounded(value)


@helper
def _solve(model: Struct, order: int) -> None:
    """Levinson-Durbin. Discounted covariances need not be valid, so it stops at the last order that is stable."""
    weights, covariances = model.weights, model.covariances
    error = covariances[0]
    for step in range(order):
        unexplained = covariances[step + 1]
        for lag in range(step):
            unexplained -= weights[lag] * covariances[step - lag]
        reflection = unexplained / error
        if not abs(reflection) < 1:
            for lag in range(step, order):
                weights[lag] = 0.0
            return
        for lag in range((step + 1) // 2):
            near, far = weights[lag], weights[step - 1 - lag]
            weights[lag], weights[step - 1 - lag] = near - reflection * far, far - reflection * near
        weights[step] = reflection
        error *= 1 - reflection * reflection
