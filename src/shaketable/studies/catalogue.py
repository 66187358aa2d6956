"""Every study, and what they let experiment files name."""

from shaketable.analysis.results import TrialRow
from shaketable.core.errors import ShaketableError
from shaketable.core.experiment import Builtins
from shaketable.core.findings import Findings
from shaketable.record.reading import Record
from shaketable.studies import crowd, recovery, robustness, threshold
from shaketable.studies.study import Study
from shaketable.support.spelling import suggest

STUDIES = {
    "robustness": robustness.STUDY,
    "threshold": threshold.STUDY,
    "crowd": crowd.STUDY,
    "recovery": recovery.STUDY,
}
DEFAULT_STUDY = "robustness"


def find_study(name: str) -> Study:
    if name.lower() not in STUDIES:
        raise ShaketableError(f"No study is named '{name}'. {suggest(name, STUDIES)}")
    return STUDIES[name.lower()]


def study_findings(record: Record, rows: list[TrialRow]) -> list[Findings]:
    return [found for study in STUDIES.values() if (found := study.findings(record, rows))]


def builtins() -> Builtins:
    studies = STUDIES.values()
    files = sorted(file for study in studies for file in study.template.glob("tasks/*/task.toml"))
    return Builtins(
        tasks={file.parent.name: file.parent for file in files},
        scripts={name: script for study in studies for name, script in study.scripts.items()},
        interviewers={name: study.interviewer for name, study in STUDIES.items() if study.interviewer},
    )
