"""The commands that work on one task, or do part of a run again."""

import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from shaketable.cli.parameters import CHECK_FAILED, AsJson

Task = Annotated[str, typer.Argument(metavar="TASK", help="A built-in task's name, or a task folder.")]
Run = Annotated[Path, typer.Argument(metavar="RUN", help="A run folder.")]
Seed = Annotated[
    int, typer.Option(metavar="N", help="The random seed, which chooses the task's instance and any faults.")
]
Settings = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="NAME=VALUE",
        help="Set any of an experiment's settings, such as sandbox=docker. May be repeated.",
    ),
]
ExperimentFile = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE",
        help="The experiment file. It is needed if the tasks have moved, and to replay a command task or"
        " your own kinds of fault.",
    ),
]


def check(
    task: Annotated[
        str,
        typer.Argument(
            metavar="TASK",
            help="A built-in task's name, a task folder, a folder of tasks, or a task set as written in an"
            " experiment file.",
        ),
    ],
    run: Annotated[
        Path | None,
        typer.Option(
            "--run",
            metavar="RUN",
            help="A run or Harbor job of a real model, from which to judge the task's difficulty.",
        ),
    ] = None,
    seed: Seed = 0,
    settings: Settings = None,
    as_json: AsJson = False,
) -> None:
    """Check that a task is fit to use in an experiment.

    For example, its own solution must pass, doing nothing must fail, and its answers must be hidden from the
    agent. Each such check is called a gate. No paid model is called.
    """
    import asyncio

    from shaketable import api
    from shaketable.cli.displays import show_check
    from shaketable.cli.progress import Notices
    from shaketable.experiment.one_task import each_task_of, parse_set_options, parse_task
    from shaketable.studies.catalogue import study_resources
    from shaketable.tasks.loading import task_folders

    chosen = parse_set_options(settings or ())
    many: Mapping[str, Path | dict[str, Any]]
    if isinstance(table := parse_task(task), dict):
        many = each_task_of(table, study_resources(), Notices())
    else:
        named = Path(task) if Path(task).is_dir() else study_resources().tasks.get(task)
        many = {folder.name: folder.absolute() for folder in (task_folders(named) if named else ())}
    if len(many) > 1:
        passed = _check_many(many, run, seed, chosen, as_json=as_json)
    else:
        checked = asyncio.run(api.check_task_async(task, run, seed, chosen, Notices()))
        print(checked.model_dump_json(indent=2)) if as_json else show_check(checked)
        passed = checked.passed
    if not passed:
        raise typer.Exit(CHECK_FAILED)


def _check_many(
    tasks: Mapping[str, Path | dict[str, Any]],
    run: Path | None,
    seed: int,
    settings: dict[str, Any],
    *,
    as_json: bool,
) -> bool:
    """Check each task in turn, show the results, and return whether all of them passed."""
    import asyncio
    import json

    from shaketable import api, outputs
    from shaketable.cli.displays import show_check
    from shaketable.cli.progress import Notices
    from shaketable.cli.terminal import console, say
    from shaketable.experiment.one_task import check_set_options

    # A mistake on the command line must not be reported as a fault of every task.
    check_set_options(settings)
    if run:
        outputs.read(run)
    checks = []
    for name, task in tasks.items():
        checks.append(asyncio.run(api.check_one_of_many(name, task, run, seed, settings, Notices())))
        if not as_json:
            show_check(checks[-1])
            print()
    failed = [check.task for check in checks if not check.passed]
    if as_json:
        print(json.dumps([check.model_dump(mode="json") for check in checks], indent=2))
    else:
        which = f": {', '.join(failed)}" if failed else ""
        say(console(), f"{len(failed):,} of {len(checks):,} tasks failed a gate{which}.", "bold")
    return not failed


def try_(
    task: Task,
    faults: Annotated[
        str,
        typer.Option(
            metavar="PROFILE",
            help="The faults to inject: clean (none), mild, moderate, severe or operations.",
        ),
    ] = "clean",
    seed: Seed = 0,
    settings: Settings = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The folder for the results. By default, runs/try-N.")
    ] = None,
) -> None:
    """Do a task yourself, in the agent's place.

    Type commands, or pipe them in. When you type `exit` or the input ends, your work is graded.
    """
    from shaketable.cli.running import try_and_show
    from shaketable.cli.typing_agent import TypingAgent
    from shaketable.experiment.one_task import experiment_for_try, parse_set_options
    from shaketable.studies.catalogue import study_resources

    chosen = {"faults": faults} | parse_set_options(settings or ())
    folders = (Path("runs", f"try-{number}") for number in itertools.count(1))
    target = out or next(folder for folder in folders if not folder.exists())
    try_and_show(experiment_for_try(task, seed, chosen, TypingAgent(), study_resources()), target)


def replay(
    run: Run,
    trial: Annotated[
        str,
        typer.Argument(
            metavar="TRIAL", help="The trial's id, or the start of it. `shaketable show RUN` lists the ids."
        ),
    ],
    no_faults: Annotated[
        bool, typer.Option("--no-faults", help="Run the same commands without the faults.")
    ] = False,
    diff: Annotated[
        bool,
        typer.Option(
            "--diff", help="Compare the final files with those that the task's own solution leaves."
        ),
    ] = False,
    experiment: ExperimentFile = None,
    as_json: AsJson = False,
) -> None:
    """Run a trial again from its recorded model replies.

    This shows the first tool call whose output differs from the record, and grades the result. It calls no
    model and spends nothing.
    """
    import asyncio

    from shaketable import api
    from shaketable.cli.displays import show_replay
    from shaketable.cli.progress import Notices

    replayed = asyncio.run(
        api.replay_trial_async(run, trial, experiment, Notices(), faults=not no_faults, diff=diff)
    )
    print(replayed.model_dump_json(indent=2)) if as_json else show_replay(replayed)


def regrade(
    run: Run,
    experiment: ExperimentFile = None,
    overrides: Annotated[
        Path | None,
        typer.Option(
            metavar="CSV", help="A file of corrections to individual answers' marks or judges' labels."
        ),
    ] = None,
) -> None:
    """Grade a run's saved work again.

    Use this after you fix a task's tests or answer key. It calls no model, and the old scores are kept.
    """
    import asyncio

    from shaketable import api
    from shaketable.cli.progress import Notices
    from shaketable.cli.summary import show_run

    show_run(run, *asyncio.run(api.regrade_run_async(run, experiment, overrides, Notices())))
