import examples
import numpy as np
import pandas as pd
from examples import Q

import pincvi

RESPONSES = examples.simulate("ho-dina", 800, missing=0.1).responses


def test_the_figures_are_the_textbooks_in_any_batches(tmp_path, monkeypatch):
    monkeypatch.setattr("pincvi.data.formats.text._BLOCK", 9000)
    RESPONSES.to_csv(tmp_path / "r.csv", sep=";")
    result = pincvi.check(tmp_path / "r.csv", Q)
    rest = [RESPONSES[item].corr(RESPONSES.drop(columns=item).mean(axis=1)) for item in Q.index]
    expected = np.transpose([RESPONSES.count(), RESPONSES.isna().mean(), RESPONSES.mean(), rest])
    np.testing.assert_allclose(result.items.iloc[:, :4], expected, atol=1e-6)
    assert (result.people, result.findings) == (800, {})
    assert "semicolons, with its header on line 1" in str(result)


def test_a_miskey_is_found_with_the_option_that_was_meant():
    others = np.random.default_rng(0).choice(list("bcd"), RESPONSES.shape)
    raw = pd.DataFrame(np.where(RESPONSES == 1, "a", others), columns=Q.index).mask(RESPONSES.isna().to_numpy())
    findings = pincvi.check(raw, Q, coding=pincvi.Coding(key="aaaadaaaaaaaa")).findings
    assert list(findings) == ["likely miskeys"]
    assert findings["likely miskeys"].endswith(
        "item 'i05' right did worse on the others. Check its key. On 'i05' the ablest chose 'a'."
    )


def test_faults_of_the_design_are_named():
    booklets = RESPONSES.mask((RESPONSES.index % 2 == 0)[:, None] == (Q.index < "i07")).assign(i13=np.nan)
    booklets.loc[:, "i01"], booklets.loc[5] = booklets["i01"] * 0, np.nan
    q = Q.assign(twin=Q["add"], rare=(Q.index == "i13").astype(int))
    findings = pincvi.check(booklets, q).findings
    expected = {
        "untaken items": "'i13'",
        "constant items": "'i01'",
        "empty people": "1 of the people answered nothing, and will get no class: 5.",
        "unconnected booklets": "2 sets that nobody's answers join: 'i01', 'i02', 'i03' and 3 more; 'i07'",
        "duplicate attributes": "'add', 'twin'",
        "few items": "attribute 'rare',",
        "no item of its own": "attribute 'add', 'twin', 'rare' alone",
    }
    assert {kind: part for kind, part in expected.items() if part in findings[kind]} == expected
