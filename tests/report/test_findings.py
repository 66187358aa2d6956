import json
import re
from pathlib import Path

from kit.files import run

from shaketable import api, outputs
from shaketable.analysis.findings import Chart, Findings, Section, Table, TrialLink
from shaketable.cli.summary import show_results
from shaketable.studies import catalogue
from shaketable.studies.base import Study


def counting(record, rows):
    table = Table(["Trial", "Score"], [[TrialLink("<b>one</b>", rows[0].trial, rows[0].attempt), "7"]])
    chart = Chart("A line.", lambda figure: figure.add_subplot().set_title("Drawn"))
    sections = [
        Section("Short", ["Everywhere.", table], in_terminal=True),
        Section("Long", ["Paged.", chart]),
    ]
    return Findings("counting", "One trial ran.", {"trials": len(rows)}, sections, stands_alone=True)


def test_a_study_adds_its_findings_to_the_folder_the_report_and_the_terminal(tmp_path, monkeypatch, capsys):
    studies = {**catalogue.STUDIES, "counting": Study(Path("absent"), {}, counting)}
    monkeypatch.setattr(catalogue, "STUDIES", studies)
    run(tmp_path, '[settings]\nagent = "nop"')
    out = tmp_path / "out"
    kept = json.loads((out / "findings/counting.json").read_text())
    assert kept == {"version": 1, "study": "counting", "headline": "One trial ran.", "trials": 1}
    index = api.write_report(out, tmp_path / "site")
    assert "One trial ran." in index.read_text()
    page = index.with_name("findings-counting.html").read_text()
    assert "Paged." in page
    assert (index.parent / re.search(r'href="([^"]+)">&lt;b&gt;one', page)[1]).is_file()
    assert "Drawn" in (index.parent / re.search(r'src="([^"]+)" alt="A line', page)[1]).read_text()
    show_results(*outputs.results_of(out))
    shown = capsys.readouterr().out
    assert re.search(r"(?s)Everywhere.*<b>one</b> +7.*One trial ran", shown)
    assert "Paged." not in shown
    assert "Rate (95%)" not in shown
