"""Finding the items whose answers in a batch depart from the model.

Each answer is compared with its chance given the person's other answers. A cohort that is abler or weaker than the
calibration's moves those residuals too, but along a few known directions, which are allowed for.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from scipy.stats import norm
from torch import Tensor

from pincvi.data.signs import Signs, answered, as_dense, as_sparse, stack, tally
from pincvi.inference.plan import is_form
from pincvi.models.program import Program
from pincvi.numerics.seeding import Reservoir, for_sort_keys
from pincvi.statistics.expectations import Expectations
from pincvi.statistics.nodes import Nodes

DRAWS = 32
MIN_PEOPLE = 100  # in a batch
_MIN_TAKERS = 30
_MAX_PEOPLE, _MAX_CELLS = 2048, 2**19  # that are looked at on a form
# In a bank: answers for each item, their bounds in all, and the most answers × attributes.
_BANK_TAKERS, _BANK_ANSWERS, _BANK_CELLS = 128, (2**18, 2**20), 2**26
_LEVEL = 0.001  # for a whole batch
_MIN_GAP = 0.05  # in the share right
_MISFIT = 0.015  # the SD by which a sound item's share may stray from a model that is not quite true
_TILTS = 4.0, 2.0, 3.0  # SDs of a cohort's log density ratio: per unit of all masteries, of each, and of its square
_FLAT = 0.4  # of the usual slope of answers on their chances
_SIMULATED = 16, 2048  # the bounds of the people from whom an item's share is found

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Departure:
    item: int
    kind: str  # "easier", "harder" or "unrelated"
    people: int
    observed: float  # the share right
    expected: float


def particles(program: Program) -> int:
    return 32 if program.latent_size <= 8 else 64


class Selection:
    """People drawn evenly from a whole batch, and the same ones however it is cut into pieces.

    A piece is not judged alone: one from a file sorted by score departs from any model.
    """

    def __init__(self, items: int, attributes: int) -> None:
        self._form, self._rng = is_form(items, attributes), for_sort_keys(np.random.default_rng(0))
        self.signs: Signs = self._held(np.empty((0, items), np.int8))
        if self._form:
            self._reservoir = Reservoir(min(_MAX_PEOPLE, _MAX_CELLS // items))
        else:
            answers = min(int(np.clip(_BANK_TAKERS * items, *_BANK_ANSWERS)), _BANK_CELLS // attributes)
            self._reservoir = Reservoir(min(answers // 8, _BANK_CELLS // attributes // 32), answers)

    def add(self, signs: Signs) -> None:
        old, new = self._reservoir.enter(self._rng.random(int(signs.shape[0])), 0 if self._form else answered(signs))
        self.signs = stack([self.signs[old], self._held(signs[new])])

    def _held(self, signs: Signs) -> Signs:
        return as_dense(signs) if self._form else as_sparse(signs)


class Monitor:
    """`draws` (draw, parameter) say how well the calibration knows each item's share of right answers."""

    def __init__(self, expectations: Expectations, draws: Tensor) -> None:
        self._expectations, people = expectations, int(np.clip(_MAX_CELLS // expectations.program.items, *_SIMULATED))
        shares = [expectations.chances(people, np.random.default_rng(0), draw).mean(0) for draw in draws]
        self._doubt = torch.stack(shares).var(0).double().cpu().numpy() + _MISFIT**2

    def __call__(self, signs: Signs) -> list[Departure]:
        if not len(judged := np.flatnonzero(tally(signs).sum(0) >= _MIN_TAKERS)):
            return []
        answers, (chance, pull) = as_sparse(signs)[:, judged], self._left_out(signs, judged)
        found = _judge(answers, chance, pull, self._doubt[judged])
        if found:  # faulty answers have misled the chances of the others
            chance = self._left_out(signs, judged, judged[[each.item for each in found]].tolist())[0]
            found = _judge(answers, chance, pull, self._doubt[judged])
        return [replace(each, item=int(judged[each.item])) for each in found]

    def _left_out(self, signs: Signs, judged: NDArray[np.intp], faulty: Sequence[int] = ()) -> tuple[Floats, Floats]:
        """For the `judged` items: the chances of `_left_out`, and the sums (item, 2 × attribute) of its movements."""
        program, chances = self._expectations.program, []
        place = torch.full((program.items,), -1, device=program.device)
        place[judged] = torch.arange(len(judged), device=program.device)
        pull = program.q.new_zeros(len(judged), 2 * program.attributes, dtype=torch.float64)
        for nodes in self._expectations.nodes(signs, faulty):
            wanted = nodes.given & (place[nodes.item] >= 0)
            chance, movement = (each[wanted] for each in _left_out(nodes))
            chances.append(chance)
            pull.index_add_(0, place[nodes.item[wanted]], movement.double())
        return torch.cat(chances).double().cpu().numpy(), pull.cpu().numpy()


def _left_out(nodes: Nodes) -> tuple[Tensor, Tensor]:
    """Each answer's chance of being right, given the person's others: (person, slot).

    Also how that moves as the population is tilted: (person, slot, 2 × attribute).
    """
    signs, mastery, others = nodes.signs, nodes.log_mastery.exp() - 0.5, nodes.left_out()
    features = torch.cat([mastery, mastery.square()], 2)
    own = others.sum(1).reciprocal_()  # the chance of the answer given
    chance = torch.where(signs == 0, nodes.expect(nodes.chance), torch.where(signs > 0, own, 1 - own))
    return chance, (signs * own)[..., None] * (
        nodes.expect(features)[:, None] - own[..., None] * (others.mT @ features)
    )


def _judge(signs: sparse.csr_array, chance: Floats, pull: Floats, doubt: Floats) -> list[Departure]:
    """The worst items are set aside before the next are judged, so that a fault does not pass for a cohort's shift."""
    item, right, bar = signs.indices, signs.data > 0, norm.isf(_LEVEL / (3 * signs.shape[1]))
    takers, observed = np.bincount(item), np.bincount(item, right) / np.bincount(item)
    residuals = sparse.csr_array(((right - chance) / takers[item], item, signs.indptr), signs.shape)
    linear, square = np.split(pull / takers[:, None], 2, 1)
    directions = np.hstack([_TILTS[0] * linear.sum(1, keepdims=True), _TILTS[1] * linear, _TILTS[2] * square])
    own = doubt + np.bincount(item, chance * (1 - chance)) / takers**2

    sound, flat = np.ones(len(takers), bool), _flat(item, right, chance, bar)
    while True:
        gaps, variance = _gaps(residuals, directions, own, doubt, sound)
        z = sound * np.abs(gaps) / np.sqrt(variance) * (np.abs(gaps) > _MIN_GAP)
        if z.max() < bar:
            break
        worst = np.argsort(-z)[: 1 + (~sound).sum() // 8]  # one at a time at first, and more where many are faulty
        sound[worst[z[worst] >= bar]] = False
    kinds = np.where(flat & (sound | (gaps < 0)), "unrelated", np.where(gaps > 0, "easier", "harder"))
    expected = (observed - gaps).clip(0, 1)
    return [
        Departure(each, str(kinds[each]), int(takers[each]), float(observed[each]), float(expected[each]))
        for each in map(int, np.flatnonzero(~sound | flat))
    ]


def _gaps(
    residuals: sparse.csr_array, directions: Floats, own: Floats, doubt: Floats, sound: NDArray[np.bool_]
) -> tuple[Floats, Floats]:
    """Each item's mean residual less what the other `sound` items' predict of it, and the variance of that gap.

    The residuals are assumed to have the covariance diag(own) + directions directionsᵀ, which Woodbury's identity
    inverts. The variance is the greater of the one assumed and the one that people's `residuals` (person, item) show.
    """
    scaled = directions * (sound / own)[:, None]
    root = np.linalg.cholesky(np.linalg.inv(np.eye(directions.shape[1]) + directions.T @ scaled))
    shares, loadings = scaled @ root, directions @ root  # item j's weight in the prediction of i is their product
    kept, residual = 1 - (shares * loadings).sum(1), residuals.sum(0)
    gaps = (residual - loadings @ (shares.T @ residual)) / kept
    moved = doubt[:, None] * shares + directions @ (directions.T @ shares) + residuals.T @ (residuals @ shares)
    alone = doubt + np.square(directions).sum(1) + (residuals * residuals).sum(0)
    seen = alone + ((loadings @ (shares.T @ moved) - 2 * moved) * loadings).sum(1)
    return gaps, np.maximum(own / kept, seen / kept**2)


def _flat(item: NDArray[np.int32], right: NDArray[np.bool_], chance: Floats, bar: float) -> NDArray[np.bool_]:
    """The items on which right answers rise far less with their chances than they should, as under a wrong key."""
    takers = np.bincount(item)
    centred = chance - (np.bincount(item, chance) / takers)[item]
    spread, share = np.bincount(item, np.square(centred)).clip(1e-12), (np.bincount(item, right) + 1) / (takers + 2)
    slope = np.bincount(item, centred * right) / spread
    return _FLAT * np.clip(np.median(slope), 0, 1) - slope > bar * np.sqrt(share * (1 - share) / spread)
