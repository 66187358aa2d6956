"""Put a task through every gate."""

from dataclasses import replace

from shaketable.core.experiment import Experiment
from shaketable.core.gates import Gate, TaskCheck
from shaketable.core.hashing import digest
from shaketable.core.plan import Trial
from shaketable.record.reading import Record
from shaketable.run.gates.attempts import attempt_gates
from shaketable.run.gates.leaks import leak_gate
from shaketable.run.gates.measured import measured_gates
from shaketable.run.gates.saved import save_gates
from shaketable.run.gates.survey import material_gate, same_instance_gate, survey
from shaketable.run.progress import Progress
from shaketable.run.staging import Stagehand


async def put_through_gates(experiment: Experiment, run: Record | None, progress: Progress) -> TaskCheck:
    """`experiment` has the one task, and one condition."""
    plan, (task,) = experiment.plan, experiment.tasks.values()
    measured = measured_gates(task, run)
    stagehand, trial = (
        Stagehand(experiment, [], progress),
        Trial(plan.block(task.name, 1), plan.conditions[0]),
    )
    # Under another name in the cache, the same files are built a second time.
    twin = replace(task, environment_hash=digest(task.environment_hash, "again"), reuses_layers=False)
    again = Stagehand(replace(experiment, tasks={task.name: twin}), [], Progress())
    stage = await stagehand.stage(trial)
    files = await survey(stage.environment)
    gates: list[Gate] = [
        *await attempt_gates(plan, task, stagehand, progress),
        same_instance_gate(files, await survey((await again.stage(trial)).environment)),
        await leak_gate(task, stage.environment, files),
        *measured,
        material_gate(files),
    ]
    passed = all(gate.passed is not False for gate in gates)
    check = TaskCheck(task=task.name, task_hash=task.hash, seed=plan.seed, passed=passed, gates=gates)
    save_gates(check)
    return check
