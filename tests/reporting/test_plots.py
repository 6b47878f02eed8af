import examples
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import pincvi
from pincvi import plots


@pytest.fixture(scope="module")
def found(small):
    responses, fit = small("pinc")
    return pincvi.assess(fit, responses)


@pytest.fixture
def ax():
    return Figure().subplots()


def test_items_show_guess_and_one_less_slip_with_their_intervals(found, ax):
    assert plots.items(found.fit, level=0.8, ax=ax) is ax
    items, bounds = found.fit.items, found.fit.item_intervals(0.8)
    np.testing.assert_allclose([line.get_xdata() for line in ax.lines], [items["guess"], 1 - items["slip"]])
    np.testing.assert_allclose(np.array(ax.collections[0].get_segments())[..., 0], bounds.filter(like="guess"))


def test_an_items_dots_lie_along_its_curve(found, ax):
    plots.item_curve(found, "i02", ax=ax)
    x, y = np.asarray(ax.collections[0].get_offsets()).T
    assert examples.rms(y - np.interp(x, *ax.lines[0].get_data())) < 0.05


def test_a_profile_marks_the_persons_means(found, ax):
    plots.profile(found.scores, 7, ax=ax)
    np.testing.assert_allclose(np.array(ax.collections[-1].get_segments())[:, 0, 0], found.scores.mean.loc[7])
    with pytest.raises(pincvi.InputError, match="no person 'x'"):
        plots.profile(found.scores, "x", ax=ax)


def test_residuals_totals_mastery_and_convergence_show_their_tables(found):
    heat, totals, mastery, steps = Figure().subplots(4)
    assert plots.residuals(found, ax=heat).images[0].get_array()[4, 1] == found.pairs["residual"]["i02", "i05"]
    np.testing.assert_array_equal(plots.totals(found, ax=totals).lines[0].get_ydata(), found.totals["observed"])
    heights, edges, baseline = plots.mastery(found.scores, ax=mastery).patches[-1].get_data()
    assert np.average(edges[1:] - 0.0125, weights=baseline - heights) == pytest.approx(
        found.scores.mean["borrow"].mean(), abs=0.003
    )
    history = found.fit.history.query("measure == 'objective per person'")
    np.testing.assert_array_equal(
        plots.convergence(found.fit, stage="minibatch", ax=steps).lines[0].get_ydata(), history["value"]
    )


def test_svi_against_nuts_has_a_point_for_each_parameter(ax):
    table = pd.DataFrame({"error": [0.1, -0.2], "sd_ratio": [0.9, 1.1]}, ["slip[a]", "guess[a]"])
    plots.validation(pincvi.Validation(table, table, table, None, 1, 1, 0), ax=ax)
    assert {line.get_label(): line.get_xydata().tolist() for line in ax.lines[2:]} == {
        "slip": [[0.1, 0.9]],
        "guess": [[-0.2, 1.1]],
    }
