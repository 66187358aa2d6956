import re
from html.parser import HTMLParser
from urllib.parse import unquote
from xml.etree import ElementTree

import pytest
from kit import cli
from kit.files import run, write_task
from kit.server import bash, results_in, say

from shaketable import ShaketableError, write_report
from shaketable.report import figures

MARKUP = '</pre></title><script>x()</script><img src=x onerror="y()">'


class Page(HTMLParser):
    def __init__(self, file):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(file.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("href", "src") and value != "data:,"]

    def handle_data(self, data):
        self.text += data


def test_text_from_users_and_models_stays_text_and_every_link_is_local(tmp_path, server):
    write_task(tmp_path / "task", test=f"echo '{MARKUP}' | tee /logs/verifier/reward.txt")
    server.model = lambda body: say(MARKUP) if results_in(body) else bash(f"echo '{MARKUP}'")
    levels = '["$\\\\bad{$ [/red] \\u001b[2J", "<script>z()</script>"]'
    text = f'[settings]\nmodel = "local"\n[factors]\nvars.x = {levels}{server.table()}'
    run(tmp_path, text, top=f"name = '{MARKUP}'")
    files = list(tmp_path.glob("out/report/**/*.html"))
    assert len(files) == 5
    for file in files:
        page = Page(file)
        assert "script" not in page.tags
        assert MARKUP in page.text
        assert all((file.parent / unquote(link)).is_file() for link in page.links)
    chart = ElementTree.parse(tmp_path / "out/report/pass-rate.svg").getroot()
    assert "<script>z()</script>" in "".join(chart.itertext())
    shown = cli.shaketable("analyze", "out", cwd=tmp_path).stdout
    assert "[/red] \\x1b[2J" in shown
    assert "\x1b" not in shown


def test_a_transcript_marks_each_fault_beside_the_truth(tmp_path, server):
    profile = '[profiles.all]\nrate = 1\nkinds = ["error"]'
    run(tmp_path, f'[settings]\nmodel = "local"\nfaults = "all"\n{profile}{server.table()}')
    (file,) = tmp_path.glob("out/report/trials/*.html")
    pattern = rf"(?s)fault: error.*echo 42 > /app/answer.*{re.escape(server.last_results()[0])}.*did not run"
    assert re.search(pattern, Page(file).text)


def test_a_report_does_not_replace_someone_elses_page(tmp_path):
    run(tmp_path, '[settings]\nagent = "nop"')
    (tmp_path / "index.html").write_text("mine")
    with pytest.raises(ShaketableError, match="not a report of ours"):
        write_report(tmp_path / "out", tmp_path)
    assert write_report(tmp_path / "out", tmp_path / "site") == tmp_path / "site/index.html"


@pytest.mark.parametrize(
    ("share", "text"), [(0, "0%"), (0.001, "<1%"), (0.5, "50%"), (0.999, ">99%"), (1, "100%")]
)
def test_only_a_true_zero_or_one_is_written_as_one(share, text):
    assert figures.percent(share) == text
