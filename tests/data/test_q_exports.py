"""Q-matrices with totals, with lists of skills, and inside the responses."""

import numpy as np
import pandas as pd
import pytest
from readings import ITEMS, LONG, TABLE, Q, read, saved

from pincvi import InputError, Source

SIMPLE = Q.assign(area=1 - Q["ratio"])


def found_q(q, **options):
    found = read(TABLE, Source(q, **options) if options else q)
    return found.q.to_dict(), found.warned


@pytest.mark.parametrize("q", [Q, SIMPLE], ids=["several skills", "one skill"])
@pytest.mark.parametrize(
    "name", ["Total", "SUM", "n_skills", "Summe", "Totaal", "Итого", "Skill count", "Number of skills required"]
)
def test_totals_are_no_attributes_and_no_items(q, name):
    across, down = q.assign(**{name: q.sum(axis=1)}), pd.concat([q, q.sum().to_frame(name).T]).rename_axis("item")
    both = pd.concat([across, across.sum().to_frame(name).T])
    for table in (across, across.iloc[:, ::-1], down, both, both.T.rename_axis("skill")):
        for given in (table, saved(table.to_csv(), "q.csv")):
            needs, warned = found_q(given)
            assert (needs, name in warned) == (q.to_dict(), True)


def test_a_total_under_any_name_is_known_by_its_sums():
    assert found_q(Q.assign(yhteensä=Q.sum(axis=1)))[0] == Q.to_dict()
    doubtful = SIMPLE.assign(yhteensä=1)
    with pytest.raises(InputError, match=r"'yhteensä' holds 1 for every item.*--q-ignore.*--q-keep"):
        found_q(doubtful)
    assert found_q(doubtful, ignore="yhteensä") == (SIMPLE.to_dict(), "")
    assert found_q(doubtful, keep="yhteensä") == (doubtful.to_dict(), "")


@pytest.mark.parametrize("q", [Q.assign(reading=1), Q.rename(columns={"area": "sum"}), Q[["area"]] * 0 + 1])
def test_attributes_that_only_look_like_totals_stay(q):
    assert found_q(q) == (q.to_dict(), "")


def test_points_levels_and_notes_are_left_out():
    extra = Q.assign(Points=1, level=[1, 2, 3, 3, 2, 3], number=range(1, 7))
    assert found_q(saved(extra.to_csv() + "Agreed by the panel in May,,,,,\n", "q.csv"))[0] == Q.to_dict()


@pytest.mark.parametrize(
    ("skills", "one", "both"),
    [
        (("4", "12"), "[{}]", "[{0}, {1}, {0}]"),
        (("4", "12"), "[{}]", "[ {} {}]"),
        (("4", "12"), "{}", "{},{}"),
        (("4", "12"), "{}", "{}_{}"),
        (("4", "12"), "{}", "{} {}"),
        (("4", "12"), "{}", "c({}, {})"),
        (("4", "12"), "{{{}}}", "{{{},{}}}"),
        (("4", "12"), "({},)", "({}, {})"),
        (("rate, ratio", "área"), "[{!r}]", "[{!r}, {!r}]"),
        (("rate, ratio", "área"), '["{}"]', '["{}","{}"]'),
        (("rate, ratio", "área"), "{}", "{}~~{}"),
        (("rate and ratio", "area"), "{}", "{} + {}"),
        (("4", "12"), "[{}.]", "[ {}. {}.]"),
        (("比例", "面积"), "{}", "{}、{}"),
        (("比例", "面积"), "{}", "{}；{}"),
        (("A1", "A2"), "{}", "{} {}"),
        (("ratio", "area"), "{}", "{} & {}"),
        (("ratio", "area"), "{}", "{}/{}"),
    ],
)
def test_lists_of_skills(skills, one, both):
    cells = 2 * [*map(one.format, skills), both.format(*skills)]
    path = saved(pd.DataFrame({"item_id": ITEMS, "knowledge_code": cells}).to_csv(index=False), "q.csv")
    assert found_q(path)[0] == Q.set_axis(skills, axis=1).to_dict()


@pytest.mark.parametrize(
    ("cells", "skills"),
    [(["a,b", "b,c", "c,a"], ["a", "b", "c"]), (["A1", "A2 A3", "A1,A4"], ["A1", "A2", "A3", "A4"])],
)
def test_a_listed_skill_need_not_stand_alone(cells, skills):
    assert list(found_q(pd.DataFrame({"item": ITEMS, "skill": 2 * cells}))[0]) == skills


@pytest.mark.parametrize(
    "cells",
    [["ratio", "area", "ratio and area"], ["word", "sums", "word sums"], ["4", "7", "4-7"], ["a,b", "c", "b,d"]],
)
def test_what_may_be_a_name_or_a_list_is_refused(cells):
    with pytest.raises(InputError, match="may be one attribute or a list"):
        found_q(pd.DataFrame({"item": ITEMS, "skill": 2 * cells}))


def test_descriptions_may_stand_beside_lists_but_a_second_list_may_not():
    table = pd.DataFrame({"item": ITEMS, "skills": 2 * ["ratio", "area", "ratio; area"], "text": "How many?"})
    needs, warned = found_q(table)
    assert (needs, "'text' is left out" in warned) == (Q.to_dict(), True)
    with pytest.raises(InputError, match="unclear"):
        found_q(table.assign(text="area"))
    assert "'text' is left out" in found_q(table.assign(text="area"), item="item", attribute="skills")[1]


def test_real_lists_under_any_heading():
    table = pd.DataFrame({"exercise": ITEMS, "needs": 2 * [[4], [12], [4, 12]]})
    table.to_parquet("q.parquet")
    table.to_json("q.jsonl", orient="records", lines=True)
    for given in (table, table.set_index("exercise"), "q.parquet", "q.jsonl"):
        assert found_q(given)[0] == Q.set_axis(["4", "12"], axis=1).to_dict()


def test_a_name_with_a_comma_is_refused_only_where_it_may_be_a_list():
    table = pd.DataFrame({"item": ITEMS, "skill": 2 * ["1_1", "ratio", "area, volume"]})
    assert list(found_q(table)[0]) == ["1_1", "ratio", "area, volume"]
    table = table.replace("ratio", "area")
    with pytest.raises(InputError, match=r"'area, volume' may be one attribute or a list.*--q-keep"):
        found_q(table)
    assert list(found_q(table, keep="area, volume")[0]) == ["1_1", "area", "area, volume"]
    with pytest.raises(InputError, match=r"'T1', '\[\]' is incomplete"):
        found_q(table.replace("1_1", "[]"), keep="area, volume")


@pytest.mark.parametrize("prefix", ["Qmatrix__", ""])
def test_a_long_table_may_hold_its_q_matrix_in_columns(prefix):
    table = LONG.assign(seconds=np.arange(84), treated=np.arange(84) % 2).join(Q.add_prefix(prefix), on="item")
    found = read(path := saved(table.to_csv(index=False)), path)
    assert (found.is_(TABLE), found.q.to_dict()) == (True, Q.to_dict())
    if prefix:
        table.loc[3, f"{prefix}area"] = 1
        with pytest.raises(InputError, match="duplicate item name 'T1'"):
            read(table, table)
