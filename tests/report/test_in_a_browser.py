"""What only a browser can tell."""

import os

import pytest
from kit.browser import Browser
from kit.files import write_experiment
from kit.pages import MARKUP
from kit.records import write_record

from shaketable import write_report

pytestmark = pytest.mark.slow

PHONE = 360
OVERFLOWS = "document.documentElement.scrollWidth > innerWidth"
LISTED = "document.getElementById('trials').rows.length"
COUNT = "document.getElementById('count').textContent"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with Browser(tmp_path_factory.mktemp("profile")) as running:
        yield running


def choose(browser, form, name, value):
    browser.evaluate(
        f"{{ const field = document.forms.{form}.elements.{name}; field.value = {value!r}; "
        "field.dispatchEvent(new Event('change', {bubbles: true})); }"
    )


def one_of_each(site):
    return [
        *site.glob("*.html"),
        min(site.glob("conditions/*")),
        max(site.glob("trials/*"), key=os.path.getsize),
    ]


@pytest.mark.parametrize("study", ["robustness", "threshold", "crowd", "recovery"])
def test_a_studys_report_opens_cleanly_and_fits_a_phone(study, browser, demo_of, tmp_path):
    out = demo_of(study) / "out"
    public = write_report(out, tmp_path / "public", public=True).parent
    for page in (*one_of_each(out / "report"), *one_of_each(public)):
        for width, dark in ((1100, False), (PHONE, True)):
            browser.open(page, width=width, dark=dark)
            assert browser.problems() == [], page
            assert not browser.evaluate(OVERFLOWS), page
            assert browser.evaluate("[...document.images].every((image) => image.naturalWidth)")
            assert browser.evaluate("document.querySelector('.banner').innerText").startswith("Scripted")
    browser.open(public / "index.html")
    assert browser.evaluate("document.querySelectorAll('.finding, figure').length") > 1


def test_markup_stays_text(marked_up, browser, tmp_path):
    site = write_report(marked_up / "out", tmp_path, task=marked_up / "task").parent
    for page in site.rglob("*.html"):
        browser.open(page, width=PHONE)
        assert browser.problems() == [], page
        assert not browser.evaluate("document.querySelector('body script, img[src=x]')"), page
        assert not browser.evaluate(OVERFLOWS), page
    browser.open(site / "trials.html")
    assert "<script>z()</script>" in browser.evaluate("document.getElementById('trials').innerText")
    browser.open(min(site.glob("trials/*")))
    assert browser.evaluate("document.querySelector('li.model pre').innerText") == MARKUP


def test_the_browser_does_notice_an_error_and_a_missing_file(browser, tmp_path):
    (tmp_path / "bad.html").write_text("<script>x()</script><img src='absent.png'>")
    browser.open(tmp_path / "bad.html")
    assert "x is not defined" in str(browser.problems())
    assert "ERR_FILE_NOT_FOUND" in str(browser.problems())


def test_ten_thousand_trials_open_as_small_pages_and_can_be_filtered(browser, tmp_path):
    text = '[settings]\nmodel = "scripted/careful"\n[factors]\nfaults = ["clean", "severe"]'

    def result(trial):
        failed = "severe" in trial.condition.name and trial.block.repeat <= 130
        return {"score": int(not failed), "tally": {"faults_delivered": int(failed)}}

    out = write_record(write_experiment(tmp_path, text, top="repeats = 5000"), tmp_path / "out", result)
    site = write_report(out).parent
    for page in one_of_each(site):
        browser.open(page)
        assert browser.problems() == []
        assert browser.evaluate("document.querySelectorAll('*').length") < 2000
    assert (site / "trials.js").stat().st_size < 1 << 20

    browser.open(site / "trials.html")
    assert browser.evaluate(COUNT) == "10,000 of 10,000 attempts, of which 100 are shown"
    choose(browser, "filters", "result", "failed")
    browser.evaluate("document.getElementById('more').click()")
    assert (browser.evaluate(LISTED), browser.evaluate("location.hash")) == (130, "#result=failed")
    for fragment, count in (("#condition=1&faults=none", "4,870"), ("#condition=0&faults=some", "0")):
        browser.open(site / "trials.html", fragment)
        assert browser.evaluate(COUNT).startswith(f"{count} of 10,000")
