"""Time and accuracy of fitting, beside the same Pyro model and guide under stock SVI.

    python experiments/speed.py [--people 1000000] [--stock-steps 10000]

Run it on an otherwise idle machine. Times leave out imports, and reading or simulating the data.
"""

import argparse

import pandas as pd
from accuracy import parameter_errors
from common import MODELS, ecpe_reference, many_particle_means, real_data, report, rms, timed
from stock import StockFit

import pincvi
from pincvi.calibration.simulation import paper_q

TRUE = 0.1
CHECKED = 2000  # people whose scores are compared with a reference


def ecpe(steps: int) -> pd.DataFrame:
    responses, q = real_data("ecpe")
    rows = []
    for model in MODELS:
        mcmc, people = ecpe_reference(model)
        fit, seconds = timed(pincvi.fit, responses, q, model=model)
        stock = StockFit(responses, q, model)
        _, stock_seconds = timed(stock.train, steps)
        for name, time, estimates, mastery in (
            ("pincvi", seconds, fit.parameters, fit.score(responses, method="amortized").mean),
            ("stock SVI", stock_seconds, stock.parameters(), stock.mastery(len(responses))),
        ):
            errors = parameter_errors(estimates, mcmc) | {"mastery RMSE": rms(mastery - people[q.columns])}
            rows.append({"model": model, "by": name, "seconds": time, **errors})
    return pd.DataFrame(rows)


def simulated(people: int, steps: int) -> pd.DataFrame:
    fitting = []
    for model in MODELS:
        responses = pincvi.simulate(paper_q(), model=model, n=people, slip=TRUE, guess=TRUE, seed=1).responses
        fit, seconds = timed(pincvi.fit, responses, paper_q(), model=model)
        stock = StockFit(responses, paper_q(), model)
        _, stock_seconds = timed(stock.train, steps)
        standard_errors = fit.parameters["sd"].filter(regex="^(slip|guess)")
        reference = many_particle_means(fit, responses[:CHECKED])
        for name, time, estimates, mastery in (
            ("pincvi", seconds, fit.parameters, fit.score(responses[:CHECKED], method="amortized").mean),
            ("stock SVI", stock_seconds, stock.parameters(), stock.mastery(CHECKED)),
        ):
            items = estimates.loc[standard_errors.index]
            errors = {
                "item error, rms SE": rms((items["mean"] - TRUE) / standard_errors),
                "mastery RMSE": rms(mastery - reference),
            }
            fitting.append({"model": model, "by": name, "seconds": time, **errors})
    return pd.DataFrame(fitting)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--people", type=int, default=1_000_000)
    parser.add_argument("--stock-steps", type=int, default=10_000)
    options = parser.parse_args()
    report("ECPE, against MCMC", ecpe(options.stock_steps))
    fitting = simulated(options.people, options.stock_steps)
    report(f"{options.people:,} simulated people on the paper's 30 items, against the truth", fitting)


if __name__ == "__main__":
    main()
