"""The command line's entry point and its commands.

Each command imports what it needs when it is called, so that `--help` is quick.
"""

import atexit
import gc
import io
import sys
from pathlib import Path
from typing import Annotated

import typer

from shaketable.cli import explain_command, judge_command, mcp_command, show_command, task_commands
from shaketable.cli.parameters import BAD_INPUT, CHECK_FAILED, STOPPED, AsJson, StudyCommand
from shaketable.cli.result_commands import analyze, export, gate, report
from shaketable.core.errors import CheckFailed, ShaketableError

app = typer.Typer(
    help="Run controlled experiments on AI agents. To see one that needs no key, run: shaketable demo",
    epilog=(
        "The exit status is 0 on success, 1 if a check failed, 2 for bad input or a missing approval, and"
        " 3 if the work stopped early or a gate is undecided."
    ),
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

File = Annotated[Path, typer.Argument(metavar="FILE", help="An experiment file, in TOML.")]


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(version("shaketable"))
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    return


@app.command(cls=StudyCommand)
def demo(
    study: Annotated[str | None, typer.Argument(metavar="STUDY")] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The folder for the results. By default, runs/demo-STUDY."),
    ] = None,
) -> None:
    """Run a free example experiment that needs no key.

    A study is a ready-made experiment with its own tasks. The default study is robustness. The demo's models
    are scripted: they follow fixed rules, so their results say nothing of any real model.
    """
    from shaketable import api, execution
    from shaketable.cli.running import run_and_show
    from shaketable.studies.catalogue import DEFAULT_STUDY, find_study

    study = study or DEFAULT_STUDY
    run_and_show(execution.load(find_study(study).experiment), out or api.demo_out(study), api.DEMO_JOBS)


@app.command(cls=StudyCommand)
def init(
    study: Annotated[str, typer.Argument(metavar="STUDY|task|agent")],
    folder: Annotated[
        Path | None,
        typer.Argument(
            metavar="DIR", help="The folder to create. By default, it has the name that you gave."
        ),
    ] = None,
) -> None:
    """Copy a study, a task or an agent for you to edit.

    Name a study to copy its experiment files and tasks. Write `task` or `agent` to get a small working
    example of one.
    """
    import shlex

    from shaketable import api
    from shaketable.experiment.base import STARTERS

    file = api.init_study(study, folder)
    what = study.lower() if study.lower() in STARTERS else "study"
    print(f"Copied the {what} to {file.parent}. Start with its scripted experiment, which costs nothing:")
    print(f"  shaketable run {shlex.quote(str(file))}")
    if what == "task":
        print("After each edit, check that the task still works:")
        print(f"  shaketable check {shlex.quote(str(file.parent))}")
    elif what == "study":
        others = ", ".join(sorted(other.name for other in file.parent.glob("*.toml") if other != file))
        print(f"Each of the other experiment files begins by saying what it is for: {others}")


@app.command()
def plan(
    file: File,
    pilot: Annotated[
        Path | None,
        typer.Option(
            metavar="RUN",
            help="The folder of a small earlier run, from which to estimate the cost and the statistical"
            " power.",
        ),
    ] = None,
    drop: Annotated[
        float | None,
        typer.Option(
            metavar="SHARE",
            help="Show how many repeats are needed to detect this drop in pass rate. 0.2 means 20"
            " percentage points.",
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Check an experiment, and show its size and cost.

    This runs no trial and spends nothing. It lists the conditions, the number of trials, the smallest drop in
    pass rate that they can detect, and the most that they can cost.
    """
    from shaketable import api, execution
    from shaketable.cli.displays import show_plan
    from shaketable.cli.progress import Notices

    preview = api.preview_of(execution.load(file, Notices()), pilot, drop)
    if as_json:
        print(preview.model_dump_json(indent=2))
    else:
        show_plan(preview)


@app.command()
def run(
    file: File,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="The folder for the results. By default, runs/NAME, after the experiment's name.",
        ),
    ] = None,
    yes: Annotated[
        bool,
        typer.Option(
            "--yes",
            help="Don't ask before spending money, running a command outside a sandbox, or giving"
            " downloaded tasks the network.",
        ),
    ] = False,
    jobs: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            help="How many trials run at once. The default is the number of cores (from 2 to 8), 1 for"
            " command tasks, or as many as fit on the cluster.",
        ),
    ] = None,
    ray: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run the trials on the Ray cluster at this address.")
    ] = None,
) -> None:
    """Run an experiment, or resume one that was stopped.

    This prints the results and writes a report. If the run stops early, run the same command to resume.
    """
    from shaketable.cli.progress import Notices
    from shaketable.cli.running import run_and_show
    from shaketable.execution import load_to_run

    run_and_show(*load_to_run(file, out, Notices()), jobs, yes=yes, ray=ray)


app.command()(analyze)
app.command()(report)
app.command()(show_command.show)
app.command()(gate)
app.command()(task_commands.check)
app.command("try")(task_commands.try_)
app.command()(task_commands.replay)
app.command()(explain_command.explain)
app.command()(judge_command.judge)
app.command()(task_commands.regrade)
app.command()(export)
app.command(context_settings=mcp_command.SETTINGS)(mcp_command.mcp)


@app.command()
def budget(
    name: Annotated[
        str | None,
        typer.Argument(metavar="NAME", help="The budget to show or change. By default, all are shown."),
    ] = None,
    limit: Annotated[
        float | None,
        typer.Option(metavar="USD", help="Set the budget's limit, and create the budget if it is new."),
    ] = None,
    reconcile: Annotated[
        bool, typer.Option("--reconcile", help="Ask OpenRouter what the lost calls cost.")
    ] = False,
    settle: Annotated[
        float | None,
        typer.Option(
            metavar="USD", help="Record the total cost of the lost calls, from the provider's bill."
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show what has been spent, or change a budget.

    A budget is a named spending limit that runs share. A call is lost if the provider never reported its
    usage. The most that a lost call could cost stays reserved until you use --reconcile or --settle.
    """
    import json

    from shaketable import api
    from shaketable.cli.displays import show_budgets

    if name is not None:
        budgets = [api.update_budget(name, limit_usd=limit, reconcile=reconcile, settle_usd=settle)]
    elif limit is None and settle is None and not reconcile:
        budgets = api.list_budgets()
    else:
        raise ShaketableError("Name the budget to change, as in: shaketable budget team --limit 20")
    if as_json:
        values = [one.model_dump() for one in budgets]
        print(json.dumps(values if name is None else values[0], indent=2))
    else:
        show_budgets(budgets)


@app.command()
def doctor() -> None:
    """Check this machine, and say how to fix what it lacks."""
    from shaketable import api

    checks = api.check_machine()
    for check in checks:
        print(f"{'ok' if check.passed else 'MISSING':8}{check.name}: {check.detail}")
        if check.mend:
            print(f"{'':8}To fix it: {check.mend}")
    if not all(check.passed for check in checks):
        raise typer.Exit(CHECK_FAILED)


def main() -> None:
    """Run the command line, and turn the errors that a user can fix into a message and an exit status."""
    # At Python's default of 700, garbage collection takes a seventh of our time with a large team.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)  # or Python would spend a quarter of a second on a last collection
    # Print UTF-8 in any locale: other encodings can't hold every name, and JSON must be UTF-8.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors=sys.stdout.errors)
    try:
        app(prog_name="shaketable")
    except (ShaketableError, OSError) as error:
        from shaketable.cli.terminal import show_error

        show_error(error)
        sys.exit(CHECK_FAILED if isinstance(error, CheckFailed) else BAD_INPUT)
    except KeyboardInterrupt:
        sys.exit(STOPPED)
