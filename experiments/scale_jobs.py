"""The rows of scale.py. Each runs in a process of its own, and gives its figures as JSON."""

import contextlib
import json
import resource
import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet
import torch
from accuracy import parameter_errors
from common import RESULTS, ecpe_reference, many_particle_means, real_data, rms, timed
from designs import Bank, item_errors, random_q

import pincvi
from pincvi import cli
from pincvi.calibration.simulation import paper_q
from pincvi.data.output.tables import write_table

TRUE = 0.1  # every slip and guess of a form
DESIGNS = {"30x5": paper_q(), "60x15": random_q(60, 15)}
CHECKED = 1000  # people whose scores are compared with a reference
JAGS_ITERATIONS = 20_000  # as in the paper
_PART = 10**6
_MAX_SAMPLED = 30  # attributes; beyond them importance sampling is no reference

Row = dict[str, object]


def path_of(*parts: object) -> Path:
    RESULTS.mkdir(exist_ok=True)
    return RESULTS / "_".join(map(str, ("scale", *parts)))


def prepare(design: str, model: str, people: int) -> Row:
    def part(start: int) -> pd.DataFrame:
        size = min(people - start, _PART)
        drawn = pincvi.simulate(DESIGNS[design], model=model, n=size, slip=TRUE, guess=TRUE, seed=1 + start).responses
        return drawn.set_axis(drawn.index + start)

    if not (path := path_of(design, model, f"{people}.parquet")).exists():
        write_table(map(part, range(0, people, _PART)), path)
    return {}


def table(design: str, model: str, people: int) -> pd.DataFrame:
    return pd.read_parquet(path_of(design, model, f"{people}.parquet")).set_index("id")


def as_csv(design: str, model: str, people: int) -> Row:
    write_table([table(design, model, people)], path_of("peer.csv"))
    write_table([DESIGNS[design]], path_of("peer_q.csv"))
    return {"arguments": [str(path_of("peer.csv")), str(path_of("peer_q.csv")), TRUE]}


def against_mcmc(estimates: pd.DataFrame, model: str) -> str:
    errors = parameter_errors(estimates, ecpe_reference(model)[0])
    return f"means off by {errors['rms z']:.3f} SD (rms), {errors['max |z|']:.2f} at most"


def peak() -> Row:
    """So far, which leaves out the references that accuracy is then measured with."""
    return {"GB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9}


def against_truth(result: pincvi.Fit, truth: pd.DataFrame | float, first: pd.DataFrame, mastery: np.ndarray) -> str:
    """`mastery` is that of the `first` people's responses."""
    errors = rms(result.items[["slip", "guess"]] - truth), rms(item_errors(result.items, truth))
    text = f"{'' if result.converged else 'NOT CONVERGED, '}items off by {errors[0]:.4f} = {errors[1]:.2f} SE (rms)"
    if result.q.shape[1] > _MAX_SAMPLED:
        return text
    return f"{text}, mastery by {rms(mastery - many_particle_means(result, first)):.4f}"


def ecpe(model: str, seed: int) -> Row:
    result, seconds = timed(pincvi.fit, *real_data("ecpe"), model=model, seed=seed, progress=False)
    return {"seconds": seconds, "accuracy": against_mcmc(result.parameters, model)}


def numpyro() -> Row:
    from peers.numpyro_nuts import posterior

    estimates, seconds = timed(posterior, *real_data("ecpe"))
    return {"seconds": seconds, "accuracy": against_mcmc(estimates, "ho-pinc")}


def jags() -> Row:
    from peers.jags import seconds_an_iteration

    each = seconds_an_iteration(*real_data("ecpe"))
    return {"seconds": each * JAGS_ITERATIONS, "accuracy": f"extrapolated from {each:.3f} s an iteration"}


def fit(design: str, model: str, people: int) -> Row:
    responses = table(design, model, people)
    result, seconds = timed(pincvi.fit, responses, DESIGNS[design], model=model, progress=False)
    first = responses[:CHECKED]
    return peak() | {
        "seconds": seconds,
        "accuracy": against_truth(result, TRUE, first, result.score(first).mean.to_numpy()),
    }


def score(model: str) -> Row:
    responses = table("30x5", model, 10**6)
    result, rows = pincvi.fit(responses, paper_q(), model=model, progress=False), responses.to_numpy()
    result.score(rows)
    memory, reference = peak(), many_particle_means(result, responses[:CHECKED])

    def figures(method: str) -> Row:
        seconds = min(timeit.repeat(lambda: result.score(rows, method=method).mean, number=1, repeat=5))
        error = rms(result.score(rows[:CHECKED], method=method).mean - reference)
        return {"seconds": seconds, "accuracy": f"mastery off by {error:.4f}"}

    # The products alone, on one block that stays in cache, of the length that suits them best.
    weights = list(result._scorer.encoder.network.weights)
    blocks = (torch.ones(length, len(weights[0])) for length in (1000, 4000, 10_000))
    bare = min(
        min(timeit.repeat(lambda x=x: x @ weights[0] @ weights[1] @ weights[2], number=len(rows) // len(x), repeat=5))
        for x in blocks
    )
    singles = [timed(lambda row=row: result.score(row).mean)[1] for row in rows[:CHECKED]]
    one = {"seconds": np.median(singles), "accuracy": f"as auto; 95% within {np.quantile(singles, 0.95):.4g} s"}
    return memory | figures("amortized") | {"bare": bare, "auto": figures("auto"), "one": one}


def commands(responses: Path, q: pd.DataFrame, model: str) -> tuple[pincvi.Fit, np.ndarray, float, float]:
    """`pincvi fit`, then `pincvi score`: the fit, the first people's mastery, and the seconds of each."""

    def run(*arguments: object) -> None:
        with contextlib.redirect_stdout(None), contextlib.redirect_stderr(None):
            cli.app(list(map(str, arguments)), standalone_mode=False)

    with tempfile.TemporaryDirectory(dir=RESULTS) as folder:
        q_file, saved, scores = (Path(folder, name) for name in ("q.parquet", "model.pincvi", "scores.parquet"))
        write_table([q], q_file)
        _, fitting = timed(run, "fit", responses, "--q", q_file, "--model", model, "--out", saved)
        _, scoring = timed(run, "score", saved, responses, "--out", scores)
        return pincvi.load(saved), head(scores, CHECKED)[q.columns].to_numpy(), fitting, scoring


def head(path: Path, rows: int) -> pd.DataFrame:
    return next(pyarrow.parquet.ParquetFile(path, pre_buffer=False).iter_batches(rows)).to_pandas()


def stream(model: str, people: int) -> Row:
    path = path_of("30x5", model, f"{people}.parquet")
    result, mastery, fitting, scoring = commands(path, paper_q(), model)
    memory, accuracy = peak(), against_truth(result, TRUE, head(path, CHECKED).set_index("id"), mastery)
    return memory | {"seconds": fitting + scoring, "accuracy": f"of which {fitting:.1f} s to fit; {accuracy}"}


def prepare_bank(model: str, items: int, attributes: int) -> Row:
    if not (path := path_of("bank", model, f"{items}.parquet")).exists():
        drawn = Bank.simulate(model, 200_000, items, attributes, 50)
        drawn.truth.to_parquet(path_of("truth", model, f"{items}.parquet"))
        write_table([drawn.responses.set_index("person")], path)
    return {}


def bank(model: str, items: int, attributes: int) -> Row:
    path, q = path_of("bank", model, f"{items}.parquet"), random_q(items, attributes)
    result, mastery, fitting, scoring = commands(path, q, model)
    memory = peak()
    first = (
        head(path, 50 * CHECKED // 10).astype({"item": str}).pivot(index="person", columns="item", values="response")
    )
    truth = pd.read_parquet(path_of("truth", model, f"{items}.parquet"))
    accuracy = against_truth(result, truth, first.reindex(columns=q.index), mastery[: len(first)])
    return memory | {"seconds": fitting + scoring, "accuracy": f"of which {fitting:.1f} s to fit; {accuracy}"}


if __name__ == "__main__":
    name, *arguments = json.loads(sys.argv[1])
    print(json.dumps(globals()[name](*arguments)))
