"""How kernels are compiled, kept and run."""

import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import examples
import numpy as np
import pytest
import torch

import pincvi
from pincvi.kernels import launching, numba_target, threads
from pincvi.kernels.catalogue import KERNELS
from pincvi.kernels.language import LANES, Floats, exp, load, log, normal_cdf, store, this_worker
from pincvi.kernels.launching import Kernel, Workers, using


def functions(worker: int, workers: int, slab: int, rows: int, given: Floats, found: Floats) -> None:
    row = this_worker(worker)
    while row < rows:
        store(found, row, exp(load(given, row)))
        store(found, rows + row, log(load(given, rows + row)))
        store(found, 2 * rows + row, normal_cdf(load(given, 2 * rows + row)))
        row += workers


def run(kernel, rows=4, workers=1, device="cpu"):
    ranges = [(-87, 88), (-85, 85), (-8, 8)]
    given = torch.stack([torch.linspace(*each, rows * LANES, device=device) for each in ranges])
    given[1].exp_()
    found = torch.empty_like(given)
    kernel(Workers(given.device, workers, 1), {}, rows=rows, given=given, found=found)
    return given.double(), found.double()


FUNCTIONS = Kernel(functions)
SAVED = [path for path in sorted(examples.FIXTURES.rglob("*.pincvi")) if path.stem != "form"]  # that has a key


@pytest.fixture
def cold(tmp_path, monkeypatch):
    """An empty cache, and a list that grows with each compilation."""
    compilations, compile_ = [], numba_target._machine_code
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(numba_target, "_machine_code", lambda *given: compilations.append(1) or compile_(*given))
    return compilations


def test_exp_log_and_the_normal_cdf_are_as_precise_as_float32(target):
    with using(target[0]):
        given, found = run(FUNCTIONS, 100, 3, target[1])
    torch.testing.assert_close(found[0], given[0].exp(), rtol=1e-5 if target[1].type == "cuda" else 3e-7, atol=0)
    torch.testing.assert_close(found[1], given[1].log(), rtol=2e-7, atol=2e-7)
    torch.testing.assert_close(found[2], torch.special.ndtr(given[2]), rtol=0, atol=2e-7)


def test_code_is_kept_and_a_damaged_file_is_replaced(cold, tmp_path):
    expected = run(Kernel(functions))[1]
    assert run(Kernel(functions))[1].equal(expected)
    assert len(cold) == 1
    (kept,) = (tmp_path / "kernels").iterdir()
    kept.write_bytes(kept.read_bytes()[:-100])
    for _ in range(2):
        assert run(Kernel(functions))[1].equal(expected)
    assert len(cold) == 2


def test_it_runs_where_nothing_can_be_kept(cold, tmp_path):
    (tmp_path / "kernels").touch()  # permissions would not stop root
    assert run(Kernel(functions))[1].equal(run(FUNCTIONS)[1])
    assert [each.name for each in tmp_path.iterdir()] == ["kernels"]


@pytest.mark.parametrize("kind", ["pinc", "corr-pinc", "ho-pinc", "pinc-bank"])
def test_a_small_batch_does_not_wait_for_the_compiler(kind, cold, monkeypatch):
    for kernel in KERNELS:
        monkeypatch.setattr(kernel, "_compiled", {})
    fit = examples.saved(kind)
    for method in ("auto", "refined"):
        assert fit.score(examples.takers(fit, 150), method=method).mean.notna().all(axis=None)
    assert cold == []


@pytest.mark.parametrize("path", SAVED, ids=lambda path: path.stem)
def test_every_backend_gives_the_first_releases_models_the_same_scores(path):
    fit = pincvi.load(path)
    responses, found = examples.takers(fit, 70, missing=0.2), {}
    for backend in ("numba", "torch"):
        with using(backend):
            scores = (fit.score(responses, method=each, monitor=False) for each in ("amortized", "auto", "refined"))
            found[backend] = [np.hstack([each.mean, each.sd]) for each in scores]
    np.testing.assert_allclose(found["numba"], found["torch"], rtol=0, atol=1e-5)


def test_the_environment_can_turn_the_kernels_off(monkeypatch):
    choose = launching._default.__wrapped__
    monkeypatch.setenv("PINCVI_BACKEND", "torch")
    assert choose(torch.device("cpu")) == "torch"
    monkeypatch.setenv("PINCVI_BACKEND", "fast")
    with pytest.raises(pincvi.InputError, match="PINCVI_BACKEND is 'fast'"):
        choose(torch.device("cpu"))


@pytest.mark.parametrize("openmp", [True, False])
def test_workers_share_the_work_on_any_threads(openmp, monkeypatch):
    if not openmp:
        monkeypatch.setattr(threads, "_openmp", lambda: None)
    expected = run(FUNCTIONS, 1000)[1]
    with ThreadPoolExecutor(4) as callers:
        assert all(
            found.equal(expected) for _, found in callers.map(lambda count: run(FUNCTIONS, 1000, count), [2, 3, 5, 8])
        )


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_a_forked_process_runs_kernels():
    expected = run(FUNCTIONS, 100, 2)[1]
    child = multiprocessing.get_context("fork").Process(
        target=lambda: os._exit(not run(FUNCTIONS, 100, 2)[1].equal(expected)), daemon=True
    )
    child.start()
    child.join(30)
    assert child.exitcode == 0


@pytest.mark.parametrize("target", ["triton"], indirect=True)
def test_triton_compiles_every_kernel_for_an_h100(target, tmp_path):
    script, environment = Path(__file__).with_name("compile_for_h100.py"), {"TRITON_CACHE_DIR": str(tmp_path)}
    done = subprocess.run([sys.executable, script], env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert len(done.stdout.split()) == len(KERNELS)
