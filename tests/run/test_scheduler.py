"""The scheduler with a source that chooses its trials from the results so far."""

from contextlib import closing
from dataclasses import replace

from kit.files import write_experiment

from shaketable import execution
from shaketable.core.events import RunStarted
from shaketable.core.progress import Progress
from shaketable.faults.plan import CallPosition, FaultPlan
from shaketable.gateway.gateway import open_gateway
from shaketable.record.layout import RunFolder
from shaketable.record.log import Log
from shaketable.record.reading import Record, read_record
from shaketable.run.executor import LocalExecutor
from shaketable.run.scheduler import Job, Scheduler
from shaketable.trial.attempt import AttemptSpec
from shaketable.trial.preparing import TaskBuilder


class RetryFailureWithoutItsFault:
    """Runs one trial. If that fails, it runs two more at once, without the fault on their first call."""

    def __init__(self, plan):
        self._plan = plan
        self._trials = [plan.trials(plan.block("task", repeat))[0] for repeat in range(1, 5)]
        self._blocks = [[Job(AttemptSpec(self._trials[0]))]]

    def next_block(self):
        return self._blocks.pop() if self._blocks else []

    def attempt_ended(self, ended):
        if ended.score == 0:
            self._blocks.append([self._without_the_fault(trial) for trial in self._trials[1:3]])

    def _without_the_fault(self, trial):
        faults = replace(FaultPlan.of_trial(self._plan, trial), without=frozenset([CallPosition(0, "", 0)]))
        return Job(AttemptSpec(trial, faults=faults))


async def test_a_source_that_waits_for_a_result_still_gets_its_trials_run_side_by_side(tmp_path, server):
    text = '[settings]\nmodel = "local"\nfaults = "own"\n[profiles.own]\nkinds = ["silent_noop"]\nat_call = 1'
    experiment = execution.load(write_experiment(tmp_path, text + server.table(), top="repeats = 4"))
    plan, record = experiment.plan, Record(RunFolder(tmp_path))
    executor = LocalExecutor(TaskBuilder(experiment, [], Progress()), record)
    facts = {"shaketable": "", "machine": {}, "jobs": 2, "notices": [], "run_id": ""}
    async with open_gateway(plan.models, {}) as gateway:
        with closing(Log(record.folder.log)) as log:
            log.append(RunStarted(plan=plan, plan_hash=plan.hash, **facts))
            source = RetryFailureWithoutItsFault(plan)
            await Scheduler(plan, source, executor, record, log, gateway, [], Progress()).run(2)
    attempts = read_record(tmp_path).attempts()
    assert [(a.repeat, a.score, a.tally.faults_delivered) for a in attempts] == [
        (1, 0, 1),
        (2, 1, 0),
        (3, 1, 0),
    ]
    order = [line.split('"type":"')[1].split('"')[0] for line in record.folder.log.read_text().splitlines()]
    assert order[-4:] == ["attempt_started"] * 2 + ["attempt_ended"] * 2
