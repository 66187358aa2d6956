"""Write the pages: one for the run, one for each condition, and one for each attempt."""

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import jinja2
from markupsafe import Markup

from shaketable.analysis.dataset import Dataset
from shaketable.analysis.results import Summary, TrialRow
from shaketable.core.errors import ShaketableError
from shaketable.core.findings import Findings, TrialLink
from shaketable.core.hashing import digest
from shaketable.report import figures
from shaketable.report.chart import MOST_CONDITIONS, pass_rate_chart
from shaketable.report.findings import TEMPLATE_TESTS, write_charts
from shaketable.report.transcript import arrange
from shaketable.support.derived import write_derived

_TEMPLATES = Path(__file__).parent / "templates"
_OUR_MARK = b'name="generator" content="Shaketable"'


def write_site(dataset: Dataset, summary: Summary, out: Path, findings: Sequence[Findings] = ()) -> Path:
    index = out / "index.html"
    if index.exists() and _OUR_MARK not in index.read_bytes():
        raise ShaketableError(f"{index}: is not a report of ours. Choose another --out.")
    pages = _templates()
    pages.globals.update(
        summary=summary,
        dataset=dataset,
        record=dataset.record,
        by_id={c.condition_id: c for c in summary.conditions},
    )

    def attempt_page(row: TrialRow | TrialLink) -> str:
        # Two sources may each have a trial of one name.
        source = dataset.by_id[row.condition_id].source if isinstance(row, TrialRow) else 0
        return f"trials/{f'{source + 1}-' if source else ''}{digest(row.trial)[:16]}-{row.attempt}.html"

    pages.globals.update(attempt_page=attempt_page)

    def write(file: str, template: str, **values: object) -> None:
        write_derived(
            out / file, pages.get_template(template).generate(root="../" * file.count("/"), **values)
        )

    write_derived(out / "style.css", [(_TEMPLATES / "style.css").read_text()])
    write_derived(out / "pass-rate.svg", [pass_rate_chart(summary)])
    chart_files = write_charts(findings, out)
    write("index.html", "index.html", charted=MOST_CONDITIONS, findings=findings, chart_files=chart_files)
    by_condition = defaultdict(list)
    for row in dataset.rows:
        by_condition[row.condition_id].append(row)
        entries = arrange(dataset.transcript(row))
        write(attempt_page(row), "attempt.html", row=row, entries=entries)
    for condition in summary.conditions:
        own = by_condition[condition.condition_id]
        write(_condition_page(condition.condition_id), "condition.html", condition=condition, rows=own)
    return index


def _condition_page(condition_id: str) -> str:
    return f"conditions/{digest(condition_id)[:16]}.html"


def _templates() -> jinja2.Environment:
    pages = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: value if isinstance(value, Markup) else figures.printable(str(value)),
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    pages.globals.update(figures=figures, condition_page=_condition_page)
    pages.tests.update(TEMPLATE_TESTS)
    pages.filters["pretty"] = lambda value: json.dumps(value, indent=2, ensure_ascii=False)
    return pages
