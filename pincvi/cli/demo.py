import time

import pincvi
from pincvi.cli import arguments
from pincvi.terminal import say

_CALIBRATED, _SCORED = 5_000, 100_000
_SLIP = _GUESS = 0.1


def demo(model: arguments.ModelName = "ho-pinc", seed: arguments.Seed = 0, device: arguments.Device = "auto") -> None:
    """Try pincvi on simulated answers, with no files of your own.

    It simulates the design of Zhan et al. (2018), fits it, scores new people, and prints how well the truth is
    recovered.

    Examples:
        pincvi demo
    """
    import pandas as pd

    from pincvi.calibration.simulation import paper_q

    q = paper_q()
    people = pincvi.simulate(q, model=model, n=_CALIBRATED + _SCORED, slip=_SLIP, guess=_GUESS, seed=seed)
    say(f"Simulated {model} on the design of Zhan et al. (2018): {len(q)} items, {q.shape[1]} attributes.")

    start = time.perf_counter()
    learning = arguments.model_from(model, None, None, item_prior="learned")
    fit = pincvi.fit(people.responses[:_CALIBRATED], q, model=learning, seed=seed, device=device)
    say(f"\nCalibrated on {_CALIBRATED:,} people in {time.perf_counter() - start:.1f} s.")
    items, bounds = fit.items, fit.item_intervals(0.95)
    recovery = {
        name: {
            "true": true,
            "mean estimate": items[name].mean(),
            "RMSE": ((items[name] - true) ** 2).mean() ** 0.5,
            "mean SD": items[f"{name}_sd"].mean(),
            "in 95% interval": ((bounds[f"{name}_lower"] < true) & (true < bounds[f"{name}_upper"])).mean(),
        }
        for name, true in (("slip", _SLIP), ("guess", _GUESS))
    }
    say(pd.DataFrame(recovery).T.to_string(float_format="%.3f"))

    start = time.perf_counter()
    scores = fit.score(people.responses[_CALIBRATED:], method="amortized")
    say(f"\nScored {_SCORED:,} new people in {time.perf_counter() - start:.2f} s. Against their true mastery:")
    truth = people.mastery[_CALIBRATED:]
    mastery = {
        "RMSE": ((scores.mean - truth) ** 2).mean() ** 0.5,
        "correlation": scores.mean.corrwith(truth),
    }
    if fit.model.population.binary:
        mastery["in likeliest profile"] = (scores.profile.astype(float) == truth).mean()
    else:
        lower, upper = scores.interval(0.9)
        mastery["in 90% interval"] = ((lower < truth) & (truth < upper)).mean()
    say(pd.DataFrame(mastery).to_string(float_format="%.3f"))
    first = fit.score(people.responses[_CALIBRATED:][:3]).to_frame()
    say(f"\nThe first three, on attribute A1:\n{first.iloc[:, :5].to_string(float_format='%.3f')}")
