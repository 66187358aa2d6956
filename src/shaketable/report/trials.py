"""Writes each attempt's page."""

import hashlib
import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass

from markupsafe import Markup

from shaketable.analysis.dataset import Dataset
from shaketable.analysis.results import TrialRow
from shaketable.core.errors import ShaketableError
from shaketable.core.hashing import digest
from shaketable.report import effects, story
from shaketable.report.comparison import compare
from shaketable.report.contents import Report
from shaketable.report.explanations import SavedAnswer
from shaketable.report.faulted_calls import FaultSettings
from shaketable.report.folder import SiteFolder
from shaketable.report.next_step import MOST_FAULTS, ShellCommand
from shaketable.report.overview import Overview
from shaketable.report.pages import fingerprint, trial_page
from shaketable.report.processes import working_through
from shaketable.report.quoting import inline
from shaketable.report.transcript import Timeline, build_timeline

_MOST_STEPS = 5000
_GAP = Markup("<gap>")  # no name can hold this, since names are escaped
# Half of a transcript's lines are never shown, so they aren't parsed: the budget's, a request after the
# first, which repeats the results of calls, and a tool call's command that ended by itself.
_NOT_SHOWN = re.compile(
    rb'\{"at":[\d.]+,"type":"(?:reserved"|settled"|model_asked","agent":\d+,"request":(?!1,)'
    rb'|command_ran".*"killed_for":null,"seconds":[\d.e-]+,"output":null\}$)'
)


@dataclass(slots=True)
class _Page:
    """An attempt's page, with all that it shows apart from transcripts and snapshots."""

    row: TrialRow
    clean: TrialRow | None
    faulted: list[TrialRow]
    answer: SavedAnswer | None
    labels: list[story.Label]
    stamp: str = ""


def writing_trials(
    report: Report, folder: SiteFolder, overview: Overview, names: dict[str, str], render: Callable[..., str]
) -> AbstractContextManager[None]:
    """Write a page for each attempt that has a transcript, keeping those that are still current.

    They are written by the end of a `with` block, in which the rest of the site can be made meanwhile.
    """
    writer = _PageWriter(report, folder, overview, names, render)
    pages = [(file, row) for row in report.dataset.rows if (file := trial_link(report.dataset, row))]
    folder.expect(file for file, _ in pages)
    # While a run goes on, its trials need the cores.
    return working_through(pages, lambda page: writer.write(*page), alone=bool(report.interim))


def fault_settings(dataset: Dataset, row: TrialRow) -> FaultSettings:
    """Return what the plan says of an attempt's faults, if its source has a plan."""
    record = dataset.source_of(row).record
    if not record:
        return FaultSettings()
    # Where several runs are read together, the dataset has other ids for their conditions.
    ended = record.ended.get((row.trial, row.attempt)) or record.cut_short[row.trial, row.attempt]
    return FaultSettings.of(record.plan, ended.condition_id)


class _PageWriter:
    """Gathers and writes the pages of one report's attempts."""

    def __init__(
        self,
        report: Report,
        folder: SiteFolder,
        overview: Overview,
        names: dict[str, str],
        render: Callable[..., str],
    ) -> None:
        self._report, self._dataset = report, report.dataset
        self._folder, self._names, self._render = folder, names, render
        self._counterparts = story.Counterparts(report.dataset)
        self._answers = {id(one.row): one.answer for one in overview.explained}
        # A task's evaluation is for other people, so it names no path and links to nothing outside itself.
        self._commands = None if report.contract else overview.commands
        record = report.dataset.record
        self._is_in_run = bool(
            self._commands and record and record.folder.report.resolve() == folder.path.resolve()
        )
        self._site_stamp = digest(
            fingerprint(),
            report.summary.name,
            report.scripted,
            bool(report.contract),
            names,
            repr(self._commands),
        )
        self._frame = render("trials/", "attempt_frame.html", gap=_GAP).split(_GAP)
        self._last_clean: tuple[TrialRow, Timeline | None] | None = None

    def write(self, file: str, row: TrialRow) -> None:
        """Write an attempt's page, unless the one that is there is still current."""
        page = self._page_of(row)
        if not (page.stamp and self._folder.keep(file, page.stamp)):
            self._folder.write(file, self._html(file, page), page.stamp)

    def _page_of(self, row: TrialRow) -> _Page:
        source, counterparts = self._dataset.source_of(row), self._counterparts
        record = source.record
        answer = self._answers.get(id(row))
        labels = list(story.labels_for(source, row))
        page = _Page(row, counterparts.clean(row), counterparts.faulted(row), answer, labels)
        if record:
            try:
                size = record.folder.transcript(row.trial, row.attempt).stat().st_size
            except FileNotFoundError:
                size = None
            others = [
                (one.trial, one.attempt, one.score, one.passed, one.faults_delivered, len(one.earlier_scores))
                for one in filter(None, [page.clean, *page.faulted])
            ]
            inputs = repr((self._site_stamp, row, size, others, answer, labels))
            page.stamp = hashlib.sha256(inputs.encode()).hexdigest()[:32]
        return page

    def _html(self, file: str, page: _Page) -> str:
        row, record = page.row, self._dataset.source_of(page.row).record
        read = self._timeline(row)
        timeline, is_faulted = read or Timeline(), self._counterparts.is_faulted(row)
        changes = effects.changes_of(record, row, timeline) if record else None
        # Without their text, a public site's steps would look the same when they are not.
        clean = self._timeline(page.clean) if page.clean and not self._report.public else None
        steps = timeline.steps
        body = self._render(
            file,
            "attempt.html",
            page=page,
            row=row,
            timeline=timeline,
            is_damaged=read is None,
            verifier_said=story.verifiers_first_words(timeline.gradings) if row.passed is False else "",
            used=story.used(row),
            most_rows=effects.MOST_ROWS,
            explain=self._explain_command(page),
            reruns_page=f"explanations/{row.trial}.{row.attempt}/index.html" if self._is_in_run else "",
            opening=story.opening(row, page.clean, faulted=is_faulted),
            hits=[step for step in steps if step.hit and not step.hit.continues],
            steps=steps[:_MOST_STEPS] + [step for step in steps[_MOST_STEPS:] if step.kind == "fault"],
            most=_MOST_STEPS,
            comparison=compare(timeline, clean) if clean and clean.steps and steps else None,
            changes=changes,
            writes=effects.writes_of(timeline),
            service_files=effects.service_files_of(timeline),
        )
        before_title, before_body, after_body = self._frame
        return f"{before_title}{inline(row.task)}, repeat {row.repeat}{before_body}{body}{after_body}"

    def _explain_command(self, page: _Page) -> ShellCommand | None:
        """Return the command that finds which faults made a trial fail, unless it has done so already."""
        row, commands, record = page.row, self._commands, self._dataset.record
        has_failed = row.counted and row.passed is False and 0 < row.faults_delivered <= MOST_FAULTS
        if not (has_failed and commands and record) or (page.answer and not page.answer.stopped):
            return None
        if not (record.plan.commands or row.task in record.starts[-1].task_sources):
            return None  # questions can't be run again
        return commands.on_run(
            "explain", row.trial, *(commands.experiment_option if record.plan.commands else ())
        )

    def _timeline(self, row: TrialRow) -> Timeline | None:
        """Read an attempt's steps, or return None if its transcript is damaged.

        A block's rows are next to each other, so keeping the last clean trial's saves reading it again.
        """
        if self._last_clean and self._last_clean[0] is row:
            return self._last_clean[1]
        record = self._dataset.source_of(row).record
        try:
            timeline = build_timeline(
                record.transcript(row.trial, row.attempt, _NOT_SHOWN)
                if record
                else self._dataset.transcript(row),
                episodes=row.episodes,
                quoting=not self._report.public,
                faults=fault_settings(self._dataset, row),
            )
        except ShaketableError:
            timeline = None
        if self._counterparts.faulted(row):
            self._last_clean = row, timeline
        return timeline


def trial_link(dataset: Dataset, row: TrialRow) -> str:
    """Return the path of an attempt's page, or "" if its source has no transcripts, as with a CSV file."""
    source = dataset.by_id[row.condition_id].source
    return trial_page(row.trial, row.attempt, source) if dataset.sources[source].transcripts else ""


def verdict(row: TrialRow) -> str:
    """Say in a word or two whether an attempt passed."""
    if not row.counted:
        return "not counted"
    return "no score" if row.passed is None else "passed" if row.passed else "failed"
