import examples
import numpy as np
import oracle
import pandas as pd
import pytest
import torch
from examples import Q, rms
from pyro.infer import Predictive

import pincvi


@pytest.fixture(params=examples.BINARY_MODELS)
def fit(request, fitted):
    return fitted(request.param)


def test_the_truth_is_recovered_within_its_standard_errors(fit):
    truth = np.concatenate([examples.SLIP, examples.GUESS, *examples.VALUES[fit.model.name].values()])
    errors = (fit.parameters["mean"] - truth) / fit.parameters["sd"]
    assert 0.6 < rms(errors) < 1.4
    assert errors.abs().max() < 4


def test_shares_are_named_by_their_profile(fitted):
    shares = fitted("dina").population.set_index("attribute")["mean"]
    assert shares.sum() == pytest.approx(1)
    assert shares["borrow+carry"] == pytest.approx(examples.SHARES[3], abs=0.015)
    mastery = examples.simulate("dina", 50_000).mastery
    assert (mastery == [0, 1, 1]).all(axis=1).mean() == pytest.approx(examples.SHARES[3], abs=0.005)


def test_a_fits_population_is_simulated_by_name_whatever_the_order_of_attributes(fit):
    mastery = pincvi.simulate(Q[Q.columns[::-1]], model=fit.model, n=50_000, population=fit.population).mastery
    np.testing.assert_allclose(mastery[Q.columns].mean(), fit.score([len(Q) * [np.nan]]).mean.iloc[0], atol=0.008)


@pytest.mark.parametrize("method", ["auto", "amortized", "refined", "exact"])
def test_every_method_gives_the_probability_of_mastery(fit, new, method):
    mean, sd, _ = oracle.posterior_under(fit, new)
    scores = fit.score(new, method=method)
    columns = [*Q.columns, "theta"][: mean.shape[1]]
    np.testing.assert_allclose(scores.to_frame()[columns], mean, atol=0.005)
    np.testing.assert_allclose(scores.to_frame()[[f"{name}_sd" for name in columns]], sd, atol=0.005)
    assert scores.probability_above(0.5).equals(scores.mean)


def test_the_profile_is_the_jointly_likeliest(fit, new):
    values, prior = oracle.nodes_of(fit.model, fit.population["mean"].to_numpy(), 3)
    which = np.eye(8)[(values[:, :3] @ [4, 2, 1]).astype(int)]
    nodes = np.column_stack([values[:, :3], which]), prior
    chances = oracle.posterior(new, Q, fit.items["slip"], fit.items["guess"], nodes)[0][:, 3:]
    scores = examples.unguarded(fit).score(new)
    chosen = scores.profile.to_numpy(int) @ [4, 2, 1]
    np.testing.assert_allclose(chances[np.arange(len(new)), chosen], chances.max(1), atol=0.005)
    np.testing.assert_allclose(scores.profile_probability, chances.max(1), atol=0.005)
    assert (scores.profile != (scores.mean > 0.5)).any(axis=None)


def test_someone_who_answered_nothing_has_the_populations_chances_and_no_profile(fit):
    blank = np.full((1, len(Q)), np.nan)
    scores = fit.score(blank)
    np.testing.assert_allclose(scores.mean, oracle.posterior_under(fit, blank)[0][:, :3], atol=0.002)
    assert scores.profile.isna().all(axis=None)
    assert scores.classify().isna().all(axis=None)


def test_betas_belong_to_degrees_of_mastery_and_profiles_to_binary_mastery(fit, new, fitted):
    scores = fit.score(new)
    for ask in (lambda: scores.a, lambda: scores.b, scores.interval):
        with pytest.raises(pincvi.InputError, match="binary"):
            ask()
    with pytest.raises(AttributeError, match="no profiles"):
        _ = fitted("pinc").score(new).profile


def test_a_saved_model_scores_alike(fit, new, tmp_path):
    fit.save(tmp_path / "model")
    loaded = pincvi.load(tmp_path / "model")
    pd.testing.assert_frame_equal(loaded.parameters, fit.parameters)
    pd.testing.assert_frame_equal(loaded.score(new).to_frame(), fit.score(new).to_frame())


def test_the_pyro_guide_draws_profiles_from_near_the_posterior(fit, new):
    torch.manual_seed(0)
    draws = Predictive(fit.model.pyro_model(Q), guide=fit.pyro_guide(), num_samples=500, parallel=True)
    profiles = oracle.profile_nodes(examples.SHARES)[0][draws(torch.tensor(new.to_numpy()))["profile"]]
    assert rms(profiles.mean(0) - fit.score(new).mean) < 0.06
