"""PINC in JAGS, the paper's software."""

import subprocess
import tempfile
import time
from pathlib import Path

import pandas as pd

MODEL = """model {
  for (i in 1:I) {
    slip[i] ~ dunif(0, 1)
    guess[i] ~ dunif(0, 1 - slip[i])
  }
  for (n in 1:N) {
    for (k in 1:K) { mastery[n, k] ~ dbeta(1, 1) }
    for (i in 1:I) {
      y[n, i] ~ dbern(guess[i] + (1 - slip[i] - guess[i]) * prod(mastery[n, needs[i, 1:count[i]]]))
    }
  }
}"""
_SHORT, _LONG = 10, 110  # iterations; the difference leaves out compiling and adapting


def seconds_an_iteration(responses: pd.DataFrame, q: pd.DataFrame) -> float:
    def matrix(values: pd.DataFrame) -> str:
        return f"structure(c({', '.join(map(str, values.to_numpy().T.ravel()))}), .Dim = c{values.shape})"

    needs = pd.DataFrame((-q.to_numpy()).argsort(1, kind="stable") + 1)
    data = {"N": len(responses), "I": len(q), "K": q.shape[1], "count": f"c{tuple(q.sum(axis=1).tolist())}"}
    data |= {"y": matrix(responses), "needs": matrix(needs)}
    seconds = []
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "model").write_text(MODEL)
        Path(folder, "data").write_text("".join(f'"{name}" <- {value}\n' for name, value in data.items()))
        for count in (_SHORT, _LONG):
            commands = f'model in "model"\ndata in "data"\ncompile\ninitialize\nadapt 20\nupdate {count}\nexit\n'
            Path(folder, "commands").write_text(commands)
            start = time.perf_counter()
            subprocess.run(["jags", "commands"], cwd=folder, check=True, stdout=subprocess.DEVNULL)
            seconds.append(time.perf_counter() - start)
    return (seconds[1] - seconds[0]) / (_LONG - _SHORT)
