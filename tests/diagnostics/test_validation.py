import copy
from dataclasses import replace

import examples
import numpy as np
import pytest

import pincvi
from pincvi.diagnostics.verdicts import judge

SHORT = {"chains": 1, "warmup": 30, "draws": 40}


@pytest.fixture(scope="module")
def form(shared):
    """So many people make the posterior nearly normal, so that chains mix soon."""
    responses = examples.simulate("pinc", 3000, missing=0.1, seed=3).responses
    return responses, shared("pinc of 3,000", lambda: pincvi.fit(responses, examples.Q, model="pinc"))


@pytest.fixture(scope="module")
def sound(form, shared):
    responses, fit = form
    return shared("validated pinc", lambda: pincvi.validate(fit, responses, chains=2, warmup=40))


def test_a_default_fit_passes(sound, form):
    assert sound.verdicts == {"sampler": True, "means": True, "uncertainty": True, "scores": True}
    ours, theirs = form[1].parameters, sound.nuts.parameters
    np.testing.assert_allclose(sound.parameters["error"], (ours["mean"] - theirs["mean"]) / theirs["sd"])
    np.testing.assert_allclose(sound.parameters["sd_ratio"], ours["sd"] / theirs["sd"])
    assert "on all 3,000 people" in str(sound)
    assert str(sound).endswith("PASSED validation.")


@pytest.mark.parametrize(
    ("table", "column", "value", "verdict"),
    [
        ("parameters", "r_hat", 1.03, "sampler"),
        ("parameters", "ess_tail", 300, "sampler"),
        ("parameters", "error", -0.6, "means"),
        ("parameters", "error", np.nan, "means"),
        ("parameters", "sd_ratio", 0.5, "uncertainty"),
        ("parameters", "sd_ratio", 1.6, "uncertainty"),
        ("scores", "rmse", 0.03, "scores"),
        ("scores", "class_agreement", 0.8, "scores"),
    ],
)
def test_one_fault_fails_its_own_verdict(sound, table, column, value, verdict):
    tables = {"parameters": sound.parameters.copy(), "scores": sound.scores.copy()}
    tables[table].loc[tables[table].index[0], column] = value
    spoilt = replace(sound, checks=judge(**tables, nuts=sound.nuts))
    assert [name for name, passed in spoilt.verdicts.items() if not passed] == [verdict]
    assert not spoilt
    assert f"FAIL  {verdict}:" in str(spoilt)


@pytest.mark.parametrize("fault", [examples.slow(None), "items", examples.slow("encoder")])
def test_a_large_fit_is_itself_checked(fitted, fault):
    contents = fitted("pinc")._contents
    calibration = contents.calibration
    if fault == "items":
        calibration = replace(calibration, mean=calibration.mean + 1.3 * calibration.sd)
    elif fault == "encoder":
        encoder = copy.deepcopy(calibration.scorer.encoder)
        encoder.network.biases[-1][:3] += 0.15
        calibration = replace(calibration, scorer=replace(calibration.scorer, encoder=encoder))
    fit, responses = pincvi.Fit(replace(contents, calibration=calibration)), examples.simulate("pinc", 20_000).responses
    result = pincvi.validate(fit, responses, subsample=300, **SHORT)
    assert result.checks.query("verdict == 'saved fit'")["passed"].tolist() == [
        fault != "items",
        True,
        fault != "encoder",
    ]
    assert "a random 300 of the 20,000 people (seed 0)" in str(result)
    assert result.nuts.provenance["people"] == 300


def test_other_data_and_a_nuts_fit_are_refused(sound, form):
    responses, fit = form
    with pytest.raises(pincvi.InputError, match=r"\(2,999 people\) are not the ones"):
        pincvi.validate(fit, responses[1:])
    with pytest.raises(pincvi.InputError, match="fitted by NUTS"):
        pincvi.validate(sound.nuts, responses)


def test_an_under_trained_fit_fails_against_chains_that_mixed(sound, form, monkeypatch):
    responses, _ = form
    with pytest.warns(pincvi.FitWarning, match="did not converge"):
        hasty = pincvi.fit(responses, examples.Q, model="pinc", steps=20)
    assert "Allow more steps" in hasty.problems[0]
    monkeypatch.setattr("pincvi.diagnostics.evidence.fit_batches", lambda *_: sound.nuts._contents)  # the same data
    verdicts = pincvi.validate(hasty, responses).verdicts
    assert verdicts == {"sampler": True, "means": False, "uncertainty": False, "scores": False}


@pytest.mark.slow
def test_a_weighted_grouped_and_linked_fit_is_validated_as_such():
    q = examples.TWO_SKILLS
    old = pincvi.fit(pincvi.simulate(q, model="dina", n=2000).responses, q, model="dina")
    responses = pincvi.simulate(q, model="dina", n=1000, seed=1).responses.assign(sex=np.arange(1000) % 2)
    weights = np.where(responses["i01"] == 1, 2.5, 1)
    fit = pincvi.fit(responses, q, model="dina", weights=weights, group="sex", anchors=old, release=["i01"])
    result = pincvi.validate(fit, responses, weights=weights, chains=2, warmup=30)
    assert result.passed, result
    assert result.parameters.index[:3].tolist() == ["slip[i01]", "guess[i01]", "share|0[(none)]"]
    with pytest.raises(pincvi.InputError, match="fitted with a weight"):
        pincvi.validate(fit, responses)
