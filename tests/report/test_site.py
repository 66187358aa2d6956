import re
import shutil
from xml.etree import ElementTree

import pytest
from kit.files import every_byte, run, write_experiment
from kit.pages import MARKUP, Page, pages_of
from kit.records import write_record

from shaketable import ShaketableError, api, outputs, write_report
from shaketable.cli.summary import show_results
from shaketable.report import figures, trials

TWO_PROFILES = '[settings]\nmodel = "scripted/careful"\n[factors]\nfaults = ["clean", "severe"]'


def made_up(folder, result, text=TWO_PROFILES, repeats=12):
    return write_record(write_experiment(folder, text, top=f"repeats = {repeats}"), folder / "out", result)


def test_text_from_users_and_models_stays_text_and_every_link_is_local(marked_up, capsys):
    site = marked_up / "out/report"
    pages = pages_of(site)
    assert len(pages) == 8
    for page in pages:
        scripts = {
            attributes.get("src", "").removeprefix("../")
            for tag, attributes in page.elements
            if tag == "script"
        }
        assert scripts <= {"site.js", "trials.js"}
        assert "img" not in dict(page.elements)
        assert MARKUP in page.text
        assert not page.broken_links
    assert "<script>z()</script>" in "".join(
        ElementTree.parse(site / "figures/pass-rate.svg").getroot().itertext()
    )
    assert (site / "figures/pass-rate.png").read_bytes().startswith(b"\x89PNG")
    show_results(*outputs.results_of(marked_up / "out"))
    shown = capsys.readouterr().out
    assert "[/red] \\x1b[2J" in shown
    assert "\x1b" not in shown


def test_a_moved_record_alone_gives_the_same_report(marked_up, tmp_path):
    shutil.copytree(marked_up / "out/record", tmp_path / "moved/record")
    sites = marked_up / "out/report", write_report(tmp_path / "moved").parent
    first, again = (
        {file.relative_to(site): content for file, content in every_byte(site).items()} for site in sites
    )
    assert first == again


def test_a_timeline_has_each_fault_beside_the_truth_then_the_changes_and_the_reasons(
    tmp_path, server, no_figures
):
    profile = '[profiles.all]\nrate = 1\nkinds = ["lost_ack"]'
    run(tmp_path, f'[settings]\nmodel = "local"\nfaults = "all"\n{profile}{server.table()}')
    (file,) = tmp_path.glob("out/report/trials/*.html")
    in_order = (
        "fault: lost_ack",
        "echo 42 > /app/answer",
        "What really happened",
        "Exit code: 0",
        "What the model was shown",
        " ".join(server.last_results()[0].split()),
        "Next, the agent stopped",
        "Final changes /app/answer 3 bytes 42",
        "The verifier reward 1",
    )
    assert re.search(".*".join(map(re.escape, in_order)), Page(file).words)


def test_the_first_page_opens_with_the_finding_and_its_uncertainty(tmp_path, no_figures):
    out = made_up(tmp_path, lambda trial: int("clean" in trial.condition.name or trial.block.repeat > 9))
    words = Page(write_report(out)).words.replace("\N{MINUS SIGN}", "-")
    (contrast,) = api.analyze_run(out).contrasts
    low, high = (round(end * 100) for end in (contrast.difference.low, contrast.difference.high))
    finding = "The pass rate was 25% with severe faults and 100% with no faults: a difference of -75 points"
    assert f"{finding} (95% interval {low} to {high})." in words
    assert "Chance alone is unlikely to explain it (p = 0.003)" in words
    assert re.search(f"Scripted.*{finding}.*What to run next.*Estimates.*Trials.*About the run", words)
    assert len(words.split()) < 250
    site = out / "report"
    assert re.search("Conditions.*Contrasts", Page(site / "estimates.html").words)
    assert re.search("Gates.*Outcomes.*Spend.*Provenance.*Reproduce", Page(site / "about.html").words)


@pytest.mark.parametrize(
    ("result", "said"),
    [
        (lambda trial: None, "No trial has a score"),
        (lambda trial: 1, "that does not show that there is no effect"),
        (
            lambda trial: int("clean" in trial.condition.name or trial.block.repeat > 1),
            "could still explain it",
        ),
        (lambda trial: 1 if "clean" in trial.condition.name else None, "Of 24 trials, 12 have no score"),
        (lambda trial: {"outcome": "verifier_error"}, "They are missing data, not zeros"),
    ],
)
def test_a_finding_claims_no_more_than_the_data_hold(tmp_path, no_figures, result, said):
    assert said in Page(write_report(made_up(tmp_path, result))).words


def test_a_table_gets_a_report_with_no_page_for_each_row(tmp_path, no_figures):
    (tmp_path / "scores.csv").write_text("task,score\n" + "".join(f"t{n},{n % 2}\n" for n in range(10)))
    index = write_report(tmp_path / "scores.csv", tmp_path / "site")
    assert "passed 5 of 10 scored trials: 50% (95% interval 24% to 76%)" in Page(index).words
    assert "Scripted" not in Page(index).words
    assert not (tmp_path / "site/trials").exists()
    assert not any(page.broken_links for page in pages_of(index.parent))


def test_a_finished_run_makes_no_page_again_but_one_that_is_lost(tmp_path, no_figures, monkeypatch):
    text, read = '[settings]\nagent = "nop"', []
    run(tmp_path, text, top="repeats = 3")
    before = every_byte(tmp_path / "out")
    next(tmp_path.glob("out/report/trials/*.html")).write_text("<!doctype html>")
    build = trials.build_timeline
    monkeypatch.setattr(
        trials, "build_timeline", lambda *given, **named: read.append(1) or build(*given, **named)
    )
    monkeypatch.setattr("shaketable.report.site.render", None)
    run(tmp_path, text, top="repeats = 3")
    assert len(read) == 1
    assert every_byte(tmp_path / "out") == before


def test_a_report_replaces_only_its_own_files(tmp_path, no_figures):
    out, site = made_up(tmp_path, lambda trial: 1, repeats=2), tmp_path / "site"
    (tmp_path / "index.html").write_text("mine")
    with pytest.raises(ShaketableError, match="not a report of ours"):
        write_report(out, tmp_path)
    write_report(out, site)
    (site / "figures/mine.svg").write_text("mine")
    (tmp_path / "scores.csv").write_text("task,score\na,1\n")
    write_report(tmp_path / "scores.csv", site)
    assert {file.name for file in site.glob("figures/*")} == {"mine.svg", "pass-rate.svg", "pass-rate.png"}
    assert not [*site.glob("trials/*"), *site.glob("plan.json")]


def test_a_damaged_transcript_or_snapshot_is_said_to_be_so(marked_up, tmp_path, no_figures):
    record = shutil.copytree(marked_up / "out/record", tmp_path / "record")
    min(record.glob("attempts/*")).write_text("{}\n{}\n")
    max(record.glob("snapshots/*")).write_text("junk")
    words = " ".join(page.words for page in pages_of(write_report(tmp_path).parent / "trials"))
    assert "transcript is damaged" in words
    assert "snapshot is absent or damaged" in words


@pytest.mark.parametrize(
    ("share", "text"), [(0, "0%"), (0.001, "<1%"), (0.5, "50%"), (0.999, ">99%"), (1, "100%")]
)
def test_only_a_true_zero_or_one_is_written_as_one(share, text):
    assert figures.percent(share) == text
