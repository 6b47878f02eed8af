import examples
import oracle
import pandas as pd
import pytest
import torch
from examples import Q, rms
from torch import nn

import pincvi


def network(width=40):
    return nn.Sequential(nn.Linear(13, width), nn.Tanh(), nn.Dropout(0.5), nn.Linear(width, 6))


@pytest.fixture(scope="module")
def trained():
    torch.manual_seed(0)
    module, responses = network().requires_grad_(False), examples.simulate("pinc", 3000).responses
    before = module[0].weight.clone()
    fit = pincvi.fit(responses, Q, model="pinc", encoder=module)
    assert torch.equal(before, module[0].weight)
    return fit, responses[:300]


def test_a_copy_is_trained_and_scores_without_dropout(trained):
    fit, responses = trained
    scores = fit.score(responses, method="amortized").mean
    assert rms(scores - oracle.posterior_under(fit, responses)[0]) < 0.015
    assert scores.equals(fit.score(responses, method="amortized").mean)


def test_loading_needs_a_module_of_the_same_architecture(trained, tmp_path):
    fit, responses = trained
    fit.save(tmp_path / "model")
    loaded = pincvi.load(tmp_path / "model", encoder=network())
    pd.testing.assert_frame_equal(*(each.score(responses, method="amortized").mean for each in (loaded, fit)))
    with pytest.raises(pincvi.InputError, match=r"own encoder, a Sequential.*encoder=module"):
        pincvi.load(tmp_path / "model")
    with pytest.raises(pincvi.InputError, match="is not the Sequential that this model saved"):
        pincvi.load(tmp_path / "model", encoder=network(width=8))


@pytest.mark.parametrize(
    ("module", "cause"),
    [
        (nn.Linear(13, 3), r"gives \(3, 3\)"),
        (nn.Linear(12, 6), "failed on a table"),
        (nn.Identity(), "Cannot train this Identity"),
        (nn.Linear, "Cannot train this type"),
    ],
)
def test_an_unfit_module_is_told_the_shapes(module, cause):
    with pytest.raises(pincvi.InputError, match=rf"{cause}.*\(person, 13\) to \(person, 6\)"):
        pincvi.fit(examples.simulate("pinc", 50).responses, Q, model="pinc", encoder=module)


class Dividing(nn.Linear):
    """Gives NaN for anyone with `answered` answers."""

    def __init__(self, answered):
        super().__init__(13, 6)
        self.answered = answered

    def forward(self, signs):
        return super().forward(signs) + 0 / (signs.abs().sum(1, keepdim=True) - self.answered)


def test_nan_from_an_encoder_never_becomes_a_score():
    responses = examples.simulate("pinc", 50).responses
    with pytest.raises(pincvi.InputError, match="gives NaN for a row"):
        pincvi.fit(responses, Q, model="pinc", encoder=Dividing(0))
    with pytest.warns(pincvi.FitWarning):
        fit = pincvi.fit(responses, Q, model="pinc", encoder=Dividing(-1), steps=1)
    fit._scorer.encoder.network.answered = 13
    with pytest.raises(pincvi.InputError, match="gives NaN for person 1"):
        fit.score(responses, method="amortized")
