"""From a calibration to its scorer: every choice about scoring is measured here, once, and then saved."""

from functools import partial
from operator import itemgetter

import numpy as np
import torch
from torch import Tensor

from pincvi.guides.encoder import Encoder
from pincvi.guides.gaussian import Gaussian
from pincvi.guides.low_rank import BlockLowRankNormal
from pincvi.guides.messages import MessagePassing
from pincvi.inference.chains import Chains
from pincvi.inference.curvature.dense import rms
from pincvi.inference.history import History
from pincvi.inference.integrators.choosing import MAX_GRID_NODES
from pincvi.inference.integrators.grid import ExactPosterior, Shape, grid_size, settled_shape, thinned_shape
from pincvi.inference.integrators.importance import SampledPosterior
from pincvi.inference.stages.svi import train_proposal
from pincvi.inference.study import Draws
from pincvi.models.program import Program
from pincvi.numerics.particles import BasePoints
from pincvi.scoring.distillation import distil, imitate, practice_rows
from pincvi.scoring.draws import POOL, Score, scoring_draws
from pincvi.scoring.scorer import Scorer

PROPOSAL_ROWS, PROPOSAL_STEPS = 2**16, 400
_FEW_DRAWS = 8
_PROBE = 1024  # rows on which the encoder is judged
_SHORT_PROBE = 256  # and everything else
_SUMMARY_DRAWS = 2048
_REFERENCE_PARTICLES = 4096
_NODES_PER_PARTICLE = 4  # shared nodes that cost as much as one person's own particle, with setting out their table
_NEAR_NODES_PER_PARTICLE = 64  # near a cut, the precision of a grid is worth some time
_REFINED_PARTICLES = (256, 512, 1024, 2048, 4096)
_TRIED_PARTICLES = 4096  # in all the sets of one size
_PARTICLES_PER_DRAW = 32  # at least, since each draw's weights are normalised on their own
REFINED_RMSE = 0.0025
POOR_RMSE = 0.02
_FAST_NODES = 512  # a grid this small scores about as fast as the encoder with its refinements
_GRID_FOR_ALL = _NODES_PER_PARTICLE * _REFINED_PARTICLES[0]  # nodes; such a grid is quicker than any set of particles


def build_scorer(
    program: Program,
    encoder: Encoder,
    source: Gaussian | BlockLowRankNormal | Chains | Draws,
    real: Tensor,
    rng: np.random.Generator,
    history: History,
    *,
    train: bool = True,
    kept: Tensor | None = None,
) -> Scorer:
    """With `train`, it finishes training `encoder`. `real` (person, item) is a sample of the responses.

    Scores are averaged over the `kept` draws, or else over some that it chooses.
    """
    pool = source.sample(POOL, rng)
    pool = pool[: len(pool) // 2 * 2]
    centre = source.sample(_SUMMARY_DRAWS, rng).mean(0, keepdim=True)
    rows = partial(practice_rows, program, centre[0], real, rng=rng)
    probe = rows(_PROBE)
    short = probe[:_SHORT_PROBE]
    mastery = slice(program.attributes)
    points = partial(program.points, rng=rng)

    def choose(score: Score) -> Tensor:
        return scoring_draws(score, centre, pool, rng) if kept is None else kept

    if program.population.binary:
        profiles = program.population.grid_shape(program.q, 0)
        draws = choose(lambda at: ExactPosterior(program, profiles, at)(short))
        # Scores are sums over profiles. The encoder is trained only to serve as the Pyro guide.
        imitate(encoder, rows, lambda signs: torch.cat(ExactPosterior(program, profiles, centre)(signs)[:2], 1), rng)
        return Scorer(program, encoder.requires_grad_(False), draws, None, profiles, True, 0.0, None)

    if train and encoder.evidence is not None:
        train_proposal(program, encoder, centre[0], rows(PROPOSAL_ROWS), PROPOSAL_STEPS, rng)
    few, rough = points(128, 1), settled_shape(program, centre, short)

    def quickly(at: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        on_grid = grid_size(rough) <= _FAST_NODES
        return (ExactPosterior(program, rough, at) if on_grid else SampledPosterior(program, encoder, at, few))(short)

    draws = choose(quickly)
    shape = rough if len(draws) == 1 or grid_size(rough) > MAX_GRID_NODES else settled_shape(program, draws, short)
    nodes = grid_size(shape)

    def posterior(chosen: Tensor, particles: int, signs: Tensor) -> Tensor:
        """Means and SDs (person, 2 × quantity), by the grid unless the particles are cheaper."""
        if nodes * len(chosen) <= _NODES_PER_PARTICLE * particles:
            return torch.cat(ExactPosterior(program, shape, chosen)(signs)[:2], 1).float()
        sampled = SampledPosterior(program, encoder, chosen, points(particles, 2**17 // particles))
        return torch.cat(sampled(signs)[:2], 1)

    def teacher(signs: Tensor) -> Tensor:
        # Each row sees a few of the draws, and the regression averages over rows.
        groups = draws.split(_FEW_DRAWS)
        particles = max(128, _PARTICLES_PER_DRAW * len(groups[0]))
        parts = zip(groups, signs.chunk(len(groups)), strict=True)
        return torch.cat([posterior(group, particles, part) for group, part in parts])

    # A guide with several components places each point several times, and needs far fewer.
    reference = posterior(draws, _REFERENCE_PARTICLES // encoder.family.components**2, probe)[:, mastery]

    def amortized_errors() -> Tensor:
        return encoder.moments(probe)[0][:, mastery].detach() - reference

    passes_messages = isinstance(encoder.network, MessagePassing)
    if train and not passes_messages:
        distil(encoder, rows, teacher, lambda: rms(amortized_errors()), rng, history)
    encoder.requires_grad_(False)
    errors = amortized_errors()
    margin = max(2 * float(errors.abs().quantile(0.999)), 8 * rms(errors), 1e-3)  # the errors have long tails
    if passes_messages:
        history.record("encoder", 0, "RMSE of mastery", rms(errors))
        margin *= rms(errors) >= REFINED_RMSE  # refining could not improve on it
    if not train:
        # It has met only the real rows, so it is judged on those, and `auto` recomputes everyone.
        seen, margin = real[torch.as_tensor(rng.integers(len(real), size=_PROBE), device=real.device)], 1.0
        errors = encoder.moments(seen)[0][:, mastery] - posterior(draws, _REFERENCE_PARTICLES, seen)[:, mastery]
    if not rms(errors) < POOR_RMSE:
        history.problems.append(
            f"The encoder's mastery scores are off by {rms(errors):.3f} (RMSE). Score with the method 'exact' "
            "if the grid allows it, otherwise with 'refined'."
        )

    def refined_error(shared: BasePoints) -> float:
        refined = SampledPosterior(program, encoder, draws, shared)(probe[:checked])[0]
        return rms(refined[:, mastery] - reference[:checked])

    auto_is_exact = len(shape) == 1 or not program.latent_size or nodes * len(draws) <= _FAST_NODES
    counts = [count for count in _REFINED_PARTICLES if count >= _PARTICLES_PER_DRAW * len(draws)]

    def near_grid(particles: int) -> Shape | None:
        most_nodes = _NEAR_NODES_PER_PARTICLE * particles // len(draws)
        return thinned_shape(program, draws, short, shape, most_nodes, REFINED_RMSE)

    # Under a user's own encoder or guide, `refined` stays what they would expect: importance sampling from it.
    thinned, ours = near_grid(counts[0]), train and encoder.own_modules == (None, None)
    if ours and thinned and (len(shape) == 1 or grid_size(thinned) * len(draws) <= _GRID_FOR_ALL):
        return Scorer(program, encoder, draws, points(counts[0], 1), shape, auto_is_exact, margin, thinned, True)

    checked = _PROBE // 2 if program.declared and program.latent_size > 1 else _SHORT_PROBE
    for count in counts:
        # Everyone shares one set, so its error does not average out: one scramble errs twice as far as another.
        tried = [points(count, 1) for _ in range(max(_TRIED_PARTICLES // count, 1) if program.declared else 1)]
        error, shared = min(((refined_error(each), each) for each in tried), key=itemgetter(0))
        if error < REFINED_RMSE:
            break
    return Scorer(program, encoder, draws, shared, shape, auto_is_exact, margin, thinned or near_grid(count))
