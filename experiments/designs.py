"""Simulated designs, with their truth."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

import pincvi


def random_q(items: int, attributes: int, seed: int = 0) -> pd.DataFrame:
    """Two fifths of the items need one attribute, two fifths two, and a fifth three. Attributes take turns."""
    rng = np.random.default_rng(seed)
    q = np.zeros((items, attributes), np.int8)
    for item, row in enumerate(q):
        others = rng.permutation(attributes - 1)[: (5 * item // items) // 2]
        row[(item + np.array([0, *(1 + others)])) % attributes] = 1
    names = [f"item_{item + 1}" for item in range(items)], [f"A{each + 1}" for each in range(attributes)]
    return pd.DataFrame(q, *names)


@dataclass(frozen=True)
class Form:
    q: pd.DataFrame
    truth: pd.DataFrame  # slip and guess, by item

    @classmethod
    def draw(cls, items: int, attributes: int, seed: int) -> "Form":
        q, rng = random_q(items, attributes, seed), np.random.default_rng(seed)
        return cls(q, pd.DataFrame(rng.uniform(0.05, 0.25, (items, 2)), q.index, ["slip", "guess"]))

    def __getitem__(self, items: np.ndarray) -> "Form":
        return Form(self.q[items], self.truth[items])

    def sit(
        self, model: str, people: int, seed: int, population: dict | None = None, missing: float = 0
    ) -> pd.DataFrame:
        options = {"population": population, "missing": missing, "seed": seed, **self.truth}
        return pincvi.simulate(self.q, model=model, n=people, **options).responses


@dataclass(frozen=True)
class Bank:
    q: pd.DataFrame
    truth: pd.DataFrame  # slip and guess, by item
    responses: pd.DataFrame  # long

    @classmethod
    def simulate(cls, model: str, people: int, items: int, attributes: int, given: int, seed: int = 0) -> "Bank":
        rng, q = np.random.default_rng(seed), random_q(items, attributes, seed)
        truth = pd.DataFrame(rng.uniform(0.05, 0.25, (items, 2)), q.index, ["slip", "guess"])
        return cls(q, truth, sitting(q, truth, masteries(model, people, attributes, seed), given, rng))


def masteries(model: str, people: int, attributes: int, seed: int, **population: object) -> np.ndarray:
    drawn = pincvi.simulate(np.eye(attributes), model=model, n=people, seed=seed, population=population or None)
    return drawn.mastery.to_numpy()


def sitting(
    q: pd.DataFrame, truth: pd.DataFrame, mastery: np.ndarray, given: int, rng: np.random.Generator
) -> pd.DataFrame:
    """A long table, in which each person answers `given` items: one drawn from each of as many equal runs of `q`."""
    people, run = len(mastery), len(q) // given
    item = (np.arange(given) * run + rng.integers(run, size=(people, given))).astype(np.int32)
    needs = np.argsort(-q.to_numpy(), 1, kind="stable")[:, :3]
    needed = np.take_along_axis(q.to_numpy(), needs, 1) > 0
    slip, guess = truth.to_numpy().T
    right = np.empty(item.shape, np.int8)
    for column, some in enumerate(item.T):
        product = np.take_along_axis(mastery, needs[some], 1).prod(1, where=needed[some])
        right[:, column] = rng.random(people) < guess[some] + (1 - slip[some] - guess[some]) * product
    columns = {
        "person": np.arange(1, people + 1, dtype=np.int32).repeat(given),
        "item": pd.Categorical.from_codes(item.ravel(), q.index),
        "response": right.ravel(),
    }
    return pd.DataFrame(columns)


def item_errors(items: pd.DataFrame, truth: pd.DataFrame | float) -> np.ndarray:
    """Of each slip and guess, in its standard errors."""
    return (items[["slip", "guess"]] - truth).to_numpy() / items[["slip_sd", "guess_sd"]].to_numpy()
