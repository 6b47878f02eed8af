"""The growth of a cohort, and of each person in it, from one sitting to another."""

import warnings
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pincvi.calibration import options
from pincvi.calibration.examinees import Examinees, estimating
from pincvi.calibration.result import Fit
from pincvi.data.formats.memory import TableLike
from pincvi.data.names import listing
from pincvi.data.responses.persons import Column
from pincvi.data.signs import answering, as_sparse
from pincvi.errors import InputWarning
from pincvi.models.populations.latent_transitions import LatentTransitions
from pincvi.statistics.populations.gains import Gains, gains
from pincvi.statistics.populations.held_items import HeldItems
from pincvi.statistics.populations.own_change import own_change
from pincvi.surveys import summaries
from pincvi.surveys.changes import Growth, Personal, Sitting
from pincvi.surveys.replication import CALIBRATION_DRAWS, Estimates, Replication, influence
from pincvi.surveys.sittings import Panel, fits_by_sitting, joint_item_draws


@estimating
def growth(
    fit: Fit | Mapping[str, Fit],
    sittings: Mapping[str, TableLike],
    *,
    group: Column | None = None,
    weights: Column | None = None,
    cluster: Column | None = None,
    jackknife: tuple[Column, Column] | None = None,
    replicates: Sequence[Column] | pd.DataFrame | None = None,
    replicate_factor: float | None = None,
    persons: TableLike | None = None,
    seed: int = 0,
    allow_subset: bool = False,
) -> Growth:
    """Estimates how much a cohort, and each person in it, gained in mastery between sittings.

    The difference of two scores is mostly measurement error. This fits one population over all the sittings, with the
    items held, and so finds how far gains truly vary. A person's gain rests on their own answers at every sitting, and
    leans towards the cohort's as far as those leave it open. People who missed a sitting count through the others.

    Args:
        fit: The fit whose items are held. Where the sittings had different tests, give a mapping with each one's fit.
            Those must be linked by ``anchors``, as in :func:`~pincvi.fit`.
        sittings: Each sitting's responses, as in :meth:`Fit.score <pincvi.Fit.score>`, by name and in order of time.
            People are matched by id, and all are held in memory.
        group: Each person's group. Each gets its own gain in :attr:`Growth.groups <pincvi.Growth>`. No person's gain
            depends on their group. Like the other columns, it is a column's name or a Series by id.
        weights: Each person's sampling weight.
        cluster: As in :func:`~pincvi.summarise`.
        jackknife: As in :func:`~pincvi.summarise`.
        replicates: As in :func:`~pincvi.summarise`.
        replicate_factor: As in :func:`~pincvi.summarise`.
        persons: A table by person id that holds the columns named.
        seed: The seed of the integration, which moves an estimate by a small part of its standard error.
        allow_subset: As in :meth:`Fit.score <pincvi.Fit.score>`.

    Returns:
        A :class:`~pincvi.Growth`.

    Examples:
        >>> growth = pincvi.growth(fit, {"autumn": "responses.csv", "spring": "later.csv"})
        >>> list(growth.cohort)
        ['mean', 'se']
    """
    fits, rng = fits_by_sitting(fit, sittings), options.generator(seed)
    replication, contents = (
        Replication(cluster, jackknife, replicates, replicate_factor),
        [each._contents for each in fits.values()],
    )
    panel = Panel.read(
        fits, list(sittings.values()), {"group": group, "weight": weights} | replication.roles, persons, allow_subset
    )
    held, items = (
        HeldItems.structured([each.calibration for each in contents]),
        joint_item_draws(fits, CALIBRATION_DRAWS, rng),
    )
    examinees, describe = Examinees([(panel.signs, panel.facts)]), partial(_described, held, len(fits))
    everyone, (piece,) = examinees.together(held, items, rng), examinees.pieces()
    personal = gains(everyone, examinees.rows(piece), rng)  # before the groups, which would change its random numbers
    statistic = everyone.of(describe)
    found = replication.estimates([statistic], examinees, rng)
    if examinees.groups:
        each_group = examinees.by_group(held.near(held.layout.constrained(everyone.mode)), items, rng)
        found = found.beside(replication.estimates([each.of(describe) for each in each_group], examinees, rng))

    attributes, names, labels = contents[0].q.attribute_index(), list(fits), [summaries.EVERYONE, *examinees.groups]
    size, sizes = len(attributes), [examinees.sizes.sum(), *examinees.sizes]
    gain, levels, transitions = (
        found.entries(each)
        for each in (slice(size), slice(size, size * (1 + len(names))), slice(size * (1 + len(names)), None))
    )
    groups = summaries.by_group(gain, labels, sizes, attributes, contents[0].design)
    order = list(groups.index.unique(0))

    def table(estimates: Estimates, sittings: list[str], columns: Sequence[tuple[str, str]]) -> pd.DataFrame:
        rows, index = (
            list(map(labels.index, order)),
            pd.MultiIndex.from_product([order, sittings, attributes], names=["group", "sitting", "attribute"]),
        )
        parts = np.stack([estimates.value, estimates.se])[:, rows].reshape(2, len(rows), len(columns), -1)
        return pd.DataFrame(
            {
                name: parts[kind, :, place].ravel()
                for place, pair in enumerate(columns)
                for kind, name in enumerate(pair)
            },
            index,
        )

    unit = statistic.variance[:size].cpu().numpy() * everyone.people.effective
    ends = [(contents[place], panel.parts[place]) for place in (0, -1)]
    measured = np.all([abs(as_sparse(signs)) @ each.q.needs.astype(np.int32) > 0 for each, signs in ends], 0)
    if len(untested := attributes[~measured.any(0)]):
        message = (
            f"Nobody was tested on {listing(untested)} at both the first sitting and the last, so that gain is a guess."
        )
        warnings.warn(message, InputWarning, stacklevel=2)
    own = own_change(*((each.calibration, examinees.rows(piece)._replace(signs=signs)) for each, signs in ends))
    return Growth(
        groups.loc[summaries.EVERYONE, ["mean", "se"]],
        groups,
        table(levels, names, [("mean", "se")]),
        table(transitions, names[1:], [("learning", "learning_se"), ("forgetting", "forgetting_se")])
        if held.proposal is None
        else None,
        pd.DataFrame(dict(zip(names, map(answering, panel.parts), strict=True)), panel.facts.people),
        Personal(
            Gains(*(each.cpu() for each in personal)),
            measured,
            own.cpu().numpy(),
            gain.value[0] + influence([statistic], examinees, piece)[:, :size],
            unit,
            statistic.by_draw[:, :size].var(0).cpu().numpy(),
        ),
        Sitting(contents[-1].calibration.mean[: 2 * len(contents[-1].q.items)].cpu().numpy(), panel.parts[-1]),
    )


def _described(held: HeldItems, sittings: int, unconstrained: Tensor) -> Tensor:
    """The gain in each mean mastery, then each sitting's means, and then any chances of learning and of forgetting."""
    values, population = held.values(unconstrained), held.program.population
    levels = held.means(values).view(sittings, -1)
    transitions = [population.transitions(values).flatten()] if isinstance(population, LatentTransitions) else []
    return torch.cat([levels[-1] - levels[0], levels.flatten(), *transitions])
