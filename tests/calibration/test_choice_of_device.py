"""Choosing a GPU and sizing work for it, with torch's answers about the cards mocked."""

import pickle

import examples
import pytest
import torch

import pincvi
from pincvi.calibration.devices import resolve_device
from pincvi.cli.launch import launched
from pincvi.inference import dataset as cohort
from pincvi.numerics.nodes import chunk_length

GPU = torch.device("cuda", 0)


@pytest.fixture
def cards(monkeypatch):
    def cards(capability=(9, 0), builds="sm_75 sm_80 sm_90", count=1, free=2**36):
        answers = {"is_available": True, "device_count": count, "current_device": 0, "get_arch_list": builds.split()}
        answers |= {"get_device_capability": capability, "mem_get_info": (free, 2**36)}
        for name, answer in (answers | {"memory_reserved": 0, "memory_allocated": 0}).items():
            monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)

    return cards


@pytest.mark.parametrize(
    ("capability", "builds", "usable"),
    [
        ((8, 9), "sm_75 sm_86 sm_90", True),
        ((6, 1), "sm_75 sm_86 sm_90 compute_90", False),
        ((12, 0), "sm_75 sm_86 sm_90", False),
        ((12, 0), "sm_75 sm_90 compute_90", True),
        ((10, 0), "sm_90a compute_90a", False),
        ((8, 7), "sm_80 sm_86", False),
        ((9, 4), "gfx90a gfx942", True),
    ],
)
def test_auto_takes_the_cpu_where_torch_has_no_kernels_for_the_card(cards, capability, builds, usable):
    cards(capability, builds)
    assert resolve_device("auto") == (GPU if usable else torch.device("cpu"))
    if not usable:
        with pytest.raises(pincvi.InputError, match="no kernels for GPU 0"):
            resolve_device("cuda")


def test_a_gpu_fit_unpickles_on_the_cpu_in_a_forked_worker(cards, monkeypatch):
    fit = examples.saved("ho-pinc")
    rebuild, (*packed, _) = fit.__reduce__()
    parcel, responses = pickle.dumps((rebuild, packed)), examples.takers(fit, 5)
    expected = fit.score(responses).mean

    def forked(*_):
        raise RuntimeError("Cannot re-initialize CUDA in forked subprocess.")

    cards()
    monkeypatch.setattr(torch.cuda, "current_device", forked)
    rebuild, packed = pickle.loads(parcel)
    assert rebuild(*packed, "auto").score(responses).mean.equals(expected)


def test_the_processes_of_a_machine_take_its_gpus_in_turn(cards, monkeypatch):
    cards(count=2)
    for rank, index in enumerate([0, 1, 0]):
        monkeypatch.setenv("LOCAL_RANK", str(rank))
        assert resolve_device("auto").index == index
    assert resolve_device("cuda:1").index == 1


@pytest.mark.parametrize("free", [2**29, 2**31, 2**36])
def test_work_on_a_gpu_fits_its_free_memory(cards, free):
    cards(free=free)
    people = chunk_length(4 * 9**5, GPU, 128)  # as exact scoring asks, for float64 weights on 9⁵ nodes
    assert 2 * 8 * 9**5 * people < min(free / 8, 2**29)
    assert 4 * cohort._resident_cells(GPU) <= free / 4
    assert chunk_length(200, GPU) > 3 * chunk_length(200, torch.device("cpu"))


def test_a_process_that_fails_does_not_wait_for_the_others(monkeypatch):
    calls = []
    monkeypatch.setenv("TORCHELASTIC_RUN_ID", "run")
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setattr(torch.distributed, "get_rank", lambda: 0)
    monkeypatch.setattr(torch.distributed, "init_process_group", lambda backend, **_: calls.append(backend))
    monkeypatch.setattr(torch.distributed, "destroy_process_group", lambda: calls.append("destroyed"))
    with pytest.raises(MemoryError), launched():
        raise MemoryError
    with launched():
        pass
    assert calls == ["gloo", "gloo", "destroyed"]
