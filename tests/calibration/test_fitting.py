import random

import examples
import numpy as np
import pyro
import pytest
import torch
from examples import GUESS, INTERCEPT, SLIP, SLOPE, Q, rms

import pincvi


def global_state():
    return (
        random.getstate(),
        np.random.get_state()[1].tolist(),  # noqa: NPY002 (the legacy state is the point)
        torch.get_rng_state().tolist(),
        torch.get_default_dtype(),
        torch.get_num_threads(),
        torch.is_grad_enabled(),
        list(pyro.get_param_store()),
    )


@pytest.fixture(scope="module")
def responses():
    return examples.simulate("pinc", 500, missing=0.1).responses


def test_the_true_parameters_are_recovered_within_their_uncertainty(fit):
    z = [(fit.items[name] - true) / fit.items[f"{name}_sd"] for name, true in (("slip", SLIP), ("guess", GUESS))]
    assert fit.converged
    assert 0.5 < rms(z) < 1.5
    if fit.model.name == "ho-pinc":
        assert fit.population[["parameter", "attribute"]].to_numpy().tolist() == [
            [name, attribute] for name in ("slope", "intercept") for attribute in Q.columns
        ]
        assert ((fit.population["mean"] - [*SLOPE, *INTERCEPT]).abs() < 3.5 * fit.population["sd"]).all()


def test_item_intervals_are_about_two_sds_each_way_where_the_posterior_is_normal(fitted):
    fit = fitted("pinc")
    items, bounds = fit.items, fit.item_intervals(0.95)
    for end, sign in (("lower", -1), ("upper", 1)):
        np.testing.assert_allclose(
            (bounds[f"guess_{end}"] - items["guess"]) / items["guess_sd"], 1.96 * sign, atol=0.15
        )


def test_the_seed_alone_decides_the_fit_and_global_state_is_left_as_found(small, tmp_path):
    responses, small_fit = small("pinc")
    torch.manual_seed(123)
    with torch.no_grad():
        before = global_state()
        again = pincvi.fit(responses, Q, model="pinc", device="cpu")
        again.score(responses, method="refined")
        again.save(tmp_path / "again")
        pincvi.load(tmp_path / "again")
        examples.simulate("ho-pinc", 5)
        assert global_state() == before
    small_fit.save(tmp_path / "first")
    assert (tmp_path / "again").read_bytes() == (tmp_path / "first").read_bytes()

    other = examples.posterior(responses, Q, model="pinc", seed=1).items
    assert 0 < ((other["slip"] - small_fit.items["slip"]) / other["slip_sd"]).abs().max() < 0.2


def test_a_fit_cut_short_warns_with_a_remedy_and_remembers(responses, monkeypatch, tmp_path):
    monkeypatch.setattr("pincvi.scoring.distillation._ROUNDS", [(1, 0.0)])
    monkeypatch.setattr("pincvi.inference.stages.svi._MAX_WINDOWS", 1)
    monkeypatch.setattr("pincvi.inference.stages.svi._WINDOW", 1)
    with pytest.warns(pincvi.FitWarning, match="did not converge.*Score with the method"):
        pincvi.fit(responses, Q, model="pinc").save(tmp_path / "model")
    fit = pincvi.load(tmp_path / "model")
    assert not fit.converged
    assert fit.history.iloc[-1]["value"] > 0.02


def test_one_examinee_leaves_the_items_near_their_prior():
    with pytest.warns(pincvi.FitWarning, match="Everyone who took"):
        items = examples.posterior([[1, 0]], [[1], [1]], model="pinc").items
    # P(right) = (1 − slip)(1 + share)/2, so a right answer makes slip Beta(1, 2).
    assert items["slip"].iloc[0] == pytest.approx(1 / 3, abs=0.03)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"chains": 2}, "`chains` is an option of NUTS"),
        ({"method": "nuts", "draws": 5}, "`draws` is 5"),
        ({"method": "nuts", "steps": 5}, "options of SVI"),
        ({"objective": "renyi"}, "no objective 'renyi'"),
        ({"particles": 1}, "Give 2 or more"),
        ({"particles": 10**6}, "the limit is 4,096"),
        ({"model": "dina", "objective": "elbo"}, "sums over profiles exactly"),
        ({"model": "dina", "encoder": torch.nn.Linear(13, 6)}, "sums over profiles exactly"),
        ({"model": "dina2"}, "no model 'dina2'. Choose from 'pinc', 'free-pinc', 'ho-pinc'"),
        ({"method": "em"}, "no fitting method 'em'"),
        ({"seed": -1}, "The seed is -1"),
        ({"device": "tpu"}, "no device 'tpu'"),
        ({"device": "cuda:99"}, "no GPU 'cuda:99'"),
        ({"cuts": (0.6, 0.4)}, "Give a lower and an upper cut"),
        ({"cuts": {"divide": (0.4, 0.6)}}, "'divide', which is no attribute"),
        ({"responses": np.full((3, len(Q)), np.nan)}, "Every response is missing"),
        ({"q": Q.rename({"i01": "j01"})}, "no column for item 'j01' of the Q-matrix"),
        ({"q": Q.rename(columns={"carry": "add_sd"})}, "'add_sd'.*Rename the attribute"),
    ],
)
def test_bad_arguments_are_refused(responses, options, message):
    with pytest.raises(pincvi.InputError, match=message):
        pincvi.fit(**{"responses": responses, "q": Q, "model": "pinc"} | options)


@pytest.mark.parametrize("a", [0, -1, np.nan, 1e6, "1"])
def test_an_impossible_beta_is_refused(a):
    with pytest.raises(pincvi.InputError, match="Give a number from"):
        pincvi.IndependentBeta(a=a)
