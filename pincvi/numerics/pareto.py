"""How heavy the tail of importance weights is."""

import math

import torch
from torch import Tensor


def pareto_k(log_weights: Tensor) -> Tensor:
    """The shape k of a generalised Pareto fitted to the largest weights: (node, person) -> (person,).

    This is the estimator of Zhang and Stephens (2009), with the tail length and weak prior of Pareto-smoothed
    importance sampling (Vehtari et al., 2024). Above 0.7, importance sampling is unreliable.
    """
    tail = math.ceil(min(len(log_weights) / 5, 3 * math.sqrt(len(log_weights))))
    largest = log_weights.double().topk(tail + 1, dim=0).values
    weights = (largest - largest[0]).exp()
    excess = (weights[:-1] - weights[-1]).flip(0).clamp(min=1e-300)  # ascending

    # With θ = −k/σ, the likeliest k given θ is the mean of log(1 − θx). θ is averaged over its profile likelihood.
    count = 30 + math.isqrt(tail)
    spread = 1 - (count / (torch.arange(count, device=excess.device) + 0.5)).sqrt()
    theta = 1 / excess[-1] + spread[:, None] / (3 * excess[int(tail / 4 + 0.5) - 1])  # (candidate, person)
    k = (-theta[:, None] * excess).log1p().mean(1)
    likelihood = (tail * ((-theta / k).log() - k - 1)).nan_to_num(-math.inf).softmax(0)
    k = (-(likelihood * theta).sum(0) * excess).log1p().mean(0)
    return (tail * k + 10 * 0.5) / (tail + 10)
