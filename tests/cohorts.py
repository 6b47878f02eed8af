"""People whose mastery is known, and models with the true items."""

import functools

import numpy as np
import oracle
import pandas as pd
from examples import GUESS, SLIP, VALUES, Q
from scipy.special import ndtr

import pincvi

TEST = pd.concat([Q, Q.rename("{}b".format)])
ITEMS = TEST.assign(slip=np.tile(SLIP, 2), guess=np.tile(GUESS, 2))


@functools.cache
def known(model="corr-pinc"):
    return pincvi.from_parameters(ITEMS, TEST, model=model, population=VALUES[model] or None)


def levels(people, seed=0):
    """Standard normal probits, which correlate by 0.36."""
    rng = np.random.default_rng(seed)
    return 0.6 * rng.normal(size=(people, 1)) + 0.8 * rng.normal(size=(people, 3))


def mastery(probits, model="corr-pinc"):
    return 1.0 * (probits > 0) if "dina" in model else ndtr(probits)


def sit(true, seed=0):
    right = oracle.chance(true, TEST, ITEMS["slip"].to_numpy(), ITEMS["guess"].to_numpy())
    answers = np.random.default_rng([7, seed]).random(right.shape) < right
    return pd.DataFrame(
        answers.astype(float), pd.Index([f"p{each}" for each in range(len(true))], name="id"), TEST.index
    )
