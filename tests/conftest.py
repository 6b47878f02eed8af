import functools
import gc
import hashlib
import itertools
import os
import pickle
import shutil

import examples
import pytest
import torch
from common import real_data
from designs import Bank
from filelock import FileLock
from hypothesis import settings

import pincvi
from pincvi.scoring.distillation import imitate

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")

if "PYTEST_XDIST_WORKER" in os.environ:  # the workers already fill the cores
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)


def pytest_collection_finish():
    gc.freeze()  # the collector would otherwise go through all of torch, again and again


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("there is no CUDA device")
    if item.get_closest_marker("browser") and not shutil.which("chromium"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on the PATH")
    if item.get_closest_marker("real_data") and not os.environ.get("PINCVI_DATA"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("PINCVI_DATA is not set; see CONTRIBUTING.md")


@pytest.fixture(scope="session")
def shared(tmp_path_factory):
    """Computes each named value once for all the workers. Fits never change, so tests share them."""
    folder, known = tmp_path_factory.getbasetemp(), {}
    folder = folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder

    def shared(name, make):
        if name not in known:
            path = folder / f"{hashlib.sha256(name.encode()).hexdigest()[:16]}.pickle"
            with FileLock(f"{path}.lock"), examples.fitting(examples.IN_FULL):
                if not path.exists():
                    path.write_bytes(pickle.dumps(make()))
            known[name] = pickle.loads(path.read_bytes())
        return known[name]

    return shared


@pytest.fixture(scope="session", autouse=True)
def _brief_binary_guides():
    """A binary model's scores are exact, and its encoder serves only as a Pyro guide. `fitted` alone trains it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("pincvi.scoring.building.imitate", functools.partial(imitate, steps=2))
        yield


@pytest.fixture(scope="session")
def fitted(shared):
    """The fit of a model to 20,000 simulated people."""

    def make(model):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("pincvi.scoring.building.imitate", imitate)
            return pincvi.fit(examples.simulate(model, 20_000).responses, examples.Q, model=model)

    return lambda model: shared(f"fitted {model}", lambda: make(model))


@pytest.fixture(scope="session")
def calibrated(shared):
    """A simulated bank of 300 items and its fit, by model."""

    def make(model):
        bank = Bank.simulate(model, 10_000, 300, 3, 20)
        with pytest.MonkeyPatch.context() as patch:
            # Freeing the population of so many items takes longer than the fit.
            patch.setattr("pincvi.calibration.suitability._of_fixed", lambda *_: None)
            return bank, pincvi.fit(bank.responses, bank.q, model=model)

    return lambda model: shared(f"bank {model}", lambda: make(model))


@pytest.fixture(scope="session")
def ecpe(shared):
    """Default fits of ECPE, by the name of their reference and their seed."""
    half = pincvi.Model(population=pincvi.IndependentBeta(a=0.5, b=0.5))
    return lambda name, seed: shared(
        f"ecpe {name} {seed}",
        lambda: pincvi.fit(*real_data("ecpe"), model=half if name == "pinc-half" else name, seed=seed),
    )


@pytest.fixture(params=examples.MODELS)
def fit(request, fitted):
    return fitted(request.param)


@pytest.fixture
def new(fit):
    """Responses, with gaps, of people whom `fit` has not seen."""
    return examples.simulate(fit.model, 400, missing=0.15, seed=1).responses


@pytest.fixture(params=examples.POPULATIONS)
def case(request):
    return examples.Case.of(examples.POPULATIONS[request.param])


@pytest.fixture(params=examples.BINARY_POPULATIONS)
def binary_case(request):
    return examples.Case.of(examples.BINARY_POPULATIONS[request.param])


@pytest.fixture(
    params=itertools.product(examples.EVERY_POPULATION, ["conjunctive", "disjunctive", "mixed"]), ids="-".join
)
def any_case(request):
    return examples.Case.of(examples.EVERY_POPULATION[request.param[0]], 60, request.param[1])


@pytest.fixture
def hurried():
    with examples.fitting(examples.HURRIED):
        yield


@pytest.fixture
def unscored():
    with examples.fitting(examples.UNSCORED):
        yield


@pytest.fixture(scope="session")
def small(shared):
    """Responses of 600 people, with gaps, and their fit; by model and options."""

    def small(model, **options):
        responses = examples.simulate(model, 600, missing=0.1, seed=3).responses
        return responses, shared(
            f"small {model} {options}", lambda: pincvi.fit(responses, examples.Q, model=model, **options)
        )

    return small
