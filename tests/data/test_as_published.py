"""Files byte for byte as others publish them."""

import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pincvi
from pincvi import Coding, InputError, Source
from pincvi.data.q.matrix import read_q
from pincvi.data.responses.reader import Reader

pytestmark = pytest.mark.real_data
DATA = Path(os.environ.get("PINCVI_DATA", ""))
FOLDER = DATA / "as_published"


def test_the_ecpe_pair_gives_the_fit_of_the_csv_files():
    bare = pincvi.fit(FOLDER / "ecpe_item_data.dat", FOLDER / "qmatrix_ecpe.txt", model="dina")
    named = pincvi.fit(DATA / "ecpe" / "responses.csv", DATA / "ecpe" / "q.csv", model="dina")
    assert (bare.q.shape, bare.provenance["people"]) == ((28, 3), 2922)
    np.testing.assert_array_equal(bare.parameters, named.parameters)


def test_conquests_fixed_width_answers():
    source, q = Source(FOLDER / "ex1.dat", id="1-5", answers="12-23"), np.ones((12, 1))
    result = pincvi.check(source, q, coding=Coding(key="acddbcebbacc", not_reached="M"))
    assert (result.people, round(result.items["share_correct"] @ result.items["answered"])) == (1000, 8428)
    assert result.items[["not_reached", "answered"]].sum().tolist() == [128, 12 * 1000 - 128 - 12]
    with pytest.raises(InputError, match="holds 'M'"):
        pincvi.check(source, q, coding=Coding(key="acddbcebbacc"))


def test_an_spss_booklet():
    items = [f"I{number:02}{part}" for number in range(1, 29) for part in ("abc" if number == 12 else [""])]
    q, key = pd.DataFrame({"skill": 1}, items), {"key": 30 * "1", "options": "01234"}
    result = pincvi.check(
        FOLDER / "booklet1.sav", q, coding=Coding(not_reached=6, omitted=[8, 9], not_administered=7, **key)
    )
    assert (result.people, result.reading[1:]) == (
        100,
        ("a row for each person, with ids from column 'ID'", "extra columns: 'hisei'"),
    )
    assert result.items[["not_reached", "omitted", "not_administered"]].sum().tolist() == [87, 46 + 5, 1029 + 1]
    with pytest.raises(InputError, match="holds 6"):
        pincvi.check(FOLDER / "booklet1.sav", q, coding=Coding(**key))


def test_a_q_matrix_on_the_third_sheet():
    q = read_q(Source(FOLDER / "dtmr.xlsx", sheet="q-matrix"))
    twin = read_q(DATA / "sim_dtmr" / "q.csv")
    assert (q.items, q.needs.tolist()) == (twin.items, twin.needs.tolist())
    assert pincvi.check(DATA / "sim_dtmr" / "responses.csv", q).items.index[6:8].tolist() == ["7", "8a"]


def test_a_long_table_that_holds_its_own_q_matrix():
    path = FOLDER / "pie.csv"
    q = read_q(Source(path, item="task", attribute="pathway_level"))
    assert (q.needs.shape, set(q.needs.sum(1))) == ((20, 3), {1})
    result = pincvi.check(path, q)
    assert (result.people, result.items["answered"].sum()) == (1012, 10652 - 36)
    fit = pincvi.from_parameters(q.to_frame().assign(slip=0.1, guess=0.1), q, model="dina", population={"share": 1 / 8})
    assert fit.score(Source(path, ignore=["time", "pathway_level"]), monitor=False).mean.index[0] == "0864109"


def test_assistments_with_its_lists_of_skills():
    folder = DATA / "assistments09"
    q, rows = read_q(folder / "item.csv"), pd.read_csv(folder / "item.csv", dtype=str)
    listed = {(item, str(skill)) for item, skills in rows.to_numpy() for skill in json.loads(skills)}
    assert q.needs.shape == (17_671, 123)
    assert {(q.items[row], q.attributes[column]) for row, column in np.argwhere(q.needs)} == listed
    for name, answers in (("train.csv", 186_049), ("valid.csv", 25_606)):
        found, table = Reader(q, "the Q-matrix", None).read(folder / name), pd.read_csv(folder / name, dtype=str)
        people, places = found.people.get_indexer(table["user_id"]), q.item_index().get_indexer(table["item_id"])
        assert found.signs.nnz == answers
        np.testing.assert_array_equal(found.signs[people, places], 2 * table["score"].astype(float) - 1)
