"""HO-PINC by NumPyro's NUTS on the joint model: one chain of 500 + 1,000 draws."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from jax import nn, random
from jax import numpy as jnp
from numpyro.infer import MCMC, NUTS


def model(responses: jnp.ndarray, q: jnp.ndarray) -> None:
    with numpyro.plate("item", q.shape[0]):
        slip = numpyro.sample("slip", dist.Uniform())
        guess = numpyro.deterministic("guess", (1 - slip) * numpyro.sample("share", dist.Uniform()))
    with numpyro.plate("attribute", q.shape[1]):
        slope, intercept = numpyro.sample("slope", dist.HalfNormal(2)), numpyro.sample("intercept", dist.Normal(0, 2))
    theta = numpyro.sample("theta", dist.Normal().expand([len(responses), 1]))
    product = jnp.exp(nn.log_sigmoid(slope * theta - intercept) @ q.T)
    numpyro.sample("responses", dist.Bernoulli(guess + (1 - slip - guess) * product), obs=responses)


def posterior(responses: pd.DataFrame, q: pd.DataFrame) -> pd.DataFrame:
    """Means and SDs, named as in `Fit.parameters`."""
    mcmc = MCMC(NUTS(model), num_warmup=500, num_samples=1000, progress_bar=False)
    mcmc.run(random.key(0), *(jnp.array(table.to_numpy(np.float32)) for table in (responses, q)))
    labels = {"slip": q.index, "guess": q.index, "slope": q.columns, "intercept": q.columns}
    draws = {
        f"{name}[{label}]": column
        for name in labels
        for label, column in zip(labels[name], np.asarray(mcmc.get_samples()[name]).T, strict=True)
    }
    return pd.DataFrame(draws).agg(["mean", "std"]).T.rename(columns={"std": "sd"})
