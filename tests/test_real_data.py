"""Default fits of public data, against MCMC and many-particle references. The measures are the experiments' own."""

import accuracy
import examples
import numpy as np
import posteriors
import pytest
import rules
from common import MODELS, ecpe_reference, real_data
from examples import slow
from paper_printed import INDICES, MASTERY, PROFILES

import pincvi

# The paper's two models suit none of these tests well, and say so.
pytestmark = [pytest.mark.real_data, pytest.mark.filterwarnings("ignore:The (fixed population|attributes vary beyond)")]


@pytest.fixture
def default_fit(shared):
    return lambda name, model: shared(f"{name} {model}", lambda: pincvi.fit(*real_data(name), model=model))


@pytest.mark.slow
@pytest.mark.parametrize("model", ["pinc", "ho-pinc", "dina"])
def test_the_pyro_backend_matches_mcmc(model):
    responses, q = real_data("ecpe")
    fit = pincvi.fit(responses, q, model=model, backend="pyro")
    figures = accuracy.against_mcmc(fit, responses, model)
    assert (fit.converged, fit.provenance["plan"]["backend"]) == (True, "pyro")
    assert figures["max |z|"] <= 0.3
    assert figures["amortized"] <= 0.012


@pytest.mark.parametrize(
    ("reference", "seed"),
    [*((name, 0) for name in (*MODELS, "dina", "ho-dina")), slow("pinc-half", 0), *(slow(each, 1) for each in MODELS)],
)
def test_ecpe_matches_mcmc(reference, seed, ecpe):
    (responses, _), fit = real_data("ecpe"), ecpe(reference, seed)
    figures = accuracy.against_mcmc(fit, responses, reference) | accuracy.on_unseen_patterns(fit, responses)
    assert fit.converged
    assert figures["max |z|"] <= 0.4
    assert figures["rms z"] <= 0.2
    assert 0.85 <= figures["median"] <= 1.15
    assert 0.7 <= figures["least SD ratio"] <= figures["most"] <= 1.3
    assert figures["amortized"] <= 0.012
    assert figures["refined"] <= 0.007
    assert figures["exact"] <= 0.007
    assert figures["unseen RMSE"] <= 0.015
    assert figures["unseen max"] <= 0.1


@pytest.mark.parametrize("options", [{}, slow({"seed": 1}), slow({"backend": "pyro"})], ids=str)
def test_corr_pinc_has_the_means_and_sds_of_mcmc_along_its_curved_ridge(options):
    arguments, mcmc = posteriors.with_reference("reference")
    fit = examples.posterior(**arguments, **options)
    figures = accuracy.parameter_errors(fit.parameters, mcmc)
    assert fit.converged
    assert figures["max |z|"] <= 0.4
    assert 0.7 <= figures["least SD ratio"] <= figures["most"] <= 1.3


@pytest.mark.parametrize("model", [slow("pinc"), "ho-pinc"])
@pytest.mark.parametrize("name", ["fraction", slow("timss03_g8")])  # experiments/accuracy.py has the slower ones
def test_other_data_converge_and_the_encoder_matches_many_particles(name, model, default_fit):
    responses, fit = real_data(name)[0], default_fit(name, model)
    assert fit.converged
    assert accuracy.against_particles(fit, responses, 200)["amortized"] <= 0.02


@pytest.mark.parametrize("name", [slow(name) if name == "pinc-half" else name for name in INDICES.index])
def test_svi_gives_the_papers_table_4(name, ecpe):
    ours, paper = pincvi.compare(ecpe(name, 0), real_data("ecpe")[0]).conditional.iloc[0], INDICES.loc[name]
    assert ours["-2LL"] == pytest.approx(paper["-2LL"], abs=25)
    assert ours["-2LCPO"] == pytest.approx(paper["-2LCPO"], abs=40)
    assert ours["DIC"] == pytest.approx(paper["DIC"], rel=0.02)


def test_svi_gives_the_papers_table_5(ecpe):
    people = real_data("ecpe")[0].loc[list(MASTERY)]
    np.testing.assert_allclose(ecpe("ho-pinc", 0).score(people).mean, list(MASTERY.values()), atol=0.015)
    profiles = ecpe("ho-dina", 0).score(people).profile.astype(int)
    np.testing.assert_array_equal(profiles, ecpe_reference("ho-dina")[1].loc[people.index, profiles.columns].round())
    # The paper gives person 14 an attribute whose probability is 0.16 in the reference.
    assert [person for person, printed in PROFILES.items() if tuple(profiles.loc[person]) != tuple(printed)] == [14]


def test_dina_reaches_the_log_likelihood_of_the_r_package_cdm(ecpe):
    marginal = pincvi.compare(ecpe("dina", 0), real_data("ecpe")[0], draws=2).marginal.loc["dina"]
    assert marginal["log_likelihood"] == pytest.approx(-42_841.491, abs=0.05)
    assert marginal["parameters"] == 63


@pytest.mark.slow
def test_nuts_matches_the_reference():
    fit = pincvi.fit(*real_data("ecpe"), model="ho-dina", method="nuts")
    figures = accuracy.parameter_errors(fit.parameters, ecpe_reference("ho-dina")[0])
    assert fit.converged
    assert figures["max |z|"] <= 0.2
    assert 0.85 <= figures["least SD ratio"] <= figures["most"] <= 1.15


@pytest.mark.parametrize("model", ["ho-pinc", slow("dina")])
def test_a_population_far_from_its_quadratic_expansion_settles(model, default_fit):
    assert default_fit("fraction", model).converged


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The test measures")
def test_a_weakly_measured_attribute_settles_where_its_correlations_belong(default_fit):
    """The mode puts the last attribute's correlations near 0.7. By HMC they average 0.1, with SDs of 0.3."""
    fit = default_fit("timss03_g8", "corr-pinc")
    assert fit.converged
    assert abs(fit.parameters["mean"][-12:].mean() - 0.1) < 0.3


def test_steep_slopes_and_few_people_leave_classes_and_refined_sds_right(default_fit):
    responses, fit = real_data("fraction")[0], default_fit("fraction", "ho-pinc").with_classes(report_all=True)
    exact = fit.score(responses, method="exact")
    assert fit.score(responses).classify().equals(exact.classify())
    assert (fit.score(responses, method="refined").sd - exact.sd).abs().max(axis=None) < 0.05


@pytest.mark.parametrize("name", rules.BINARY)
def test_each_rules_greatest_likelihood_is_that_of_cdm(name):
    (responses, q), (model, theirs) = real_data("ecpe"), rules.BINARY[name]
    ours = pincvi.compare(pincvi.fit(responses, q, model=model), responses, draws=2).marginal["log_likelihood"].item()
    assert ours == pytest.approx(theirs, abs=2 if name == "G-DINA" else 0.5)  # CDM's G-DINA is not monotone
