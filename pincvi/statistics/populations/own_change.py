"""How far a person's own answers changed between two sittings, whatever everyone else's did."""

import torch
from torch import Tensor

from pincvi.guides.encoder import Encoder
from pincvi.guides.evidence import UniformMessages
from pincvi.models.populations.independent_beta import IndependentBeta
from pincvi.numerics import beta
from pincvi.scoring.calibrated import Calibration
from pincvi.statistics.populations.people import Rows

_UNIFORM_VARIANCE, _TINY = 1 / 12, 1e-9


def own_change(first: tuple[Calibration, Rows], last: tuple[Calibration, Rows]) -> Tensor:
    """A z statistic (person, attribute), which is about standard normal for someone whose mastery stood still.

    It is the difference of their two posterior means under uniform mastery. Given the truth, such a mean varies by
    about its posterior variance times the part of the prior's variance that the answers removed.
    """
    (before, early), (after, late) = _moments(*first), _moments(*last)
    variance = (early + late) / 2
    return (after - before) * (2 * variance * (1 - variance / _UNIFORM_VARIANCE)).clamp(min=_TINY).rsqrt()


@torch.no_grad()
def _moments(calibration: Calibration, rows: Rows) -> tuple[Tensor, Tensor]:
    program = calibration.own[0].of(IndependentBeta())
    encoder = Encoder(program, UniformMessages(program, calibration.mean[: program.layout.shared]))
    parts = (beta.moments(*encoder(each.signs)) for each in rows.samples(program.device))
    mean, sd = map(torch.cat, zip(*parts, strict=True))
    return mean, sd.square()
