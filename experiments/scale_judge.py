"""What scale.py does not time: simulating its tables, judging accuracy, and running the peers that are in Python."""

import json
import sys
import timeit
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet
import torch
from accuracy import parameter_errors
from common import RESULTS, data_folder, ecpe_reference, many_particle_means, real_data, rms, timed
from designs import Bank, item_errors, random_q
from scale_jobs import CHECKED, Row, table

import pincvi
from pincvi.calibration.simulation import paper_q
from pincvi.data.output.tables import write_table
from pincvi.inference.integrators.likelihood import Integrator
from pincvi.inference.sample import Sample
from pincvi.kernels.catalogue import KERNELS
from pincvi.kernels.language import LANES, Floats, load, store
from pincvi.kernels.launching import NUMBA, Kernel, Workers

TRUE = 0.1  # every slip and guess of a form
DESIGNS = {"30x5": paper_q(), "60x15": random_q(60, 15)}
JAGS_ITERATIONS = 20_000  # as in the paper
_PART = 10**6
_MAX_SAMPLED = 30  # attributes; beyond them importance sampling is no reference


def path_of(*parts: object) -> Path:
    RESULTS.mkdir(exist_ok=True)
    return RESULTS / "_".join(map(str, ("scale", *parts)))


def warm_up() -> Row:
    for kernel in KERNELS:
        kernel.compiled(NUMBA)
    return {}


def real(name: str) -> Row:
    return {part: str(data_folder() / name / f"{part}.csv") for part in ("responses", "q")}


def form(design: str, model: str, people: int) -> Row:
    def part(start: int) -> pd.DataFrame:
        size = min(people - start, _PART)
        drawn = pincvi.simulate(DESIGNS[design], model=model, n=size, slip=TRUE, guess=TRUE, seed=1 + start).responses
        return drawn.set_axis(drawn.index + start)

    if not (path := path_of(design, model, f"{people}.parquet")).exists():
        write_table(map(part, range(0, people, _PART)), path)
    write_table([DESIGNS[design]], q := path_of(design, "q.csv"))
    return {"responses": str(path), "q": str(q), "truth": TRUE}


def bank(model: str, items: int, attributes: int) -> Row:
    path, truth, q = (path_of("bank", model, items, name) for name in ("answers.parquet", "truth.parquet", "q.csv"))
    if not path.exists():
        drawn = Bank.simulate(model, 200_000, items, attributes, 50)
        drawn.truth.to_parquet(truth)
        write_table([drawn.q], q)
        write_table([drawn.responses.set_index("person")], path)
    return {"responses": str(path), "q": str(q), "truth": str(truth)}


def as_csv(responses: str) -> Row:
    table(responses).to_csv(path := path_of("peer.csv"))
    return {"responses": str(path)}


def head(path: str, rows: int) -> pd.DataFrame:
    if path.endswith(".csv"):
        return table(path)[:rows]
    return next(pyarrow.parquet.ParquetFile(path, pre_buffer=False).iter_batches(rows)).to_pandas()


def against_mcmc(estimates: pd.DataFrame, reference: pd.DataFrame) -> str:
    errors = parameter_errors(estimates, reference)
    return f"means off by {errors['rms z']:.3f} SD (rms), {errors['max |z|']:.2f} at most"


def of_fit(saved: str, data: Row) -> Row:
    """Items against the truth or against MCMC, where there is either; and mastery against many particles."""
    result, first = pincvi.load(saved), head(data["responses"], 5 * CHECKED)
    found = ["converged" if result.converged else "NOT CONVERGED"]
    if "item" in first:
        first = first.astype({"item": str}).pivot(index="person", columns="item", values="response")
    first = first.set_index("id") if "id" in first else first
    first = first.reindex(columns=result.q.index)[:CHECKED]
    if "truth" in data:
        truth = pd.read_parquet(data["truth"]) if isinstance(data["truth"], str) else data["truth"]
        errors = rms(result.items[["slip", "guess"]] - truth), rms(item_errors(result.items, truth))
        found.append(f"items off by {errors[0]:.4f} = {errors[1]:.2f} SE (rms)")
    elif Path(data["responses"]).parent.name == "ecpe" and result.model.name != "corr-pinc":
        found.append(against_mcmc(result.parameters, ecpe_reference(result.model.name)[0]))
    if result.q.shape[1] <= _MAX_SAMPLED:
        first = first[: CHECKED // 4] if len(result.q) > 100 else first
        errors = result.score(first, monitor=False).mean.to_numpy() - many_particle_means(result, first)
        found.append(f"mastery off by {rms(errors):.4f}")
    return {"accuracy": ", ".join(found)}


def of_scores(saved: str, responses: str, means: str) -> Row:
    if not (exact := Path(saved).with_suffix(".npy")).exists():
        first = head(responses, CHECKED).set_index("id")
        np.save(exact, pincvi.load(saved).score(first, method="exact", monitor=False).mean)
    return {"accuracy": f"off exact integration by {rms(np.load(means) - np.load(exact)):.5f}"}


def numpyro() -> Row:
    from peers.numpyro_nuts import posterior

    estimates, seconds = timed(posterior, *real_data("ecpe"))
    return {"seconds": seconds, "accuracy": against_mcmc(estimates, ecpe_reference("ho-pinc")[0])}


def jags() -> Row:
    from peers.jags import seconds_an_iteration

    each = seconds_an_iteration(*real_data("ecpe"))
    return {"seconds": each * JAGS_ITERATIONS, "accuracy": f"extrapolated from {each:.3f} s an iteration"}


def _multiply_adds(worker: int, workers: int, slab: int, steps: int, rows: Floats) -> None:
    x = load(rows, 0)
    a, b, c, d, e, f = x, x + 1.0, x + 2.0, x + 3.0, x + 4.0, x + 5.0
    for _ in range(steps):
        a, b, c, d, e, f = a * x + x, b * x + x, c * x + x, d * x + x, e * x + x, f * x + x
    store(rows, 1 + worker, a + b + c + d + e + f)


def share_of_peak(saved: str, responses: str) -> Row:
    """The kernels' rates of arithmetic, beside that of a loop of nothing but multiply-adds. They take turns."""
    scorer, threads = pincvi.load(saved)._scorer, torch.get_num_threads()
    signs = torch.tensor(2 * head(responses, 2**15).set_index("id").to_numpy() - 1)
    program, rows, spin = scorer.program, torch.full(((1 + threads) * LANES,), 0.5), Kernel(_multiply_adds)
    sums = Integrator(program, scorer.encoder, scorer.points).likelihood(Sample(signs, torch.ones(len(signs))))
    # Operations for one particle, with a multiply-add as two. exp takes 22, log 24 and a division 1.
    items, size, products = program.items, program.attributes, len(program.polynomials.parents) - program.attributes - 1
    weighing = size * (6 + 22 + 14) + 26 + 2 * products + 7.75 * items + 24 + 22 + 14
    particles, weights = len(signs) * scorer.points.count, scorer.encoder.network.weights
    jobs = {
        "peak": (
            12 * LANES * threads * 10**7,
            lambda: spin(Workers(rows.device, threads, 1), {}, steps=10**7, rows=rows),
        ),
        "moments": (particles * (weighing + 8 * size), lambda: sums.moments(scorer.draws)),
        "gradient": (particles * (weighing + 8 * items), lambda: sums.at(scorer.draws)),
        "encoder": (2 * len(signs) * sum(each.numel() for each in weights), lambda: scorer.encoder.moments(signs)),
    }
    rates = np.median([[count / timeit.timeit(work, number=1) for count, work in jobs.values()] for _ in range(15)], 0)
    shares = ", ".join(f"{name} {rate / rates[0]:.0%}" for name, rate in zip(list(jobs)[1:], rates[1:], strict=True))
    return {"accuracy": f"of {rates[0] / 1e9:.0f} GFLOP/s: {shares}"}


if __name__ == "__main__":
    name, *arguments = json.loads(sys.argv[1])
    print(json.dumps(globals()[name](*arguments)))
