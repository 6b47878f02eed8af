import pandas as pd
import pytest

import pincvi
from pincvi.data.q.descriptions import read_descriptions

SKILLS = ("add", "carry")
RIGHT = {"add": "Adds, with care", "carry": "Carries into the tens"}
FRAME = pd.DataFrame({"skill": list(RIGHT), "description": list(RIGHT.values())})


@pytest.mark.parametrize(
    "text",
    [
        'skill,description\nadd,"Adds, with care"\ncarry,Carries into the tens\n',
        'add,"Adds, with care"\ncarry,Carries into the tens',
        "\ufeffCode;What it means\r\nADD ;Adds, with care\r\n\r\ncarry; Carries into the tens\r\n",
        "Spring test\n\nDescription\tAttribute\tGrade\nAdds, with care\tadd\t2\nCarries into the tens\tcarry\t3\n",
        ',description\nadd,"Adds, with care"\ncarry,"Carries\ninto the tens"\n',
        '"","skill","description"\n"1","add","Adds, with care"\n"2","carry","Carries into the tens"\n',
    ],
)
def test_a_file_as_people_type_it(text, tmp_path):
    (tmp_path / "skills.csv").write_bytes(text.encode())
    assert read_descriptions(tmp_path / "skills.csv", SKILLS) == RIGHT


@pytest.mark.parametrize("given", [RIGHT, pd.Series(RIGHT), FRAME, FRAME.set_index("skill"), list(RIGHT.items())])
def test_a_table_in_memory(given):
    assert read_descriptions(given, SKILLS) == RIGHT


def test_some_skills_may_be_left_out_and_others_added():
    assert read_descriptions({"add": None, "carry": "Carries"}, SKILLS) == {"carry": "Carries"}
    with pytest.warns(pincvi.InputWarning, match="'borrow', which the Q-matrix does not"):
        assert read_descriptions(RIGHT | {"borrow": "Borrows"}, SKILLS) == RIGHT


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cary,Carries\nadd,Adds\n", "Is 'cary' meant to be 'carry'"),
        ("skill,description\nadd,Adds\nAdd,Sums\n", "duplicate skill name 'add'"),
        ("skill,description\nadd,Adds, with care\ncarry,Carries\n", "has 3 cells"),
        ("skill,description\nadd,Adds, with care\ncarry,Carries, too\n", "quotation marks"),
        ("add,Adds, with care\ncarry,Carries, too\n", "quotation marks"),
        ("skill,description\n", "are empty"),
        ("add\ncarry\n", "Give two"),
        ("skill,description\nadd,#REF!\n", "#REF!"),
        (f"skill,description\nadd,{501 * 'a'}\n", "Shorten it"),
    ],
)
def test_a_fault_is_named(text, message, tmp_path):
    (tmp_path / "skills.csv").write_text(text)
    with pytest.raises(pincvi.InputError, match=message):
        read_descriptions(tmp_path / "skills.csv", SKILLS)
