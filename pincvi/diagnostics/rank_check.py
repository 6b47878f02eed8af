"""Simulation-based calibration (Talts et al., 2018): is the truth's rank in the posterior uniform?"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from rich.console import Console
from rich.progress import track
from scipy import stats

from pincvi.calibration import options
from pincvi.calibration.devices import resolve_device
from pincvi.calibration.fitting import check_size
from pincvi.calibration.model import Model, as_model, program_for, require_declared
from pincvi.calibration.pipeline import plain_run
from pincvi.calibration.posterior import parameter_index, vectors
from pincvi.calibration.programs import checked, make_encoder
from pincvi.calibration.settings import read_settings, training
from pincvi.data.formats.memory import TableLike
from pincvi.data.q.matrix import read_q
from pincvi.inference.dataset import DataSet
from pincvi.inference.history import History
from pincvi.inference.plan import Hooks
from pincvi.numerics.precision import full_precision

_DRAWS = 4096


@dataclass(frozen=True, eq=False, repr=False)
class RankCheck:
    ranks: pd.DataFrame  # replication × parameter: the share of the posterior below the truth
    converged: pd.Series  # by replication

    def summary(self) -> pd.DataFrame:
        """By kind of parameter: how often central intervals hold the truth, and whether the ranks are uniform.

        `p_value` is the least of the parameters' Kolmogorov-Smirnov tests times their number, which stays valid
        although the ranks within a replication are dependent.
        """
        rows = {}
        for kind, ranks in self.ranks.T.groupby(lambda name: name.partition("[")[0], sort=False):
            distance = np.abs(ranks.to_numpy() - 0.5)
            tests = stats.kstest(ranks.to_numpy(), "uniform", axis=1).pvalue
            rows[kind] = {
                "mean_rank": ranks.mean(axis=None),
                "coverage_50": (distance < 0.25).mean(),
                "coverage_95": (distance < 0.475).mean(),
                "p_value": min(tests.min() * len(tests), 1.0),
            }
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("parameter")

    def __repr__(self) -> str:
        heading = f"Ranks over {len(self.ranks)} replications, of which {self.converged.sum()} converged"
        return f"{heading}\n{self.summary().to_string(float_format='%.3f')}"


@full_precision()
@torch.inference_mode(False)
def simulation_based_calibration(
    q: TableLike,
    *,
    model: str | Model,
    n: int,
    replications: int = 100,
    method: str = "svi",
    seed: int = 0,
    device: str | torch.device = "auto",
    progress: bool = True,
    chains: int | None = None,
    warmup: int | None = None,
    draws: int | None = None,
    objective: str = "wake",
    particles: int | None = None,
    steps: int | None = None,
    encoder: torch.nn.Module | None = None,
) -> RankCheck:
    """Draws parameters from the prior, simulates `n` people, fits them, and ranks the truth among the draws.

    The options from `method` on are those of `fit`.
    """
    model, matrix, rng, hooks = as_model(model), read_q(q), options.generator(seed), Hooks(encoder)
    settings = read_settings(model.population, method, objective, particles, steps, chains, warmup, draws, hooks)
    n = options.whole_number(n, 1, "The number of people")
    check_size(settings, n)
    streams = rng.spawn(options.whole_number(replications, 2, "The number of replications"))
    program = checked(program_for(model, matrix, resolve_device(device)))
    if settings.steps is not None:
        require_declared(program, "A research objective")
    ranks, converged = [], []
    console = Console(stderr=True)
    hidden = not (progress and (console.is_terminal or console.is_jupyter))
    for stream in track(streams, "Replications", console=console, transient=True, disable=hidden):
        with training(int(stream.integers(2**63)), program.device):
            truth, history = program.sample_prior(), History()
            dataset = DataSet.of(2 * program.simulate(truth, n, stream)[2].to(torch.int8) - 1, stream)
            run = plain_run(program, make_encoder(program, hooks, stream), dataset, settings, hooks, stream, history)
            run.through(run.plan.stages)
        posterior = run.guide.sample(_DRAWS, stream) if run.chains is None else run.chains.draws.flatten(0, 1)
        ranks.append((posterior < truth.flatten()).double().mean(0).cpu().numpy())
        converged.append(not history.problems)
    index = pd.RangeIndex(len(ranks), name="replication")
    return RankCheck(
        pd.DataFrame(ranks, index, parameter_index(vectors(matrix, [(program, None)]))), pd.Series(converged, index)
    )
