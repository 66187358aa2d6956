"""Gates that run an attempt: the solution twice, nothing at all, and each shortcut."""

from collections.abc import Callable
from dataclasses import dataclass

from shaketable.core.gates import Gate
from shaketable.core.plan import Plan, Trial
from shaketable.core.task import Task
from shaketable.run.machine import cores
from shaketable.run.preflight import explain, play_alone
from shaketable.run.progress import Progress
from shaketable.run.staging import Stagehand
from shaketable.support.threads import several_at_a_time


@dataclass(frozen=True)
class _Try:
    gate: str
    agent: str
    shortcut: str | None
    wanted: str
    is_right: Callable[[float], bool]


async def attempt_gates(plan: Plan, task: Task, stagehand: Stagehand, progress: Progress) -> list[Gate]:
    (condition,) = plan.conditions
    settings = condition.settings
    full = settings.pass_threshold
    tries = [
        *(
            _Try(gate, "oracle", None, f"{full:g}", lambda score: score >= full)
            for gate in ("oracle", "oracle_again")
        ),
        _Try("nop", "nop", None, "0", lambda score: score == 0),
        *(
            _Try(f"shortcut:{n}", "oracle", n, f"below {full:g}", lambda score: score < full)
            for n in task.shortcuts
        ),
    ]

    async def judge(one: _Try) -> Gate:
        if one.agent == "oracle" and not one.shortcut and not all(e.solution for e in task.episodes):
            return Gate(
                name=one.gate,
                passed=False,
                detail="There is no solution/solve.sh, so nothing shows that it can be passed.",
            )
        progress.notice(f"Running {one.gate}.")
        arguments = settings.agent_args.model_copy(update={"attempt": one.shortcut})
        own = settings.model_copy(update={"agent": one.agent, "agent_args": arguments})
        trial = Trial(plan.block(task.name, 1), condition.model_copy(update={"settings": own}))
        result, events = await play_alone(plan, trial, stagehand)
        if result.score is None:
            return Gate(
                name=one.gate,
                passed=False,
                detail=f"It got no score. {explain(result, events)}",
                scores=result.scores,
            )
        passed, detail = one.is_right(result.score), f"Scored {result.score:g}"
        detail += "." if passed else f", and should score {one.wanted}. {explain(result, events)}"
        return Gate(name=one.gate, passed=passed, detail=detail, scores=result.scores)

    return await several_at_a_time(cores(), judge, tries)
