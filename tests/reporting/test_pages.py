"""The reports, as a real browser shows and prints them."""

import re
import shutil

import cohorts
import examples
import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

import pincvi

HOSTILE = "<img src=x onerror=alert(1)>$\\x{$\"'"
Q = examples.Q.rename(
    index={"i01": HOSTILE}, columns={"add": HOSTILE, "carry": "a_very_long_name_of_an_attribute_with_no_spaces_at_all"}
)
RESPONSES = pincvi.simulate(Q, model="dina", n=400).responses.astype(float).rename({1: HOSTILE})
RESPONSES = RESPONSES.assign(i03=1 - RESPONSES["i03"], room=np.where(np.arange(400) < 12, HOSTILE, "4b"))
RESPONSES.loc[3, Q.index] = np.nan
SOURCE = pincvi.Source(RESPONSES, keep="room")


@pytest.fixture(scope="module")
def fit():
    return pincvi.from_parameters(Q.assign(slip=0.1, guess=0.1), Q, model="dina", population={"share": 1 / 8})


@pytest.fixture(scope="module")
def browser():
    quiet = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)


@pytest.fixture
def shown(browser, tmp_path):
    """Opens a report at a phone's width, and checks what every report must be."""

    def shown(fit, responses, **options):
        pincvi.report(fit, responses, tmp_path / "page.html", **options)
        page, requests = browser.new_page(viewport={"width": 360, "height": 740}, offline=True), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto((tmp_path / "page.html").as_uri())
        assert [url for url in requests if not url.startswith("data:")] == [page.url]
        assert page.evaluate("[...document.images].every(each => each.naturalWidth && each.src.startsWith('data:'))")
        for media, width in (("print", 680), ("screen", 360)):  # the first is A4 within its margins
            page.emulate_media(media=media)
            page.set_viewport_size({"width": width, "height": 740})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
        return page

    return shown


def printed(page):
    page.emulate_media(media="print")
    return page.pdf(format="A4")


@pytest.mark.browser
def test_the_technical_report_opens_with_its_findings(shown, fit):
    with pytest.warns(pincvi.BatchWarning):
        page = shown(fit, SOURCE, subsample=300, title=HOSTILE)
    assert (page.inner_text("h1"), page.inner_text("h2")) == (HOSTILE, "Needs attention")
    departures, miskeys, *_ = page.locator(".findings li").all_inner_texts()
    assert departures.startswith("Departures. The responses depart from the model on item 'i03'")
    assert miskeys.startswith("Likely miskeys. On item 'i03',")
    assert page.inner_text("td") == HOSTILE
    assert page.get_by_text("a random subsample of 300 of the 399 people").count() == 5


@pytest.mark.browser
def test_an_examinees_report_draws_their_intervals(shown, small):
    responses, fit = small("ho-pinc")
    page, scores = shown(fit, responses, person=7), fit.score(responses.loc[[7]])
    scale, span = (page.locator(each).first.bounding_box() for each in (".scale", ".range"))
    lower, upper = (each.iloc[0, 0] for each in scores.interval(0.9))
    np.testing.assert_allclose(
        (np.cumsum([span["x"], span["width"]]) - scale["x"]) / scale["width"], [lower, upper], atol=0.01
    )
    assert f"likely between {lower:.0%} and {upper:.0%}" in page.inner_text(".skill")
    needed = responses.loc[7][examples.Q["add"] == 1]
    assert f"Right on {needed.sum():.0f} of {needed.count()} questions" in page.inner_text(".skill")
    assert b"/Count 1\n" in printed(page)


@pytest.mark.browser
def test_each_class_has_its_own_pages_and_names_stay_text(shown, fit):
    some = pincvi.Source(RESPONSES[:16], keep="room")
    page = shown(fit, some, by="room")
    assert page.locator("h1").all_inner_texts() == ["Class report: room 4b", f"Class report: room {HOSTILE}"]
    classes = fit.score(some).classify()[:12][HOSTILE]
    text = page.locator(".class").last.inner_text()
    assert "12 examinees, of whom 1 gave no answers" in text
    assert f"Likely to have mastered it: {(classes == 'master').sum()} of 11." in text
    assert page.locator(".class").last.locator("tbody th").first.inner_text() == HOSTILE
    assert shown(fit, some, by="room", only="4b").locator("tbody tr").count() == 4


@pytest.mark.browser
def test_a_teacher_is_told_what_to_teach_and_to_whom_and_a_parent_what_to_practise(shown, fit):
    profiles = {"Ada": [1, 1, 1], "Bo": [1, 1, 0], "Cy": [1, 0, 0], "Di": [1, 1, 0]}
    answers = pd.DataFrame([(each >= Q).all(axis=1).astype(int) for each in profiles.values()], list("abcd"))
    pupils = pincvi.Source(answers.assign(name=list(profiles)), keep="name")
    described = dict(zip(Q.columns, ["Adds", "Carries", HOSTILE], strict=True))
    page = shown(fit, pupils, kind="class", descriptions=described)
    assert page.inner_text(".brief").startswith(
        f"Start with “{HOSTILE}”, which 3 of 4 need to work on. Teach it to the whole"
    )
    assert [each.split(" (")[0] for each in page.locator(".lesson h3").all_inner_texts()] == [
        HOSTILE,
        "Carries",
        "Adds",
    ]
    first, second = page.locator(".teach").all_inner_texts()
    assert sorted(first.split(": ")[1].removesuffix(".").split(", ")) == ["Bo (b)", "Cy (c)", "Di (d)"]
    assert second == "Teach this group (1 pupil): Cy (c)."
    assert page.inner_text(".ready").endswith(": Ada (a).")

    page = shown(fit, pupils, kind="pupil", descriptions=described)
    assert page.locator(".brief").nth(1).inner_text().split("\n")[-2:] == ["To practise next", HOSTILE]
    assert b"/Count 4\n" in printed(page)
    assert HOSTILE in shown(fit, RESPONSES[Q.index][:60], descriptions=described).locator("dd").all_inner_texts()


@pytest.mark.browser
@pytest.mark.parametrize("model", ["corr-pinc", "dina"])
def test_growth_is_claimed_only_where_it_is_sure(shown, model):
    """Every other room gains, and the rest stand still. The first pupil missed the autumn."""
    first, rooms, fit = cohorts.levels(600), np.arange(600) // 50, cohorts.known(model)
    later = first + 1.5 * (rooms[:, None] % 2)
    autumn, spring = (cohorts.sit(cohorts.mastery(each, model), seed) for seed, each in enumerate((first, later)))
    growth = pincvi.growth(fit, {"autumn": autumn[1:], "spring": spring})
    changes, page = growth.classify().loc[spring.index], shown(fit, spring, by=rooms, growth=growth)
    claims = [
        [bool(re.search("rose|fell", each)) for each in sheet.locator(".progress").all_inner_texts()]
        for sheet in page.locator(".class").all()
    ]
    assert np.mean(claims[::2]) < 0.15 < 0.9 < np.mean(claims[1::2])
    grew, text = (
        changes["add"][rooms == 1].eq("grew"),
        page.locator(".class").nth(1).locator(".progress").first.inner_text(),
    )
    assert f"Clearly improved ({grew.sum()} pupils): {', '.join(grew.index[grew])}." in text
    assert "among the 49 tested both times" in page.inner_text(".progress")

    words = {"grew": "Learned" if model == "dina" else "Improved", "unclear": "No clear change", "declined": "Slipped"}
    for person in (grew.idxmax(), changes["add"].eq("unclear").idxmax()):
        page = shown(fit, spring, person=person, growth=growth)
        assert all(map(str.startswith, page.locator(".change").all_inner_texts(), changes.loc[person].map(words)))
        assert b"/Count 1\n" in printed(page)
    assert "from both tests" in shown(fit, spring, person="p0", growth=growth).inner_text(".change")
    with pytest.raises(pincvi.InputError, match="The growth has no person 'new'"):
        shown(fit, spring.rename({"p3": "new"}), kind="class", growth=growth)
    with pytest.raises(pincvi.InputError, match="are not those of the growth's last sitting, 'spring'"):
        shown(fit, autumn, person="p3", growth=growth)
    with pytest.raises(pincvi.InputError, match="The growth is under another model"):
        shown(pincvi.load(examples.FIXTURES / "pinc.pincvi"), spring, person="p3", growth=growth)


def test_a_class_list_chooses_the_pupils_and_names_them(fit, tmp_path):
    page, pupils = tmp_path / "page.html", pd.DataFrame({"id": [5, 4, 900], "name": ["Eli", "Dana", "Zed"]})
    with pytest.warns(pincvi.InputWarning) as caught:
        pincvi.report(fit, RESPONSES[Q.index][:20], page, kind="class", names="name", persons=pupils)
    assert ["and 13 more, so they are left out" in str(caught[0].message), "'900'" in str(caught[1].message)] == 2 * [
        True
    ]
    assert re.findall(r'<th scope="row">(.*?)<', page.read_text(encoding="utf-8")) == ["Dana (4)", "Eli (5)"]
    pincvi.report(fit, RESPONSES[Q.index][:20], page, person=5, names="name", persons=pupils)
    assert "<h1>Score report: Eli (5)</h1>" in page.read_text(encoding="utf-8")
    with pytest.raises(pincvi.InputError, match="None is in both"):
        pincvi.report(fit, RESPONSES[Q.index][:20], page, by="name", persons=pupils[2:])


def test_a_notebook_gets_names_as_text(fit):
    for each in (fit, fit.score(SOURCE, monitor=False)):
        assert "&lt;img src=x" in each._repr_html_()
        assert "<img" not in each._repr_html_()
        assert HOSTILE in str(each)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("page.html", {"person": "nobody"}, "no person 'nobody'"),
        ("page.html", {"by": "room", "only": "5c"}, "no class '5c'"),
        ("page.html", {"by": "school"}, "no column 'school'"),
        ("page.html", {"person": 2, "by": "room"}, "Give `person` for one"),
        ("page.html", {"person": 2, "kind": "class"}, "A class report takes no `person`"),
        ("page.html", {"kind": "parent"}, "no kind of report 'parent'"),
        ("page.html", {"descriptions": {"borow": "Borrows"}}, "meant to be 'borrow'"),
        ("page.html", {"person": 2, "growth": "spring.csv"}, "Expected a `Growth`"),
        ("page.pdf", {}, r"End the name with \.html"),
    ],
)
@pytest.mark.filterwarnings("ignore::pincvi.BatchWarning")
def test_a_fault_is_named_and_nothing_is_written(fit, tmp_path, name, options, message):
    with pytest.raises(pincvi.InputError, match=message):
        pincvi.report(fit, SOURCE, tmp_path / name, **options)
    assert list(tmp_path.iterdir()) == []


def test_too_many_people_for_one_page_are_refused(fit, tmp_path):
    with pytest.raises(pincvi.InputError, match="at most 10,000 people"):
        pincvi.report(fit, pd.DataFrame(1, range(10_001), [*Q.index, "room"]), tmp_path / "page.html", by="room")


def test_a_report_claims_no_more_than_it_knows(fit, tmp_path):
    answers = pd.DataFrame({"i13": [0, 1] * 20}, [f"{number}.0" for number in range(40)])
    pincvi.report(
        examples.unguarded(fit).with_cuts((0.2, 0.3)), answers, tmp_path / "page.html", person="0.0", allow_subset=True
    )
    assert "Possibly mastered" in (tmp_path / "page.html").read_text(encoding="utf-8")
    pincvi.report(fit, answers, tmp_path / "page.html", allow_subset=True)
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert ("fit is not judged" in page, "nan%" in page) == (True, False)


@pytest.mark.browser
def test_reports_and_explain_say_why_a_class_is_withheld(shown, fitted):
    fit = fitted("ho-pinc")
    fit, answers = fit.with_cuts({"add": (0.3, 0.4)}), pd.DataFrame([1 - examples.Q["add"]], ["ada"])
    why = "no question using this skill was answered correctly"
    skill = shown(fit, answers, person="ada").locator(".skill").first
    assert (why in skill.inner_text(), "Right on 0 of 6" in skill.inner_text()) == (True, True)
    assert skill.locator("h3").inner_text().split() == ["add", "No", "result:", "none", "right"]
    assert "The estimate is higher than that suggests" in skill.inner_text()
    assert skill.locator(".range").count() == 1
    assert why in shown(fit, answers, by=["4b"]).inner_text(".class")
    explained = pincvi.explain(fit, answers, "ada")
    assert (explained.attributes.at["add", "withheld"], why in str(explained)) == ("no right answer", True)


@pytest.mark.browser
def test_a_report_shows_nothing_of_a_skill_that_the_test_cannot_measure(shown, small):
    responses, fit = small("pinc")
    page = shown(fit, responses, person=7)
    assert not fit.attributes["reported"].any()
    assert page.locator(".scale").count() == 0
    assert page.get_by_text("does not measure this skill well enough").count() == 3
