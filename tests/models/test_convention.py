"""Programs and guides that break the convention are refused before any training, with the site's name."""

import examples
import pyro
import pyro.distributions as dist
import pytest
import torch
from examples import Q
from programs import LogitNormal, observe, unit

import pincvi

RESPONSES = examples.simulate("pinc", 50).responses


def beta(q):
    return dist.Beta(1.0, 1.0).expand([q.shape[1]]).to_event(1)


def program(person=None, answer=observe, plate="person", size=None, before=lambda: None):
    def program(responses, q):
        before()
        slip = pyro.sample("slip", unit(len(q)))
        with pyro.plate(plate, size or len(responses), dim=-1):
            mastery = person(q) if person else pyro.sample("mastery", beta(q))
            answer(responses, 0.01 + 0.98 * (1 - slip) * (mastery.log() @ q.T).exp())

    return program


def unmasked(responses, right):
    pyro.sample("responses", dist.Bernoulli(right).to_event(1), obs=responses.nan_to_num())


def with_factor(value):
    def person(q):
        pyro.factor("penalty", value(mastery := pyro.sample("mastery", beta(q))))
        return mastery

    return person


def with_site(name, distribution):
    return lambda q: (pyro.sample(name, distribution), pyro.sample("mastery", beta(q)))[1]


def centred_on_the_data(responses, q):
    pyro.sample("centre", dist.Normal(responses.nanmean(), 0.1))
    program()(responses, q)


def refuse(model, **options):
    def trained(entry):
        pytest.fail("The training began.")

    with pytest.raises(pincvi.InputError) as refusal:
        pincvi.fit(RESPONSES, Q, model=model, callback=trained, **options)
    return refusal


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (program(plate="people"), "no site in a plate 'person'"),
        (program(size=1), "after site 'mastery'|must hold the rows"),
        (program(lambda q: pyro.sample("skill", beta(q))), "no site 'mastery'.*pyro.deterministic"),
        (program(lambda q: pyro.sample("mastery", beta(q[:, :1])).expand(-1, 3)), r"'mastery' has the shape \(7, 1\)"),
        (program(lambda q: pyro.sample("mastery", dist.Beta(1.0, 1.0).expand([3]))), "site mastery.*to_event"),
        (program(lambda q: pyro.sample("mastery", dist.Gamma(9.0, 1.0).expand([3]).to_event(1))), "outside 0 to 1"),
        (program(lambda q: pyro.sample("mastery", dist.Bernoulli(0.5).expand([3]).to_event(1))), "'responses'.*NaN"),
        (program(answer=lambda *_: None), "observes no site 'responses'"),
        (program(answer=unmasked), "'responses' does not count each answer once and leave out each NaN"),
        (program(answer=lambda responses, right: observe(responses, 2 + right)), "'responses' has chances that are"),
        (program(with_factor(lambda mastery: (-mastery[..., 0]).log())), "'penalty' has a value or a density that is"),
        (program(with_factor(lambda mastery: mastery[:, 0])), "broadcast over a leading axis"),
        (program(with_factor(lambda mastery: (mastery - mastery.mean()).square().sum(-1))), "number of particles"),
        (program(with_site("count", dist.Poisson(1.0))), "'count' is neither continuous nor"),
        (program(with_site("flags", dist.Bernoulli(0.5).expand([40]).to_event(1))), "'flags' takes .* the limit"),
        (program(before=lambda: pyro.param("weight", torch.ones(()))), "'weight' is a pyro.param"),
        (program(with_factor(lambda mastery: mastery[..., 0] * torch.nn.Parameter(torch.ones(())))), "nn.Parameter"),
        (centred_on_the_data, "'centre' stands outside the plate 'person', but depends on the responses"),
        (lambda responses: None, r"function of \(responses, q\)"),
    ],
)
def test_a_faulty_program_is_named(function, message):
    refuse(pincvi.Model.from_pyro(function)).match(message)
    assert "weight" not in pyro.get_param_store()


def test_a_function_is_no_model():
    refuse(program()).match(r"Model\.from_pyro")


class Faulty(LogitNormal):
    def __init__(self, name, make):
        super().__init__()
        self.name, self.make = name, make

    def forward(self, responses):
        with pyro.plate("person", len(responses), dim=-1):
            pyro.sample(self.name, self.make(self.layers, responses).to_event(1))


def betas(layers, responses):
    return dist.Beta(*layers(responses).exp().chunk(2, -1))


@pytest.mark.parametrize(
    ("guide", "message"),
    [
        (Faulty("skill", betas), "site 'skill' is no site of a person"),
        (Faulty("mastery", betas), "density is NaN.*nan_to_num"),
        (Faulty("mastery", lambda layers, y: dist.Normal(layers(y.nan_to_num())[:, :3], 1)), "another range"),
        (LogitNormal(attributes=2), "has another shape"),
        (LogitNormal(items=5), "The guide failed"),
        (betas, "Cannot train this function as a guide"),
    ],
)
def test_a_faulty_guide_is_named(guide, message):
    refuse("pinc", guide=guide).match(message)
