import examples
import numpy as np
import oracle
import pandas as pd
import pytest
import torch
from examples import rms
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import pincvi
from pincvi.guides.encoder import Encoder
from pincvi.guides.messages import MessagePassing
from pincvi.numerics.answers import Answers

CHAIN = pd.DataFrame([[1, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0], [0, 1, 1], [0, 0, 1]])  # no loop among attributes


def moments(q, signs, population=None, rule="conjunctive"):
    """By messages and by brute force: means and SDs (2, person, attribute)."""
    model = pincvi.Model(population=population or pincvi.IndependentBeta(), rule=rule)
    program, slip, guess = model.pyro_model(q), np.linspace(0.05, 0.2, len(q)), np.linspace(0.25, 0.08, len(q))
    encoder = Encoder(program, MessagePassing(program, torch.tensor(np.concatenate([slip, guess]))))
    shared, own = (torch.stack(encoder.moments(each)).numpy() for each in (signs, Answers.of(signs)))
    responses = np.array([np.nan, 1, 0])[signs]
    exact = oracle.posterior(responses, q, slip, guess, oracle.nodes_of(model, [], np.shape(q)[1]), rule)
    return shared, own, np.stack(exact[:2])


@given(signs=arrays(np.int8, (4, len(CHAIN)), elements=st.integers(-1, 1)), a=st.sampled_from([0.5, 1, 2.5]))
@pytest.mark.parametrize("rule", ["conjunctive", "disjunctive"])
def test_messages_are_exact_without_loops(signs, a, rule):
    shared, own, exact = moments(CHAIN, torch.tensor(signs), pincvi.IndependentBeta(a=a, b=1.5), rule)
    np.testing.assert_allclose(shared, exact, atol=2e-5)
    np.testing.assert_allclose(own, exact, atol=2e-5)


def test_messages_are_close_with_loops():
    shared, own, exact = moments(examples.Q, examples.signs(examples.simulate("pinc", 300, missing=0.2).responses))
    np.testing.assert_allclose(shared, own, atol=1e-5)
    assert rms(own - exact) < 0.003


@pytest.mark.parametrize("answers", [14, 56, 100])
def test_many_answers_about_one_attribute_get_enough_nodes(answers):
    signs = torch.where(torch.arange(answers) < torch.arange(0, answers + 1, 2)[:, None], 1, -1).to(torch.int8)
    shared, own, exact = moments(np.ones((answers, 1)), signs)
    np.testing.assert_allclose(shared, exact, atol=0.003)
    np.testing.assert_allclose(own, exact, atol=0.003)
