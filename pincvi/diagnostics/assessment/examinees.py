"""The people that an assessment is computed on, and what their posteriors say."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pincvi.calibration import scoring
from pincvi.calibration.monitoring import BatchMonitor
from pincvi.calibration.result import Fit
from pincvi.data.formats.memory import TableLike
from pincvi.data.responses.batch import Responses
from pincvi.data.responses.persons import Persons
from pincvi.data.signs import answering, as_dense
from pincvi.errors import InputError
from pincvi.numerics.design_effects import design_effect
from pincvi.numerics.seeding import Reservoir
from pincvi.statistics import person_fit, q_review
from pincvi.statistics.expectations import Expectations

_MIN_PEOPLE = 20
_PERSON_DRAWS, _MAX_DRAWS = 2**15, 32


@dataclass(frozen=True)
class Examinees:
    responses: Responses  # dense
    weights: Tensor  # (person,): scaled so that their sum is the effective sample size
    among: int  # the count that they were drawn from
    weighted: bool
    clusters: Tensor | None  # (person,): their numbers

    @classmethod
    def draw(
        cls,
        fit: Fit,
        table: TableLike,
        persons: Persons,
        most: int,
        allow_subset: bool,
        monitor: BatchMonitor,
        rng: np.random.Generator,
    ) -> "Examinees":
        """At most `most`, at random, of those who have an answer and a weight. The table is read in batches."""
        contents, kept, reservoir = fit._contents, pd.Series(dtype=float), Reservoir(most)
        signs, among, clusters, labels = (
            np.empty((0, len(contents.q.items)), np.int8),
            0,
            np.empty(0, np.int64),
            dict[str, int](),
        )
        for batch, facts in scoring.batches(fit, table, persons, allow_subset, monitor, purpose="calibration"):
            weight = facts.weights()
            counted = (weight > 0) & (answering(batch.signs))
            among += int(counted.sum())
            old, new = reservoir.enter(np.where(counted, rng.random(len(weight)), np.inf))
            added = pd.Series(weight[new], batch.people[new])
            kept = pd.concat([kept.iloc[old], added]) if len(kept) else added
            signs = np.concatenate([signs[old], as_dense(batch.signs[new])])
            if (numbers := facts.clusters(labels)) is not None:
                clusters = np.concatenate([clusters[old], numbers[new]])
        if len(labels) == 1:
            raise InputError(f"Everyone is in the cluster {min(labels)!r}. Give two or more, or leave the cluster out.")
        if among < _MIN_PEOPLE:
            raise InputError(
                f"Only {among} people have an answer and a weight above 0. An assessment needs {_MIN_PEOPLE}, and "
                "is better with hundreds."
            )
        weight = kept.to_numpy() / kept.max()
        weights = torch.as_tensor(
            weight * weight.sum() / (weight @ weight),
            dtype=torch.float32,
            device=contents.calibration.scorer.program.device,
        )
        return cls(
            replace(batch, signs=signs, people=kept.index, kept=(), blanks=None),
            weights,
            among,
            "weight" in persons.sources,
            torch.as_tensor(clusters, device=weights.device) if labels else None,
        )

    @property
    def signs(self) -> Tensor:
        return torch.as_tensor(as_dense(self.responses.signs), device=self.weights.device).float()

    def design_effect(self, values: Tensor) -> float:
        """What any clusters multiply the variance of the weighted means of `values` (person, statistic) by."""
        if self.clusters is None:
            return 1.0
        return float(design_effect((values - self.mean(values)) * self.weights[:, None], self.clusters))

    def mean(self, values: Tensor) -> Tensor:
        """Over the first axis, which is the person."""
        return torch.tensordot(self.weights.double(), values.double(), 1) / self.weights.double().sum()


@dataclass(frozen=True)
class Posteriors:
    chance: Tensor  # (person, item): the mean of P(right)
    classes: Tensor  # (person, attribute, 3): the chance that mastery is below, between and above the cuts
    log_mastery: Tensor  # (person, draw, attribute): plausible values
    products: Tensor  # (person, draw, item): Π factor^q at those values
    chances: Tensor  # likewise, P(right)
    person_fit: Tensor  # its `statistics`
    predictors: Tensor  # of `q_review`
    design_effect: float  # of any clusters, on the items' residuals

    @classmethod
    def of(cls, people: Examinees, model: Expectations, cuts: Tensor, rng: np.random.Generator) -> "Posteriors":
        count = len(people.weights)
        uniform = torch.as_tensor(
            rng.random((count, min(-(-_PERSON_DRAWS // count), _MAX_DRAWS)), np.float32), device=cuts.device
        )
        parts = []
        for nodes in model.nodes(as_dense(people.responses.signs)):
            below, above = (
                nodes.expect(side.float())
                for side in (nodes.log_mastery < cuts[0].log(), nodes.log_mastery > cuts[1].log())
            )
            classes = torch.stack([below, 1 - below - above, above], -1)
            own = nodes.expect(nodes.chance), classes, *nodes.pick(uniform[nodes.people])
            parts.append((*own, person_fit.statistics(nodes), q_review.predictors(nodes, model.program.q)))
        chance, classes, log_mastery, products, chances, fit, predictors = map(torch.cat, zip(*parts, strict=True))
        effect = people.design_effect(people.signs.abs() * ((people.signs > 0).float() - chance))
        return cls(chance, classes, log_mastery, products, chances, fit, predictors, effect)
