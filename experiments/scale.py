"""pincvi beside its peers, and at operational scale: time, accuracy and peak memory.

    python experiments/scale.py [--only ecpe million ...]

Run it on an idle Linux machine. Every row is a fresh process, timed from after its imports. A peer that is not
installed is reported as such. Simulated tables are kept under experiments/results/.
"""

import argparse
import importlib.util
import json
import math
import os
import resource
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

HERE = Path(__file__).parent
_PEER_MEMORY = 0.8 * os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")

Row = dict[str, object]


def measure(*command: object, limited: bool = False) -> Row:
    """What the command prints as JSON, and its peak memory. Children inherit our peak, so this process stays small."""

    def limit() -> None:
        resource.setrlimit(resource.RLIMIT_AS, (int(_PEER_MEMORY),) * 2)

    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, preexec_fn=limit if limited else None)
    printed = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    figures = {"accuracy": "did not finish; its error is above"} if status else json.loads(printed.splitlines()[-1])
    return {"GB": usage.ru_maxrss * 1024 / 1e9} | figures


def job(*arguments: object) -> Row:
    return measure(sys.executable, HERE / "scale_jobs.py", json.dumps(arguments))


def din(design: str, model: str, people: int) -> Row:
    if not shutil.which("Rscript"):
        return {"accuracy": "R is not installed"}
    return measure(
        "Rscript", HERE / "peers" / "din.R", *job("as_csv", design, model, people)["arguments"], limited=True
    )


def median_seed(model: str) -> Row:
    """Small fits stop at different times, so this is the median of five seeds."""
    return sorted((job("ecpe", model, seed) for seed in range(5)), key=lambda row: row.get("seconds", math.inf))[2]


def ecpe() -> Iterator[tuple[str, Row, Row]]:
    peer = job("numpyro") if importlib.util.find_spec("numpyro") else {"accuracy": "not installed"}
    yield "ECPE ho-pinc; NumPyro NUTS", median_seed("ho-pinc"), peer
    peer = job("jags") if shutil.which("jags") else {"accuracy": "not installed"}
    yield "ECPE pinc; JAGS", median_seed("pinc"), peer


def against_din(design: str, model: str, people: int) -> tuple[str, Row, Row]:
    job("prepare", design, model, people)
    return (
        f"{model}, {people:,} people, {design}; CDM::din",
        job("fit", design, model, people),
        din(design, model, people),
    )


def million() -> Iterator[tuple[str, Row, Row]]:
    for model in ("dina", "pinc", "ho-pinc"):
        yield against_din("30x5", model, 10**6)


def attributes() -> Iterator[tuple[str, Row, Row]]:
    yield against_din("60x15", "pinc", 200_000)


def scoring() -> Iterator[tuple[str, Row, Row]]:
    for model in ("pinc", "ho-pinc"):
        job("prepare", "30x5", model, 10**6)
        both = job("score", model)
        yield f"{model}, 1,000,000 scored; bare matrix products", both, {"seconds": both["bare"]}
        yield f"{model}, 1,000,000 scored by auto", both | both["auto"], {}
        yield f"{model}, one examinee", both | both["one"], {}


def streaming() -> Iterator[tuple[str, Row, Row]]:
    for model in ("pinc", "ho-pinc"):
        for people in (10**6, 10**7):
            job("prepare", "30x5", model, people)
        yield f"{model}, 10,000,000 from Parquet; 1,000,000", job("stream", model, 10**7), job("stream", model, 10**6)


def banks() -> Iterator[tuple[str, Row, Row]]:
    def bank(*design: object) -> Row:
        job("prepare_bank", *design)
        return job("bank", *design)

    for model in ("pinc", "ho-pinc"):
        yield f"{model}, 200,000 × 50 of 2,000, K = 20; of 200", bank(model, 2000, 20), bank(model, 200, 20)
        yield f"{model}, 200,000 × 50 of 20,000, K = 200", bank(model, 20_000, 200), {}


GROUPS = {group.__name__: group for group in (ecpe, million, attributes, scoring, streaming, banks)}


def describe(row: Row) -> str:
    parts = {"seconds": "{:.4g} s", "GB": "{:.2f} GB", "accuracy": "{}"}
    return ", ".join(form.format(row[name]) for name, form in parts.items() if name in row)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=GROUPS)
    print(f"On {len(os.sched_getaffinity(0))} cores")
    for name in parser.parse_args().only:
        for title, ours, other in GROUPS[name]():
            lines = [title, f"  pincvi: {describe(ours)}", *[f"  beside: {describe(other)}"] * bool(other)]
            if "seconds" in ours and "seconds" in other:
                lines.append(f"  the time beside is {other['seconds'] / ours['seconds']:.3g} × pincvi's")
            print("\n".join(lines), flush=True)


if __name__ == "__main__":
    main()
