"""What replay and regrade share: rebuilding a recorded run's experiment, and running its attempts again."""

import os
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path

from shaketable.analysis.dataset import Dataset
from shaketable.core.base import Json
from shaketable.core.errors import ShaketableError
from shaketable.core.files import PathLike
from shaketable.core.hashing import canonical
from shaketable.core.plan import TaskSet
from shaketable.core.userfile import read_toml, validate
from shaketable.experiment.agents import load_sources
from shaketable.experiment.base import Experiment, StudyResources
from shaketable.experiment.commands import for_commands, key_variables
from shaketable.experiment.conditions import expand_conditions
from shaketable.experiment.faults import load_own_kinds
from shaketable.experiment.one_task import parse_task
from shaketable.experiment.schema import ExperimentFile
from shaketable.experiment.task_list import load_named_tasks, load_task_list
from shaketable.experiment.task_sets import SetContext, entry_for_task
from shaketable.faults.base import Fault
from shaketable.formats.imported import list_few
from shaketable.record.reading import Record
from shaketable.run.task_copies import unpack_kept_task
from shaketable.tasks.cases import read_cases
from shaketable.tasks.command import CommandTask
from shaketable.tasks.loading import load_task
from shaketable.tasks.task import Task
from shaketable.trial.attempt import AttemptContext, AttemptResult, AttemptSpec, run_attempt

_MEND = "Name the experiment file with --experiment."


def reopen_experiment(
    record: Record,
    names: Iterable[str],
    file: Path | None,
    resources: StudyResources,
    *,
    with_agents: bool = False,
    use_kept: bool = True,
) -> Experiment:
    """Rebuild a run's experiment on this machine, with the named tasks and the user's own kinds of fault.

    The tasks are taken from the experiment `file` if there is one, and otherwise from where the run found
    them. Their tests may have changed since the run, but their instructions and environments must not have.
    Failing that, `use_kept` takes the run's own copy, and the experiment's `notices` say so.
    `with_agents` also reads the agents' source folders, which grading doesn't need.
    """
    sources = record.starts[-1].task_sources
    if record.plan.commands:
        return _reopen_commands(record, names, file, resources)
    if not sources:
        raise ShaketableError(
            f"{record.folder.path}: is a run of questions, which has no commands or snapshots."
        )
    kinds: dict[str, type[Fault]] = {}
    agent_sources, listed, sets = {}, {}, []
    if file:
        written = validate(ExperimentFile, read_toml(file), file)
        found = load_task_list(written.tasks, resources, file, sets_of_run(record, resources))
        listed, sets = {n: t for n, t in found.tasks.items() if isinstance(t, Task)}, found.sets
        kinds = _unchanged_kinds(record, written, file)
        # A source that has changed has another hash, so the agent's install won't take it for the run's.
        tables = {name: table for name, table in written.agents.items() if name in record.plan.agents}
        agent_sources = load_sources(tables, listed.values(), file) if with_agents else {}
    tasks, recorded, copied = {}, _RecordedTasks(record, resources), []
    for name in names:
        try:
            task = listed.get(name) if file else recorded.load_original(name)
            tasks[name] = _checked(task, name, record, file)
        except ShaketableError:
            if not (use_kept and sources[name].kept):
                raise
            tasks[name] = recorded.load_kept(name)
            copied.append(name)
    notice = f"The run's own copy of {list_few(copied)} is used, since the original is gone or has changed."
    return Experiment(
        file or record.folder.path,
        record.plan.model_copy(update={"task_sets": [_as_now(one, sets) for one in record.plan.task_sets]}),
        tasks,
        {},
        (notice,) if copied else (),
        own_faults=kinds,
        agent_sources=agent_sources,
    )


def sets_of_run(record: Record, resources: StudyResources) -> SetContext:
    """Return what makes an experiment file's sets load as a run had them: at its commits, with no network."""
    if not record.starts:
        return SetContext()
    sets = [one for start in reversed(record.starts) for one in start.plan.task_sets]
    return SetContext(earlier=sets, load_kept=_RecordedTasks(record, resources).load_kept)


def _as_now(recorded: TaskSet, listed: list[TaskSet]) -> TaskSet:
    """Return a run's set with the commit at which an experiment file now has its tasks."""
    now = next((one for one in listed if one.git and set(recorded.tasks) <= set(one.tasks)), None)
    return (
        recorded.model_copy(update=now.model_dump(include={"git", "rev", "commit", "path"}))
        if now
        else recorded
    )


def _checked(task: Task | None, name: str, record: Record, file: Path | None) -> Task:
    """Return the task, or raise an error if it is missing or would give the agent something else."""
    source = record.starts[-1].task_sources[name]
    if task is None:
        place = file or " and ".join(filter(None, (source.folder, source.cases)))
        raise ShaketableError(f"The task {name} is not in {place}. {_MEND}")
    if not (task.has_setup(source.setup_hash) or task.serves(record.plan.tasks[name])):
        raise ShaketableError(f"{task.folder}: its instruction or environment has changed since the run.")
    return task


class _RecordedTasks:
    """Loads a run's tasks, from where it found them or from its own copies. Each file is read only once."""

    def __init__(self, record: Record, resources: StudyResources) -> None:
        self._record, self._sources = record, record.starts[-1].task_sources
        self._built_in = resources.tasks
        self._load_task, self._unpack = cache(load_task), cache(unpack_kept_task)
        self._cases_by_id = cache(lambda file: {case.id: case for case in read_cases(file)})

    def load_original(self, name: str) -> Task | None:
        """Return the task from where the run found it, or None if it is no longer there."""
        source = self._sources[name]
        folder = Path(source.folder)
        folder = folder if folder.is_dir() else self._built_in.get(name, folder)
        return self._load(name, folder, Path(source.cases) if source.cases else None)

    def load_kept(self, name: str) -> Task:
        """Return the task from the run's own copy, unless that could reach beyond its sandbox."""
        record, source = self._record, self._sources[name]
        if not source.kept:
            raise ShaketableError(f"{record.folder.path}: keeps no copy of the task {name}. {_MEND}")
        archive = record.folder.tasks / source.kept
        cases = record.folder.tasks / source.kept_cases if source.kept_cases else None
        task = self._load(name, self._unpack(archive), cases)
        if task is None or not task.serves(record.plan.tasks[name]):
            raise ShaketableError(f"{archive}: is not the task {name} as the run had it. {_MEND}")
        # The record may be a stranger's, who would then choose both what is given and the code that gets it.
        if variables := sorted({name for one in record.plan.conditions for name in one.settings.allow_env}):
            risk = f"it would be given this machine's {list_few(variables)}"
        elif task.compose_file and record.backends.get(name) != "bubblewrap":
            risk = "its Compose file could give it this machine's files"
        else:
            return task
        raise ShaketableError(
            f"The task {name} is gone or has changed, and the run's own copy isn't used until you have read"
            f" it, since {risk}. Read it in {task.folder}, and copy it to a folder named {name}. {_MEND}"
        )

    def _load(self, name: str, folder: Path, cases: Path | None) -> Task | None:
        if not folder.is_dir() or (cases and not cases.is_file()):
            return None
        if not cases:
            return replace(self._load_task(folder), name=name)
        case = self._cases_by_id(cases).get(self._sources[name].case or "")
        return replace(self._load_task(folder).with_case(case), name=name) if case else None


def _reopen_commands(
    record: Record, names: Iterable[str], file: Path | None, resources: StudyResources
) -> Experiment:
    """Rebuild a run of command tasks. What a command runs comes from `file`, never from the record."""
    if file is None:
        raise ShaketableError(
            f"{record.folder.path}: ran a command with no sandbox, and a command is never taken from a run"
            f" folder. {_MEND}"
        )
    written = for_commands(validate(ExperimentFile, read_toml(file), file), file)
    listed = load_named_tasks(written.tasks, resources, file)
    tasks = {}
    for name in names:
        if not isinstance(task := listed.get(name), CommandTask):
            raise ShaketableError(f"The task {name} is not in {file}. {_MEND}")
        tasks[name] = task
    # A condition's variables are filled into the command's environment.
    known = {canonical(parsed.settings.vars) for parsed in expand_conditions(written, file)}
    if other := next((c for c in record.plan.conditions if canonical(c.settings.vars) not in known), None):
        raise ShaketableError(f"{file}: has no condition with the vars of the run's '{other.name:.100}'.")
    return Experiment(
        file,
        record.plan,
        {},
        {},
        (),
        own_faults=_unchanged_kinds(record, written, file),
        command_tasks=tasks,
        key_variables=key_variables(written),
    )


def _unchanged_kinds(record: Record, written: ExperimentFile, file: Path) -> dict[str, type[Fault]]:
    """Load the user's own kinds of fault, and return those whose files are as they were in the run.

    Fault code is loaded only from a file that the user names, since a run folder may be someone else's.
    """
    kinds, hashes = load_own_kinds(written.fault_files, file)
    return {name: kind for name, kind in kinds.items() if record.plan.own_faults.get(name) == hashes[name]}


async def run_outside_a_run(spec: AttemptSpec, context: AttemptContext) -> AttemptResult:
    """Run an attempt, and raise an error if it is cut short through no doing of the agent's.

    A run would try such an attempt again when it is resumed, but there is no resuming here.
    """
    result = await run_attempt(spec, context)
    if not result.outcome.final:
        raise ShaketableError(f"{spec.trial.id} could not be run again: {result.detail}")
    return result


def find_task(
    task: PathLike, dataset: Dataset | None, resources: StudyResources
) -> tuple[str | Json, SetContext]:
    """Read a command's TASK, which may also be the name of a task that one of the runs downloaded."""
    name = os.fspath(task)
    for record in (source.record for source in (dataset.sources if dataset else ()) if source.record):
        for one in record.plan.task_sets:
            if one.git and name in one.tasks and not os.path.isdir(name):
                return entry_for_task(one, name), sets_of_run(record, resources)
    return parse_task(name), SetContext()
