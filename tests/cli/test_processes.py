"""The command as real processes: several at once, interrupted, killed, or out of room."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import examples
import pandas as pd
import pytest
from designs import Bank

import pincvi

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's signals, limits and /proc")

FIXTURE = Path(__file__).parents[1] / "fixtures" / "format-1"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(FIXTURE / "pinc.pincvi", "form.pincvi")
    examples.Q.to_csv("q.csv")


def answers_to_the_form(people):
    return pincvi.simulate(pincvi.load("form.pincvi").q, model="pinc", n=people).responses


def torchrun(command):
    launcher = "-m torch.distributed.run --standalone --local-addr 127.0.0.1 --nproc-per-node 2 -m pincvi"
    words = [sys.executable, *launcher.split(), *command.split(), "--device", "cpu"]
    return subprocess.run(words, capture_output=True, text=True, timeout=600)


@pytest.mark.parametrize("model", ["pinc", examples.slow("ho-pinc")])
def test_two_processes_fit_and_score_as_one_does(model, fitted):
    fit = fitted(model)
    examples.simulate(fit.model, 20_000).responses.to_parquet("r.parquet")
    done = torchrun(f"fit r.parquet --q q.csv --model {fit.model.name} --out two.pincvi")
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("20,000 people") == 1
    shared = pincvi.load("two.pincvi")
    assert shared.provenance["processes"] == 2
    assert examples.apart(shared, fit).max() < 0.5

    assert torchrun("score two.pincvi r.parquet --out scores.parquet").returncode == 0
    scores, alone = pd.read_parquet("scores.parquet").set_index("id"), shared.score("r.parquet").mean
    pd.testing.assert_frame_equal(scores[alone.columns], alone, atol=1e-5, check_names=False, check_dtype=False)


@pytest.mark.slow
def test_two_processes_calibrate_a_bank_as_one_does():
    bank = Bank.simulate("pinc", 5000, 300, 5, 30)
    bank.q.to_csv("q.csv")
    bank.responses.to_parquet("r.parquet")
    assert torchrun("fit r.parquet --q q.csv --model pinc --out two.pincvi").returncode == 0
    assert examples.apart(pincvi.load("two.pincvi"), pincvi.fit(bank.responses, bank.q, model="pinc")).max() < 0.5


@pytest.mark.slow
def test_two_processes_weigh_and_cluster_a_bank_as_one_does():
    bank = Bank.simulate("dina", 5000, 300, 3, 30)
    bank.q.to_csv("q.csv")
    person = bank.responses["person"]
    bank.responses.assign(w=person % 5 + 0.5, school=person // 20).to_parquet("r.parquet")
    assert (
        torchrun("fit r.parquet --q q.csv --model dina --weights w --cluster school --out two.pincvi").returncode == 0
    )
    shared = pincvi.load("two.pincvi")
    alone = pincvi.fit("r.parquet", "q.csv", model="dina", weights="w", cluster="school")
    assert examples.apart(shared, alone).max() < 0.5
    pd.testing.assert_series_equal(shared.parameters["sd"], alone.parameters["sd"], rtol=0.05)


@pytest.mark.slow
def test_two_processes_weigh_group_and_cluster_as_one_does():
    responses, number = examples.simulate("dina", 4000).responses, pd.RangeIndex(4000)
    responses.assign(w=number % 5 + 0.5, sex=number % 2, school=number // 20).to_parquet("r.parquet")
    done = torchrun("fit r.parquet --q q.csv --model dina --weights w --group sex --cluster school --out two.pincvi")
    assert done.returncode == 0, done.stderr
    shared = pincvi.load("two.pincvi")
    alone = pincvi.fit("r.parquet", "q.csv", model="dina", weights="w", group="sex", cluster="school")
    assert examples.apart(shared, alone).max() < 0.3
    pd.testing.assert_frame_equal(shared.group_means, alone.group_means, atol=0.002)


@pytest.mark.slow
def test_bad_input_stops_every_process_and_writes_nothing():
    (answers_to_the_form(10) * 2).to_csv("r.csv")
    done = torchrun("score form.pincvi r.csv --out scores.csv")
    assert done.returncode != 0
    assert "Error: r.csv: data row 1" in done.stderr
    assert not Path("scores.csv").exists()


@pytest.fixture
def earlier(tmp_path):
    """Gives a check that the folder is still as it is now, with an earlier run's scores in it."""
    answers_to_the_form(200_000).to_parquet("r.parquet")
    Path("scores.csv").write_text("id,A1,A1_class,answered\nearlier,0.5,undecided,3\n")

    def contents():
        return {path.name: path.read_bytes() for path in tmp_path.iterdir()}

    before = contents()
    return lambda: contents() == before


SCORE = [sys.executable, *"-m pincvi score form.pincvi r.parquet --out scores.csv".split()]  # noqa: SIM905


def is_writing(process):
    for link in Path(f"/proc/{process.pid}/fd").iterdir():
        try:
            name = link.readlink()
            if name.parent == Path.cwd() and name.name[0] in "#." and link.stat().st_size:
                return True
        except FileNotFoundError:  # closed meanwhile
            continue
    return False


def has_nameless_files():
    try:
        os.close(os.open(".", os.O_TMPFILE | os.O_WRONLY))
    except OSError:
        return False
    return True


@pytest.mark.parametrize("sent", [examples.slow("SIGINT"), examples.slow("SIGTERM"), "SIGKILL"])
def test_a_signal_in_the_middle_of_writing_leaves_the_folder_as_it_was(earlier, sent):
    with subprocess.Popen(
        SCORE, stderr=subprocess.PIPE, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as process:
        while not is_writing(process):
            assert process.poll() is None
            time.sleep(0.01)
        process.send_signal(signal.Signals[sent])
        assert b"Traceback" not in process.communicate()[1]
    assert process.returncode != 0
    if sent != "SIGINT" and not has_nameless_files():
        next(Path().glob(".*.part")).unlink()
    assert earlier()


def test_a_full_disk_is_reported_and_leaves_the_folder_as_it_was(earlier):
    done = subprocess.run(["sh", "-c", 'ulimit -f 2000 && exec "$@"', "sh", *SCORE], capture_output=True, text=True)
    assert (done.returncode, done.stderr.split(" (")[0]) == (1, "Error: There is no room for scores.csv")
    assert earlier()
