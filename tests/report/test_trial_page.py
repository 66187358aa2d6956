"""A trial's page, as a reader meets it in a browser."""

import base64
import shutil

import pytest
from kit.browser import Browser
from kit.files import run, write_task
from kit.pages import Page, pages_of
from kit.server import ModelServer, bash, results_in, say
from kit.shared import shared

from shaketable import explain_trial, judge_run, outputs, run_experiment, write_report
from shaketable.report.pages import trial_page

pytestmark = pytest.mark.slow

PHONE = 360
HEBREW, CHINESE = "שלום עולם!", "你好，世界"  # noqa: RUF001
NOISY = rf"printf '\033[31mFAILED\033[0m\n{HEBREW}\n{CHINESE}\n'; seq 1000 1200"
SLOW_IF_TIMED = '[ -z "$(trap -p 15)" ] || sleep 600'  # only the `timeout` fault sets that trap
TEST = "grep -q 4711 /app/answer && r=1 || { r=0; echo Wrong price; }; echo $r > /logs/verifier/reward.txt"
# For each kind: what the page must say really happened, and what the model was shown.
SHELL_KINDS = {
    "error": ("did not run", "Exit code"),
    "outage": ("did not run", "Exit code"),
    "lost_ack": ("price 4711", "Exit code"),
    "silent_noop": ("did not run", "Exit code: 0"),
    "delay": ("held back for 0.05 s", "price 4711"),
    "timeout": ("killed after 0.2 s", "timed out"),
    "truncate": ("price 4711", "pr"),
    "empty": ("price 4711", "Exit code: 0"),
    "corrupt": ("price 4711", "price"),
    "stale_file": ("price 4711", "price 4011"),
    "rate_limit": ("never sent", "HTTP 429"),
    "overload": ("never sent", "HTTP 503"),
    "cut_stream": ("never sent", "broke off"),
}
PROFILES = "\n".join(f'{kind} = {{ kinds = ["{kind}"], at_call = 1 }}' for kind in SHELL_KINDS)
PROFILES = PROFILES.replace('["delay"]', '["delay"], options.delay.seconds = 0.05').replace(
    '["timeout"], at_call = 1', '["timeout"], at_call = 4, options.timeout.seconds = 0.2'
)


def model(body):
    """It copies the price that it reads. As a judge, it says yes."""
    if not body.get("tools"):
        return say('{"evidence": "Copied the price", "label": "yes"}')
    seen = results_in(body)
    price = seen[0].split()[-1] if seen and "price" in seen[0] else "none"
    commands = ["cat conf", f"echo {price} > answer; mv other moved", NOISY, SLOW_IF_TIMED]
    return bash(commands[len(seen)], first_id=len(seen)) if len(seen) < 4 else say("Copied the price.")


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    """A run with one trial for each kind of fault. They are judged, and one is explained."""
    folder = tmp_path_factory.mktemp("kinds")
    write_task(
        folder / "task",
        config='[metadata.shaketable]\nstale_files = { "/app/conf" = "old" }',
        dockerfile="FROM python:3-slim\nWORKDIR /app\nRUN echo price 4711 > conf; echo x > other\n",
        test=TEST,
        files={"old": "price 4011\n"},
    )
    with ModelServer() as server:
        server.model = model
        tables = f"[factors]\nfaults = {['clean', *SHELL_KINDS]}\n[profiles]\n{PROFILES}"
        judge = '[judges.claimed_success]\nmodel = "local"'
        run(folder, f'[settings]\nmodel = "local"\n{tables}\n{judge}{server.table()}')
        judge_run(folder / "out", yes=True)
        explain_trial(folder / "out", row_of(folder / "out", "empty").trial, yes=True)
    return folder / "out"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with Browser(tmp_path_factory.mktemp("profile")) as running:
        yield running


def row_of(out, faults):
    return next(row for row in outputs.read(out).rows if row.condition["faults"] == faults)


def page_of(out, faults, site=None):
    return (site or out / "report") / trial_page(row_of(out, faults).trial, 1)


def texts(browser, selector):
    return browser.evaluate(f"[...document.querySelectorAll({selector!r})].map((one) => one.innerText)")


def fits(browser):
    return browser.problems() == [] and browser.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_every_kind_has_the_truth_beside_what_was_shown(out, browser):
    for kind, (true, shown) in SHELL_KINDS.items():
        browser.open(page_of(out, kind))
        left, right = texts(browser, ".timeline .pair > div")[:2]
        assert (left.startswith("What really happened"), true in left, shown in right) == (True,) * 3, kind
        tops = browser.evaluate("[...document.querySelector('.pair').children].map((one) => one.offsetTop)")
        assert tops[0] == tops[1]
        assert kind in texts(browser, ".hits li")[0]
        target = "document.querySelector(document.querySelector('.hits a').hash).className"
        assert browser.evaluate(target) == "fault"


def test_the_page_opens_with_the_story_and_links_to_the_clean_trial_and_back(out, browser):
    browser.open(page_of(out, "stale_file"))
    assert texts(browser, ".finding") == [
        "The agent finished, and the trial failed with a score of 0. It was hit by 1 fault."
        " The same trial without faults passed."
    ]
    assert "Wrong price" in texts(browser, "#story")[0]
    assert f"shaketable explain {out} {row_of(out, 'stale_file').trial}" in texts(browser, "#story")[0]
    links = "[...document.querySelectorAll('#story a')].map((link) => link.href)"
    assert page_of(out, "clean").as_uri() in browser.evaluate(links)
    ours, theirs = (" ".join(texts(browser, f".compared .row > .side:nth-child({n})")) for n in (1, 2))
    assert ("echo 4011" in ours, "echo 4711" in theirs, "Write 42" in ours + theirs) == (True, True, False)
    browser.open(page_of(out, "clean"))
    assert set(browser.evaluate(links)) == {page_of(out, kind).as_uri() for kind in SHELL_KINDS}


def test_changed_characters_are_marked(out, browser):
    browser.open(page_of(out, "corrupt"))
    shown = texts(browser, ".timeline .pair pre")[1].split()[-1]
    changed = "".join(new for old, new in zip("4711", shown, strict=True) if old != new)
    assert changed == "".join(texts(browser, ".timeline .pair > :last-child mark")) != ""
    browser.open(page_of(out, "stale_file"))
    assert texts(browser, ".timeline mark") == ["7", "0"]


def test_the_final_changes_are_the_agents_alone(out, browser):
    browser.open(page_of(out, "stale_file"))
    assert texts(browser, ".files-changed code") == ["/app/answer", "/app/moved", "/app/other"]


def test_a_run_of_release_1_gets_the_same_story(tmp_path, no_figures):
    old = shutil.copytree(shared("released/1/project/runs/kinds"), tmp_path / "old")
    write_report(old)
    timeline, changes = (
        Page(page_of(old, "stale_file")).words.split("Beside the clean")[0].split("Final changes")
    )
    assert "an old copy of /app/numbers.txt. The file really held: 11 12 13 14 15 16" in timeline
    assert ("/app/total.txt" in changes, "numbers.txt" in changes) == (True, False)


def test_explains_answer_and_the_judges_label_are_on_the_page(out, browser):
    browser.open(page_of(out, "empty"))
    assert "The cause is empty on bash" in texts(browser, "#story")[0]
    assert "claimed_success: yes" in texts(browser, "#labels + h3")
    assert texts(browser, "#labels ~ blockquote") == ["Copied the price"]
    assert not Page(page_of(out, "empty")).broken_links
    (explanation,) = out.glob("explanations/*/index.html")
    for width, dark in ((1100, False), (PHONE, True)):
        browser.open(explanation, width=width, dark=dark)
        assert fits(browser)
        assert "fault: empty" in texts(browser, ".compared .side")[0]


def test_colours_other_scripts_and_long_output_are_readable_on_screen_and_paper(out, browser):
    for width, dark in ((PHONE, True), (PHONE, False), (1100, True), (1100, False)):
        browser.open(page_of(out, "corrupt"), width=width, dark=dark)
        assert fits(browser)
        (shown,) = texts(browser, ".timeline .call .long")
        assert f"FAILED\n{HEBREW}\n{CHINESE}" in shown
        assert ("Show 185 more lines" in shown, "1100" in shown, "1200" in shown) == (True, False, True)
        assert browser.evaluate(
            "[...document.querySelectorAll('pre')].every((e) => e.scrollHeight <= e.clientHeight)"
        )
    colour = "getComputedStyle(document.querySelector({!r})).color".format
    assert browser.evaluate(colour(".ansi")) != browser.evaluate(colour("pre.output"))
    # The exclamation mark ends the Hebrew line, so it must be drawn at its left.
    assert browser.evaluate("""{
        const text = document.querySelector('.ansi').nextSibling, range = new Range();
        const left = (at) => {
            range.setStart(text, at), range.setEnd(text, at + 1);
            return range.getBoundingClientRect().left;
        };
        left(text.data.indexOf('!')) < left(1)
    }""")
    browser.call("Emulation.setEmulatedMedia", media="print")
    assert browser.evaluate("[...document.querySelectorAll('main pre')].every((e) => e.checkVisibility())")
    assert base64.b64decode(browser.call("Page.printToPDF")["data"]).startswith(b"%PDF")
    browser.call("Emulation.setEmulatedMedia", media="")


def test_a_public_site_has_the_links_and_none_of_the_text(out, tmp_path, no_figures):
    site = write_report(out, tmp_path, public=True).parent
    words = " ".join(page.file.read_text() for page in pages_of(site / "trials"))
    private = ("4711", "4011", "conf", "Wrong price", "Copied", "The cause is", "explain", HEBREW, str(out))
    assert [text for text in (*private, 'class="compared"', "0.05 s") if text in words] == []
    assert page_of(out, "clean", site).name in page_of(out, "corrupt", site).read_text()
    assert not any(page.broken_links for page in pages_of(site))


def test_an_operations_trial_has_its_calls_and_effects(tmp_path, browser, no_figures):
    text = 'seed = 7\ntasks = ["damage-refunds"]\nrepeats = 2\n[settings]\nmodel = "scripted/careless"\n'
    (tmp_path / "e.toml").write_text(text + 'faults = "operations"')
    run_experiment(tmp_path / "e.toml", tmp_path / "out")
    page = trial_page(outputs.read(tmp_path / "out").rows[1].trial, 1)
    for width, dark in ((PHONE, True), (1100, False)):
        browser.open(tmp_path / "out/report" / page, width=width, dark=dark)
        assert fits(browser)
    assert any("get_order" in step and "ORD-" in step for step in texts(browser, ".timeline > .call"))
    writes, wanted, ledger = texts(browser, "table")
    assert ("late write" in writes, "decline_ticket" in wanted, "ACT-101" in ledger) == (True,) * 3
    assert texts(browser, ".timeline mark")
    assert texts(browser, ".files-changed code") == []
    public = (write_report(tmp_path / "out", tmp_path / "public", public=True).parent / page).read_text()
    assert [text for text in ("ORD-", "ACT-", "send_refund", "ledger", "T-47") if text in public] == []


def test_a_real_harbor_trial_shows_its_whole_error(tmp_path, browser, no_figures):
    job = shared("data/harbor-jobs/2026-02-28__00-39-39")
    (page,) = write_report(job, tmp_path).parent.glob("trials/*")
    browser.open(page, width=PHONE)
    assert fits(browser)
    (row,) = outputs.read(job).rows
    assert len(row.detail) > 2900
    assert row.detail[-80:] in texts(browser, "#story")[0]
