"""The report of a run that is going on."""

import asyncio
import json
import subprocess
import sys
import threading
from types import SimpleNamespace

import pytest
from kit import cli
from kit.files import every_byte, run, write_experiment
from kit.held_run import held_run
from kit.pages import Page, pages_of
from kit.records import write_record

from shaketable import outputs, write_report
from shaketable.core.progress import Progress
from shaketable.record.layout import RunFolder
from shaketable.report import live

NOP = '[settings]\nagent = "nop"'


def relative(site):
    return {file.relative_to(site): content for file, content in every_byte(site).items()}


def progress_in(site):
    return json.loads((site / live.PROGRESS_FILE).read_text().partition("=")[2].rstrip(";\n"))


@pytest.mark.slow
def test_a_run_from_python_shows_interim_results_and_ends_with_the_usual_report(
    tmp_path, server, monkeypatch
):
    site = tmp_path / "out/report"
    with held_run(tmp_path, server, monkeypatch, after=3):
        cli.wait_until(lambda: (site / "about.html").exists() and "3 of 6" in Page(site / "about.html").words)
        cli.wait_until(lambda: len(list(site.glob("trials/*.html"))) == 3)
        words = Page(site / "index.html").words
        assert "Interim results" in words and "So far: The agent passed 3 of 3" in words
        assert "Interim: from 3 of 6 trials" in (site / "figures/pass-rate.svg").read_text()
        assert (progress_in(site)["ended"], progress_in(site)["trials"]) == (3, 6)
        assert not (tmp_path / "out/summary.json").exists()

        public = write_report(tmp_path / "out", tmp_path / "public", public=True).parent
        assert not any(str(tmp_path).encode() in content for content in every_byte(public).values())
        assert not any(b"run-progress.js" in page.read_bytes() for page in public.rglob("*.html"))
    assert not any("Interim" in page.words or page.broken_links for page in pages_of(site))
    assert relative(site) == relative(write_report(tmp_path / "out", tmp_path / "again").parent)


@pytest.mark.slow
def test_the_command_says_where_the_report_is_and_a_killed_run_leaves_no_trace_once_resumed(tmp_path, server):
    answer, hold = server.model, threading.Event()

    async def model(body):
        while not hold.is_set():
            await asyncio.sleep(0.02)
        return answer(body)

    server.model, site = model, tmp_path / "out/report"
    file = write_experiment(tmp_path, f'[settings]\nmodel = "local"{server.table()}')
    with cli.start("run", file, "--out", "out", cwd=tmp_path) as process:
        cli.wait_until(lambda: server.requests and (site / "index.html").exists())
        process.kill()
        assert "Results so far: out/report/index.html" in process.stderr.read()
    assert f"shaketable run {file} --out {tmp_path / 'out'}" in Page(site / "index.html").words
    hold.set()
    assert cli.shaketable("run", file, "--out", "out", cwd=tmp_path).returncode == 0
    assert not (site / live.PROGRESS_FILE).exists()
    assert "passed 1 of 1" in Page(site / "index.html").words


@pytest.mark.slow
def test_an_updater_ends_without_a_page_once_its_run_has_gone(tmp_path):
    out = write_record(write_experiment(tmp_path, NOP), tmp_path / "out", lambda _: 1)
    command = [sys.executable, "-m", "shaketable.cli.update_report", out]
    assert subprocess.run(command, stdin=subprocess.DEVNULL, process_group=0, check=False).returncode == -9
    assert not (out / "report").exists()


@pytest.mark.slow
def test_a_run_goes_on_when_its_interim_report_cannot_be_written(tmp_path, monkeypatch, no_figures):
    tries = []

    def full_disk(*_):
        tries.append(1)
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(live, "write_atomically", full_disk)
    assert run(tmp_path, NOP).complete
    assert tries and "passed 0 of 1" in Page(tmp_path / "out/report/index.html").words


@pytest.mark.parametrize(("free", "updates_started"), [(1 << 20, 0), (1 << 30, 1)])
def test_the_last_of_the_disk_is_kept_for_the_record(tmp_path, monkeypatch, free, updates_started):
    started = []
    monkeypatch.setattr(live.shutil, "disk_usage", lambda _: SimpleNamespace(free=free))
    monkeypatch.setattr(live.LiveReport, "_update_is_due", lambda _: True)
    monkeypatch.setattr(live.LiveReport, "_start_updater", lambda _: started.append(1))
    live.LiveReport("name", tmp_path / "file.toml", tmp_path, Progress())._take_turn()
    assert len(started) == updates_started


def test_a_page_of_someone_elses_is_left_alone(tmp_path):
    (tmp_path / "report").mkdir()
    (tmp_path / "report/index.html").write_text("mine")
    updates = live.LiveReport("name", tmp_path / "file.toml", tmp_path, Progress())
    updates.started(2, 0, 0)
    updates.close()
    assert every_byte(tmp_path) == {tmp_path / "report/index.html": b"mine"}


@pytest.mark.parametrize(
    ("seconds", "ended", "trials", "due"),
    [(4, 1, 100, False), (6, 0, 100, False), (6, 50, 100, False), (6, 10, 100, True), (60, 99, 100, True)],
)
def test_no_update_starts_early_or_with_nothing_new_or_just_before_the_end(
    tmp_path, monkeypatch, seconds, ended, trials, due
):
    monkeypatch.setattr(live.LiveReport, "_keep_current", lambda _: None)
    updates = live.LiveReport("name", tmp_path / "file.toml", tmp_path, Progress())
    with monkeypatch.context() as clock:
        clock.setattr(live.time, "monotonic", lambda: 0)
        updates.started(trials, 0, 0)
        for _ in range(ended):
            updates.attempt_ended(None)
        clock.setattr(live.time, "monotonic", lambda: seconds)
        assert updates._update_is_due() == due


def test_an_interim_figure_is_never_kept_for_the_final_report(tmp_path, monkeypatch):
    monkeypatch.setattr("shaketable.report.site.render", lambda _, label: {"svg": label.encode(), "png": b""})
    out = write_record(write_experiment(tmp_path, NOP), tmp_path / "out", lambda _: 1)
    outputs.update_report(out, live=True)
    assert "Interim" in (out / "report/figures/pass-rate.svg").read_text()
    outputs.write_run_outputs(RunFolder(out))
    assert "Interim" not in (out / "report/figures/pass-rate.svg").read_text()
