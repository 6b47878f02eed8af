"""GPU against CPU, and what can be shown about GPUs without one."""

import contextlib
import warnings

import cohorts
import examples
import numpy as np
import pytest
import torch
from designs import Bank
from examples import BINARY_MODELS, MODELS, Q, rms
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

import pincvi
from pincvi.calibration.programs import make_encoder
from pincvi.inference.integrators.grid import Grid
from pincvi.inference.integrators.grid_likelihood import GridLikelihood
from pincvi.inference.integrators.likelihood import Integrator
from pincvi.inference.plan import Hooks
from pincvi.inference.sample import Sample
from pincvi.inference.stages import svi
from pincvi.kernels.launching import using

METHODS = ("auto", "amortized", "refined", "exact")


def design(kind, model):
    if kind == "form":
        return examples.simulate(model, 500, missing=0.1).responses, Q
    bank = Bank.simulate(model, 600, 260, 2, 10)
    return bank.responses, bank.q


@contextlib.contextmanager
def hostile_defaults():
    """A tensor that does not follow `device` is made without storage, and spoils whatever it touches."""
    torch.set_default_dtype(torch.float64)
    try:
        with torch.device("meta"), warnings.catch_warnings(action="ignore", category=pincvi.FitWarning):
            yield
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.usefixtures("hurried")
@pytest.mark.parametrize(
    ("kind", "model"), [*(("form", each) for each in MODELS), *(("bank", each) for each in MODELS + BINARY_MODELS)]
)
def test_no_tensor_is_made_on_torchs_default_device_or_in_its_default_type(kind, model, tmp_path, monkeypatch):
    monkeypatch.setattr("pincvi.inference.stages.mode._CORRECTED_TAKERS", 0)
    responses, q = design(kind, model)
    with hostile_defaults():
        pincvi.fit(responses, q, model=model, device="cpu").save(tmp_path / "model")
        fit = pincvi.load(tmp_path / "model", device="cpu")
        means = [fit.score(responses, method=method).mean for method in METHODS]
        assert fit.item_intervals().notna().all(axis=None)
    assert max(rms(mean - means[-1]) for mean in means) < 0.01


@pytest.mark.usefixtures("hurried")
def test_nuts_and_the_checks_follow_the_device_too():
    few = design("form", "pinc")[0][:200]
    with hostile_defaults():
        plain = pincvi.fit(few, Q, model="ho-pinc", objective="iwae", steps=5, device="cpu")
        sampled = pincvi.fit(few, Q, model="ho-dina", method="nuts", chains=1, warmup=10, draws=32, device="cpu")
        tables = [check(plain, few[:5]) for check in (pincvi.inference_gaps, pincvi.importance_diagnostics)]
        tables += [
            pincvi.compare([plain, sampled], few, draws=4).to_frame(),
            examples.unguarded(sampled).score(few).profile,
        ]
    assert all(table.notna().all(axis=None) for table in tables)


@pytest.mark.parametrize("model", ["corr-pinc", "dina"])
def test_regression_and_growth_follow_the_device_too(model):
    fit, levels = cohorts.known(model), cohorts.levels(100)
    first, second = (cohorts.sit(cohorts.mastery(levels, model), seed) for seed in (0, 1))
    design = {"weights": first["i01"] + 1, "covariates": {"ses": levels[:, 0]}}
    with hostile_defaults():
        tables = [pincvi.regress(fit, first, **design), pincvi.summarise(fit, first, count=2, **design)]
        tables.append(pincvi.growth(fit, {"autumn": first, "spring": second}).to_frame())
    assert all(each.notna().all(axis=None) for each in tables)


@pytest.mark.usefixtures("hurried")
def test_a_study_follows_the_device_too():
    q = examples.TWO_SKILLS
    responses = pincvi.simulate(q, model="corr-pinc", n=400).responses
    design = {"group": np.arange(400) % 2, "weights": np.arange(400) % 3, "cluster": np.arange(400) // 10}
    with hostile_defaults():
        model, items = pincvi.Model(population=pincvi.Correlated(), slip_prior=(2, 9)), q.assign(slip=0.1, guess=0.2)
        values = {"location": 0, "scale": 1, "correlation": 0.5}
        old = pincvi.from_parameters(items, q, model=model, population=values, device="cpu")
        new = pincvi.fit(responses, q, model=model, anchors=old, release=["i01"], device="cpu", **design)
        tables = [new.growth, new.drift, new.functioning, new.plausible_values(responses, group=design["group"])]
    assert all(table.notna().all(axis=None) for table in tables)


@contextlib.contextmanager
def waits():
    """Collects the operations that would make the host wait for a GPU: reading values, or copying its own there."""
    found = []

    class Operators(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            if func is torch.ops.aten.index.Tensor:
                found.extend("a mask" for index in args[1] if index is not None and index.dtype == torch.bool)
            elif {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(func.tags):
                found.append(str(func))
            return func(*args, **kwargs or {})

    class Calls(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            if func.__name__ in ("tolist", "numpy", "cpu", "tensor", "new_tensor"):
                found.append(func.__name__)
            return func(*args, **kwargs or {})

    with Calls(), Operators():
        yield found


def test_waits_are_noticed():
    values = torch.ones(3)
    with waits() as found:
        values.sum().item(), values[values > 0], values.nonzero(), values.tolist()
    assert len(found) == 4


@pytest.mark.parametrize("backend", ["numba", "torch"])
@pytest.mark.parametrize("name", ["pinc", "free-pinc", "ho-pinc", "corr-pinc"])
def test_a_step_never_waits_for_the_device(name, backend):
    """Triton's kernels are launched by the same code as Numba's."""
    case = examples.Case.of(examples.EVERY_POPULATION[name])
    program, rng, sample = case.program, np.random.default_rng(0), case.sample
    encoder, points = make_encoder(program, Hooks(), rng), program.points(16, 160, rng)
    position, draws = svi.starting_position(program, sample.tally()).requires_grad_(), case.constrained[None]
    targets, emphasis = torch.full((len(sample), 2 * program.scored_size), 0.3), torch.ones(program.scored_size)
    with using(backend):
        likelihoods = [
            GridLikelihood(Grid(program, program.latent_size * (5,)), sample),
            Integrator(program, encoder, points).likelihood(sample),
        ]
        for _ in range(2):  # the first step sets out what later ones reuse
            with waits() as found:
                batch = Sample(sample.signs, sample.weights)
                svi.surrogate_loss(program, encoder, position, batch, points)[0].backward()
                for each in likelihoods:
                    each.at(draws)
                encoder.moments(sample.signs)
                if backend == "numba":
                    encoder.network.regress(sample.signs, program.attributes, targets, emphasis)
    assert found == []
    assert position.grad.abs().min() > 0


@pytest.mark.cuda
@pytest.mark.filterwarnings("ignore:Everyone who took")
@pytest.mark.parametrize("model", MODELS + BINARY_MODELS)
@pytest.mark.parametrize("kind", ["form", "bank"])
def test_a_gpu_agrees_with_the_cpu(kind, model, tmp_path):
    responses, q = design(kind, model)
    cpu, gpu = (pincvi.fit(responses, q, model=model, device=device) for device in ("cpu", "cuda"))
    assert rms(examples.apart(gpu, cpu)) < 0.2
    gpu.save(tmp_path / "model")
    moved = pincvi.load(tmp_path / "model", device="cpu")
    for method in METHODS:
        np.testing.assert_allclose(*(each.score(responses, method=method).mean for each in (gpu, moved)), atol=1e-5)
