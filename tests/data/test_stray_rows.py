"""Rows that are nobody's, and people who only look like them."""

import numpy as np
import pandas as pd
import pytest
from readings import ITEMS, LONG, NAMES, TABLE, read, saved, with_rows

from pincvi import Coding, InputError

NAMED = TABLE.set_axis(pd.Index(NAMES, name="student"))
PERFECT, EMPTY = 6 * ",1", 6 * ","
QUESTIONS = "".join(f",What is {number} squared?" for number in range(6))
IMPORT_IDS = "".join(f',"{{""ImportId"":""QID{number}""}}"' for number in range(6))
STRAYS = {
    "  Points Possible": 6 * ",1.00",
    "Max. points (form B)": ",2,2,1,3,1,1",
    "Correct answer": PERFECT,
    "KEY:": PERFECT,
    "Answer\xa0key": PERFECT,
    "answer_key": ",a,c,b,d,a,a",
    "Musterlösung": PERFECT,
    "Class mean": ",0.5,0.25,1,0.75,0.5,0",
    "Total": ",7,9,8,6,7,7",
    "id": "," + ",".join(ITEMS),
}


@pytest.mark.parametrize("table", [TABLE, NAMED], ids=["codes", "names"])
@pytest.mark.parametrize("name", STRAYS)
def test_a_caption_is_left_out_wherever_it_stands(table, name):
    header, *rows = table.to_csv().splitlines()
    for place in (0, 7, 14):
        found = read(saved("\n".join([header, *rows[:place], name + STRAYS[name], *rows[place:]])))
        assert found.is_(table)
        assert f"data row {place + 1}, {name.strip()!r}," in found.warned
        assert repr(name.strip()) in found.said


@pytest.mark.parametrize("table", [TABLE, NAMED], ids=["codes", "names"])
@pytest.mark.parametrize(
    "rows",
    [
        [EMPTY, "* Two pupils left early" + EMPTY],
        ["Source: the district's records" + EMPTY, "Exported on 4 May 2026" + EMPTY],
        ["", "Marked twice by hand in May"],
        ["Keskiarvo,0.5,0.25,1,0.75,0.5,0.1"],
        ["Confidential" + EMPTY, "N = 14" + EMPTY],
        [",7,9,8,6,7,7"],
        [6 * ",pts"],
    ],
)
def test_notes_and_statistics_below_a_table_need_no_known_word(table, rows):
    found = read(with_rows(table, bottom=rows))
    assert found.is_(table)
    assert "left out" in found.warned


def test_further_rows_of_a_header_are_left_out_even_where_any_answer_is_allowed():
    table = TABLE.rename_axis("ResponseId")
    top = ["Response ID" + QUESTIONS, '"{""ImportId"":""_recordId""}"' + IMPORT_IDS]
    assert read(with_rows(table, top)).is_(TABLE)
    assert read(
        with_rows(table.replace({1: "36", 0: "thirty"}), top), coding=Coding(key=6 * ["36"], options="any")
    ).is_(TABLE)
    assert read(pd.read_csv(with_rows(table, top))).is_(TABLE)
    assert read(with_rows(table, ["Response ID" + "".join(f",Sum{letter}" for letter in "ABCDEF")])).is_(TABLE)
    assert read(with_rows(NAMED, ["Your name" + QUESTIONS])).is_(NAMED)


def test_without_ids_people_are_numbered_as_in_the_clean_table():
    found = read(
        with_rows(TABLE, [QUESTIONS[1:], IMPORT_IDS[1:]], [EMPTY[1:], "Two left early" + EMPTY[1:]], index=False)
    )
    assert found.is_(TABLE.set_axis(range(1, 15)))


def test_a_caption_may_stand_beside_an_empty_id():
    table = TABLE.reset_index().set_axis(pd.Index(NAMES, name="name"))
    found = read(with_rows(table, ["Points Possible," + PERFECT], ["Overall average,,0.5,0.5,0.5,0.5,0.5,0.5"]))
    assert found.is_(TABLE)
    assert "'Overall average'" in found.warned


@pytest.mark.parametrize(
    ("table", "row"),
    [
        (TABLE, "Vastaus" + PERFECT),
        (TABLE, "KEY,1,0,1,1,0,1"),
        (NAMED, "Oplossing" + PERFECT),
        (NAMED, "Okafor's key" + PERFECT),
    ],
)
def test_a_row_in_doubt_is_refused_until_it_is_named(table, row):
    name, path = row.partition(",")[0], with_rows(table, [row])
    with pytest.raises(InputError, match=f"data row 1, {name!r}, seems to be no examinee.*--ignore.*--keep"):
        read(path)
    assert read(path, ignore=name).is_(table)
    assert read(path, keep=name).table.index[0] == name
    with pytest.raises(InputError, match="no column 'Nobody'"):
        read(path, ignore=[name, "Nobody"])


@pytest.mark.parametrize(
    ("table", "name", "answers"),
    [
        (TABLE, "p99", 6 * [1]),
        (TABLE, "p99", 6 * [np.nan]),
        (TABLE, "-1", 6 * [np.nan]),
        (TABLE, "guest", [1, 0, 1, 1, 0, 1]),
        *(
            (TABLE, name, answers)
            for name in ("sd1492", "STD-0042", "1014A", "zoe.li2")
            for answers in (6 * [1], 6 * [0])
        ),
        (NAMED, "Min Min", [1, 0, 1, 1, 0, 1]),
        (NAMED, "Maria de la Cruz Lopez", 6 * [np.nan]),
        (NAMED, "Max Keyes", 6 * [1]),
        (NAMED, "Mary Ann de Vries", 6 * [np.nan]),
        (NAMED.rename(lambda name: name.replace(" ", "")), "Max", [1, 0, 1, 1, 0, 1]),
        (NAMED, "Nan", [1, 0, 1, 1, 0, 1]),
        (TABLE.rename(lambda name: f"key {name[1:]}"), "key 99", 6 * [1]),
    ],
)
def test_people_who_only_look_odd_stay(table, name, answers):
    row = pd.DataFrame([answers], pd.Index([name], name=table.index.name), ITEMS)
    for whole in (pd.concat([row, table]), pd.concat([table, row])):
        found = read(saved(whole.to_csv()))
        assert (found.is_(whole), found.warned) == (True, "")


def test_a_person_with_undeclared_codes_is_not_taken_for_a_stray_row():
    for row in ("p99" + 6 * ",no answer", "guest" + 6 * ",9", "p99,9,8,7,9,9,9"):
        with pytest.raises(InputError, match=r"data row 15 .* item 'T1' holds"):
            read(with_rows(TABLE, bottom=[row]))


@pytest.mark.parametrize("name", ["#N/A", "#REF!", "#¡VALOR!", "#N/D", "N/A", "NA", "NULL", "nan", "\\N"])
@pytest.mark.parametrize("people", [14, 700])
def test_an_id_that_stands_for_no_value_is_refused(name, people):
    table = TABLE.iloc[np.arange(people) % 14].set_axis(pd.Index([f"p{row}" for row in range(people)], name="id"))
    path = saved(table.rename({"p6": name}).to_csv())
    with pytest.raises(InputError, match=r"data row 7 has the id .*--keep"):
        read(path)
    assert read(path, keep=name).table.index[6] == name
    with pytest.raises(InputError, match="stands for an error or a missing value"):
        read(saved(LONG.replace({"p06": name}).to_csv(index=False)))


def test_a_key_is_refused_among_the_people_and_under_an_id_of_its_own():
    header, *rows = TABLE.to_csv().splitlines()
    with pytest.raises(InputError, match="data row 8, 'Vastaus', seems to be no examinee"):
        read(saved("\n".join([header, *rows[:7], "Vastaus" + PERFECT, *rows[7:]])))
    table = TABLE.reset_index().set_axis(pd.Index(NAMES, name="name"))
    with pytest.raises(InputError, match="data row 1, 'p99', seems to be no examinee"):
        read(with_rows(table, ["ANSWER KEY,p99" + PERFECT]))


def test_someone_above_the_header_may_have_answered_little():
    with pytest.raises(InputError, match="line 1 holds answers, but stands above the header"):
        read(saved("p99,1,,0,,,\n" + TABLE.to_csv()))


@pytest.mark.parametrize("count", [1, 2, 5])
def test_people_above_the_header_are_refused_by_line(count):
    header, *rows = TABLE.to_csv().splitlines()
    with pytest.raises(InputError, match=f"line 2.* holds answers, but stands above the header on line {count + 2}"):
        read(saved("\n".join(["Spring", *rows[:count], header, *rows[count:]])))


def test_what_else_stands_above_the_header_is_said():
    found = read(saved("Spring term\n" + TABLE.to_csv()))
    assert (found.warned, "line 1 ('Spring term') stands above" in found.said) == ("", True)
    for points in ("Points" + PERFECT, PERFECT):
        assert "line 1" in read(saved(f"{points}\n{TABLE.to_csv()}")).warned


def test_the_last_rows_are_judged_however_the_file_is_cut(monkeypatch):
    table = TABLE.iloc[np.arange(300) % 14].set_axis(pd.Index([f"p{row}" for row in range(300)], name="id"))
    path = with_rows(table, bottom=["Medel,0.5,0.25,0.5,0.5,0.5,0.5", EMPTY, "Printed in May" + EMPTY])
    for block in range(600, 1300, 53):
        monkeypatch.setattr("pincvi.data.formats.text._BLOCK", block)
        assert read(path).is_(table)


def test_a_long_table_may_have_a_key_and_a_note():
    key = pd.DataFrame({"id": "KEY", "item": ITEMS, "response": 1})
    path = saved(pd.concat([key, LONG]).to_csv(index=False) + "Total,,41\nExported on 4 May,,\n")
    with pytest.raises(InputError, match="'KEY', seems to be no examinee"):
        read(path)
    found = read(path, ignore="KEY")
    assert (found.is_(TABLE), "is a note" in found.warned) == (True, True)


@pytest.mark.parametrize("which", ["first", "last"])
def test_one_attempt_is_chosen_and_one_in_progress_never_is(which, monkeypatch):
    monkeypatch.setattr("pincvi.data.responses.attempts._PEOPLE", 4)
    again, begun = 1 - TABLE.iloc[[9, 2]], TABLE.iloc[[2, 5]].map(lambda _: "-")
    path, coding = saved(pd.concat([begun[:1], TABLE, again, begun[1:]]).to_csv()), Coding(omitted="-")
    with pytest.raises(InputError, match=r"duplicate person id.*--repeats"):
        read(path, coding=coding)
    clean = TABLE if which == "first" else again.combine_first(TABLE)
    found = read(path, coding=coding, repeats=which)
    assert found.is_(clean.iloc[[2, 0, 1, *range(3, 14)]])
    assert "4 further attempts are left out" in found.said
