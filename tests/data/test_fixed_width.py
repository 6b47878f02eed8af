"""Lines that are out of step."""

import numpy as np
import pytest
from readings import TABLE, read, saved

from pincvi import InputError

PLACES = {"id": "1-8", "answers": "10-15"}


def lines(table=TABLE):
    return [
        f"{person:9}" + "".join(" " if np.isnan(cell) else str(int(cell)) for cell in row)
        for person, row in table.iterrows()
    ]


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("utf-8", ["Zoë"]),
        ("utf-8", ["Åsé", "李"]),
        ("shift_jis", ["山田", "林"]),
        ("shift_jis", ["林" * (1 + row % 3) + str(row) for row in range(14)]),
    ],
)
def test_ids_may_be_padded_by_characters_or_by_bytes(encoding, names):
    table = TABLE.rename(dict(zip(TABLE.index[::-1], names, strict=False)))
    by_bytes = (line[:9].strip().encode(encoding).ljust(9) + line[9:].encode() + b"\n" for line in lines(table))
    found = read(saved(b"".join(by_bytes)), encoding=encoding, **PLACES)
    assert (found.is_(table), "padded by bytes" in found.warned) == (True, True)
    found = read(saved("\n".join(lines(table)).encode(encoding)), encoding=encoding, **PLACES)
    assert (found.is_(table), found.warned) == (True, "")


def test_the_end_of_file_mark_of_dos_is_no_line():
    assert read(saved("\r\n".join([*lines(), "\x1a"])), **PLACES).is_(TABLE)


def test_trimmed_lines_are_read_and_said_to_be():
    table = TABLE.rename({"p03": "Zoë"}).astype(float)
    table.iloc[[3, 6], 5] = np.nan
    found = read(saved("".join(line.rstrip() + "\n" for line in lines(table))), **PLACES)
    assert (found.is_(table), "line 4 is the first to end early" in found.warned) == (True, True)


@pytest.mark.parametrize(
    ("changes", "ending", "message"),
    [
        ({13: "p13      101"}, "", "line 14 is cut short"),
        ({13: "p1"}, "", "line 14 is cut short"),
        ({4: "p04     101101"}, "\n", "line 5 is shorter than the others"),
        ({4: "p04      101", 8: "p08      1011  "}, "\n", "line 5 is shorter than the others"),
        ({4: "p04       101101"}, "\n", "line 5 runs on past position 15"),
        ({4: "p04\t101101"}, "\n", "line 5 holds a tab"),
        ({4: "李明     101101"}, "\n", "line 5 is short, and has characters that may have been counted as several"),
    ],
)
def test_a_line_out_of_step_is_refused_by_its_number(changes, ending, message):
    text = "\n".join(changes.get(row, line) for row, line in enumerate(lines())) + ending
    with pytest.raises(InputError, match=message):
        read(saved(text), **PLACES)


def test_a_line_is_held_to_the_others_where_more_follows_the_answers():
    text = [f"{line}0042" for line in lines()]
    text[4] = "p04 " + text[4][3:]
    with pytest.raises(InputError, match="line 5 runs on past position 19"):
        read(saved("\n".join(text)), **PLACES)
