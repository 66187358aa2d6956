"""A plan together with what this machine needs to carry it out."""

from dataclasses import dataclass, field
from pathlib import Path

from shaketable.core.budget import BudgetTerms
from shaketable.core.fault import Fault
from shaketable.core.model import Script
from shaketable.core.plan import Plan
from shaketable.core.quiz import InterviewerMaker, Quiz
from shaketable.core.task import Task


@dataclass(frozen=True)
class Builtins:
    """What an experiment file may name without defining it. Studies supply these."""

    tasks: dict[str, Path] = field(default_factory=dict)
    scripts: dict[str, Script] = field(default_factory=dict)
    interviewers: dict[str, InterviewerMaker] = field(default_factory=dict)  # by study


@dataclass(frozen=True)
class Experiment:
    file: Path
    plan: Plan
    tasks: dict[str, Task]
    scripts: dict[str, Script]
    notices: tuple[str, ...]
    budget: BudgetTerms | None = None
    quizzes: dict[str, Quiz] = field(default_factory=dict)  # an experiment has these or `tasks`, never both
    own_faults: dict[str, type[Fault]] = field(default_factory=dict)
    fault_files: tuple[Path, ...] = ()
