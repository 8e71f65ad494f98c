"""The discounting methods as they were published, slow and obvious.

They share with the kernels only what the papers leave open: a start from the first 16 records, and a rate of 1/t
until that falls to the discount.
"""

import numpy as np

FIRST = 16


def log_gaussian(value, mean, covariance):
    offset = value - mean
    return -(np.linalg.slogdet(2 * np.pi * covariance)[1] + offset @ np.linalg.solve(covariance, offset)) / 2


class Sdem:
    """Discounted sums of 1, y and yy' for each component."""

    def __init__(self, components, discount, alpha=1.0):
        self.components, self.discount, self.alpha = components, discount, alpha
        self.first, self.count = [], 0

    def parameters(self):
        means = self.sums / self.weights[:, None]
        covariances = self.squares / self.weights[:, None, None] - means[:, :, None] * means[:, None, :]
        return self.weights, means, covariances

    def log_densities(self, value):
        present = ~np.isnan(value)
        return np.array(
            [
                np.log(weight) + log_gaussian(value[present], mean[present], covariance[present][:, present])
                for weight, mean, covariance in zip(*self.parameters(), strict=True)
            ]
        )

    def loss(self, value):
        return -np.logaddexp.reduce(self.log_densities(value)) if self.count >= FIRST else np.nan

    def step(self, value):
        """The loss under the old model."""
        value = np.atleast_1d(value)
        loss = self.loss(value)
        self.count += 1
        if self.count <= FIRST:
            self.first.append(value)
            if self.count == FIRST:
                self._start(np.array(self.first))
            return loss
        self.rate, even = max(self.discount, 1 / self.count), self.alpha * self.discount
        gains = self.rate * ((1 - even) * np.exp(self.log_densities(value) + loss) + even / self.components)
        self.weights = (1 - self.rate) * self.weights + gains
        self.sums = (1 - self.rate) * self.sums + gains[:, None] * value
        self.squares = (1 - self.rate) * self.squares + gains[:, None, None] * np.outer(value, value)
        return loss

    def _start(self, first):
        means = [first[0] if self.components > 1 else first.mean(axis=0)]
        while len(means) < self.components:
            distances = [((first - mean) ** 2 / first.var(axis=0)).sum(axis=1) for mean in means]
            means.append(first[np.min(distances, axis=0).argmax()])
        self.weights = np.full(self.components, 1 / self.components)
        self.sums = np.array(means) / self.components
        self.squares = np.array([np.diag(first.var(axis=0)) + np.outer(mean, mean) for mean in means]) / self.components


def hellinger(before, after):
    """The papers' approximation to the squared Hellinger distance between two mixtures' parameters."""
    total = 0.0
    for weight, mean, covariance, new_weight, new_mean, new_covariance in zip(*before, *after, strict=True):
        middle, offset = (covariance + new_covariance) / 2, new_mean - mean
        old, new, between = np.linalg.slogdet([covariance, new_covariance, middle])[1]
        bhattacharyya = offset @ np.linalg.solve(middle, offset) / 8 + between / 2 - (old + new) / 4
        total += (weight**0.5 - new_weight**0.5) ** 2 + (weight + new_weight) * (1 - np.exp(-bhattacharyya))
    return total


class Sdle:
    def __init__(self, cells, discount, beta=0.5):
        self.counts, self.discount, self.beta, self.count = np.zeros(cells), discount, beta, 0

    def total(self):
        return (1 - (1 - self.discount) ** self.count) / self.discount

    def chances(self):
        return (self.counts + self.beta) / (self.total() + len(self.counts) * self.beta)

    def step(self, cell):
        loss = -np.log(self.chances()[cell])
        self.counts *= 1 - self.discount
        self.counts[cell] += 1
        self.count += 1
        return loss


class Sdar:
    def __init__(self, order, discount):
        self.order, self.discount, self.past = order, discount, []
        self.weights, self.residual = np.zeros(order), np.nan

    def step(self, value):
        """The loss under the old model, whose `residual` it keeps."""
        self.past.append(value)
        if len(self.past) <= FIRST:
            self.mean, self.variance = np.mean(self.past), np.var(self.past)
            self.covariances = np.r_[self.variance, np.zeros(self.order)]
            return np.nan
        latest = np.array(self.past[: -self.order - 2 : -1])  # the value, and then its lags
        self.residual = value - self.mean - self.weights @ (latest[1:] - self.mean)
        loss = np.log(2 * np.pi * self.variance) / 2 + self.residual**2 / (2 * self.variance)
        rate = max(self.discount, 1 / len(self.past))
        self.mean = (1 - rate) * self.mean + rate * value
        self.covariances = (1 - rate) * self.covariances + rate * (value - self.mean) * (latest - self.mean)
        self.weights = np.zeros(self.order)
        for order in range(1, self.order + 1):
            lags = np.arange(order)
            weights = np.linalg.solve(self.covariances[abs(lags - lags[:, None])], self.covariances[1 : order + 1])
            if abs(weights[-1]) >= 1:
                break
            self.weights[:order] = weights
        error = value - self.mean - self.weights @ (latest[1:] - self.mean)
        self.variance = (1 - rate) * self.variance + rate * error**2
        return loss


def change_scores(losses, second, smoothing=5, second_smoothing=5, settling=32):
    """ChangeFinder's second stage, on the first stage's losses. It lines up with them at the end."""
    losses = np.array(losses)
    smoothed = _means(losses[~np.isnan(losses)][settling:], smoothing)
    return _means([second.step(loss) for loss in smoothed], second_smoothing)


def _means(values, count):
    return np.convolve(values, np.full(count, 1 / count), "valid")
