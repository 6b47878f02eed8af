import examples
import numpy as np
import pandas as pd
import pytest

import pincvi

KEY = "abcdabcdabcdabc"
ANSWERS = ["a", "C", "9", "d", "b", "b", "7", "d", "a", "a", "c", "a", "a", None, None]
SCORED = np.array([1, 0, 0, 1, 1, np.nan, np.nan, 1, 1, 0, 1, 0, 1, np.nan, np.nan])


@pytest.mark.parametrize("kind", ["pinc-bank", "pinc", "ho-dina"])
def test_effects_are_exact_and_scores_are_those_reported(kind):
    fit = examples.saved(kind).with_coding(key=KEY, omitted=9, not_administered=7, trailing=True)
    fit = pincvi.revise(fit, credit="item_5", drop="item_6").with_cuts((0.45, 0.65))
    responses = pd.DataFrame([list(KEY), ANSWERS], ["x", "y"], fit.q.index)
    found = pincvi.explain(fit, responses, "y")

    assert found.answers.iloc[[1, 2, 4, 5, 6, 14]].values.tolist() == [
        ["c", "b", "wrong", "wrong", ""],
        ["9", "c", "omitted", "wrong", ""],
        ["b", "a", "wrong", "right", "credited"],
        ["b", "b", "right", "missing", "dropped"],
        ["7", "c", "not administered", "missing", ""],
        ["", "c", "not reached", "missing", ""],
    ]
    own = np.eye(15, dtype=bool)
    exact = examples.exact_means(fit, np.r_[[SCORED], np.where(own, np.nan, SCORED), np.where(own, 1, SCORED)])
    np.testing.assert_allclose(found.effects, exact[0] - exact[1:16], atol=1e-4)
    np.testing.assert_allclose(found.if_right, (exact[16:] - exact[0])[[1, 2, 9, 11, 13, 14]], atol=1e-4)

    scores, table = fit.score(responses), found.attributes
    np.testing.assert_allclose(table["mean"], scores.mean.loc["y"], atol=1e-6)
    np.testing.assert_allclose(table[["from_lower", "from_upper"]], table[["mean"]].to_numpy() - [0.45, 0.65])
    assert table["class"].tolist() == scores.classify().loc["y"].tolist()
    assert "Omitted: 1, counted as wrong." in str(found)
    assert "Not reached: 2, counted as missing." in str(found)


def test_people_of_long_tables_and_groups_are_explained():
    fit = examples.saved("free-pinc-linked")
    group = fit.group_means.index[-1][0]
    long = pd.DataFrame({"person": [7, 7, 8], "item": ["item_3", "item_1", "item_1"], "response": [1, 0, None]})
    found = pincvi.explain(fit, long.assign(sex=group), "7", group="sex")
    assert found.answers["counted"].to_dict() == {"item_1": "wrong", "item_3": "right"}
    np.testing.assert_allclose(found.attributes["mean"], fit.score(long, group=2 * [group]).mean.loc[7], atol=1e-6)
    assert "0 items count as right, and 0 as wrong" in str(pincvi.explain(fit, long, 8))
    with pytest.raises(pincvi.InputError, match="no person '9'"):
        pincvi.explain(fit, long, 9)
