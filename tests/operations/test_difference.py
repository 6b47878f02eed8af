import examples
import numpy as np
import pandas as pd
import pytest

import pincvi

OLD = "id,add,add_class\na,0.3,non-master\nb,0.7,master\nc,0.5,undecided\nd,0.5,\ne,0.8,master\nf,0.1,non-master\n"
NEW = "id,add,add_class\ng,0.9,master\ne,0.85,master\nd,0.2,non-master\nc,0.5,\nb,0.55,undecided\na,0.65,master\n"


def compare(tmp_path, old=OLD, new=NEW):
    for name, text in {"old.csv": old, "new.csv": new}.items():
        (tmp_path / name).write_text(text, "utf-8")
    return pincvi.diff(tmp_path / "old.csv", tmp_path / "new.csv")


@pytest.mark.parametrize(
    "resave",
    [
        str,
        lambda text: "\ufeff" + text.replace(",", ";").replace(".", ",") + ";;\n",
        lambda text: text.replace(",\n", ",NA\n"),
        lambda text: "".join(
            ",".join(line.split(",")[::-1]) + "\n" for line in text.replace("id,", "ID,").splitlines()
        ),
    ],
)
def test_changes_have_a_direction_and_a_size(tmp_path, resave):
    found = compare(tmp_path, new=resave(NEW))
    changes = found.changes.droplevel("attribute")
    assert changes["direction"].to_dict() == {"a": "up", "b": "down", "c": "withheld", "d": "given"}
    np.testing.assert_allclose(changes["change"], [0.35, -0.15, 0, -0.3])
    assert changes.loc["a", ["old_class", "new_class"]].tolist() == ["non-master", "master"]
    np.testing.assert_allclose(found.summary.loc["add"], [1, 1, 1, 1, -0.01, np.sqrt(0.2375 / 5), 0.35])
    assert (found.people, list(found.only_old), list(found.only_new)) == (5, ["f"], ["g"])
    assert str(found).startswith("4 of the 5 people in both changed class")


def test_files_frames_and_scores_compare_alike_and_settings_are_named(tmp_path):
    fit = examples.saved("ho-pinc")
    responses = examples.takers(fit, 80)
    old, new = fit.score(responses), pincvi.revise(fit, credit="item_1").with_cuts({"A2": (0.2, 0.3)}).score(responses)
    old.save(tmp_path / "old.csv")
    new.save(tmp_path / "new.xlsx")
    expected = (old.classify() != new.classify()).sum()
    for pair in (
        (old.to_frame(), pd.read_excel(tmp_path / "new.xlsx")),
        (old, new),
        (tmp_path / "old.csv", tmp_path / "new.xlsx"),
    ):
        found = pincvi.diff(*pair)
        assert found.summary["up"].tolist() == expected.tolist()
        np.testing.assert_allclose(found.shifts, new.mean - old.mean, atol=1e-6)
    assert found.notes[1].startswith("The answers differ, or count differently.")
    assert found.notes[2:] == ("cuts.A2: 0.3, 0.7, then 0.2, 0.3.",)
    assert "`growth` estimates" in pincvi.diff(old, fit.score(examples.takers(fit, 80, seed=1))).notes[0]
    same = pincvi.diff(old, tmp_path / "old.csv")
    assert (len(same.changes), same.notes) == (0, ())


@pytest.mark.parametrize(
    ("new", "message"),
    [
        (NEW.replace("add", "carry"), "no attribute in common"),
        (NEW.splitlines()[0] + "\nz,0.5,master\n", "no person in common"),
        (NEW.splitlines()[0] + "\n00a,0.5,master\n", "'a' and '00a' differ only in leading zeros"),
        (NEW.replace("_class", "_sd"), "holds no scores"),
        (NEW + "a,0.1,master\n", "more than one row for person 'a'"),
        (NEW + ",0.1,master\n", "row 7 has no person id"),
        (NEW.replace("0.85", "85%"), "'add' of person 'e' should be a number"),
        (NEW.replace("undecided", "maybe"), "'add_class' of person 'b' should be"),
    ],
)
def test_faulty_files_are_refused(tmp_path, new, message):
    with pytest.raises(pincvi.InputError, match=message):
        compare(tmp_path, new=new)
