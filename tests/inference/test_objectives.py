"""Each objective's gradient, against the exact gradient of what it claims to ascend."""

import numpy as np
import oracle
import pytest
import torch
from examples import GUESS, SLIP, Q, rms, signs, slow

import pincvi
from pincvi.guides.encoder import Encoder
from pincvi.inference.stages.objectives import person_objective

ONE = np.ones((4, 1))  # four items and one attribute, so that expectations are sums
ANSWERS = np.array([1, 1, 0, 1])
COPIES = 200_000


class Constant(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.logs = torch.nn.Parameter(torch.tensor([2.0, 2.5]).log())

    def forward(self, responses):
        return self.logs.expand(len(responses), -1)


def exact(objective, logs, constrained):
    """What the parameters ascend, and what the guide does; with two particles."""
    nodes, volume = (torch.tensor(part) for part in oracle.beta_nodes(1, count=200))
    right = constrained[4:] + (1 - constrained[:4] - constrained[4:]) * nodes
    joint = torch.where(torch.tensor(ANSWERS == 1), right, 1 - right).prod(1)
    guide = torch.distributions.Beta(*logs.double().exp()).log_prob(nodes[:, 0]).exp()
    chance, ratio = volume * guide, joint / guide
    if objective == "elbo":
        return 2 * [chance @ ratio.log()]
    bound = chance @ ((ratio + ratio[:, None]) / 2).log() @ chance
    share = (chance[:, None] * chance * ratio / (ratio + ratio[:, None])).detach()
    return bound, bound if objective == "iwae" else 2 * (share * guide.log()).sum()


@pytest.mark.parametrize("objective", ["elbo", "iwae", "wake"])
def test_gradients_are_unbiased(objective):
    program, network = pincvi.Model(population=pincvi.IndependentBeta()).pyro_model(ONE), Constant()
    constrained = torch.tensor(np.concatenate([SLIP[:4], GUESS[:4]]), requires_grad=True)
    torch.manual_seed(0)
    people = signs(ANSWERS).expand(COPIES, -1)
    surrogate, bound = person_objective(
        objective, program, Encoder(program, network), program.layout.split(constrained), people, 2
    )
    for_parameters, for_guide = exact(objective, network.logs, constrained)
    assert bound.mean().item() == pytest.approx(for_parameters.item(), abs=0.005)
    for wanted, leaf in ((for_parameters, constrained), (for_guide, network.logs)):
        ours, theirs = (torch.autograd.grad(each, leaf, retain_graph=True)[0] for each in (surrogate.mean(), wanted))
        torch.testing.assert_close(ours, theirs, rtol=0.01, atol=0.006)


@pytest.mark.parametrize(("model", "objective"), [("pinc", "elbo"), slow("ho-pinc", "wake")])
def test_minibatch_svi_alone_comes_near_the_tuned_fit(model, objective, small):
    responses, tuned = small(model)
    plain = small(model, objective=objective, steps=1200)[1]
    assert set(plain.history["stage"]) == {"minibatch"}
    assert rms((plain.parameters["mean"] - tuned.parameters["mean"]) / tuned.parameters["sd"]) < 0.6
    assert rms(plain.score(responses, method="amortized").mean - tuned.score(responses).mean) < 0.03
    blanked = responses[:200].mask(np.arange(len(Q)) < np.full((200, 1), 9))
    assert rms(plain.score(blanked).mean - plain.score(blanked, method="exact").mean) < 0.003
