"""The caller's settings of torch's precision change no result, and are as they were afterwards."""

import threading

import examples
import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode

import pincvi
from pincvi.numerics.precision import full_precision

PRODUCTS = torch.backends.cuda.matmul, torch.backends.mkldnn.matmul


def settings():
    return [each.fp32_precision for each in (*PRODUCTS, torch.backends.cudnn.conv)]


@pytest.fixture(autouse=True)
def restored():
    yield
    torch.set_float32_matmul_precision("highest")
    for each in (torch.backends, *PRODUCTS):
        each.fp32_precision = "none"
    torch.backends.cudnn.allow_tf32 = True


class Products(TorchFunctionMode):
    """Collects the precisions under which float32 matrices are multiplied."""

    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_function__(self, func, types, args=(), kwargs=None):
        if "mm" in func.__name__ or "matmul" in func.__name__:
            self.seen |= {each.fp32_precision for each in PRODUCTS if args[0].dtype == torch.float32}
        return func(*args, **kwargs or {})


@pytest.mark.parametrize("kind", ["pinc", "corr-pinc", "pinc-bank"])
def test_scores_are_the_same_under_autocast_and_tf32(kind):
    responses = examples.takers(examples.saved(kind), 150)

    def results():
        fit = examples.saved(kind)
        scores = [fit.score(responses, method=each, person_fit=True).to_frame() for each in ("auto", "refined")]
        return *scores, fit.plausible_values(responses, count=1)

    expected = results()
    torch.set_float32_matmul_precision("medium")
    before = settings()
    with torch.autocast("cpu"), Products() as products:
        found = results()
        assert torch.is_autocast_enabled("cpu")
    assert all(one.equals(other) for one, other in zip(found, expected, strict=True))
    assert products.seen == {"ieee"}
    assert (torch.get_float32_matmul_precision(), settings()) == ("medium", ["tf32", "bf16", before[2]])


def test_a_fit_and_its_checks_run_at_full_precision():
    responses = examples.simulate("dina", 300).responses
    torch.set_float32_matmul_precision("high")
    with torch.autocast("cpu"), Products() as products:
        fit = pincvi.fit(responses, examples.Q, model="dina")
        assert np.isfinite(pincvi.assess(fit, responses).srmsr)
    assert products.seen == {"ieee"}


def test_a_setting_that_followed_the_general_one_goes_on_following_it():
    torch.backends.fp32_precision = "tf32"
    with full_precision():
        assert settings() == 3 * ["ieee"]
    assert settings() == 3 * ["tf32"]
    torch.backends.fp32_precision = "ieee"
    assert settings()[:2] == 2 * ["ieee"]


def test_one_thread_that_finishes_does_not_unpin_another():
    torch.set_float32_matmul_precision("high")
    inside, leave = threading.Event(), threading.Event()

    def work():
        with full_precision():
            inside.set()
            leave.wait()

    (thread := threading.Thread(target=work)).start()
    inside.wait()
    with full_precision():
        leave.set()
        thread.join()
        assert settings()[0] == "ieee"
    assert settings()[0] == "tf32"
