"""Whatever scores a batch monitors it."""

import examples
import pytest

import pincvi

FIT = examples.saved("ho-pinc")
SOUND = examples.takers(FIT, 600).astype(int).assign(room="4b")
MISKEYED = SOUND.assign(item_1=1 - SOUND["item_1"])


def items(table):
    return pincvi.Source(table, ignore=["room"])


@pytest.mark.parametrize(
    "verb",
    [
        lambda table: pincvi.explain(FIT, items(table), 7).findings["departures"],
        lambda table: pincvi.assess(FIT, items(table)).findings["departures"],
        lambda table: pincvi.summarise(FIT, items(table), count=2),
        lambda table: FIT.plausible_values(items(table), count=1),
        lambda table: pincvi.revise(examples.saved("ho-pinc-bank"), items(table), recalibrate="item_9"),
    ],
    ids=["explain", "assess", "summarise", "plausible", "revise"],
)
def test_a_wrong_key_is_named(verb):
    with pytest.warns(pincvi.BatchWarning, match="'item_1'"):
        verb(MISKEYED)


@pytest.mark.parametrize("options", [{}, {"person": 7}, {"by": "room"}], ids=["technical", "person", "classes"])
def test_a_report_shows_the_finding(options, tmp_path):
    def page(table):
        pincvi.report(FIT, pincvi.Source(table, keep=["room"]), tmp_path / "page.html", **options)
        return (tmp_path / "page.html").read_text(encoding="utf-8")

    with pytest.warns(pincvi.BatchWarning):
        assert "depart from the model on item &#39;item_1&#39;" in page(MISKEYED)
    assert "depart from the model" not in page(SOUND)
