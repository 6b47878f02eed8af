"""Default fits of public data, against MCMC and many-particle references. The measures are the experiments' own."""

import accuracy
import pytest
from common import MODELS, real_data

import pincvi

pytestmark = pytest.mark.real_data

HALF = pincvi.Model(population=pincvi.IndependentBeta(a=0.5, b=0.5))


@pytest.mark.parametrize(
    ("model", "reference", "seed"),
    [*((model, model, seed) for model in MODELS for seed in range(5)), (HALF, "pinc-half", 0)],
)
def test_ecpe_matches_mcmc(model, reference, seed):
    responses, q = real_data("ecpe")
    fit = pincvi.fit(responses, q, model=model, seed=seed)
    figures = accuracy.against_mcmc(fit, responses, reference) | accuracy.on_unseen_patterns(fit, responses)
    assert fit.converged
    assert figures["max |z|"] <= 0.5
    assert figures["rms z"] <= 0.2
    assert 0.85 <= figures["median"] <= 1.15
    assert 0.55 <= figures["least SD ratio"] <= figures["most"] <= 1.5
    assert figures["amortized"] <= 0.012
    assert figures["refined"] <= 0.007
    assert figures["exact"] <= 0.007
    assert figures["unseen RMSE"] <= 0.015
    assert figures["unseen max"] <= 0.1


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("name", ["fraction", "timss03_g8", "timss11_g4_aut", "roarpa"])
def test_other_data_converge_and_the_encoder_matches_many_particles(name, model):
    responses, q = real_data(name)
    fit = pincvi.fit(responses, q, model=model)
    assert fit.converged
    assert accuracy.against_particles(fit, responses)["amortized"] <= 0.02


def test_steep_slopes_and_few_people_leave_classes_and_refined_sds_right():
    responses, q = real_data("fraction")
    fit = pincvi.fit(responses, q, model="ho-pinc", seed=1)
    exact = fit.score(responses, method="exact")
    assert fit.score(responses).classify().equals(exact.classify())
    assert (fit.score(responses, method="refined").sd - exact.sd).abs().max(axis=None) < 0.05
