"""Thousands of answers a person, and perhaps few people."""

import numpy as np
import oracle
import pytest
import torch
from designs import Bank, Form, masteries
from examples import MODELS, rms, signs, slow

import pincvi
from pincvi.guides.encoder import Encoder
from pincvi.guides.messages import MessagePassing


@pytest.mark.parametrize("items", [300, 1500, 6000])
def test_messages_settle_on_a_narrow_posterior(items):
    q = np.tile([[1, 0], [0, 1], [1, 1], [1, 1]], (items // 4, 1))
    responses = pincvi.simulate(q, model="pinc", n=20, slip=0.1, guess=0.1).responses.to_numpy(float)
    program = pincvi.Model(population=pincvi.IndependentBeta()).pyro_model(q)
    network = MessagePassing(program, torch.full((2 * items,), 0.1).double())
    mean, sd = (each.numpy() for each in Encoder(program, network).moments(signs(responses)))

    middles = (np.arange(400) + 0.5) / 400
    nodes = np.stack(np.meshgrid(middles, middles), -1).reshape(-1, 2)
    right, counts = oracle.chance(nodes, q[:4], 0.1, 0.1), responses.reshape(20, -1, 4).sum(1)
    weights = torch.tensor(counts @ np.log(right).T + (items // 4 - counts) @ np.log1p(-right).T).softmax(1).numpy()
    true_sd = np.sqrt(weights @ nodes**2 - (weights @ nodes) ** 2)
    assert rms((mean - weights @ nodes) / true_sd) < 0.15
    assert 0.9 < np.median(sd / true_sd) < 1.05


@pytest.mark.parametrize("model", ["pinc", slow("ho-pinc")])
@pytest.mark.filterwarnings("ignore::pincvi.FitWarning")  # some items are right for all twelve
def test_twelve_people_keep_their_order_and_do_not_collapse(model):
    form = Form.draw(2000, 3, 0)
    people = pincvi.simulate(form.q, model=model, n=12, **form.truth)
    fit = pincvi.fit(people.responses, form.q, model=model)
    means = fit.score(people.responses, monitor=False).mean
    assert means.mean(axis=1).corr(people.responses.mean(axis=1), method="spearman") > 0.98
    assert rms(means - people.mastery) < 0.12


@pytest.mark.slow
@pytest.mark.parametrize("model", MODELS)
def test_score_intervals_cover(model):
    bank = Bank.simulate(model, 600, 1100, 5, 1100)
    lower, upper = pincvi.fit(bank.responses, bank.q, model=model).score(bank.responses).interval(0.9)
    truth = masteries(model, 600, 5, 0)
    assert 0.85 < ((lower < truth) & (truth < upper)).mean(axis=None) < 0.95
