"""Every population and rule, by the name that commands and saved files use."""

from pincvi.models.correlated import Correlated
from pincvi.models.estimated_beta import EstimatedBeta
from pincvi.models.higher_order import HigherOrder
from pincvi.models.higher_order_binary import HigherOrderBinary
from pincvi.models.independent_beta import IndependentBeta
from pincvi.models.population import Population
from pincvi.models.rules import Conjunctive, Disjunctive, Rule
from pincvi.models.saturated import Saturated

POPULATIONS: dict[str, type[Population]] = {
    kind.name: kind for kind in (IndependentBeta, EstimatedBeta, HigherOrder, Correlated, Saturated, HigherOrderBinary)
}
RULES: dict[str, Rule] = {rule.name: rule for rule in (Conjunctive(), Disjunctive())}
