import examples
import numpy as np
import pandas as pd
import pytest
import torch
from examples import Q, rms
from pyro import poutine
from torch.nn.functional import logsigmoid

import pincvi
from pincvi.calibration.simulation import paper_q
from pincvi.guides.gaussian import Gaussian
from pincvi.inference.chains import Chains
from pincvi.inference.sample import Sample
from pincvi.inference.stages import densities
from pincvi.models.groups import Groups

RIGHT, WRONG = 9, 3
TINY = [[1]] * RIGHT + [[0]] * WRONG


def tiny_posterior():
    """Means and SDs of one item's slip and guess under pinc, where P(right) is their midpoint."""
    middles = (np.arange(1000) + 0.5) / 1000
    slip, share = np.meshgrid(middles, middles)
    values = np.stack([slip, (1 - slip) * share]).reshape(2, -1)
    chance = (values[1] + 1 - values[0]) / 2
    weights = chance**RIGHT * (1 - chance) ** WRONG
    return np.average(values, 1, weights), np.sqrt(np.cov(values, aweights=weights).diagonal())


@pytest.fixture(scope="module")
def tiny():
    return pincvi.fit(TINY, [[1]], model="pinc", method="nuts", chains=2, warmup=40)


def assert_near_the_tiny_posterior(fit):
    (mean, sd), table = tiny_posterior(), fit.parameters
    assert fit.converged
    assert (np.abs(table["mean"] - mean) < 4 * sd / np.sqrt(table["ess_bulk"])).all()
    np.testing.assert_allclose(table["sd"], sd, rtol=0.12)


def test_chains_run_until_they_mix_and_match_integration(tiny):
    assert_near_the_tiny_posterior(tiny)
    assert tiny.parameters[["ess_bulk", "ess_tail"]].min(axis=None) >= 400


@pytest.mark.slow
def test_the_joint_model_has_the_same_posterior(monkeypatch):
    monkeypatch.setattr(densities, "marginal_shape", lambda *_: None)
    assert_near_the_tiny_posterior(examples.posterior(TINY, [[1]], model="pinc", method="nuts", chains=2, warmup=40))


def test_draws_are_laid_out_for_arviz_and_survive_saving(tiny, tmp_path):
    tiny.save(tmp_path / "model")
    loaded = pincvi.load(tmp_path / "model")
    tree = loaded.to_datatree()
    assert tree.identical(tiny.to_datatree())
    assert tree["posterior"]["slip"].dims == ("chain", "draw", "item")
    assert tree["posterior"]["guess"].sel(item="item_1").mean().item() == pytest.approx(tiny.items["guess"].item())
    assert tree["sample_stats"]["diverging"].sum().item() == loaded.divergences
    assert loaded.item_intervals(0.8)["slip_upper"].item() == pytest.approx(
        tree["posterior"]["slip"].quantile(0.9).item()
    )
    pd.testing.assert_frame_equal(loaded.parameters, tiny.parameters)
    pd.testing.assert_frame_equal(loaded.score(TINY).to_frame(), tiny.score(TINY).to_frame())


def test_short_chains_warn_and_repeat_with_their_seed(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)  # so that the chains run in this process
    monkeypatch.setattr(torch.distributions.Distribution, "_validate_args", False)

    def run(seed):
        with pytest.warns(pincvi.FitWarning, match="mixed poorly.*more than 40 draws"):
            fit = pincvi.fit(TINY, [[1]], model="dina", method="nuts", chains=2, warmup=20, draws=40, seed=seed)
        assert not fit.converged
        return fit.to_datatree()["posterior"]["share"].to_numpy()

    state, first = torch.get_rng_state(), run(0)
    assert torch.equal(state, torch.get_rng_state())
    assert not torch.distributions.Distribution._validate_args
    assert np.array_equal(first, run(0))
    assert not np.array_equal(first, run(1))
    assert not np.array_equal(first[0], first[1])


def test_divergences_are_a_problem():
    draws = torch.tensor(np.random.default_rng(0).normal(size=(4, 500, 2)))
    assert Chains(draws, torch.zeros(4, 500, dtype=torch.bool)).problems() == []
    assert "diverged" in Chains(draws, draws[..., 0] > 2).problems()[0]


def test_a_few_draws_keep_the_chains_mean_and_spread():
    rng = np.random.default_rng(0)
    chains = Chains(torch.tensor(rng.normal(size=(4, 500, 10))), torch.zeros(4, 500, dtype=torch.bool))
    samples = torch.stack([chains.sample(32, rng) for _ in range(50)])
    assert rms(samples.mean(1) - chains.draws.mean((0, 1))) < 0.6 / 32**0.5
    assert samples.std().item() == pytest.approx(1, abs=0.03)


def test_the_joint_density_is_the_pyro_programs(case):
    program, rng = case.program, np.random.default_rng(0)
    size, shape = program.layout.size, (len(case.responses), program.latent_size)
    guide = Gaussian(program.layout, torch.zeros(size).double(), torch.eye(size).double())
    density = densities.Joint(
        guide, program, case.sample.signs.double(), (torch.zeros(shape), torch.ones(shape)), program.population.family
    )
    white = torch.tensor(rng.normal(size=density.size))
    sites, latent = program.layout.sites(white[:size]), white[size:].view(shape[::-1]).T
    if program.population.site == "mastery":
        sites["mastery"] = latent.sigmoid(), (logsigmoid(latent) + logsigmoid(-latent)).sum()
    else:
        sites["theta"] = latent, 0
    model = poutine.condition(program, {name: value for name, (value, _) in sites.items()})
    expected = poutine.trace(model).get_trace(torch.tensor(case.responses)).log_prob_sum()
    assert density(white).item() == pytest.approx((expected + sum(shift for _, shift in sites.values())).item())


@pytest.mark.parametrize(
    ("q", "kind"),
    [(Q, densities.Marginal), (paper_q(), densities.Marginal), (np.tile(np.eye(9), (4, 1)), densities.Joint)],
)
def test_people_are_integrated_out_where_the_grid_allows(q, kind):
    model = pincvi.Model(population=pincvi.IndependentBeta())
    start = model.pyro_guide(q).requires_grad_(False)
    start.mean -= 2
    signs = torch.tensor(2 * pincvi.simulate(q, model=model, n=200).responses.to_numpy() - 1)
    sample, rng = Sample(signs, torch.ones(200)), np.random.default_rng(0)
    groups = Groups(model.pyro_model(q), [model.population])
    assert type(densities.choose_density(groups, start.encoder, start.gaussian(), sample, rng, plain=True)) is kind


def test_too_many_people_are_refused():
    with pytest.raises(pincvi.InputError, match=r"at most 100,000 people.*validate"):
        pincvi.fit(np.arange(100_001)[:, None] % 2, [[1]], model="pinc", method="nuts")
