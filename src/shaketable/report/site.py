"""Write a site: a first page, a list of trials, and a page for each condition and each attempt."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from shaketable.analysis.effort import efforts
from shaketable.core.findings import Chart
from shaketable.core.hashing import digest
from shaketable.report.contents import Report
from shaketable.report.drawing import KINDS, render
from shaketable.report.evaluation import evaluate
from shaketable.report.folder import SiteFolder
from shaketable.report.forest import forests, label_of
from shaketable.report.headline import headline
from shaketable.report.pages import HERE, condition_page, fingerprint, templates
from shaketable.report.trials import Links, trial_list, verdict, write_trials


def write_site(report: Report, out: Path, *, reuse: bool = False) -> Path:
    """With `reuse`, pages and figures whose inputs are as they were are left alone."""
    folder = SiteFolder(out, public=report.public, reuse=reuse)
    dataset, summary = report.dataset, report.summary
    names = {condition.condition_id: label_of(condition, summary) for condition in summary.conditions}
    results = "results.html" if report.contract else "index.html"
    alone = any(found.stands_alone for found in report.findings)
    shared = {
        "report": report,
        "summary": summary,
        "scripted": report.scripted,
        "names": names,
        "results": results,
        "alone": alone,
        "link": Links(dataset),
        "verdict": verdict,
        "efforts": efforts(dataset),
    }

    def page(file: str, template: str, **values: object) -> str:
        return templates().get_template(template).render(shared, root="../" * file.count("/"), **values)

    drawn = [] if alone else list(forests(summary))
    charts = {one.name: one.chart() for one in drawn} | dict(_study_charts(report))
    stamp = digest(fingerprint(), summary.model_dump_json(), [found.data for found in report.findings])[:32]
    current = folder.keep(results, stamp)
    first = page(
        results,
        "index.html",
        headline=headline(summary),
        forests=drawn,
        chart_names={chart: name for name, chart in charts.items()},
    )
    pages = {results: first}
    if report.contract:
        evaluation = evaluate(report)
        charts |= {rollout.name: rollout.chart for rollout in evaluation.rollouts}
        pages["index.html"] = page("index.html", "evaluation.html", evaluation=evaluation)
    # The first page marks the folder as ours, and gets its stamp only once the figures are whole.
    if not current:
        folder.write("index.html", pages["index.html"])
    for name, chart in charts.items():
        if not (current and all(folder.keep(f"figures/{name}.{kind}") for kind in KINDS)):
            for kind, image in render(chart, report.scripted).items():
                folder.write(f"figures/{name}.{kind}", image)
    for file, text in pages.items():
        folder.write(file, text, stamp)

    for asset in ("style.css", "site.js"):
        folder.write(asset, (HERE / "templates" / asset).read_bytes())
    folder.write("trials.js", trial_list(dataset, names))
    folder.write("trials.html", page("trials.html", "trials.html"))
    if record := dataset.record:
        folder.write("plan.json", record.plan.model_dump_json(indent=2) + "\n")
    by_condition = defaultdict(list)
    for row in dataset.rows:
        by_condition[row.condition_id].append(row)
    for place, condition in enumerate(summary.conditions):
        file, rows = condition_page(condition.condition_id), by_condition[condition.condition_id]
        folder.write(file, page(file, "condition.html", c=condition, place=place, rows=rows))
    write_trials(report, folder, names, page)
    folder.remove_stale()
    return out / "index.html"


def _study_charts(report: Report) -> Iterator[tuple[str, Chart]]:
    for found in report.findings:
        charts = (part for section in found.sections for part in section.parts if isinstance(part, Chart))
        for number, chart in enumerate(charts, start=1):
            yield f"{found.study}-{number}", chart
