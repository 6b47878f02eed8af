"""pincvi beside its first release and its peers: time, accuracy and peak memory.

    python experiments/scale.py [--only million ecpe ...] [--rounds 3] [--baseline 2791dd4] [--no-peers]

Run it on an idle Linux machine, from a git clone. Every run is a fresh process, timed from after its imports. The
two versions take turns, and a row gives each one's median run. A peer that is not installed is reported as such.
Simulated tables are kept under experiments/results/.
"""

import argparse
import importlib.util
import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

HERE = Path(__file__).resolve().parent
_PEER_MEMORY = 0.8 * os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")

Row = dict[str, object]
Rows = dict[str, Row]  # by who did the work; today's code comes first
Group = Iterator[tuple[str, Rows]]


def measure(*command: object, limited: bool = False, **environment: object) -> tuple[Row, str]:
    """The command's peak memory and time, and its output. Children inherit our peak, so this process stays small."""

    def limit() -> None:
        resource.setrlimit(resource.RLIMIT_AS, (int(_PEER_MEMORY),) * 2)

    start, settings = time.perf_counter(), os.environ | {name: str(value) for name, value in environment.items()}
    process = subprocess.Popen(
        list(map(str, command)), stdout=subprocess.PIPE, preexec_fn=limit if limited else None, env=settings, cwd=HERE
    )
    printed = process.stdout.read().decode()
    _, status, usage = os.wait4(process.pid, 0)
    ending = {"accuracy": "did not finish; its error is above"} if status else {"seconds": time.perf_counter() - start}
    return {"GB": usage.ru_maxrss * 1024 / 1e9} | ending, printed


def reported(*command: object, **options: object) -> Row:
    """With the figures that the command prints as JSON."""
    row, printed = measure(*command, **options)
    return row | json.loads(printed.splitlines()[-1]) if row.pop("seconds", None) else row


def judge(*arguments: object) -> Row:
    return reported(sys.executable, HERE / "scale_judge.py", json.dumps(arguments), PYTHONPATH=HERE.parent)


@dataclass
class Bench:
    versions: dict[str, Path]  # the folder that holds each one's package
    folder: Path
    rounds: int
    peers: bool
    models: dict[tuple[str, str], str] = field(default_factory=dict)  # files, by responses and version

    def job(self, version: str, *arguments: object) -> Row:
        row = reported(sys.executable, HERE / "scale_jobs.py", json.dumps(arguments), PYTHONPATH=self.versions[version])
        assert row["package"] == str(self.versions[version] / "pincvi")
        return row

    def file(self, ending: str) -> str:
        return str(Path(tempfile.mkdtemp(dir=self.folder), f"file{ending}"))

    def in_turns(self, run: Callable[[str, int], Row], rounds: int = 0) -> Rows:
        """Each version's median `run`, which takes the version and the number of the round."""
        runs = [{each: run(each, number) for each in self.versions} for number in range(rounds or self.rounds)]
        ordered = {name: sorted((each[name] for each in runs), key=lambda row: row["seconds"]) for name in runs[0]}
        return {name: rows[len(rows) // 2] for name, rows in ordered.items()}

    def fits(self, data: Row, model: str | None, rounds: int = 0) -> Rows:
        """Each round has its own seed."""

        def run(version: str, seed: int) -> Row:
            saved = self.file(".pincvi")
            return self.job(version, "fit", data["responses"], data["q"], model, seed, saved) | {"saved": saved}

        rows = self.in_turns(run, rounds)
        self.models |= {(data["responses"], version): row["saved"] for version, row in rows.items()}
        return {name: row | {"accuracy": judge("of_fit", row["saved"], data)["accuracy"]} for name, row in rows.items()}

    def commands(self, data: Row, model: str) -> Rows:
        def run(version: str, _: int) -> Row:
            saved, scores = self.file(".pincvi"), self.file(".parquet")
            row = self.job(version, "commands", data["responses"], data["q"], model, saved, scores)
            Path(scores).unlink()
            return row | {"accuracy": f"{row['fitting']:.1f} s to fit, {judge('of_fit', saved, data)['accuracy']}"}

        return self.in_turns(run, 1)

    def scores(self, data: Row, name: str, *arguments: object) -> Rows:
        """Each version scores with the model that it has fitted."""

        def run(version: str, _: int) -> Row:
            saved, means = self.models[data["responses"], version], self.file(".npy")
            return self.job(version, name, data["responses"], saved, *arguments, means) | {"files": (saved, means)}

        rows = self.in_turns(run)
        for row in rows.values():
            row["accuracy"] = judge("of_scores", row["files"][0], data["responses"], row["files"][1])["accuracy"]
        return rows

    def peer(self, name: str, installed: object, run: Callable[[], Row]) -> Rows:
        return {name: run() if installed else {"accuracy": "not installed"}} if self.peers else {}

    def din(self, data: Row) -> Rows:
        def run() -> Row:
            responses = judge("as_csv", data["responses"])["responses"]
            return reported("Rscript", HERE / "peers" / "din.R", responses, data["q"], data["truth"], limited=True)

        return self.peer("CDM::din", shutil.which("Rscript"), run)


def default(bench: Bench) -> Group:
    """The first release has no default model."""
    today = replace(bench, versions={"pincvi": HERE.parent})
    yield "fit ECPE, the default model", today.fits(judge("real", "ecpe"), None)
    yield "fit 1,000,000 × 30, the default model", today.fits(judge("form", "30x5", "corr-pinc", 10**6), None, 1)


def million(bench: Bench) -> Group:
    for model in ("pinc", "ho-pinc", "dina"):
        data = judge("form", "30x5", model, 10**6)
        yield f"fit 1,000,000 × 30, {model}", bench.fits(data, model) | (bench.din(data) if model != "ho-pinc" else {})


def ecpe(bench: Bench) -> Group:
    data = judge("real", "ecpe")
    yield "fit ECPE, pinc", bench.fits(data, "pinc") | bench.peer("JAGS", shutil.which("jags"), lambda: judge("jags"))
    installed = importlib.util.find_spec("numpyro")
    yield "fit ECPE, ho-pinc", bench.fits(data, "ho-pinc") | bench.peer("NumPyro", installed, lambda: judge("numpyro"))
    yield "fit ECPE, corr-pinc", bench.fits(data, "corr-pinc")


def timss(bench: Bench) -> Group:
    for name in ("timss03_g8", "timss11_g4_aut"):
        yield f"fit {name}, corr-pinc", bench.fits(judge("real", name), "corr-pinc", 1)


def attributes(bench: Bench) -> Group:
    for model in ("pinc", "corr-pinc"):
        data = judge("form", "60x15", model, 200_000)
        yield (
            f"fit 200,000 × 60, K = 15, {model}",
            bench.fits(data, model, 1) | (bench.din(data) if model == "pinc" else {}),
        )


def scoring(bench: Bench) -> Group:
    for model in ("pinc", "ho-pinc"):
        data, today = judge("form", "30x5", model, 10**6), next(iter(bench.versions))
        if (data["responses"], today) not in bench.models:
            bench.fits(data, model, 1)
        saved, rows = bench.models[data["responses"], today], bench.scores(data, "score", "amortized", 10**6)
        yield (
            f"score 1,000,000 by amortized, {model}",
            rows | {"bare products": {"seconds": rows[today]["bare"]}},
        )
        for method in ("auto", "refined"):
            yield f"score 200,000 by {method}, {model}", bench.scores(data, "score", method, 200_000)
        yield f"score one examinee, {model}", bench.scores(data, "score_one")
        if model == "pinc":
            yield "the kernels' share of the peak rate", {today: judge("share_of_peak", saved, data["responses"])}


def streaming(bench: Bench) -> Group:
    for people in (10**6, 10**7):
        yield (
            f"fit and score {people:,} from Parquet, pinc",
            bench.commands(judge("form", "30x5", "pinc", people), "pinc"),
        )


def banks(bench: Bench) -> Group:
    for model in ("pinc", "ho-pinc"):
        for items, size in ((200, 20), (2000, 20), (20_000, 200)):
            rows = bench.commands(judge("bank", model, items, size), model)
            yield f"fit and score 200,000 × 50 of {items:,}, K = {size}, {model}", rows


def demo(bench: Bench) -> Group:
    def run(version: str, _: int) -> Row:
        settings = {"PYTHONPATH": bench.versions[version], "NUMBA_CACHE_DIR": tempfile.mkdtemp(dir=bench.folder)}
        return measure(sys.executable, "-m", "pincvi", "demo", **settings)[0]

    yield "pincvi demo with a cold cache, imports included", bench.in_turns(run)


GROUPS = {each.__name__: each for each in (default, million, ecpe, timss, attributes, scoring, streaming, banks, demo)}


def describe(row: Row, ours: Row) -> str:
    forms = {"seconds": "{:.4g} s", "GB": "{:.2f} GB", "accuracy": "{}"}
    parts = [form.format(row[name]) for name, form in forms.items() if name in row]
    if row is not ours and "seconds" in row:
        parts[0] += f" ({row['seconds'] / ours['seconds']:.3g} × pincvi's)"
    return ", ".join(parts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=GROUPS)
    parser.add_argument("--rounds", type=int, default=3, help="of the shorter rows")
    parser.add_argument("--baseline", default="2791dd4", help="a commit; empty for none")
    parser.add_argument("--peers", action=argparse.BooleanOptionalAction, default=True)
    options = parser.parse_args()
    print(f"On {len(os.sched_getaffinity(0))} cores")
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench({"pincvi": HERE.parent}, Path(folder).resolve(), options.rounds, options.peers)
        if options.baseline:
            archive = bench.folder / "baseline.zip"
            subprocess.run(["git", "archive", "-o", archive, options.baseline, "pincvi"], cwd=HERE.parent, check=True)
            shutil.unpack_archive(archive, bench.versions.setdefault(options.baseline, bench.folder / "baseline"))
        judge("warm_up")
        for name in options.only:
            for title, rows in GROUPS[name](bench):
                lines = (f"  {who}: {describe(row, rows['pincvi'])}" for who, row in rows.items())
                print(title, *lines, sep="\n", flush=True)


if __name__ == "__main__":
    main()
