"""For `run`, `demo` and `try`: carry out an experiment, show how it went, and choose the exit status."""

import asyncio
import errno
import signal
from collections.abc import Coroutine
from contextlib import closing
from pathlib import Path
from typing import Any, TypeVar

import typer

from shaketable.cli.parameters import STOPPED
from shaketable.cli.progress import LiveProgress, Notices
from shaketable.cli.summary import show_run
from shaketable.cli.terminal import console, say, show_error
from shaketable.core.errors import HOW_TO_RESUME, ShaketableError
from shaketable.core.events import Graded
from shaketable.execution import run_and_report
from shaketable.experiment.base import Experiment
from shaketable.record.layout import RunFolder
from shaketable.record.reading import read_record

Result = TypeVar("Result")


def run_and_show(
    experiment: Experiment, out: Path, jobs: int | None, *, yes: bool = False, ray: str | None = None
) -> None:
    """Run or resume an experiment with live progress, and print its results.

    If any trial is left unfinished, exit with the status `STOPPED`.
    """
    errors, folder = console(errors=True), RunFolder(out)
    scripted = any(model.scripted for model in experiment.plan.models.values())
    try:
        with closing(LiveProgress(scripted=scripted)) as progress:
            work = run_and_report(experiment, out, jobs, progress, yes=yes, ray=ray)
            summary, findings = asyncio.run(until_signalled(work))
    except (asyncio.CancelledError, KeyboardInterrupt):
        say(errors, f"Interrupted. {HOW_TO_RESUME}")
        raise typer.Exit(STOPPED) from None
    except OSError as error:
        # A full disk is no fault of the input, even when it stops a run that has yet to write its log.
        if not folder.log.is_file() and error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        show_error(error)
        say(errors, HOW_TO_RESUME)
        raise typer.Exit(STOPPED) from None
    show_run(out, summary, findings)
    if not summary.complete:
        left = f"{summary.planned - summary.finished:,} of {summary.planned:,} trials are not finished."
        say(errors, "\n".join(filter(None, (summary.stopped, f"{left} {HOW_TO_RESUME}"))))
        raise typer.Exit(STOPPED)


def try_and_show(experiment: Experiment, out: Path) -> None:
    """Run the single trial of `shaketable try`, and print the verifier's output and the score."""
    if RunFolder(out).log.exists():
        raise ShaketableError(f"{out}: holds a run already. Choose another --out.")
    try:
        asyncio.run(until_signalled(run_and_report(experiment, out, 1, Notices(), yes=True, live=False)))
    except asyncio.CancelledError:
        say(console(errors=True), "Interrupted, and not graded.")
        raise typer.Exit(STOPPED) from None
    record, terminal = read_record(out), console()
    (ended,) = record.attempts()
    for event in record.transcript(ended.trial, ended.attempt):
        if isinstance(event, Graded) and event.output.strip():
            say(terminal, event.output.rstrip())
    score = "No score" if ended.score is None else f"Score {ended.score:g}"
    counts = f"{ended.tally.tool_calls:,} calls, {ended.tally.faults_delivered:,} faults delivered"
    say(
        terminal,
        f"{score}: {counts}. {': '.join(filter(None, (ended.outcome.capitalize(), ended.detail)))}.",
        "bold",
    )
    say(terminal, f"Report: {record.folder.report / 'index.html'}")
    if not ended.outcome.final:
        raise typer.Exit(STOPPED)


async def until_signalled(work: Coroutine[Any, Any, Result]) -> Result:
    """Await `work`, and cancel it at the first SIGINT, SIGTERM or SIGHUP."""
    run = asyncio.create_task(work)
    # If SIGHUP is being ignored, as it is under nohup, it stays ignored.
    hang_up = [signal.SIGHUP] if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN else []
    for number in (signal.SIGINT, signal.SIGTERM, *hang_up):
        asyncio.get_running_loop().add_signal_handler(number, lambda: run.cancelling() or run.cancel())
    return await run
