"""Everything that one site shows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from shaketable.analysis.dataset import Dataset
from shaketable.analysis.results import Summary
from shaketable.core.findings import Findings
from shaketable.core.gates import TaskCheck
from shaketable.report.contract import Contract
from shaketable.report.provenance import Provenance, provenance


@dataclass(frozen=True)
class Report:
    dataset: Dataset
    summary: Summary
    findings: Sequence[Findings]
    provenance: Provenance
    gates: Mapping[str, TaskCheck | None] = field(default_factory=dict)  # by task; None where unchecked
    contract: Contract | None = None  # of the one task that the site evaluates
    left_out: Sequence[str] = ()  # what a public site says that it lacks

    @property
    def public(self) -> bool:
        return bool(self.left_out)

    @property
    def scripted(self) -> str:
        """The label for every page and figure, or nothing."""
        asked = [arm for arm in self.dataset.arms if not arm.settings or arm.settings.calls_a_model]
        if not asked:
            return "Scripted: no model was called. These results come from the task's own scripts."
        if all(arm.scripted for arm in asked):
            return "Scripted: the models follow fixed rules. These results say nothing of any real model."
        if self.summary.scripted:
            return "Partly scripted: a condition that is marked scripted says nothing of any real model."
        return ""


def gather(
    dataset: Dataset,
    summary: Summary,
    findings: Sequence[Findings] = (),
    gates: Mapping[str, TaskCheck | None] | None = None,
    flags: Mapping[str, Sequence[str]] | None = None,
    contract: Contract | None = None,
) -> Report:
    """`flags` are those of the command line that said how to read the sources."""
    return Report(dataset, summary, findings, provenance(dataset, flags or {}), gates or {}, contract)
