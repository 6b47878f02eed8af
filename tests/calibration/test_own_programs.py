"""Pyro programs of a user's own, through every verb that takes them."""

import functools
import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import examples
import numpy as np
import oracle
import pandas as pd
import programs
import pyro
import pyro.distributions as dist
import pytest
import torch
from examples import GUESS, SLIP, TWO_SKILLS, Q, rms
from programs import OWN, LogitNormal, observe

import pincvi
from pincvi import InputError, Model
from pincvi.cli import main
from pincvi.inference.backends.trace import TraceGradient
from pincvi.inference.sample import Block


@pytest.fixture
def own(shared):
    """A program's responses, model and fit."""

    def own(name):
        responses, model = OWN[name].responses(6000), Model.from_pyro(OWN[name].program)
        return responses, model, shared(f"own {name}", lambda: pincvi.fit(responses, Q, model=model))

    return own


@pytest.mark.parametrize("name", ["shared_slip", examples.slow("mixture"), "compensatory"])
def test_a_program_is_fitted_scored_and_saved(name, own, tmp_path):
    responses, model, fit = own(name)
    assert fit.converged
    assert 0.6 < rms(OWN[name].errors(fit)) < 1.4
    assert fit.provenance["plan"]["backend"] == "pyro"
    some = pd.concat([responses[:100], responses[:1].set_axis([-1]) * np.nan])
    exact = OWN[name].posterior(fit, some)[0]
    fit.save(tmp_path / "model")
    copies = pincvi.load(tmp_path / "model", model=model), pickle.loads(pickle.dumps(fit))
    for method, tolerance in {"auto": 0.01, "amortized": 0.01, "refined": 0.004, "exact": 0.001}.items():
        means = fit.score(some, method=method).mean
        assert rms(means - exact) < tolerance
        for copy in copies:  # in another order, and in another batch
            np.testing.assert_allclose(copy.score(some[::-7], method=method).mean, means[::-7], atol=1e-5)


@pytest.mark.slow
def test_a_posterior_with_two_modes_is_integrated_closely():
    """Five skills that are all low or all high, and so few answers that either may hold."""

    def two_kinds(responses, q):
        share = pyro.sample("share", dist.Beta(20.0, 20.0))
        with pyro.plate("person", len(responses), dim=-1):
            mastery = pyro.sample("mastery", programs.unit(5))
            low, high = (dist.Beta(a, 7 - a).log_prob(mastery).sum(-1) for a in (2.0, 5.0))
            pyro.factor("kinds", torch.logaddexp(low + (1 - share).log(), high + share.log()))
            observe(responses, 0.1 + 0.8 * mastery @ q.T)

    model, q = Model.from_pyro(two_kinds), np.eye(5, dtype=int)
    fit = pincvi.fit(responses := pincvi.simulate(q, model=model, n=400).responses, q, model=model)
    (low, weak), (high, able), share = (
        oracle.jacobi_nodes(5, 2, 5, 2),
        oracle.jacobi_nodes(5, 5, 2, 2),
        fit.parameters["mean"].item(),
    )
    nodes = np.r_[low, high], np.r_[(1 - share) * weak, share * able]
    assert rms(fit.score(responses, method="refined").mean - oracle.posterior(responses, q, 0.1, 0.1, nodes)[0]) < 0.004


def test_threads_score_with_a_program_at_once(own):
    responses, _, fit = own("shared_slip")
    together = fit.score(responses[:24], method="refined").mean
    with ThreadPoolExecutor(4) as pool:
        alone = pool.map(lambda row: fit.score(responses[row : row + 1], method="refined").mean, range(24))
    np.testing.assert_allclose(pd.concat(alone), together, atol=1e-5)


def test_sites_are_named_in_the_tables(own, tmp_path, capsys):
    _, _, fit = own("shared_slip")
    assert fit.parameters.index[:2].tolist() == ["slip", "guess[i01]"]
    assert (list(fit.items), fit.population["parameter"].tolist()) == (["guess", "guess_sd"], ["slip"])
    assert (fit.item_intervals()["guess_lower"] < fit.items["guess"]).all()
    assert fit.to_datatree()["posterior"]["guess"].shape[2:] == (len(Q),)
    fit.save(tmp_path / "model")
    with pytest.raises(SystemExit, match="0"):
        main(["show", str(tmp_path / "model")])
    assert capsys.readouterr().out.strip() == str(fit)
    assert "pyro backend, importance sampling" in str(fit)


def test_a_file_opens_only_with_its_own_program(own, tmp_path):
    def other_prior(responses, q):
        pyro.factor("slip_prior", torch.tensor(0.0))
        programs.shared_slip(responses, q)

    def other_q(responses, q):
        programs.shared_slip(responses, q.flip(1))

    own("shared_slip")[2].save(path := tmp_path / "model")
    for program, message in (
        (programs.compensatory, "differ in site 'centre'"),
        (other_prior, "differ in site 'slip_prior'"),
        (other_q, "but another density"),
    ):
        with pytest.raises(InputError, match=message):
            pincvi.load(path, model=Model.from_pyro(program))
    with pytest.raises(InputError, match="own program, shared_slip, and a file holds no code"):
        pincvi.load(path)
    with pytest.raises(InputError, match="holds the built-in model pinc"):
        pincvi.load(examples.FIXTURES / "pinc.pincvi", model=Model.from_pyro(other_q))


def test_a_program_is_compared_by_its_exact_likelihood(own):
    (responses, _, fit), held_out = own("compensatory"), OWN["compensatory"].responses(100, seed=1)
    found = pincvi.compare(fit, responses, held_out=held_out, draws=2)
    assert found.marginal["parameters"].item() == 2 * len(Q) + 1
    exact = (OWN["compensatory"].posterior(fit, each)[1].sum() for each in (responses, held_out))
    for table, expected in zip((found.marginal, found.held_out), exact, strict=True):
        assert table["log_likelihood"].item() == pytest.approx(expected, abs=1)


def test_an_assessment_passes_the_true_program_and_finds_a_miskey(own):
    responses, _, fit = own("compensatory")
    found = pincvi.assess(fit, responses, subsample=2000)
    assert found.srmsr < 0.03
    assert found.items["rmsd"].max() < 0.05
    assert found.share_flagged == pytest.approx(0.05, abs=0.02)
    assert not found.findings.keys() - {"weak attributes", "too weak to report"}
    with pytest.warns(pincvi.BatchWarning, match="'i04'"):
        found = pincvi.assess(fit, responses.assign(i04=1 - responses["i04"]), subsample=1000)
    assert "'i04'" in found.findings["likely miskeys"]


@pytest.mark.slow
def test_the_gaps_of_a_program_with_a_discrete_site_start_from_its_exact_likelihood(own):
    responses, _, fit = own("mixture")
    gaps = pincvi.inference_gaps(fit, responses[:20])
    np.testing.assert_allclose(gaps["log_likelihood"], OWN["mixture"].posterior(fit, responses[:20])[1], atol=0.01)
    assert (gaps[["approximation_gap", "amortization_gap"]] > 0).all(axis=None)


def test_simulation_follows_the_program_at_the_values_given():
    model, truth = Model.from_pyro(programs.mixture), OWN["mixture"].truth
    found = pincvi.simulate(Q, model=model, n=40_000, slip=SLIP, guess=GUESS, population={"able_share": 0.6})
    mastery, weights, right = OWN["mixture"].nodes(truth)
    np.testing.assert_allclose(found.responses.mean(), weights @ right, atol=0.01)
    np.testing.assert_allclose(found.mastery.mean(), weights @ mastery, atol=0.01)
    with pytest.raises(InputError, match="no global site 'slope'"):
        pincvi.simulate(Q, model=model, n=5, population={"slope": 1})


def test_a_persons_factor_counts_in_simulation():
    def tilted(responses, q):
        slip = pyro.sample("slip", programs.unit())
        with pyro.plate("person", len(responses), dim=-1):
            mastery = pyro.sample("mastery", programs.unit(1))
            pyro.factor("able", (3 * mastery.square()).log().sum(-1))
            observe(responses, (1 - slip) * mastery @ q.T)

    mastery = pincvi.simulate([[1]], model=Model.from_pyro(tilted), n=20_000).mastery["A1"]
    assert (mastery.mean(), mastery.var()) == pytest.approx((3 / 4, 3 / 80), abs=0.004)  # those of Beta(3, 1)


def latent_classes(responses, q):
    slip, guess = (pyro.sample(name, dist.Beta(2.0, 8.0).expand([len(q)]).to_event(1)) for name in ("slip", "guess"))
    with pyro.plate("person", len(responses), dim=-1):
        mastery = pyro.sample("mastery", dist.Bernoulli(0.5).expand([q.shape[1]]).to_event(1))
        observe(responses, guess + (1 - slip - guess) * (mastery[..., None, :] ** q).prod(-1))


@pytest.mark.parametrize("by_nuts", [False, examples.slow(True)])
def test_discrete_sites_are_summed_over_and_nuts_agrees(by_nuts):
    responses = pincvi.simulate(TWO_SKILLS[:6], model="dina", n=300, slip=0.15, guess=0.2).responses
    fit = pincvi.fit(responses, TWO_SKILLS[:6], model=Model.from_pyro(latent_classes))
    slips, guesses = fit._scorer.draws.numpy().reshape(-1, 2, 6).transpose(1, 0, 2)
    exact = [
        oracle.posterior(responses, fit.q, *each, oracle.profile_nodes(4 * [0.25]))[0]
        for each in zip(slips, guesses, strict=True)
    ]
    np.testing.assert_allclose(fit.score(responses).mean, np.mean(exact, 0), atol=1e-5)
    if by_nuts:
        found = pincvi.validate(fit, responses, chains=2, warmup=50, draws=200)
        assert found.parameters["error"].abs().max() < 0.3


def test_a_program_takes_weights_and_clusters_as_the_built_in_model_does(tmp_path):
    responses = pincvi.simulate(TWO_SKILLS, model="dina", n=2000).responses
    design = {"weights": 1 + 3.0 * responses["i01"], "cluster": responses.sum(axis=1).rank(method="first") // 20}
    model = Model.from_pyro(Model(population=pincvi.Saturated()).pyro_model(TWO_SKILLS).function)
    own, built_in = (pincvi.fit(responses, TWO_SKILLS, model=each, **design) for each in (model, "dina"))
    own.save(tmp_path / "model")
    ours, theirs = pincvi.load(tmp_path / "model", model=model).items, built_in.items
    for name in ("slip", "guess"):
        assert ((ours[name] - theirs[name]) / theirs[f"{name}_sd"]).abs().max() < 0.2
        np.testing.assert_allclose(ours[f"{name}_sd"], theirs[f"{name}_sd"], rtol=0.15)


def test_the_pyro_backend_agrees_with_the_kernels():
    responses = pincvi.simulate(TWO_SKILLS, model="dina", n=2000).responses
    traced, tuned = (pincvi.fit(responses, TWO_SKILLS, model="dina", backend=each) for each in ("pyro", "auto"))
    assert (traced.converged, traced.provenance["plan"]["backend"]) == (True, "pyro")
    assert examples.apart(traced, tuned).max() < 0.2


@dataclass(frozen=True)
class Able(pincvi.IndependentBeta):
    """It changes the Pyro program, and leaves the declared density as that of the uniform."""

    def distribution(self, values, ones):
        return dist.Beta(3 * ones, ones).to_event(1)


@pytest.mark.usefixtures("unscored")
def test_changing_a_built_in_program_changes_the_fit(tmp_path):
    able = Model(population=pincvi.IndependentBeta(a=3))
    responses = examples.simulate(able, 3000).responses
    changed, declared = (
        pincvi.fit(responses, Q, model=Model(population=Able())),
        examples.posterior(responses, Q, model=able),
    )
    assert [each.provenance["plan"]["backend"] for each in (changed, declared)] == ["pyro", "numba"]
    assert examples.apart(changed, declared).max() < 0.3
    assert (changed.score(responses).mean.mean() > 0.7).all()
    changed.save(tmp_path / "model")
    with pytest.raises(InputError, match="own program"):
        pincvi.load(tmp_path / "model")
    assert pincvi.load(tmp_path / "model", model=changed.model).items.equals(changed.items)


def test_a_built_in_model_that_differs_from_its_program_raises(monkeypatch):
    monkeypatch.setattr(pincvi.IndependentBeta, "distribution", Able.distribution)
    with pytest.raises(RuntimeError, match="kernels of pinc disagree with its Pyro program"):
        pincvi.fit([[1], [0]], [[1]], model="pinc")


def test_a_guide_of_ones_own_proposes(small, tmp_path):
    responses, plain = small("pinc")
    torch.manual_seed(0)
    given, stored = LogitNormal(), set(pyro.get_param_store().keys())
    before = given.layers[0].weight.clone()
    fit = pincvi.fit(responses, Q, model="pinc", guide=given)
    assert torch.equal(given.layers[0].weight, before)
    assert not torch.equal(fit.guide.layers[0].weight, before)
    assert set(pyro.get_param_store().keys()) == stored
    assert examples.apart(fit, plain).max() < 0.3
    refined = fit.score(responses, method="refined").mean
    assert rms(refined - examples.exact_means(fit, responses)) < 0.004
    assert pincvi.importance_diagnostics(fit, responses[:50])["ess"].median() > 600
    assert 0 < pincvi.inference_gaps(fit, responses[:50])["amortization_gap"].mean() < 0.2
    fit.save(tmp_path / "model")
    with pytest.raises(InputError, match="own guide, a LogitNormal"):
        pincvi.load(tmp_path / "model")
    other = LogitNormal()
    other.layers[1] = torch.nn.ReLU()
    with pytest.raises(InputError, match="makes other distributions"):
        pincvi.load(tmp_path / "model", guide=other)
    again = pincvi.load(tmp_path / "model", guide=LogitNormal()).score(responses[::-5], method="refined").mean
    np.testing.assert_allclose(again, refined[::-5], atol=1e-5)


@pytest.mark.parametrize(
    "optim", [pyro.optim.SGD({"lr": 0.0}), functools.partial(torch.optim.SGD, lr=0.0)], ids=["pyro", "torch"]
)
def test_the_svi_stage_takes_an_optimiser_and_a_callback(optim, small):
    (responses, _), seen = small("pinc"), []
    with pytest.warns(pincvi.FitWarning):
        still = pincvi.fit(responses, Q, model="pinc", steps=30, optim=optim, callback=seen.append)
    steps = still.history.query("measure == 'objective per person'")["step"]
    assert steps.tolist() == list(range(1, 31))
    assert [entry.value for entry in seen] == still.history["value"].tolist()
    assert still.history.query("measure == 'bound per person'")["value"].nunique() == 1


@pytest.mark.usefixtures("unscored")
def test_an_optimiser_of_ones_own_reaches_the_same_fit(small):
    responses, plain = small("pinc")
    fit = pincvi.fit(responses, Q, model="pinc", optim=pyro.optim.ClippedAdam({"lr": 0.02}))
    ours, theirs = (each.history.query("measure == 'objective per person'")["value"][:40] for each in (fit, plain))
    assert (ours == theirs).tolist() == [True, *39 * [False]]
    assert examples.apart(fit, plain).max() < 0.3


def test_what_needs_a_built_in_model_says_so(own, tmp_path):
    responses, model, fit = own("shared_slip")
    for call in (
        lambda: pincvi.revise(fit, drop="i01"),
        lambda: fit.plausible_values(responses),
        lambda: fit.export_onnx(tmp_path / "model.onnx"),
        lambda: pincvi.report(fit, responses, tmp_path / "report.html"),
        lambda: pincvi.fit(responses, Q, model=model, anchors=fit),
        lambda: pincvi.fit(responses, Q, model=model, group=np.arange(6000) % 2),
    ):
        with pytest.raises(InputError, match="shared_slip is a Pyro program of your own"):
            call()


def test_scores_of_a_program_are_explained_and_verified(own, tmp_path):
    responses, _, fit = own("compensatory")
    (scores := fit.score(responses[:150], person_fit=True)).save(tmp_path / "scores.csv")
    assert pincvi.verify(tmp_path / "scores.csv", fit, responses[:150]).passed
    assert (pincvi.explain(fit, responses[:150], 3).if_right["add"].dropna()[:1] >= 0).all()
    assert scores.person_fit["misfit"].mean() < 0.12


def test_a_deterministic_mastery_of_zero_stays_zero():
    def dino(responses, q):
        slip = pyro.sample("slip", programs.unit())
        with pyro.plate("person", len(responses), dim=-1):
            mastery = pyro.deterministic("mastery", pyro.sample("able", dist.Bernoulli(0.25))[..., None], event_dim=1)
            observe(responses, torch.where(mastery @ q.T > 0, 1 - slip, 0.2))

    right = pincvi.simulate([[1]], model=Model.from_pyro(dino), n=20_000).responses
    assert right.mean().item() == pytest.approx(0.25 * 0.9 + 0.75 * 0.2, abs=0.01)


@pytest.mark.parametrize("default", [torch.float32, torch.float64])
def test_a_mastery_that_underflows_leaves_the_gradient_finite(default):
    def probit(responses, q):
        scale = pyro.sample("scale", dist.HalfNormal(1.0))
        with pyro.plate("person", len(responses), dim=-1):
            z = pyro.sample("z", dist.Normal(0.0, 1.0).expand([2]).to_event(1))
            mastery = pyro.deterministic("mastery", torch.special.ndtr(scale * z), event_dim=1)
            observe(responses, 0.1 + 0.8 * (mastery.log() @ q.T).exp())

    torch.set_default_dtype(default)
    try:
        program = Model.from_pyro(probit).pyro_model(TWO_SKILLS)
        assert torch.get_default_dtype() == default
    finally:
        torch.set_default_dtype(torch.float32)
    gradient, everyone = TraceGradient(program, torch.ones(1).double()), slice(None)
    block = Block(everyone, everyone, torch.ones(12, 1), torch.ones(1))
    gradient.add(block, torch.tensor([[[-40.0, 1.0]], [[0.0, 1.0]]]), torch.zeros(2, 1))
    assert gradient.total()[1].isfinite().all()


def test_an_optimiser_keeps_its_schedule_and_a_faulty_one_is_named(small):
    responses = small("pinc")[0]
    stopping = pyro.optim.ExponentialLR({"optimizer": torch.optim.Adam, "optim_args": {"lr": 0.05}, "gamma": 0.0})
    with pytest.warns(pincvi.FitWarning):
        bounds = pincvi.fit(responses, Q, model="pinc", steps=30, optim=stopping).history
    assert bounds.query("measure == 'bound per person'")["value"].nunique() == 1
    for optim in (torch.optim.LBFGS, pyro.optim.Adam, pyro.optim.Adam(lambda name: {}), 0.1):
        with pytest.raises(InputError, match="A trial step of `optim` failed"):
            pincvi.fit(responses, Q, model="pinc", optim=optim)
    with pytest.raises(InputError, match=r"diverged.*Lower the rate"):
        pincvi.fit(responses, Q, model="pinc", steps=30, optim=functools.partial(torch.optim.SGD, lr=1e3))
