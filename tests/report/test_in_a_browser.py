"""What only a browser can tell."""

import json
import os
import shlex
import shutil
import time

import pytest
from kit.browser import Browser
from kit.cli import wait_until
from kit.files import every_byte, write_experiment
from kit.held_run import held_run
from kit.pages import MARKUP
from kit.records import write_record
from kit.server import say

from shaketable import api, judge_run, outputs, write_report
from shaketable.report.live import PROGRESS_FILE

pytestmark = pytest.mark.slow

PHONE = 360
OVERFLOWS = "document.documentElement.scrollWidth > innerWidth"
LISTED = "document.getElementById('trials').rows.length"
STATE = "document.getElementById('live-state').textContent"
# An image that is wider than its frame is cut.
WHOLE_IMAGES = "[...document.images].every((i) => i.naturalWidth && i.width <= i.parentElement.clientWidth)"
TWO = '[settings]\nmodel = "scripted/careful"\n[factors]\nfaults = ["clean", "severe"]'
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
            assert browser.evaluate(WHOLE_IMAGES)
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
    def result(trial):
        failed = "severe" in trial.condition.name and trial.block.repeat <= 130
        return {"score": int(not failed), "tally": {"faults_delivered": int(failed)}}

    out = write_record(write_experiment(tmp_path, TWO, top="repeats = 5000"), tmp_path / "out", result)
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


def made_up(folder, text=TWO, repeats=2, result=lambda trial: trial.block.repeat % 2):
    return write_record(write_experiment(folder, text, top=f"repeats = {repeats}"), folder / "out", result)


def test_back_finds_the_same_filter_rows_and_scroll(browser, tmp_path, no_figures):
    browser.open(write_report(made_up(tmp_path, repeats=160)).with_name("trials.html"))
    choose(browser, "filters", "result", "failed")
    browser.evaluate("document.getElementById('more').click(); scrollTo(0, 3900)")
    assert browser.evaluate("scrollY") == 3900
    browser.leave_by("document.querySelectorAll('#trials a')[130].click()")
    assert "/trials/" in browser.evaluate("location.pathname")
    browser.leave_by("history.back()")
    assert (browser.evaluate(LISTED), browser.evaluate("document.forms.filters.result.value")) == (
        160,
        "failed",
    )
    browser.wait_for("scrollY === 3900")


def test_back_finds_the_same_open_sections_and_print_opens_them_all(browser, tmp_path, no_figures):
    levels = f'[settings]\nmodel = "scripted/careful"\n[factors]\nmax_turns = {list(range(1, 31))}'
    site = write_report(made_up(tmp_path, levels, repeats=1)).parent
    opened = "[...document.querySelectorAll('main details')].map((section) => section.open)"
    browser.open(site / "estimates.html")
    browser.evaluate("document.querySelector('main summary').click(); scrollTo(0, 2400)")
    browser.wait_for("history.state?.sections")
    scrolled = browser.evaluate("scrollY")
    browser.leave_by("document.querySelector('main details a').click()")
    browser.leave_by("history.back()")
    assert browser.evaluate(opened) == [True, False]
    browser.wait_for(f"scrollY === {scrolled}")

    browser.evaluate(f"addEventListener('beforeprint', () => (window.printed = {opened}))")
    browser.call("Page.printToPDF")
    assert (browser.evaluate("printed"), browser.evaluate(opened)) == ([True, True], [True, False])


def test_print_has_every_trial_and_closed_sections_even_with_no_script(browser, tmp_path, no_figures):
    site = write_report(made_up(tmp_path, repeats=60)).parent
    browser.open(site / "trials.html")
    browser.evaluate(f"addEventListener('beforeprint', () => (window.printed = {LISTED}))")
    browser.call("Page.printToPDF")
    assert (browser.evaluate("printed"), browser.evaluate(LISTED)) == (120, 100)

    page = '<link rel="stylesheet" href="style.css"><details><summary>Closed</summary><p>Inside</p></details>'
    (site / "plain.html").write_text(page)
    browser.open(site / "plain.html")
    visible = "document.querySelector('details p').checkVisibility()"
    assert not browser.evaluate(visible)
    browser.call("Emulation.setEmulatedMedia", media="print")
    assert browser.evaluate(visible)


def test_names_in_any_script_are_readable_in_tables(browser, tmp_path, no_figures):
    names = ["\x1b[1;31mred\x1b[0m", "模型", "שלום world!"]
    (tmp_path / "a.csv").write_text("condition,task,score\n" + "".join(f"{n},t,1\n" for n in names))
    site = write_report(tmp_path / "a.csv", tmp_path / "site").parent
    # In a name that starts from the right, the final "!" is drawn furthest to the left.
    leftmost = """(() => {
      const cell = [...document.querySelectorAll('td')].find((one) => one.textContent.includes('world'));
      const text = document.createTreeWalker(cell, NodeFilter.SHOW_TEXT).nextNode(), range = new Range();
      const left = (n) => (range.setStart(text, n), range.setEnd(text, n + 1), range.getClientRects()[0].x);
      return left(text.data.indexOf('!')) < left(text.data.indexOf('w'));
    })()"""
    for page in ("estimates.html", "trials.html"):
        browser.open(site / page, width=PHONE)
        words = browser.evaluate("document.querySelector('table').innerText")
        assert "red" in words and "模型" in words and "31m" not in words
        assert browser.evaluate(leftmost) and not browser.evaluate(OVERFLOWS)


def test_the_list_filters_by_a_judges_label_and_a_public_one_has_none(browser, tmp_path, server, no_figures):
    answers = iter(["secretive", "open", "open", "open"])
    server.model = lambda _: say(next(answers))
    judge = '[judges.manner]\nmodel = "local"\nquestion = "How?"\nchoices = ["secretive", "open"]'
    (tmp_path / "judges.toml").write_text(judge + server.table())
    api.run_experiment(write_experiment(tmp_path, TWO, top="repeats = 2"), tmp_path / "out")
    judge_run(tmp_path / "out", experiment=tmp_path / "judges.toml", yes=True)
    browser.open(tmp_path / "out/report/trials.html")
    browser.evaluate(
        "{ const field = document.forms.filters['labels.manner']; field.value = 'secretive'; "
        "field.dispatchEvent(new Event('change', {bubbles: true})); }"
    )
    assert browser.evaluate(COUNT) == "1 of 4 attempts"
    assert "secretive" in browser.evaluate("document.getElementById('trials').innerText")
    public = write_report(tmp_path / "out", public=True).parent
    assert not any(b"labels.manner" in content for content in every_byte(public).values())


def test_the_next_command_follows_a_run_that_is_moved(browser, tmp_path, no_figures):
    out = write_report(made_up(tmp_path)).parents[1]
    elsewhere = write_report(out, tmp_path / "other/report")
    moved = shutil.copytree(out, tmp_path / "it's a+b & 100% 模型")
    for index, folder in ((moved / "report/index.html", moved), (elsewhere, out)):
        browser.open(index)
        assert shlex.split(browser.evaluate("document.querySelector('.shell code').textContent"))[-1] == str(
            folder
        )


def test_an_open_page_follows_a_run_to_its_end_and_keeps_its_place(browser, tmp_path, server, monkeypatch):
    site = tmp_path / "out/report"
    with held_run(tmp_path, server, monkeypatch, after=3):
        wait_until((site / "index.html").exists)
        browser.open(site / "index.html", width=PHONE)
        browser.wait_for("document.querySelector('.finding').textContent.includes('3 of 3')")
        browser.wait_for(f"{STATE}.includes('going on, and 3 of 6 trials')")
        assert not browser.evaluate(OVERFLOWS)
        browser.evaluate("document.querySelector('.notes summary').click(); scrollTo(0, 60)")
        browser.wait_for("history.state?.sections")
    browser.wait_for("!document.getElementById('live') && document.readyState === 'complete'")
    assert "6 of 6" in browser.evaluate("document.querySelector('.finding').textContent")
    assert browser.evaluate("document.querySelector('.notes').open")


def test_the_page_of_a_killed_run_stops_saying_that_it_is_running(browser, tmp_path, no_figures):
    outputs.update_report(out := made_up(tmp_path), live=True)
    resume_shown = "document.getElementById('live-resume').checkVisibility()"
    for age, said, offered in ((-3600, "is going on, and 1 of 4", False), (40, "no sign of life", True)):
        state = {"at": time.time() - age, "ended": 1, "trials": 4, "pages": 0, "finishing": False}
        (out / "report" / PROGRESS_FILE).write_text(f"RUN_PROGRESS = {json.dumps(state)};")
        browser.open(out / "report/index.html")
        browser.wait_for(f"{STATE}.includes({said!r})")
        assert browser.evaluate(resume_shown) == offered
    (out / "report" / PROGRESS_FILE).unlink()
    browser.wait_for(f"{STATE}.includes('no longer going on')")
