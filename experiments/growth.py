"""Bias and coverage of latent regression and of growth, over simulations of 5,000 people.

    python experiments/growth.py [--models default dina ...] [--studies slopes gain ...] [--replications 20]

Each replication calibrates the test on its own autumn sitting. Fits and results are kept under experiments/results/, so
an interrupted run resumes. Delete that folder after changing the library.
"""

import argparse
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import pandas as pd
from common import RESULTS, kept, report, rms, timed
from designs import Form
from scipy import stats
from scipy.special import expit, ndtr

import pincvi

PEOPLE, SCHOOLS, MANY = 5000, 200, 400_000
EFFECTS = pd.Series({"ses": 0.5, "private": 0.3})
FORM = Form.draw(30, 4, 0)
BANK = Form.draw(48, 4, 1)  # of which two forms of 32 share 16 items
ATTRIBUTES = FORM.q.shape[1]
VALUES = 20


@dataclass(frozen=True)
class Cohort:
    """Its `level` is on the model's scale. Under ho-pinc one trait decides it, and otherwise it correlates."""

    model: str
    persons: pd.DataFrame
    level: np.ndarray

    @classmethod
    def draw(cls, model: str, people: int, seed: int, school_sd: float = 0) -> "Cohort":
        rng, school = np.random.default_rng([1, seed]), np.arange(people) % (people * SCHOOLS // PEOPLE)
        ses, private, effect = (each[school] for each in rng.standard_normal((3, school.max() + 1)))
        ses = 0.5 * ses + 0.866 * rng.standard_normal(people)
        persons = pd.DataFrame({"ses": ses, "private": (private + 0.5 * ses > 0.6).astype(int), "school": school})
        noise = rng.standard_normal((people, 1)) * 0.6 + rng.standard_normal((people, cls.traits(model))) * 0.6
        centre = (persons[EFFECTS.index] @ EFFECTS).to_numpy() + school_sd * effect
        return cls(model, persons, centre[:, None] + noise + np.linspace(-0.5, 0.1, ATTRIBUTES))

    @staticmethod
    def traits(model: str) -> int:
        return 1 if model == "ho-pinc" else ATTRIBUTES

    def mastery(self, change: np.ndarray | float = 0) -> np.ndarray:
        level = self.level + change
        return {"ho-pinc": expit(1.5 * level), "dina": 1.0 * (level > 0)}.get(self.model, ndtr(level))

    def gains(self, mean: float, sd: float, seed: int, shared: float = 0) -> np.ndarray:
        """On the model's scale. `shared` is the correlation between attributes."""
        rng, people = np.random.default_rng([2, seed]), len(self.level)
        own, common = rng.standard_normal((people, self.traits(self.model))), rng.standard_normal((people, 1))
        return mean + sd * (np.sqrt(1 - shared) * own + np.sqrt(shared) * common)


def sit(form: Form, mastery: np.ndarray, *seed: int) -> pd.DataFrame:
    slip, guess = form.truth.to_numpy().T
    right = guess + (1 - slip - guess) * np.exp(np.log(mastery.clip(1e-12)) @ form.q.to_numpy().T)
    answers = np.random.default_rng([3, *seed]).random(right.shape) < right
    return pd.DataFrame(answers.astype(np.int8), pd.RangeIndex(len(right), name="id"), form.q.index)


def calibrated(name: str, model: str, responses: pd.DataFrame, form: Form, **options: object) -> pincvi.Fit:
    if not (path := RESULTS / f"growth_{name}.pincvi").exists():
        RESULTS.mkdir(exist_ok=True)
        pincvi.fit(responses, form.q, model=None if model == "default" else model, **options).save(path)
    return pincvi.load(path)


def autumn(model: str, seed: int) -> tuple[Cohort, pd.DataFrame, pincvi.Fit]:
    cohort = Cohort.draw(model, PEOPLE, seed)
    responses = sit(FORM, cohort.mastery(), seed)
    return cohort, responses, calibrated(f"{model}_{seed}", model, responses, FORM)


def rows(of: str, estimate: object, truth: object, se: object, degrees: object = np.inf) -> pd.DataFrame:
    """With 95% intervals."""
    estimate, truth, se = (np.ravel(each) for each in np.broadcast_arrays(estimate, truth, se))
    covered = abs(estimate - truth) < np.ravel(stats.t.ppf(0.975, degrees)) * se
    return pd.DataFrame(
        {"of": of, "truth": truth, "error": estimate - truth, "z": (estimate - truth) / se, "covered": covered}
    )


def figure(of: str, value: float) -> pd.DataFrame:
    return pd.DataFrame({"of": [of], "value": value, **dict.fromkeys(["truth", "error", "z", "covered"], np.nan)})


def least_squares(persons: pd.DataFrame, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Slopes (term, column), and their variances by White's formula."""
    terms = np.column_stack([np.ones(len(values)), persons[EFFECTS.index]])
    hat = np.linalg.pinv(terms)
    return (hat @ values)[1:], (hat**2 @ (values - terms @ (hat @ values)) ** 2)[1:]


@cache
def true_slopes(model: str, school_sd: float) -> tuple[np.ndarray, np.ndarray]:
    """The average marginal effects (term, attribute), and the slopes of least squares."""
    cohort = Cohort.draw(model, MANY, 0, school_sd)
    private, step = cohort.persons[["private"]].to_numpy(), 0.2
    by_ses = (cohort.mastery(EFFECTS["ses"] * step) - cohort.mastery(-EFFECTS["ses"] * step)) / (2 * step)
    by_sector = cohort.mastery(EFFECTS["private"] * (1 - private)) - cohort.mastery(-EFFECTS["private"] * private)
    return np.stack([by_ses.mean(0), by_sector.mean(0)]), least_squares(cohort.persons, cohort.mastery())[0]


def regression_rows(table: pd.DataFrame, model: str, school_sd: float = 0) -> list[pd.DataFrame]:
    table, found = table.loc[FORM.q.columns], []
    for (term, effect), change in zip(EFFECTS.items(), true_slopes(model, school_sd)[0], strict=True):
        own = table.xs(term, level="term")
        found += [rows(f"{term}, probit", own["effect"], effect, own["se"])] * (model == "default")
        found.append(rows(f"{term}, mastery", own["mastery_change"], change, own["mastery_se"]))
    return found


def slopes(model: str, seed: int) -> list[pd.DataFrame]:
    cohort, responses, fit = autumn(model, seed)
    covariates = cohort.persons[EFFECTS.index]
    found = regression_rows(pincvi.regress(fit, responses, covariates=covariates, seed=seed), model)
    for name, given in (("conditioned", covariates), ("unconditioned", None)):
        values = fit.plausible_values(responses, covariates=given, count=VALUES, seed=seed).filter(regex="^A")
        slope, variance = (each.reshape(2, VALUES, -1) for each in least_squares(cohort.persons, values.to_numpy()))
        between = (1 + 1 / VALUES) * slope.var(1, ddof=1)  # Rubin's rules
        total = variance.mean(1) + between
        each = zip(
            EFFECTS.index,
            slope.mean(1),
            true_slopes(model, 0)[1],
            total**0.5,
            (VALUES - 1) * (total / between) ** 2,
            strict=True,
        )
        found += [rows(f"{term}, {name} values", *rest) for term, *rest in each]
    return found


def survey(model: str, seed: int) -> list[pd.DataFrame]:
    """New people in schools that differ. Weights undo a selection that favours the able."""
    fit, cohort = autumn(model, seed)[2], Cohort.draw(model, 2 * PEOPLE, 1000 + seed, 0.4)
    chance = expit(cohort.level.mean(1)).clip(0.2, 0.8)
    chosen = np.random.default_rng([4, seed]).random(len(chance)) < chance
    responses, persons = sit(FORM, cohort.mastery(), seed, 1)[chosen], cohort.persons.assign(weight=1 / chance)
    design = {"persons": persons, "weights": "weight", "cluster": "school", "seed": seed}
    found = regression_rows(pincvi.regress(fit, responses, covariates=list(EFFECTS.index), **design), model, 0.4)
    many = Cohort.draw(model, MANY, 0, 0.4)
    truth = pd.DataFrame(many.mastery()).groupby(many.persons["private"]).mean().to_numpy()
    means = pincvi.summarise(fit, responses, group="private", covariates=["ses"], **design).loc["1"].loc[FORM.q.columns]
    return [*found, rows("summarise, difference", means["difference"], truth[1] - truth[0], means["difference_se"])]


def short(model: str, seed: int) -> list[pd.DataFrame]:
    """On half as many items."""
    cohort, form = Cohort.draw(model, PEOPLE, seed), Form.draw(15, ATTRIBUTES, 0)
    fit = calibrated(f"{model}_short_{seed}", model, responses := sit(form, cohort.mastery(), seed), form)
    return regression_rows(pincvi.regress(fit, responses, covariates=cohort.persons[EFFECTS.index], seed=seed), model)


def schools(model: str, seed: int) -> list[pd.DataFrame]:
    """Twelve schools of 50 differ. Two of them, or six, have a programme that does nothing."""
    fit, cohort, school = autumn(model, seed)[2], Cohort.draw(model, 600, 2000 + seed), np.arange(600) // 50
    responses = sit(FORM, cohort.mastery(np.random.default_rng([6, seed]).normal(0, 0.3, (12, 1))[school]), seed, 4)
    tables = {
        count: pincvi.regress(fit, responses, covariates={"in": school < count}, cluster=school) for count in (2, 6)
    }
    return [figure(f"p < 0.05, for {count} schools", each["p"].lt(0.05).mean()) for count, each in tables.items()]


def growth_rows(growth: pincvi.Growth, true: np.ndarray, expected: np.ndarray) -> list[pd.DataFrame]:
    """`true` is each person's gain, and `expected` the population's."""
    true, (lower, upper), changes = true[growth.gain.index], growth.interval(0.9), growth.classify()
    wrong = (changes.eq("grew") & (true <= 0)) | (changes.eq("declined") & (true >= 0))
    return [
        rows("cohort's gain", growth.cohort["mean"], expected, growth.cohort["se"]),
        figure("people's 90% coverage", ((lower <= true) & (true <= upper)).mean(axis=None)),
        figure("people's RMSE", rms(growth.gain - true)),
        figure("told of a change, by attribute", changes.isin(["grew", "declined"]).mean(axis=None)),
        figure("told wrongly of any change", wrong.any(axis=1).mean()),
    ]


@cache
def true_gain(model: str, *gain: float) -> np.ndarray:
    cohort = Cohort.draw(model, MANY, 0)
    return (cohort.mastery(cohort.gains(*gain[:2], 0, *gain[2:])) - cohort.mastery()).mean(0)


def gain(mean: float, sd: float, shared: float, model: str, seed: int, people: int = PEOPLE) -> list[pd.DataFrame]:
    """A tenth of the people miss the spring, and more of the weak than of the able. As many miss the autumn."""
    cohort, first, fit = autumn(model, seed)
    later, rng = cohort.mastery(cohort.gains(mean, sd, seed, shared)), np.random.default_rng([5, seed])
    first, second, lot = first[:people], sit(FORM, later, seed, 2)[:people], rng.random(people)
    first, second = first[lot < 0.9], second[lot > np.where(first.mean(axis=1) < 0.45, 0.15, 0.04)]
    growth, true = pincvi.growth(fit, {"autumn": first, "spring": second}, seed=seed), later - cohort.mastery()
    separate = (fit.score(second).mean - fit.score(first).mean).dropna()
    return [
        *growth_rows(growth, true, true_gain(model, mean, sd, shared)),
        figure("RMSE of those who sat both", rms(growth.gain.loc[separate.index] - true[separate.index])),
        figure("RMSE of their separate scores", rms(separate - true[separate.index])),
    ]


def some(model: str, seed: int) -> list[pd.DataFrame]:
    """A fifth of the people stand still, so gains are far from normal."""
    (cohort, first, fit), still = autumn(model, seed), np.arange(PEOPLE) % 5 == 0
    later = cohort.mastery(0.8 * ~still[:, None])
    growth = pincvi.growth(fit, {"autumn": first, "spring": sit(FORM, later, seed, 2)}, seed=seed)
    told = figure("of those who stood still, told of a change", growth.classify()[still].ne("unclear").mean(axis=None))
    return [*growth_rows(growth, later - cohort.mastery(), 0.8 * true_gain(model, 0.8, 0, 0)), told]


def three(model: str, seed: int) -> list[pd.DataFrame]:
    """Each person keeps their own pace, and the second sitting also has noise of its own."""
    cohort, first, fit = autumn(model, seed)
    pace = cohort.gains(0.25, 0.2, seed, 0.5)
    middle, last = cohort.mastery(pace + cohort.gains(0, 0.2, 1000 + seed)), cohort.mastery(2 * pace)
    sittings = {"autumn": first, "winter": sit(FORM, middle, seed, 3), "spring": sit(FORM, last, seed, 2)}
    return growth_rows(
        pincvi.growth(fit, sittings, seed=seed), last - cohort.mastery(), true_gain(model, 0.5, 0.4, 0.5)
    )


def groups(model: str, seed: int) -> list[pd.DataFrame]:
    """Half of the people gain, and the others do not. Two classes of 25 and two schools of 200 stand apart."""
    cohort, first, fit = autumn(model, seed)
    kind = np.searchsorted([50, 450], np.arange(PEOPLE), "right")
    treated, gained = np.arange(PEOPLE) % 2, true_gain(model, 0.5, 0.3, 0)
    second = sit(FORM, cohort.mastery(cohort.gains(0.5, 0.3, seed) * treated[:, None]), seed, 2)
    group = pd.Series([f"{'cse'[one]}{other}" for one, other in zip(kind, treated, strict=True)])
    table = pincvi.growth(fit, {"autumn": first, "spring": second}, group=group, seed=seed).groups
    return [
        rows(f"group of {own['people'].iloc[0]:,}", own["mean"], gained * int(label[1]), own["se"])
        for label, own in table.drop("(all)").groupby("group")
    ]


def linked(model: str, seed: int) -> list[pd.DataFrame]:
    cohort, number = Cohort.draw(model, PEOPLE, seed), np.arange(len(BANK.q)) // ATTRIBUTES % 3
    later, old, new = cohort.mastery(cohort.gains(0.5, 0.3, seed)), BANK[number != 0], BANK[number != 1]
    sittings = {"autumn": sit(old, cohort.mastery(), seed), "spring": sit(new, later, seed, 2)}
    fits = {"autumn": calibrated(f"{model}_old_{seed}", model, sittings["autumn"], old)}
    fits["spring"] = calibrated(f"{model}_new_{seed}", model, sittings["spring"], new, anchors=fits["autumn"])
    return growth_rows(
        pincvi.growth(fits, sittings, seed=seed), later - cohort.mastery(), true_gain(model, 0.5, 0.3, 0)
    )


STUDIES: dict[str, Callable[[str, int], list[pd.DataFrame]]] = {
    "slopes": slopes,
    "survey": survey,
    "short": short,
    "schools": schools,
    "gain": partial(gain, 0.5, 0.3, 0),
    "wide": partial(gain, 0.4, 0.6, 0.6),
    "none": partial(gain, 0, 0, 0),
    "class": partial(gain, 0.5, 0.3, 0, people=30),
    "class_none": partial(gain, 0, 0, 0, people=30),
    "some": some,
    "three": three,
    "groups": groups,
    "linked": linked,
}


def replication(study: str, model: str, seed: int) -> pd.DataFrame:
    def work() -> dict[str, np.ndarray]:
        with warnings.catch_warnings(record=True, action="always") as caught:
            tables, seconds = timed(STUDIES[study], model, seed)
        unsettled = figure(
            "estimates that did not converge", sum("estimate of the pop" in str(each) for each in caught)
        )
        table = pd.concat([*tables, unsettled, figure("seconds, with any fit", seconds)])
        return {name: column.to_numpy(str if name == "of" else float) for name, column in table.items()}

    return pd.DataFrame(kept(f"growth_{study}_{model}_{seed}", work))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--models", nargs="+", default=["default", "ho-pinc", "dina"])
    parser.add_argument("--studies", nargs="+", choices=STUDIES, default=STUDIES)
    parser.add_argument("--replications", type=int, default=20)
    options = parser.parse_args()
    for model in options.models:
        for study in options.studies:
            found = pd.concat(replication(study, model, seed) for seed in range(options.replications))
            table = found.groupby("of", sort=False).agg(
                truth=("truth", "mean"),
                bias=("error", "mean"),
                rmse=("error", rms),
                worst=("error", lambda each: each.abs().max()),
                coverage=("covered", "mean"),
                rms_z=("z", rms),
                mean=("value", "mean"),
                least=("value", "min"),
                most=("value", "max"),
            )
            report(f"{study}, {model}", table.round(4).reset_index().astype(object).fillna(""))


if __name__ == "__main__":
    main()
