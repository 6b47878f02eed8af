"""Whether Markov chains have mixed: the rank-normalised R-hat and effective sample sizes of Vehtari et al. (2021).

Every function takes draws (chain, draw, parameter) and gives one number for each parameter.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import fft, special, stats

Floats = NDArray[np.float64]


def r_hat(draws: Floats) -> Floats:
    """The worse of two split R-hats: for location, and for spread."""
    halves = _split(draws)
    folded = np.abs(halves - np.median(halves, (0, 1)))
    within, pooled = (np.stack(part) for part in zip(*(_variances(_normal(x)) for x in (halves, folded)), strict=True))
    return np.sqrt(pooled / within).max(0)


def bulk_ess(draws: Floats) -> Floats:
    return _ess(_normal(_split(draws)))


def tail_ess(draws: Floats) -> Floats:
    """The lesser of the effective sample sizes of the 5% and 95% quantiles."""
    lower, upper = (_ess(_split(1.0 * (draws <= bound))) for bound in np.quantile(draws, [0.05, 0.95], (0, 1)))
    return np.minimum(lower, upper)


def _split(draws: Floats) -> Floats:
    half = draws.shape[1] // 2
    return np.concatenate([draws[:, :half], draws[:, -half:]])


def _normal(draws: Floats) -> Floats:
    ranks = stats.rankdata(draws.reshape(-1, draws.shape[2]), axis=0)
    return special.ndtri((ranks - 3 / 8) / (len(ranks) + 1 / 4)).reshape(draws.shape)


def _variances(draws: Floats) -> tuple[Floats, Floats]:
    """Within chains, and pooled over them. The floor gives chains that never move a huge R-hat, not NaN."""
    length = draws.shape[1]
    within = np.maximum(draws.var(1, ddof=1).mean(0), 1e-12)
    return within, within * (length - 1) / length + draws.mean(1).var(0, ddof=1)


def _ess(draws: Floats) -> Floats:
    chains, length, _ = draws.shape
    spectrum = fft.rfft(draws - draws.mean(1, keepdims=True), 2 * length, axis=1)
    autocovariance = fft.irfft(np.abs(spectrum) ** 2, axis=1)[:, : length // 2 * 2].mean(0) / length
    within, pooled = _variances(draws)
    correlation = 1 - (within - autocovariance) / pooled
    correlation[0] = 1
    # Geyer's initial monotone sequence: sums of neighbouring lags, kept while they are positive and falling.
    pairs = np.minimum.accumulate(np.maximum(correlation[::2] + correlation[1::2], 0))
    total = chains * length
    return total / np.maximum(2 * pairs.sum(0) - 1, 1 / np.log10(total))
