"""Putting recalibrated items into a calibration, whose other parameters keep every bit."""

import copy
from dataclasses import replace
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from pincvi.guides.encoder import Encoder
from pincvi.guides.gaussian import Gaussian, fitted_scale
from pincvi.guides.low_rank import BlockLowRankNormal
from pincvi.guides.messages import MessagePassing
from pincvi.inference.history import History
from pincvi.inference.study import Draws, Study
from pincvi.models.parameters import Layout
from pincvi.scoring.banks import GridNetwork
from pincvi.scoring.building import build_scorer
from pincvi.scoring.calibrated import Calibration
from pincvi.scoring.scorer import Scorer

Guide = TypeVar("Guide", bound=Gaussian | BlockLowRankNormal)


def with_items(old: Calibration, items: Tensor, own: Layout, flat: Tensor) -> Calibration:
    """With the `flat` draws as the posterior of those `items`, and its encoder yet to learn them.

    The items are in ascending order, and `own` is their layout. An answer's chance is linear in its item's corners,
    so in scoring their means stand in for them.
    """
    columns = torch.isin(old.scorer.program.layout.owners, items).nonzero()[:, 0]
    sd, mean = torch.std_mean(flat, 0)
    chains, study = old.chains, old.study
    if chains is not None:
        steps = torch.arange(chains.draws[..., 0].numel(), device=flat.device).view(chains.draws.shape[:2])
        chains = replace(chains, draws=_with(chains.draws, columns, flat[steps % len(flat)]))
    if study is not None:
        study = _study(study, items, columns, own, flat)
    scorer = replace(old.scorer, draws=_with(old.scorer.draws, columns, mean))
    summary = _with(old.mean, columns, mean), _with(old.sd, columns, sd)
    return Calibration(_guide(old.guide, items, own, flat), chains, *summary, scorer, study)


def retrained(calibration: Calibration, real: Tensor | None, rng: np.random.Generator, history: History) -> Scorer:
    """Its scorer, with an encoder that knows its parameters. Only a trained network needs `real` rows."""
    old, constrained = calibration.scorer, calibration.mean
    program, network = old.program, old.encoder.network
    if isinstance(network, MessagePassing | GridNetwork):
        return replace(old, encoder=Encoder(program, network.at(program, constrained)))
    assert real is not None
    encoder = copy.deepcopy(old.encoder).requires_grad_()
    new = build_scorer(program, encoder, calibration.posterior, real, rng, history, kept=old.draws)
    # The same particles as before keep their noise out of the change in scores.
    return (
        replace(new, points=old.points) if old.points and new.points and old.points.count >= new.points.count else new
    )


def _with(values: Tensor, columns: Tensor, new: Tensor | float) -> Tensor:
    values = values.clone()
    values[..., columns] = new.to(values) if isinstance(new, Tensor) else new
    return values


def _study(study: Study, items: Tensor, columns: Tensor, own: Layout, flat: Tensor) -> Study:
    joint = study.posterior
    if isinstance(joint, Draws):
        joint = Draws(_with(joint.constrained, columns, flat[: len(joint.constrained)]))
    else:
        joint = _guide(joint, items, own, flat)
    return replace(
        study,
        mean=_with(study.mean, columns, flat.mean(0)),
        posterior=joint,
        held=study.held.index_fill(0, items, False),
        drift=study.drift.index_fill(0, items, torch.nan),
        functioning=study.functioning.index_fill(1, items, torch.nan),
    )


def _guide(guide: Guide, items: Tensor, own: Layout, draws: Tensor) -> Guide:
    columns = torch.isin(guide.layout.free_owners, items).nonzero()[:, 0]
    if (sharpness := guide.layout.sharpness) is not None:
        own = fitted_scale(own, draws)
        assert own.sharpness is not None
        guide = replace(guide, layout=guide.layout.sharpened(_with(sharpness, columns, own.sharpness)))
    unconstrained = own.unconstrained(draws)
    centred, mean = unconstrained - unconstrained.mean(0), _with(guide.mean, columns, unconstrained.mean(0))
    if isinstance(guide, BlockLowRankNormal):
        centred = centred.unflatten(1, (2, -1))
        roots = torch.linalg.cholesky(torch.einsum("dai,dbi->iab", centred, centred) / len(centred))
        roots = guide.roots.index_copy(0, items, roots)
        return replace(guide, mean=mean, roots=roots, loadings=guide.loadings.index_fill(0, columns, 0))
    assert isinstance(guide, Gaussian)
    scale, within = guide.scale.index_fill(0, columns, 0), own.free_owners[:, None] == own.free_owners
    scale[columns[:, None], columns] = torch.linalg.cholesky(centred.T @ centred * within / len(centred))
    skew = guide.skew and replace(guide.skew, log_slopes=_with(guide.skew.log_slopes, columns, 0))
    return replace(guide, mean=mean, scale=scale, skew=skew)
