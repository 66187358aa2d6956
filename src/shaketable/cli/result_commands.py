"""The commands that read results, ours or another tool's."""

import gc
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from shaketable.cli.parameters import CHECK_FAILED, STOPPED, AsJson

if TYPE_CHECKING:
    from shaketable.formats.imported import ReadOptions

Paths = Annotated[
    list[Path],
    typer.Argument(metavar="PATH", help="Run folders, Harbor jobs, Inspect logs or CSV files."),
]
Score = Annotated[
    str | None,
    typer.Option(
        "--score",
        "--score-column",
        metavar="NAME",
        help="The CSV column, Harbor reward or Inspect scorer to use as the score.",
    ),
]
Threshold = Annotated[
    float | None, typer.Option(metavar="SCORE", help="The lowest score that counts as a pass.")
]
Baseline = Annotated[
    str | None, typer.Option(metavar="NAME", help="The condition that all the others are compared with.")
]
TaskColumn = Annotated[str | None, typer.Option(metavar="NAME", help="The CSV column that names the task.")]
RepeatColumn = Annotated[
    str | None, typer.Option(metavar="NAME", help="The CSV column that numbers the repeats.")
]
ConditionColumns = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME", help="A CSV column that names the condition. May be repeated."),
]


def analyze(
    paths: Paths,
    as_json: AsJson = False,
    score: Score = None,
    pass_threshold: Threshold = None,
    baseline: Baseline = None,
    task_column: TaskColumn = None,
    condition_column: ConditionColumns = None,
    repeat_column: RepeatColumn = None,
) -> None:
    """Print pass rates, and how the conditions differ.

    This reads Shaketable's runs, even while they are running, and other tools' results. It calls no model.
    """
    from shaketable import api, outputs
    from shaketable.cli.summary import show_results

    options = _options(score, pass_threshold, baseline, task_column, condition_column, repeat_column)
    # Everything that is read stays in use, and searching it for cycles would take a third of the time.
    gc.disable()
    if as_json:
        print(api.analyze_run(paths, options).model_dump_json(indent=2))
    else:
        show_results(*outputs.results_of(paths, options))


def report(
    paths: Paths,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="The folder to write the report to. By default, it goes in the run folder, or else in"
            " ./report.",
        ),
    ] = None,
    public: Annotated[
        bool,
        typer.Option("--public", help="Leave out transcripts and anything else that isn't safe to publish."),
    ] = False,
    task: Annotated[
        str | None,
        typer.Option(
            "--task",
            metavar="TASK",
            help="Write an evaluation of this task's quality. Give a built-in task's name or a folder.",
        ),
    ] = None,
    bundle: Annotated[
        bool,
        typer.Option(
            "--bundle",
            help="With --task, also write a ZIP file for reviewers. It contains the task's answers.",
        ),
    ] = False,
    show: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PART",
            help="With --public and --task, also publish the task's `contract` (its instruction and docs)"
            " or a `rollout` (one trial's progress). May be repeated.",
        ),
    ] = None,
    score: Score = None,
    pass_threshold: Threshold = None,
    baseline: Baseline = None,
    task_column: TaskColumn = None,
    condition_column: ConditionColumns = None,
    repeat_column: RepeatColumn = None,
) -> None:
    """Write an HTML report of the results.

    The report is a folder of pages that open in a browser, with no server or network.
    """
    from shaketable import outputs
    from shaketable.cli.progress import Notices

    options = _options(score, pass_threshold, baseline, task_column, condition_column, repeat_column)
    index, *bundles = outputs.write_report_files(
        paths, out, options, Notices(), public=public, task=task, bundle=bundle, show=show or ()
    )
    print(f"Report: {index}")
    for file in bundles:
        print(f"Bundle (it contains the task's answers): {file}")


def gate(
    paths: Paths,
    max_drop: Annotated[
        float | None,
        typer.Option(
            metavar="SHARE",
            help="The margin that each drop must be under. 0.1 means 10 percentage points. The default is"
            " max_drop in the experiment's [stopping] table.",
        ),
    ] = None,
    junit: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the verdicts as JUnit XML.")
    ] = None,
    markdown: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a Markdown summary for a pull request.")
    ] = None,
    as_json: AsJson = False,
    score: Score = None,
    pass_threshold: Threshold = None,
    baseline: Baseline = None,
    task_column: TaskColumn = None,
    condition_column: ConditionColumns = None,
    repeat_column: RepeatColumn = None,
) -> None:
    """Check in CI that no pass rate drops too far.

    Give one run to compare its conditions, or an earlier run and a later one to compare the two. The exit
    status is 0 for a pass, 1 for a fail, and 3 if the results can't decide.
    """
    from shaketable import api
    from shaketable.cli.terminal import console, say, show_table
    from shaketable.report.gate_output import HEADERS, gate_headline, gate_notes, gate_row

    options = _options(score, pass_threshold, baseline, task_column, condition_column, repeat_column)
    result = api.gate_results(paths, max_drop, junit=junit, markdown=markdown, options=options)
    if as_json:
        print(result.model_dump_json(indent=2))
    else:
        out = console()
        say(out, gate_headline(result), "bold")
        show_table(out, HEADERS, map(gate_row, result.contrasts), wrap=HEADERS[:3])
        for note in gate_notes(result):
            say(out, f"Note: {note}")
    raise typer.Exit({"pass": 0, "fail": CHECK_FAILED, "undecided": STOPPED}[result.verdict])


def export(
    paths: Paths,
    harbor: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write the run to this folder as a Harbor job.")
    ] = None,
    csv: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a CSV file with a row for each trial.")
    ] = None,
    batches: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Write a CSV file with a row for each batch of questions in the threshold study.",
        ),
    ] = None,
    score: Score = None,
    pass_threshold: Threshold = None,
    task_column: TaskColumn = None,
    condition_column: ConditionColumns = None,
    repeat_column: RepeatColumn = None,
) -> None:
    """Write results as a Harbor job, or as a CSV file."""
    from shaketable import api

    options = _options(score, pass_threshold, None, task_column, condition_column, repeat_column)
    for path in api.export_results(paths, harbor=harbor, csv=csv, batches=batches, options=options):
        print(f"Wrote {path}")


def _options(
    score: str | None,
    threshold: float | None,
    baseline: str | None,
    task: str | None,
    conditions: list[str] | None,
    repeat: str | None,
) -> "ReadOptions":
    """Make the `ReadOptions` for the flags that these commands share."""
    from shaketable.formats.imported import ReadOptions

    return ReadOptions(
        score=score,
        pass_threshold=threshold,
        baseline=baseline,
        task_column=task,
        condition_columns=tuple(conditions or ()),
        repeat_column=repeat,
    )
