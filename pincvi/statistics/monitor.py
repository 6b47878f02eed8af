"""Finding the items whose answers in a batch depart from the model.

Each answer is compared with its chance given the person's other answers. A cohort that is abler or weaker than the
calibration's moves those residuals too, but along a few known directions, which are allowed for.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.stats import norm
from torch import Tensor

from pincvi.data.signs import Dense, Signs, as_dense, without
from pincvi.models.program import Program
from pincvi.numerics.seeding import Reservoir, for_sort_keys
from pincvi.statistics.expectations import Expectations, Nodes

DRAWS = 32
MIN_PEOPLE = 100  # in a batch
_MIN_TAKERS = 30
_MAX_PEOPLE, _MAX_CELLS = 2048, 2**19  # that are looked at
_LEVEL = 0.001  # for a whole batch
_MIN_GAP = 0.05  # in the share right
_MISFIT = 0.015  # the SD by which a sound item's share may stray from a model that is not quite true
_TILTS = 4.0, 2.0, 3.0  # SDs of a cohort's log density ratio: per unit of all masteries, of each, and of its square
_FLAT = 0.4  # of the usual slope of answers on their chances
_SIMULATED = 2048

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

    def __init__(self, items: int) -> None:
        self.signs: Dense = np.empty((0, items), np.int8)
        self._reservoir = Reservoir(min(_MAX_PEOPLE, _MAX_CELLS // items))
        self._rng = for_sort_keys(np.random.default_rng(0))

    def add(self, signs: Signs) -> None:
        old, new = self._reservoir.enter(self._rng.random(int(signs.shape[0])))
        self.signs = np.concatenate([self.signs[old], as_dense(signs[new])])


class Monitor:
    """`draws` (draw, parameter) say how well the calibration knows each item's share of right answers."""

    def __init__(self, expectations: Expectations, draws: Tensor) -> None:
        self._expectations = expectations
        shares = [expectations.chances(_SIMULATED, np.random.default_rng(0), draw).mean(0) for draw in draws]
        self._doubt = torch.stack(shares).var(0).double().cpu().numpy() + _MISFIT**2

    def __call__(self, dense: Dense) -> list[Departure]:
        if not len(judged := np.flatnonzero(np.count_nonzero(dense, 0) >= _MIN_TAKERS)):
            return []
        chance, pull = self._left_out(dense)
        found = _judge(dense[:, judged], chance[:, judged], pull[judged], self._doubt[judged])
        if found:  # faulty answers have misled the chances of the others
            chance = self._left_out(as_dense(without(dense, judged[[each.item for each in found]].tolist())))[0]
            found = _judge(dense[:, judged], chance[:, judged], pull[judged], self._doubt[judged])
        return [replace(each, item=int(judged[each.item])) for each in found]

    def _left_out(self, signs: Dense) -> tuple[Floats, Floats]:
        chances, pulls = zip(*map(_left_out, self._expectations.nodes(signs)), strict=True)
        return torch.cat(chances).double().cpu().numpy(), torch.stack(pulls).sum(0).double().cpu().numpy()


def _left_out(nodes: Nodes) -> tuple[Tensor, Tensor]:
    """Each answer's chance of being right, given the person's others: (person, item).

    Also how the sum of those over an item's takers moves as the population is tilted: (item, 2 × attribute).
    """
    signs, mastery = nodes.signs, nodes.log_mastery.exp() - 0.5
    features = torch.cat([mastery, mastery.square()], 2)
    others = nodes.weights[..., None] / torch.addcmul((signs < 1).float()[:, None], signs[:, None], nodes.chance)
    own = others.sum(1).reciprocal_()  # the chance of the answer given
    others *= (signs * own.square())[:, None]
    held = others.flatten(0, 1).T @ features.expand(len(signs), -1, -1).flatten(0, 1)
    chance = torch.where(signs == 0, nodes.expect(nodes.chance), torch.where(signs > 0, own, 1 - own))
    return chance, (signs * own).T @ nodes.expect(features) - held


def _judge(signs: Dense, chance: Floats, pull: Floats, doubt: Floats) -> list[Departure]:
    """The worst item is set aside before the next is judged, so that one fault does not pass for a cohort's shift."""
    given, right = signs != 0, signs > 0
    takers, bar = given.sum(0), norm.isf(_LEVEL / (3 * signs.shape[1]))
    residuals, observed = given * (right - chance) / takers, right.sum(0) / takers
    linear, square = np.split(pull / takers[:, None], 2, 1)
    directions = np.hstack([_TILTS[0] * linear.sum(1, keepdims=True), _TILTS[1] * linear, _TILTS[2] * square])
    systematic = directions @ directions.T + np.diag(doubt)
    assumed = systematic + np.diag((given * chance * (1 - chance)).sum(0) / takers**2)
    seen, precision = systematic + residuals.T @ residuals, np.linalg.inv(assumed)

    residual, gaps, flat = residuals.sum(0), np.zeros(len(takers)), _flat(given, right, chance, bar)
    sound = np.ones(len(takers), bool)
    while sound.any():
        weights = precision[sound] / precision.diagonal()[sound, None]  # each row gives an item's gap from the rest
        gap = gaps[sound] = weights @ residual
        variance = np.maximum(1 / precision.diagonal()[sound], ((weights @ seen) * weights).sum(1))
        z = np.abs(gap) / np.sqrt(variance) * (np.abs(gap) > _MIN_GAP)
        if z.max() < bar:
            break
        worst = np.flatnonzero(sound)[z.argmax()]
        sound[worst] = False
        precision = precision - np.outer(precision[worst], precision[worst]) / precision[worst, worst]
    gaps[~sound] = (residual - assumed @ precision @ residual)[~sound]
    kinds = np.where(flat & (sound | (gaps < 0)), "unrelated", np.where(gaps > 0, "easier", "harder"))
    expected = (observed - gaps).clip(0, 1)
    return [
        Departure(each, str(kinds[each]), int(takers[each]), float(observed[each]), float(expected[each]))
        for each in map(int, np.flatnonzero(~sound | flat))
    ]


def _flat(given: NDArray[np.bool_], right: NDArray[np.bool_], chance: Floats, bar: float) -> NDArray[np.bool_]:
    """Where right answers rise far less with their chances than they should, as under a wrong key."""
    centred = given * (chance - (given * chance).sum(0) / given.sum(0))
    spread, share = np.square(centred).sum(0).clip(1e-12), (right.sum(0) + 1) / (given.sum(0) + 2)
    slope = (centred * right).sum(0) / spread
    return _FLAT * np.clip(np.median(slope), 0, 1) - slope > bar * np.sqrt(share * (1 - share) / spread)
